"""The Gamma, and the families that are built from it."""

from functools import reduce
from typing import ClassVar

import numpy as np
from scipy import special, stats

from pp_bvd.arrays import Array, Params, kernels
from pp_bvd.arrays.averages import average
from pp_bvd.arrays.factored import Factored, Product
from pp_bvd.arrays.special import (
    HALF_LOG_2PI,
    digamma_gap,
    gap,
    log_beta_gap,
    ratio_gap,
    shape_divergence,
    stirling_rest,
)
from pp_bvd.families.base import ClosedForm, Frozen, Signatures, averaged, log_from, within
from pp_bvd.families.family import Pooled
from pp_bvd.integrate.members import Landmarks


class Gamma(ClosedForm):
    """Parameters: the shape, and the log of rate over shape."""

    signatures: Signatures = (("alpha", "beta"), ("mu", "sigma"))

    def parametrize(self, given: dict[str, Array]) -> Params:
        if "mu" in given:
            alpha = np.square(given["mu"] / given["sigma"])
            return [alpha, -np.log(given["mu"])]
        alpha = given["alpha"]
        log_rate = given["log_rate"] if "log_rate" in given else np.log(given["beta"] / alpha)
        return [alpha, log_rate]

    def logp(self, params: Params, y: Array) -> Array:
        alpha, log_rate = params
        log_y = np.log(y)
        result = -_depth(alpha) - alpha * gap(log_rate + log_y)
        result -= log_y
        if (y > 0).all():
            return result
        return within(y >= 0, np.where(y == 0, special.xlogy(alpha - 1, y) + log_rate, result))

    def centre(self, params: Params, weights: Array) -> Params:
        alpha, log_rate = params
        pooled = average(alpha, weights)
        rate = average(np.exp(log_rate), weights * alpha / pooled)
        return pooled, np.log(rate)

    def divergence(self, first: Params, second: Params) -> Array:
        shapes = shape_divergence(first[0], second[0])
        return second[0] * gap(second[1] - first[1]) + shapes

    def pool(self, params: Params, weights: Array) -> Pooled:
        return self.expanded(params, weights, np.ones((1, 1, 1)))[0]

    def expanded(self, params: Params, weights: Array, y: Array) -> tuple[Pooled, Factored]:
        alpha, log_rate = params
        pooled, level = average(alpha, weights), average(log_rate, weights)
        step = log_rate - level
        bend = gap(step)

        def gaps(shift: Array) -> list[Product]:
            """``alpha * gap(step + shift)``."""
            curve, slope = (
                Product(bend, np.exp(shift), alpha),
                Product(step, np.expm1(shift), alpha),
            )
            return [curve, slope, Product(alpha, gap(shift))]

        # The steps from the mean log rate are small, so these sums cancel little.
        excess = Factored(Product(step, 1.0, alpha), Product(bend, 1.0, alpha)).average(weights)
        shapes = shape_divergence(pooled, alpha)
        divergences = Factored(*gaps(-np.log1p(excess / pooled)), shapes)
        # The divergence of the shapes is how far the depth lies above its tangent.
        tangent = Product(alpha - pooled, digamma_gap(pooled))
        log_y, jacobian = self.logs(y)
        losses = Factored(*gaps(level + log_y), _depth(pooled), tangent, shapes, jacobian)
        return averaged(divergences, weights), losses

    @staticmethod
    def logs(y: Array) -> tuple[Array, Array]:
        """The log of what has the Gamma distribution, and what the outcome adds to the loss."""
        return np.log(y), np.log(y)

    def mean(self, params: Params) -> Array:
        return np.exp(-params[1])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"alpha": params[0], "beta": params[0] * np.exp(params[1])}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.gamma(keywords["alpha"], scale=1 / keywords["beta"])


def _depth(alpha: Array) -> Array:
    """``gammaln(alpha) - alpha log(alpha) + alpha``."""
    return np.asarray(HALF_LOG_2PI + stirling_rest(alpha) - 0.5 * np.log(alpha))


class Exponential(Gamma):
    """A Gamma of shape one."""

    signatures = (("lam",), ("scale",))

    def parametrize(self, given: dict[str, Array]) -> Params:
        if "scale" in given:
            given = {"lam": 1 / given["scale"]}
        return [np.ones((1, 1, 1)), log_from(given, "lam")]

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"lam": np.exp(params[1])}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.expon(scale=1 / keywords["lam"])


class InverseGamma(Gamma):
    """A Gamma in 1/y."""

    def parametrize(self, given: dict[str, Array]) -> Params:
        if "mu" in given:
            ratio = np.square(given["mu"] / given["sigma"])
            given = {"alpha": ratio + 2, "beta": given["mu"] * (ratio + 1)}
        return super().parametrize(given)

    def logp(self, params: Params, y: Array) -> Array:
        return within(y > 0, super().logp(params, 1 / y) - 2 * np.log(y))

    @staticmethod
    def logs(y: Array) -> tuple[Array, Array]:
        return -np.log(y), np.log(y)

    def mean(self, params: Params) -> Array:
        return ClosedForm.mean(self, params)

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.invgamma(keywords["alpha"], scale=keywords["beta"])


