"""Bias-variance decomposition of the log loss (Heskes 1998), for PyMC and ArviZ."""

from importlib.metadata import version

from pp_bvd.comparing.compare import compare
from pp_bvd.comparing.compare_priors import compare_priors, shrinkage_path
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.decomposing.decompose import decompose
from pp_bvd.decomposing.decomposition import Decomposition
from pp_bvd.decomposing.log_pool import LogPool, log_pool
from pp_bvd.decomposing.parameters import decompose_parameters
from pp_bvd.diagnosing.diagnose import diagnose
from pp_bvd.diagnosing.diagnosis import Diagnosis
from pp_bvd.plots.compare import plot_compare
from pp_bvd.plots.decomposition import plot_decomposition
from pp_bvd.plots.diagnosis import plot_diagnosis
from pp_bvd.plots.instability import plot_instability
from pp_bvd.plots.pointwise import plot_pointwise
from pp_bvd.plots.pool import plot_pool
from pp_bvd.plots.shrinkage import plot_shrinkage
from pp_bvd.plots.tradeoff import plot_tradeoff
from pp_bvd.refitting.refit import refit
from pp_bvd.sources.from_arrays import from_predictions

__version__ = version("pp_bvd")
__all__ = [
    "Decomposition",
    "Diagnosis",
    "LogPool",
    "PriorComparison",
    "compare",
    "compare_priors",
    "decompose",
    "decompose_parameters",
    "diagnose",
    "from_predictions",
    "log_pool",
    "plot_compare",
    "plot_decomposition",
    "plot_diagnosis",
    "plot_instability",
    "plot_pointwise",
    "plot_pool",
    "plot_shrinkage",
    "plot_tradeoff",
    "refit",
    "shrinkage_path",
]
