"""Rerun the manual's figures: ``python tests/benchmarks [NAME ...]``. Each prints its tables."""

import compileall
import os
import platform
import sys
import warnings
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

NAMES = (
    "regressions",
    "catalogue",
    "wide",
    "first_call",
    "any_trace",
    "refits",
    "large_refits",
    "paths",
    "scaling",
    "comparisons",
    "study",
    "diagnosis",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {', '.join(NAMES)}.")
    # pip does this on installing, but not for a checkout.
    compileall.compile_dir(os.path.dirname(find_spec("pp_bvd").origin), quiet=1)
    warnings.simplefilter("ignore")
    packages = ", ".join(f"{name} {version(name)}" for name in ("pymc", "arviz", "numpy"))
    print(f"Python {platform.python_version()}, {packages}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or NAMES:
        import_module(name).main()
