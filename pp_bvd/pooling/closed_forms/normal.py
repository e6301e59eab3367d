"""The Normal and its relatives."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from pp_bvd.expressions import Array, Expr, apply, constant, kernels
from pp_bvd.pooling.closed_forms.base import ClosedForm, Expansion, Linear, averaged, within
from pp_bvd.pooling.family import Pooled
from pp_bvd.pooling.integration.survey import Landmarks
from pp_bvd.pooling.special import HALF_LOG_2PI, gap
from pp_bvd.pooling.weights import Params, average, heaviest, of_members


class Normal(ClosedForm):
    """Parameters: the mean, half the precision, and the log density at the mean."""

    # Its arithmetic is so cheap that the interpreter would weigh on smaller blocks.
    block_cells = 2**19
    signatures: ClassVar[Any] = (("mu", "sigma"), ("mu", "tau"))

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        sigma = given["sigma"] if "sigma" in given else 1 / np.sqrt(given["tau"])
        return [given["mu"], 0.5 / np.square(sigma), -HALF_LOG_2PI - np.log(sigma)]

    def logp(self, params: Params, y: Array) -> Array:
        mu, half_tau, peak = params
        return _quadratic(mu - y, -half_tau, peak)

    def centre(self, params: Params, weights: Array) -> Params:
        mu, half_tau, _ = params
        pooled = average(half_tau, weights)
        pull = weights * half_tau / pooled
        return average(mu, pull), pooled, 0.5 * np.log(pooled / np.pi)

    def divergence(self, first: Params, second: Params) -> Array:
        return _quadratic(second[0] - first[0], second[1], 0.5 * gap(np.log(second[1] / first[1])))

    def pool(self, params: Params, weights: Array) -> Pooled:
        # Measured from one member, means of 1e9 keep the digits in which they differ.
        mu, *scales = params
        return super().pool([mu - of_members(mu, heaviest(weights)), *scales], weights)

    def expand(self, params: Params, y: Array) -> Expansion | None:
        mu, half_tau, peak = (each[:, 0] for each in params)
        if len(half_tau) > 1 or mu.shape[1] == 1:
            return None
        scale = np.broadcast_to(half_tau[0], mu.shape[1])
        # Measured from one member, the squares cancel no more than a digit or two.
        step = mu - mu[:, :1]
        target, centre = y[:, 0, 0] - mu[:, 0], step.dot(scale / scale.sum())
        loss = Linear((target**2, -2 * target, 1), -peak[0])
        divergence = Linear((centre**2, -2 * centre, 1), 0.5 * gap(np.log(scale / scale.mean())))
        return Expansion(step, np.square(step), loss, divergence, scale)

    def entropy(self, params: Params) -> Array:
        return 0.5 - params[2]

    def mean(self, params: Params) -> Array:
        return params[0]

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(centres=[params[0]])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"mu": params[0], "sigma": np.sqrt(0.5 / params[1])}

    def scipy(self, **keywords: Array) -> Any:
        return stats.norm(keywords["mu"], keywords["sigma"])


def _quadratic(step: Array, factor: Array, offset: Array) -> Array:
    """``factor * step**2 + offset``, written over ``step`` where the shapes allow."""
    np.square(step, out=step)
    if np.broadcast(step, factor, offset).shape != step.shape:
        return factor * step + offset
    step *= factor
    step += offset
    return step


class LogNormal(Normal):
    """A Normal in log y. KL does not change when the outcome is transformed."""

    def logp(self, params: Params, y: Array) -> Array:
        log_y = np.log(y)
        return within(y > 0, super().logp(params, log_y) - log_y)

    def expand(self, params: Params, y: Array) -> Expansion | None:
        found = super().expand(params, np.log(y))
        return found and replace(found, loss=replace(found.loss, by_row=np.log(y)))

    def entropy(self, params: Params) -> Array:
        return super().entropy(params) + params[0]

    def mean(self, params: Params) -> Array:
        return np.exp(params[0] + 0.25 / params[1])

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(breaks=[np.zeros((1, 1, 1))], centres=[np.exp(params[0])])

    def scipy(self, **keywords: Array) -> Any:
        return stats.lognorm(keywords["sigma"], scale=np.exp(keywords["mu"]))


class HalfNormal(Normal):
    """A Normal of mean zero, folded."""

    signatures: ClassVar[Any] = (("sigma",), ("tau",))

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        return super().parametrize({"mu": constant(0.0), **given})

    def logp(self, params: Params, y: Array) -> Array:
        return within(y >= 0, super().logp(params, y) + np.log(2))

    def entropy(self, params: Params) -> Array:
        return super().entropy(params) - np.log(2)

    def mean(self, params: Params) -> Array:
        return 1 / np.sqrt(np.pi * params[1])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"sigma": super().keywords(params)["sigma"]}

    def scipy(self, **keywords: Array) -> Any:
        return stats.halfnorm(scale=keywords["sigma"])


class MvNormal(ClosedForm):
    """Parameters: the mean, and the inverse of the covariance's Cholesky factor."""

    event_ndim = 1
    signatures: ClassVar[Any] = (("mu", "cov"), ("mu", "chol"), ("mu", "tau"))
    core_ndims: ClassVar[Any] = {"mu": 1, "cov": 2, "chol": 2, "tau": 2}

    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        (kind,) = set(given) - {"mu"}
        matrix = given[kind]
        mu = apply(partial(kernels.expand, matrix.shape[:1]), given["mu"], shape=matrix.shape[:1])
        return [mu, apply(partial(_whitening, kind), matrix, shape=matrix.shape)]

    def logp(self, params: Params, y: Array) -> Array:
        mu, whitening = params
        return 0.5 * len(mu) - self.entropy(params) - _half_norm(kernels.dot(whitening, y - mu))

    def centre(self, params: Params, weights: Array) -> Params:
        mu, whitening = params
        transposed = whitening.swapaxes(0, 1)
        precision = average(kernels.dot(transposed, whitening), weights)
        pull = average(kernels.dot(transposed, kernels.dot(whitening, mu)), weights)
        mean = kernels.dot(kernels.stacked(np.linalg.inv, precision), pull)
        return mean, _whitening("tau", precision)

    def divergence(self, first: Params, second: Params) -> Array:
        ratio = kernels.dot(second[1], kernels.stacked(np.linalg.inv, first[1]))
        diagonal = np.arange(len(ratio))
        scales = 0.5 * gap(2 * np.log(ratio[diagonal, diagonal])).sum(0)
        ratio[diagonal, diagonal] = 0
        shift = kernels.dot(second[1], second[0] - first[0])
        return _half_norm(shift) + (scales + _half_norm(ratio.reshape(-1, *ratio.shape[2:])))

    def pool(self, params: Params, weights: Array) -> Pooled:
        centred = [params[0] - of_members(params[0], heaviest(weights)), params[1]]
        return averaged(self.divergence(self.centre(centred, weights), centred), weights)

    def entropy(self, params: Params) -> Array:
        whitening = params[1]
        return len(whitening) * (0.5 + HALF_LOG_2PI) - np.log(whitening.diagonal()).sum(-1)

    def mean(self, params: Params) -> Array:
        return params[0]

    def keywords(self, params: Params) -> dict[str, Array]:
        chol = kernels.stacked(np.linalg.inv, params[1])
        return {"mu": params[0], "cov": kernels.dot(chol, chol.swapaxes(0, 1))}

    def scipy(self, **keywords: Array) -> Any:
        return stats.multivariate_normal(keywords["mu"], keywords["cov"])


def _half_norm(x: Array) -> Array:
    return 0.5 * np.einsum("k...,k...->...", x, x)


def _whitening(kind: str, matrix: Array) -> Array:
    """The lower triangular W with W'W equal to the precision."""
    try:
        if kind == "tau":
            flipped = kernels.stacked(np.linalg.cholesky, matrix[::-1, ::-1])
            return np.ascontiguousarray(flipped[::-1, ::-1].swapaxes(0, 1))
        if kind == "chol":
            matrix = kernels.dot(matrix, matrix.swapaxes(0, 1))
        chol = kernels.stacked(np.linalg.cholesky, matrix)
    except np.linalg.LinAlgError as error:
        raise ValueError(f"MvNormal's `{kind}` is not positive definite in every draw.") from error
    return np.ascontiguousarray(kernels.stacked(np.linalg.inv, chol))
