"""The Normal and its relatives."""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise
from types import EllipsisType
from typing import ClassVar

import numpy as np
from scipy import stats

from pp_bvd.arrays import Array, Params, kernels
from pp_bvd.arrays.averages import average, heaviest, of_members, uniform
from pp_bvd.arrays.factored import Factored, Product, separable
from pp_bvd.arrays.special import HALF_LOG_2PI, gap
from pp_bvd.families.base import ClosedForm, Frozen, Signatures, averaged, within
from pp_bvd.families.family import BlockSize, Pooled
from pp_bvd.integrate.members import Landmarks

# A squared mean over its variance, beyond which the rounding of the mean would show.
_FAR_FROM_ZERO = 1e8
_CHUNK_CELLS = 2**21


class Normal(ClosedForm):
    """Parameters: the mean, half the precision, and the log density at the mean."""

    # Its arithmetic is so cheap that the interpreter would weigh on smaller blocks.
    block = BlockSize(2**19, 2**16)
    signatures: Signatures = (("mu", "sigma"), ("mu", "tau"))
    is_concave = True

    def prepare(self, keyword: str, value: Array) -> dict[str, Array]:
        if keyword == "mu":
            return {keyword: value}
        sigma = value if keyword == "sigma" else 1 / np.sqrt(value)
        return {"half_tau": 0.5 / np.square(sigma), "peak": -HALF_LOG_2PI - np.log(sigma)}

    def parametrize(self, given: dict[str, Array]) -> Params:
        return [given["mu"], given["half_tau"], given["peak"]]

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
        return self.expanded(params, weights, np.ones((1, 1, 1)))[0]

    def expanded(self, params: Params, weights: Array, y: Array) -> tuple[Pooled, Factored]:
        mu, half_tau, peak = params
        pooled = average(half_tau, weights)
        pull = weights * (half_tau / pooled)
        centre, (value, jacobian) = average(mu, pull), self.on_normal_scale(y)
        step, residual = mu - centre, value - centre
        if (np.square(centre) * pooled > _FAR_FROM_ZERO).any():
            # Means of 1e9 keep the digits in which they differ, and their average does not.
            missed = average(step, pull)
            step, residual = step - missed, residual - missed
        squares = separable(Product(np.square(step), 1.0, half_tau))
        divergences = Factored(squares, *_between_scales(half_tau, pooled))
        cross, offset = Product(step, -2 * residual, half_tau), Product(half_tau, residual**2)
        return averaged(divergences, weights), Factored(squares, cross, offset, -peak, jacobian)

    @staticmethod
    def on_normal_scale(y: Array) -> tuple[Array, Array]:
        """What has the Normal distribution, and what the change of scale adds to the loss."""
        return y, np.zeros((1, 1, 1))

    def directions(self, params: Params, n_members: int) -> Iterable[Array]:
        (mu, half_tau, peak), weights = params, uniform(n_members)
        mean = (mu - average(mu, weights)) * np.sqrt(2 * average(half_tau, weights))
        return [mean[:, 0], np.sqrt(2) * (peak - average(peak, weights))[:, 0]]

    def entropy(self, params: Params) -> Array:
        return 0.5 - params[2]

    def mean(self, params: Params) -> Array:
        return params[0]

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(centres=[params[0]])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"mu": params[0], "sigma": np.sqrt(0.5 / params[1])}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.norm(keywords["mu"], keywords["sigma"])


def _between_scales(half_tau: Array, pooled: Array) -> list[Product | Array]:
    """Half of ``gap(log(half_tau / pooled))``. If weights alone vary by row, it is never built."""
    if len(half_tau) == 1 < len(pooled):
        by_member, by_row = np.log(half_tau / pooled[0]), np.log(pooled[0] / pooled)
        # Terms that are far larger than their sum would cancel.
        if np.abs(by_row).max() < 1 and np.isfinite(by_member.sum()):
            cross = Product(np.expm1(by_member), 0.5 * np.expm1(by_row))
            return [0.5 * gap(by_member), 0.5 * gap(by_row), cross]
    return [0.5 * gap(np.log(half_tau / pooled))]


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

    @staticmethod
    def on_normal_scale(y: Array) -> tuple[Array, Array]:
        return np.log(y), np.log(y)

    def entropy(self, params: Params) -> Array:
        return super().entropy(params) + params[0]

    def mean(self, params: Params) -> Array:
        return np.exp(params[0] + 0.25 / params[1])

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(breaks=[np.zeros((1, 1, 1))], centres=[np.exp(params[0])])

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.lognorm(keywords["sigma"], scale=np.exp(keywords["mu"]))


