"""Standard errors: over observations, and from the finite ensemble."""

import numpy as np

from pp_bvd.expressions import Array


def standard_error(values: Array, clusters: Array | None = None) -> float:
    """Of the sum of ``values``, as ArviZ 1 has it. Rows of one cluster count as one draw."""
    if not np.isfinite(values).all() or len(values) < 2:
        return np.nan
    residuals = values - values.mean()
    if clusters is not None:
        residuals = np.bincount(clusters.astype(int), residuals)
    count = len(residuals) if clusters is None else len(np.unique(clusters))
    return float(np.sqrt(np.square(residuals).sum() * count / (count - 1))) if count > 1 else np.nan


def monte_carlo_error(series: Array) -> float:
    """Of the mean of ``series``, which is (chain, draw), or flat if its members are independent."""
    if series.size < 2 or not np.isfinite(series).all():
        return np.nan
    spread = series.std(ddof=1)
    if series.ndim == 1 or series.shape[1] < 8 or not spread > 0:
        return float(spread / np.sqrt(series.size))
    from arviz_stats.base import array_stats

    return float(
        spread / np.sqrt(array_stats.ess((series - series.mean()) / spread, method="mean"))
    )
