"""How work runs: on which workers, with which NumPy settings, and with a progress bar."""

from pp_bvd.workers.arithmetic import fast_arithmetic
from pp_bvd.workers.bar import progress
from pp_bvd.workers.tasks import Workers, run_tasks, stop_if_abandoned

__all__ = ["Workers", "fast_arithmetic", "progress", "run_tasks", "stop_if_abandoned"]
