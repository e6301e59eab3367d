"""Bias-variance decomposition of the log loss (Heskes 1998), for PyMC and ArviZ."""

from importlib.metadata import version

from pp_bvd.analysis.decompose import decompose
from pp_bvd.analysis.decomposition import Decomposition
from pp_bvd.analysis.log_pool import LogPool, log_pool
from pp_bvd.ensembles.from_arrays import from_predictions

__version__ = version("pp_bvd")
__all__ = ["Decomposition", "LogPool", "decompose", "from_predictions", "log_pool"]
