"""Unbounded counts."""

import numpy as np
from scipy import stats

from pp_bvd.arrays import Array, Params, kernels
from pp_bvd.arrays.averages import average
from pp_bvd.arrays.special import HALF_LOG_2PI, gap, intensity_divergence, stirling_rest, times
from pp_bvd.families.base import ClosedForm, Frozen, Natural, log_from, within


def is_count(y: Array) -> Array:
    return (y >= 0) & (y == np.floor(y))


class Poisson(Natural):
    """Parameter: the log rate."""

    discrete = True
    signatures = (("mu",),)

    def parametrize(self, given: dict[str, Array]) -> Params:
        return [log_from(given, "mu")]

    def logp(self, params: Params, y: Array) -> Array:
        # Measured from the rate that equals y, so that large counts cancel nothing.
        scale = np.maximum(y, 1)
        step = params[0] - np.log(scale)
        peak = np.where(y > 0, -0.5 * np.log(scale) - HALF_LOG_2PI - stirling_rest(scale), -1)
        result = np.expm1(step)
        result *= -scale
        result += times(y, step)
        result += peak
        return within(is_count(y), result)

    def centre(self, params: Params, weights: Array) -> Params:
        return [average(params[0], weights)]

    def divergence(self, first: Params, second: Params) -> Array:
        return intensity_divergence(first[0], second[0])

    def mean(self, params: Params) -> Array:
        return np.exp(params[0])

    def information(self, params: Params) -> Array:
        return self.mean(params)

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"mu": np.exp(params[0])}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.poisson(keywords["mu"])


class Geometric(ClosedForm):
    """Parameters: log p and log(1 - p). It counts from one, as PyMC's does."""

    discrete = True
    signatures = (("p",),)

    def parametrize(self, given: dict[str, Array]) -> Params:
        if "logit_p" in given:
            return [-kernels.softplus(-given["logit_p"]), -kernels.softplus(given["logit_p"])]
        return [np.log(given["p"]), np.log1p(-given["p"])]

    def logp(self, params: Params, y: Array) -> Array:
        return within(is_count(y - 1), params[0] + times(y - 1, params[1]))

    def centre(self, params: Params, weights: Array) -> Params:
        log_q = average(params[1], weights)
        return kernels.log1mexp(log_q), log_q

    def divergence(self, first: Params, second: Params) -> Array:
        failures = intensity_divergence(first[1], second[1]) * np.exp(-first[0])
        return gap(second[0] - first[0]) + failures

    def mean(self, params: Params) -> Array:
        return np.exp(-params[0])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"p": np.exp(params[0])}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.geom(keywords["p"])
