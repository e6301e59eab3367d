"""Pareto-smoothed importance sampling (Vehtari et al. 2024)."""

from contextlib import suppress

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.labels.draws import Draws

FEWEST_LOO_DRAWS = 25


def relative_efficiency(posterior: xr.Dataset, draws: Draws) -> float:
    """ArviZ's ``r_eff``: the posterior's mean effective sample size, over the number of draws."""
    from arviz_stats.base import array_stats

    if len(draws.shape) != 2 or draws.shape[0] == 1:
        return 1.0
    sizes = []
    for array in posterior.data_vars.values():
        if not set(draws.dims) <= set(array.dims) or array.dtype.kind not in "iufb":
            continue
        variable = draws.align(array).variable
        lead = next((dim for dim in variable.dims if dim not in draws.dims), None)
        # In slices, since a stored mean may not fit in memory.
        for start in range(0, variable.sizes[lead] if lead else 1, 1000):
            part = variable.isel({lead: slice(start, start + 1000)} if lead else {}).compute()
            values = part.transpose(..., *draws.dims).values
            sizes.append(np.ravel(array_stats.ess(values, method="mean")))
    known = np.concatenate([[], *sizes])
    known = known[np.isfinite(known)]
    return float(known.mean() / draws.count) if known.size else 1.0


def leave_one_out(logp: Array, r_eff: float) -> tuple[Array, Array]:
    """ArviZ's PSIS weights and Pareto k."""
    log_weights, pareto_k = _smoothed(logp[:, 0], r_eff)
    weights = np.exp(log_weights)[:, None]
    return weights / weights.sum(-1, keepdims=True), pareto_k


def _smoothed(logp: Array, r_eff: float) -> tuple[Array, Array]:
    """One odd row fails ArviZ's whole call, so a block that has one is done row by row."""
    from arviz_stats.base import array_stats

    finite = np.isfinite(logp).all()
    if finite:
        with suppress(ValueError):
            log_weights, pareto_k = array_stats.psislw(logp, r_eff=r_eff)
            return log_weights, pareto_k
    if len(logp) > 1:
        log_weights, pareto_k = zip(*(_smoothed(row[None], r_eff) for row in logp), strict=True)
        return np.concatenate(log_weights), np.concatenate(pareto_k)
    if finite:
        # The largest weights are all equal: there is no tail, and nothing to smooth.
        return logp.min() - logp, np.zeros(1)
    # No reweighting can stand in for the fit without this row.
    return np.zeros(logp.shape), np.full(1, np.inf)


def good_k(n_members: int) -> float:
    return float(min(1 - 1 / np.log10(n_members), 0.7))