class Dirichlet(ClosedForm):
    """Parameters: the concentrations."""

    event_ndim = 1
    signatures: Signatures = (("a",),)
    core_ndims: ClassVar = {"a": 1}

    def parametrize(self, given: dict[str, Array]) -> Params:
        return [given["a"]]

    @staticmethod
    def concentrations(params: Params) -> list[Array]:
        return list(params[0])

    @staticmethod
    def shares(y: Array) -> Array:
        """The outcome's share of each part."""
        return y

    def logp(self, params: Params, y: Array) -> Array:
        parts, y = self.concentrations(params), self.shares(y)
        total = reduce(np.add, parts)
        half_log_total = 0.5 * np.log(total)
        result = HALF_LOG_2PI + stirling_rest(total) - half_log_total
        for a, share in zip(parts, y, strict=True):
            ratio = share * (total / a)
            log_ratio = np.log(ratio)
            # Stirling's formula, term by term, leaves nothing large to cancel.
            term = a * (log_ratio - (ratio - 1)) - 0.5 * log_ratio - stirling_rest(a)
            term += half_log_total - (0.5 * np.log(share) + HALF_LOG_2PI)
            if not (share > 0).all():
                term = np.where(share == 0, special.xlogy(a - 1, share) - np.log(a / total), term)
            result = result + term
        return within((y >= 0).all(0) & (np.abs(y.sum(0) - 1) < 1e-4), result)

    def centre(self, params: Params, weights: Array) -> Params:
        return [average(each, weights) for each in params]

    def divergence(self, first: Params, second: Params) -> Array:
        ours, theirs = self.concentrations(first), self.concentrations(second)
        pooled, total = reduce(np.add, ours), reduce(np.add, theirs)
        result = -shape_divergence(pooled, total)
        for own, a in zip(ours, theirs, strict=True):
            result += a * ratio_gap((own / pooled) * (total / a))
            result += shape_divergence(own, a)
        return result

    def pool(self, params: Params, weights: Array) -> Pooled:
        anywhere = np.ones((len(params[0]),) * self.event_ndim + (1, 1, 1))
        return self.expanded(params, weights, anywhere)[0]

    def expanded(self, params: Params, weights: Array, y: Array) -> tuple[Pooled, Factored]:
        centre = self.centre(params, weights)
        pooled = self.concentrations(centre)
        steps = [a - mean for a, mean in zip(self.concentrations(params), pooled, strict=True)]
        divergences = log_beta_gap(pooled, steps, weights)
        if divergences is None:
            divergences = self.divergence(centre, params)
        # A member's loss is the pool's, plus its divergence, plus each residual times its step.
        of_total = special.digamma(reduce(np.add, pooled))
        slopes = (
            Product(step, special.digamma(a) - of_total - np.log(share))
            for a, step, share in zip(pooled, steps, self.shares(y), strict=True)
        )
        losses = Factored(divergences, *slopes, -self.logp(centre, y))
        return averaged(Factored(divergences), weights), losses

    def entropy(self, params: Params) -> Array:
        a = kernels.stack(*self.concentrations(params))
        total = a.sum(0)
        expected_logs = special.digamma(a) - special.digamma(total)
        return (special.gammaln(a) - (a - 1) * expected_logs).sum(0) - special.gammaln(total)

    def mean(self, params: Params) -> Array:
        return params[0] / params[0].sum(0)

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"a": params[0]}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.dirichlet(keywords["a"])


class Beta(Dirichlet):
    """A Dirichlet in (y, 1 - y). Its two parameters are kept apart, as rows often share one."""

    event_ndim = 0
    signatures = (("alpha", "beta"), ("mu", "nu"), ("mu", "sigma"))
    core_ndims: ClassVar = {}

    def parametrize(self, given: dict[str, Array]) -> Params:
        if "mu" in given:
            mu = given["mu"]
            nu = given["nu"] if "nu" in given else mu * (1 - mu) / np.square(given["sigma"]) - 1
            return [mu * nu, (1 - mu) * nu]
        return [given["alpha"], given["beta"]]

    @staticmethod
    def concentrations(params: Params) -> list[Array]:
        return list(params)

    @staticmethod
    def shares(y: Array) -> Array:
        return np.stack([y, 1 - y])

    def mean(self, params: Params) -> Array:
        return params[0] / (params[0] + params[1])

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(breaks=[np.zeros((1, 1, 1)), np.ones((1, 1, 1))])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"alpha": params[0], "beta": params[1]}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.beta(keywords["alpha"], keywords["beta"])
