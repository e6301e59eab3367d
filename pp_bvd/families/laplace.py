"""The Laplace and its skewed form. Between the members' sorted centres, the log pool is a line.

Each member has a kink at a place of its own, which is the integrator's slowest case.
"""

import numpy as np

from pp_bvd.arrays import Array, Params
from pp_bvd.arrays.averages import average, count_rows
from pp_bvd.families.base import Signatures, Summed
from pp_bvd.families.family import BlockSize
from pp_bvd.integrate.members import Landmarks


class Laplace(Summed):
    """Parameters: the centre, the rates of decay below and above it, and the log density there."""

    signatures: Signatures = (("mu", "b"),)
    block = BlockSize(2**17, 256)

    def parametrize(self, given: dict[str, Array]) -> Params:
        rate = 1 / given["b"]
        return [given["mu"], rate, rate, np.log(rate / 2)]

    def logp(self, params: Params, y: Array) -> Array:
        mu, below, above, peak = params
        step = y - mu
        return peak - np.maximum(above * step, -below * step)

    def mean(self, params: Params) -> Array:
        return params[0] + 1 / params[2] - 1 / params[1]

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(breaks=[params[0]])

    def sum_directly(self, params: Params, weights: Array) -> tuple[Array, Array]:
        shape = (count_rows(weights, *params), weights.shape[-1])
        mu, below, above, peak, w = (np.broadcast_to(x[:, 0], shape) for x in (*params, weights))
        order = mu.argsort(1)
        flat = order + shape[1] * np.arange(shape[0])[:, None]
        knots, turns = mu.take(flat), (w * (below + above)).take(flat)
        # The log pool rises at `rise` up to the first knot, and each knot bends it down.
        rise, fall = np.vecdot(w, below)[:, None], np.vecdot(w, above)[:, None]
        start = np.vecdot(w, peak - below * (mu - knots[:, :1]))[:, None]
        widths = np.diff(knots)
        gains = (rise - turns[:, :-1].cumsum(1)) * widths
        heights = np.exp(start + np.cumulative_sum(gains, axis=1, include_initial=True))
        growth = np.divide(
            np.diff(heights), gains * heights[:, :-1], where=abs(gains) > 1e-3, out=_series(gains)
        )
        masses = heights[:, :-1] * widths * growth
        first, last = heights[:, :1] / rise, heights[:, -1:] / fall
        lower = np.cumulative_sum(masses, axis=1, include_initial=True) + first
        total = lower[:, -1:] + last
        # E max(knot - y, 0) is the area under the distribution function. Only `mcse` needs it.
        areas = widths * (lower[:, :-1] + masses / 2)
        short = (np.cumulative_sum(areas, axis=1, include_initial=True) + first / rise) / total
        mean = knots[:, -1:] - short[:, -1:] + last / fall / total
        shortfall = np.empty(shape)
        shortfall.ravel()[flat] = short
        expected = (peak - (below + above) * shortfall - above * (mean - mu))[:, None]
        variance = np.where(total > 1e-200, -np.log(total), np.nan)[:, None]
        return variance, (variance + average(expected, weights)) - expected


def _series(x: Array) -> Array:
    """``expm1(x) / x``, near zero."""
    return 1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24)))


class AsymmetricLaplace(Laplace):
    signatures = (("mu", "b", "kappa"), ("mu", "b", "q"))

    def parametrize(self, given: dict[str, Array]) -> Params:
        b = given["b"]
        kappa = given["kappa"] if "kappa" in given else np.sqrt(given["q"] / (1 - given["q"]))
        return [given["mu"], b / kappa, b * kappa, np.log(b / (kappa + 1 / kappa))]