class HalfNormal(Normal):
    """A Normal of mean zero, folded."""

    signatures = (("sigma",), ("tau",))

    def parametrize(self, given: dict[str, Array]) -> Params:
        return super().parametrize({"mu": np.zeros((1, 1, 1)), **given})

    def logp(self, params: Params, y: Array) -> Array:
        return within(y >= 0, super().logp(params, y) + np.log(2))

    @staticmethod
    def on_normal_scale(y: Array) -> tuple[Array, Array]:
        return y, np.where(y >= 0, -np.log(2), np.inf)

    def entropy(self, params: Params) -> Array:
        return super().entropy(params) - np.log(2)

    def mean(self, params: Params) -> Array:
        return 1 / np.sqrt(np.pi * params[1])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"sigma": super().keywords(params)["sigma"]}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.halfnorm(scale=keywords["sigma"])


class MvNormal(ClosedForm):
    """Parameters: the mean, and the inverse of the covariance's Cholesky factor."""

    event_ndim = 1
    signatures = (("mu", "cov"), ("mu", "chol"), ("mu", "tau"))
    core_ndims: ClassVar = {"mu": 1, "cov": 2, "chol": 2, "tau": 2}

    def prepare(self, keyword: str, value: Array) -> dict[str, Array]:
        if keyword == "mu":
            return {"mu": value}
        # Large matrices multiply fastest if each is in one piece, and small ones side by side.
        whitening = np.empty(value.shape, order="F" if len(value) > 16 else "C")
        for some in _some_members(value):
            whitening[some] = _whitening(keyword, value[some])
        return {"whitening": whitening}

    def parametrize(self, given: dict[str, Array]) -> Params:
        mu, whitening = given["mu"], given["whitening"]
        return [np.broadcast_to(mu, (len(whitening), *mu.shape[-3:])), whitening]

    def logp(self, params: Params, y: Array) -> Array:
        mu, whitening = params
        return 0.5 * len(mu) - self.entropy(params) - _half_norm(kernels.dot(whitening, y - mu))

    def centre(self, params: Params, weights: Array) -> Params:
        mu, whitening = params
        transposed = whitening.swapaxes(0, 1)
        shares = (
            average(kernels.dot(transposed[some], whitening[some]), weights[some])
            for some in _some_members(whitening)
        )
        precision = reduce(np.add, shares)
        pull = average(kernels.dot(transposed, kernels.dot(whitening, mu)), weights)
        mean = kernels.dot(kernels.stacked(np.linalg.inv, precision), pull)
        return mean, _whitening("tau", precision)

    def divergence(self, first: Params, second: Params) -> Array:
        chol = kernels.stacked(np.linalg.inv, first[1])
        chunks = _some_members(second[1]) if chol.shape[-1] == 1 else [np.s_[..., :]]
        shapes = [_shape_divergence(kernels.dot(second[1][some], chol)) for some in chunks]
        shift = kernels.dot(second[1], second[0] - first[0])
        return _half_norm(shift) + np.concatenate(shapes, -1)

    def pool(self, params: Params, weights: Array) -> Pooled:
        centred = [params[0] - of_members(params[0], heaviest(weights)), params[1]]
        return averaged(Factored(self.divergence(self.centre(centred, weights), centred)), weights)

    def entropy(self, params: Params) -> Array:
        whitening = params[1]
        return len(whitening) * (0.5 + HALF_LOG_2PI) - np.log(whitening.diagonal()).sum(-1)

    def mean(self, params: Params) -> Array:
        return params[0]

    def keywords(self, params: Params) -> dict[str, Array]:
        chol = kernels.stacked(np.linalg.inv, params[1])
        return {"mu": params[0], "cov": kernels.dot(chol, chol.swapaxes(0, 1))}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.multivariate_normal(keywords["mu"], keywords["cov"])


def _some_members(matrices: Array) -> list[tuple[EllipsisType, slice]]:
    """Indices that take the members a few at a time, so that no large copy of all is made."""
    count = min(matrices.size // _CHUNK_CELLS, matrices.shape[-1] // 2)
    edges = np.linspace(0, matrices.shape[-1], max(count, 1) + 1).astype(int)[1:-1].tolist()
    return [(..., slice(start, end)) for start, end in pairwise([0, *edges, None])]


def _shape_divergence(ratio: Array) -> Array:
    """Between Normals of one mean, from one's whitening times the other's factor."""
    diagonal = np.arange(len(ratio))
    scales = 0.5 * gap(2 * np.log(ratio[diagonal, diagonal])).sum(0)
    ratio[diagonal, diagonal] = 0
    return np.asarray(scales + 0.5 * np.einsum("jk...,jk...->...", ratio, ratio))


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
