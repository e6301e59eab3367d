"""Pareto-smoothed importance sampling (Vehtari et al. 2024)."""

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.labels.draws import Draws

FEWEST_LOO_DRAWS = 25
# An estimate from many units is unknown if over this share of them have too high a Pareto k.
MOST_UNRELIABLE = 0.25
_FACTORS = 8
_FLAT = 1e-3
_MOST_FOR_EFFICIENCY = 200


def relative_efficiency(posterior: xr.Dataset, draws: Draws) -> float:
    """ArviZ's ``r_eff``: the posterior's mean effective sample size, over the number of draws."""
    from arviz_stats.base import array_stats

    if len(draws.shape) != 2 or draws.shape[0] == 1:
        return 1.0
    sizes, shares = [], []
    for array in posterior.data_vars.values():
        if not set(draws.dims) <= set(array.dims) or array.dtype.kind not in "iufb":
            continue
        variable = draws.align(array).variable
        lead = next((dim for dim in variable.dims if dim not in draws.dims), None)
        # A stored mean has an entry for each row, of which some stand for all.
        length = variable.sizes[lead] if lead else 1
        count = min(length, max(1, _MOST_FOR_EFFICIENCY * length * draws.count // variable.size))
        part = variable.isel({lead: slice(count)} if lead else {}).compute()
        sizes.append(
            np.ravel(array_stats.ess(part.transpose(..., *draws.dims).values, method="mean"))
        )
        shares.append(np.full(len(sizes[-1]), length / count))
    every, weights = np.concatenate([[], *sizes]), np.concatenate([[], *shares])
    known = np.isfinite(every)
    return (
        float(np.average(every[known], weights=weights[known]) / draws.count)
        if known.any()
        else 1.0
    )


def smoothed_weights(logp: Array, r_eff: float) -> tuple[Array, Array]:
    """The weights that leave each row of ``logp`` out, and Pareto k. ArviZ's, for all rows at once.

    A row with an infinite log-likelihood keeps equal weights, with an infinite k: no reweighting
    can stand in for the fit without it.
    """
    count = logp.shape[1]
    n_tail = max(int(3 * (count / r_eff) ** 0.5 if count * r_eff > 225 else count / 5), 5)
    lowest = logp.min(1, keepdims=True)
    weights = np.subtract(lowest, logp, order="C")
    if (broken := ~np.isfinite(lowest[:, 0]) | np.isposinf(logp[:, 0])).any():
        weights[broken] = 0
    np.exp(weights, out=weights)
    places = weights.argpartition(count - n_tail - 1, 1)[:, -n_tail - 1 :]
    places += count * np.arange(len(weights))[:, None]
    places = np.take_along_axis(places, weights.take(places).argsort(1), 1)
    cutoff, tail = np.split(weights.take(places), [1], 1)
    pareto_k, scale = _fit_pareto(tail - cutoff)
    surprise = -np.log1p(-np.arange(0.5, n_tail) / n_tail)
    quantiles = cutoff + (scale / pareto_k)[:, None] * np.expm1(pareto_k[:, None] * surprise)
    fitted = np.isfinite(pareto_k)
    weights.put(places[fitted, 1:], np.minimum(quantiles[fitted], 1))
    weights /= weights.sum(1, keepdims=True)
    # Where a quarter of the tail ties, it is flat, or so steep that all but its top is nil.
    unfitted = np.where(cutoff[:, 0] > _FLAT, 0, np.inf)
    return weights, np.where(broken, np.inf, np.where(fitted, pareto_k, unfitted))


def _fit_pareto(x: Array) -> tuple[Array, Array]:
    """Zhang and Stephens' (2009) estimate for each sorted row, with Vehtari et al.'s prior on k."""
    n = x.shape[1]
    count, quartile = 30 + int(n**0.5), x[:, int(n / 4 - 0.5), None]
    grid = (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * quartile) + 1 / x[:, -1:]
    shapes = _sum_of_logs(grid, x) / n
    profile = n * (np.log(-grid / shapes) - shapes - 1)
    shares = np.exp(profile - profile.max(1, keepdims=True))
    best = np.vecdot(grid, shares) / shares.sum(1)
    shape = np.log1p(-best[:, None] * x).mean(1)
    return np.where(quartile[:, 0] > x[:, 0], (n * shape + 5) / (n + 10), np.nan), -shape / best


def _sum_of_logs(grid: Array, x: Array) -> Array:
    """Of ``1 - b * x`` over each row's ``x``, for each ``b``.

    A product of a few factors is a polynomial in ``b``, which a matrix product evaluates for the
    whole grid. That spares most logarithms. Its factors lie far apart, so little cancels.
    """
    scaled = np.pad(x / x[:, -1:], ((0, 0), (0, -x.shape[1] % _FACTORS)))
    factors = np.ascontiguousarray(scaled.reshape(len(x), _FACTORS, -1).swapaxes(0, 1))
    coefficients = np.zeros((_FACTORS + 1, *factors.shape[1:]))
    powers, step = np.ones((_FACTORS + 1, *grid.shape)), -grid * x[:, -1:]
    coefficients[0] = 1
    for k in range(_FACTORS):
        coefficients[1 : k + 2] += factors[k] * coefficients[: k + 1]
        powers[k + 1] = powers[k] * step
    products = coefficients.transpose(1, 2, 0) @ powers.swapaxes(0, 1)
    total = np.log(products, out=products).sum(1)
    if (overflowed := ~np.isfinite(total).all(1)).any():
        total[overflowed] = np.log1p(-grid[overflowed, :, None] * x[overflowed, None]).sum(2)
    return np.asarray(total)


def good_k(n_members: int) -> float:
    return float(min(1 - 1 / np.log10(n_members), 0.7))
