"""The Gamma, and the families that are built from it."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from pp_bvd.expressions import Array, Expr, apply, constant, elementwise, kernels
from pp_bvd.pooling.closed_forms.base import ClosedForm, Expansion, Linear, within
from pp_bvd.pooling.integration.survey import Landmarks
from pp_bvd.pooling.special import HALF_LOG_2PI, gap, ratio_gap, shape_divergence, stirling_rest
from pp_bvd.pooling.weights import Params, average


class Gamma(ClosedForm):
    """Parameters: the shape, the log of rate over shape, and ``stirling_rest`` of the shape."""

    signatures: ClassVar[Any] = (("alpha", "beta"), ("mu", "sigma"))

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        if "mu" in given:
            alpha, log_mean = np.square(given["mu"] / given["sigma"]), np.log(given["mu"])
            return [alpha, -log_mean, elementwise(stirling_rest, alpha)]
        alpha = given["alpha"]
        return [alpha, np.log(given["beta"] / alpha), elementwise(stirling_rest, alpha)]

    def logp(self, params: Params, y: Array) -> Array:
        alpha, log_rate, rest = params
        log_y = np.log(y)
        result = (0.5 * np.log(alpha) - HALF_LOG_2PI - rest) - alpha * gap(log_rate + log_y)
        result -= log_y
        if (y > 0).all():
            return result
        return within(y >= 0, np.where(y == 0, special.xlogy(alpha - 1, y) + log_rate, result))

    def centre(self, params: Params, weights: Array) -> Params:
        alpha, log_rate, _ = params
        pooled = average(alpha, weights)
        rate = average(np.exp(log_rate), weights * alpha / pooled)
        return pooled, np.log(rate), stirling_rest(pooled)

    def divergence(self, first: Params, second: Params) -> Array:
        shapes = shape_divergence(first[0], second[0], second[2])
        return second[0] * gap(second[1] - first[1]) + shapes

    def expand(self, params: Params, y: Array) -> Expansion | None:
        alpha, log_rate, rest = (each[:, 0] for each in params)
        if len(alpha) > 1 or log_rate.shape[1] == 1:
            return None
        scale, log_y = np.broadcast_to(alpha[0], log_rate.shape[1]), np.log(y[:, 0, 0])
        step = log_rate - log_rate[:, :1]
        bend, pull = gap(step), scale / scale.sum()

        def shifted(by: Array) -> tuple[Array, Array, Array]:
            """``gap(step + by)``, in terms of ``step`` and ``bend``."""
            return gap(by), np.expm1(by), np.exp(by)

        height = 0.5 * np.log(scale) - HALF_LOG_2PI - rest[0]
        loss = Linear(shifted(log_rate[:, 0] + log_y), -height, log_y)
        shapes = shape_divergence(scale.mean(keepdims=True), scale, rest[0])
        divergence = Linear(shifted(-np.log1p(step.dot(pull) + bend.dot(pull))), shapes)
        return Expansion(step, bend, loss, divergence, scale)

    def mean(self, params: Params) -> Array:
        return np.exp(-params[1])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"alpha": params[0], "beta": params[0] * np.exp(params[1])}

    def scipy(self, **keywords: Array) -> Any:
        return stats.gamma(keywords["alpha"], scale=1 / keywords["beta"])


class Exponential(Gamma):
    """A Gamma of shape one."""

    signatures: ClassVar[Any] = (("lam",), ("scale",))

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        alpha = constant(1.0)
        log_rate = np.log(given["lam"]) if "lam" in given else -np.log(given["scale"])
        return [alpha, log_rate, elementwise(stirling_rest, alpha)]

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"lam": np.exp(params[1])}

    def scipy(self, **keywords: Array) -> Any:
        return stats.expon(scale=1 / keywords["lam"])


class InverseGamma(Gamma):
    """A Gamma in 1/y."""

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        if "mu" in given:
            ratio = np.square(given["mu"] / given["sigma"])
            given = {"alpha": ratio + 2, "beta": given["mu"] * (ratio + 1)}
        return super().parametrize(given)

    def logp(self, params: Params, y: Array) -> Array:
        return within(y > 0, super().logp(params, 1 / y) - 2 * np.log(y))

    def expand(self, params: Params, y: Array) -> Expansion | None:
        found = super().expand(params, 1 / y)
        return found and replace(found, loss=replace(found.loss, by_row=np.log(y)))

    def mean(self, params: Params) -> Array:
        return ClosedForm.mean(self, params)

    def scipy(self, **keywords: Array) -> Any:
        return stats.invgamma(keywords["alpha"], scale=keywords["beta"])


class Dirichlet(ClosedForm):
    """Parameters: the concentrations and their sum, then ``stirling_rest`` of each."""

    event_ndim = 1
    signatures: ClassVar[Any] = (("a",),)
    core_ndims: ClassVar[Any] = {"a": 1}

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        a = given["a"]
        total = apply(np.add.reduce, a, shape=())
        return [a, total, elementwise(stirling_rest, a), elementwise(stirling_rest, total)]

    def logp(self, params: Params, y: Array) -> Array:
        a, total, rest, total_rest = params
        ratio, half_log_total = y * total / a, 0.5 * np.log(total)
        log_ratio = np.log(ratio)
        # Stirling's formula, term by term, leaves nothing large to cancel.
        terms = a * (log_ratio - (ratio - 1)) - 0.5 * log_ratio - rest
        terms += half_log_total - (0.5 * np.log(y) + HALF_LOG_2PI)
        if not (y > 0).all():
            terms = np.where(y == 0, special.xlogy(a - 1, y) - np.log(a / total), terms)
        result = terms.sum(0) - (half_log_total - HALF_LOG_2PI - total_rest)
        return within((y >= 0).all(0) & (np.abs(y.sum(0) - 1) < 1e-4), result)

    def centre(self, params: Params, weights: Array) -> Params:
        a, total = average(params[0], weights), average(params[1], weights)
        return a, total, stirling_rest(a), stirling_rest(total)

    def divergence(self, first: Params, second: Params) -> Array:
        a, total, rest, total_rest = second
        shares = a * ratio_gap((first[0] / first[1]) * (total / a))
        parts = shares + shape_divergence(first[0], a, rest)
        return parts.sum(0) - shape_divergence(first[1], total, total_rest)

    def entropy(self, params: Params) -> Array:
        a, total = params[:2]
        expected_logs = special.digamma(a) - special.digamma(total)
        return (special.gammaln(a) - (a - 1) * expected_logs).sum(0) - special.gammaln(total)

    def mean(self, params: Params) -> Array:
        return params[0] / params[1]

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"a": params[0]}

    def scipy(self, **keywords: Array) -> Any:
        return stats.dirichlet(keywords["a"])


class Beta(Dirichlet):
    """A Dirichlet in (y, 1 - y)."""

    event_ndim = 0
    signatures: ClassVar[Any] = (("alpha", "beta"), ("mu", "nu"), ("mu", "sigma"))
    core_ndims: ClassVar[Any] = {}

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        if "mu" in given:
            mu = given["mu"]
            nu = given["nu"] if "nu" in given else mu * (1 - mu) / np.square(given["sigma"]) - 1
            given = {"alpha": mu * nu, "beta": (1 - mu) * nu}
        return super().parametrize(
            {"a": apply(kernels.stack, given["alpha"], given["beta"], shape=(2,))}
        )

    def logp(self, params: Params, y: Array) -> Array:
        return super().logp(params, np.stack([y, 1 - y]))

    def mean(self, params: Params) -> Array:
        return super().mean(params)[0]

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(breaks=[np.zeros((1, 1, 1)), np.ones((1, 1, 1))])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"alpha": params[0][0], "beta": params[0][1]}

    def scipy(self, **keywords: Array) -> Any:
        return stats.beta(keywords["alpha"], keywords["beta"])
