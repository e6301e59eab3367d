"""Build with ``sphinx-build --fail-on-warning docs docs/_build``."""

project = "pp_bvd"
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.mathjax"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
default_role = "py:obj"
html_theme = "furo"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
# The notebooks are stored with their outputs, and `.ci/run` executes them.
nb_execution_mode = "off"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
