"""A PyMC or Bambi model, read once: its outcomes, its data, and its likelihood for any rows.

Apart from `kinds`, importing a module of this package imports PyMC.
"""
