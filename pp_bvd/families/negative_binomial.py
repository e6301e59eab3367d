"""The negative binomial. It has no closed form, but its log mass separates.

    log p(y) = R(y, alpha) - log y! + y * slope + intercept
    R(y, alpha) = sum over j < y of log(1 + j / alpha)

Only R couples the count to a parameter. It is smooth in log alpha, so a table at a few values of
alpha gives its mean over thousands of members, at every count.
"""

from functools import partial

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from pp_bvd.arrays import Array, Params, kernels
from pp_bvd.arrays.averages import average, count_rows
from pp_bvd.arrays.special import stirling_rest, times
from pp_bvd.families.base import Summed, logit_from, within
from pp_bvd.families.counts import is_count

_LONGEST_SUM = 2**14
_NEGLIGIBLE = 36


class NegativeBinomial(Summed):
    """Parameters: alpha, the slope and intercept above, and ``stirling_rest`` of alpha."""

    discrete = True
    signatures = (("mu", "alpha"), ("n", "p"))

    def prepare(self, keyword: str, value: Array) -> dict[str, Array]:
        if keyword in ("alpha", "n"):
            return {"alpha": value, "log_alpha": np.log(value), "rest": stirling_rest(value)}
        return {keyword: value}

    def parametrize(self, given: dict[str, Array]) -> Params:
        alpha, log_alpha = given["alpha"], given["log_alpha"]
        log_odds = np.log(given["mu"]) - log_alpha if "mu" in given else -logit_from(given)
        excess = kernels.softplus(log_odds)
        return [alpha, log_odds - excess + log_alpha, -alpha * excess, given["rest"]]

    def logp(self, params: Params, y: Array) -> Array:
        alpha, slope, intercept, rest = params
        if len(alpha) == 1:
            # Counts repeat, and the costly part depends on nothing else in a row.
            rising = kernels.at_distinct(partial(_rising, rest[0]), np.maximum(y, 0), alpha)
        else:
            rising = _rising(rest, np.maximum(y, 0), alpha)
        return within(is_count(y), rising + (times(y, slope) + intercept))

    def mean(self, params: Params) -> Array:
        return np.exp(params[1] - params[2] / params[0])

    def sum_directly(self, params: Params, weights: Array) -> tuple[Array, Array] | None:
        return _sum_directly(params, weights) if params[0].shape[0] == 1 else None


def _rising(rest: Array, counts: Array, alpha: Array) -> Array:
    """R, less log y!."""
    total = counts + alpha
    rising = (total - 0.5) * np.log1p(counts / alpha) + (stirling_rest(total) - rest)
    rising -= counts + special.gammaln(counts + 1)
    return rising


def _sum_directly(params: Params, weights: Array) -> tuple[Array, Array]:
    """The variance is NaN for the rows whose tail is too long to sum."""
    alpha, slope, intercept, _ = params
    n_rows, n_members = count_rows(weights, *params), weights.shape[-1]
    nodes, basis = _interpolation(np.log(np.broadcast_to(alpha[0, 0], n_members)))
    mixing = np.broadcast_to(weights[:, 0] @ basis, (n_rows, len(nodes)))
    slopes, intercepts = (
        np.broadcast_to(average(each, weights)[:, 0], (n_rows, 1)) for each in (slope, intercept)
    )
    variance, counts, rising = np.full(n_rows, np.nan), np.zeros(n_rows), np.zeros(mixing.shape)
    left, length = np.arange(n_rows), 64
    while left.size and length <= _LONGEST_SUM:
        y = np.arange(length)
        steps = np.log1p(y[:-1] * np.exp(-nodes)[:, None])
        table = np.cumulative_sum(steps, axis=1, include_initial=True)
        log_factorial = special.gammaln(y + 1)
        # The pool has one mode, so a last term that is tiny and falling ends the sum.
        ends = mixing[left] @ table[:, -2:] - log_factorial[-2:] + slopes[left] * y[-2:]
        ends += intercepts[left]
        done = (ends[:, 1] < -_NEGLIGIBLE) & (ends[:, 1] < ends[:, 0])
        rows, left, length = left[done], left[~done], 2 * length
        mass = np.exp(mixing[rows] @ table - log_factorial + slopes[rows] * y + intercepts[rows])
        total = mass.sum(1)
        # With Z this small, what was left out is no longer negligible beside it.
        variance[rows] = np.where(total > 1e-3, -np.log(total), np.nan)
        mass /= total[:, None]
        counts[rows], rising[rows] = mass @ y, mass @ table.T
    expected = (rising @ basis.T)[:, None] + counts[:, None, None] * slope + intercept
    variance = variance[:, None, None]
    return variance, (variance + average(expected, weights)) - expected


def _interpolation(x: Array) -> tuple[Array, Array]:
    """Nodes, and the matrix that carries a smooth function's values there to ``x``."""
    middle, half = (x.max() + x.min()) / 2, np.ptp(x) / 2 + 1e-3
    count = int(12 + 10 * half)
    if count >= len(x):
        return x, np.eye(len(x))
    points = chebyshev.chebpts1(count)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(points, count - 1))
    basis = chebyshev.chebvander((x - middle) / half, count - 1) @ to_coefficients
    return middle + half * points, basis
