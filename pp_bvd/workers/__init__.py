"""How work runs: on which workers, with which NumPy settings, and with a progress bar."""

from pp_bvd.workers.arithmetic import fast_arithmetic
from pp_bvd.workers.bar import progress
from pp_bvd.workers.tasks import Workers, is_abandoned, run_tasks

__all__ = ["Workers", "fast_arithmetic", "is_abandoned", "progress", "run_tasks"]
