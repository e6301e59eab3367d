"""What the closed forms have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pp_bvd.expressions import Array, Expr
from pp_bvd.pooling.family import Family, Pooled
from pp_bvd.pooling.weights import Params, average, of_rows, uniform

# A direct sum is good to about 1e-13. A variance not far above that goes to the integrator.
_SMALLEST_SUMMED = 1e-7


@dataclass(frozen=True)
class Linear:
    """``scale * (a + b * step + c * bend) + by_member + by_row``, for a row's ``factors``."""

    factors: tuple[Any, Any, Any]
    by_member: Any = 0.0
    by_row: Any = 0.0


@dataclass(frozen=True)
class Expansion:
    """Equally weighted members' losses, and their divergences from the pool, as linear terms."""

    # Both are (rows, members): the distance from a reference, and a convex function of it.
    step: Array
    bend: Array
    loss: Linear
    divergence: Linear
    # For each member.
    scale: Any = 1.0


class Named(Family):
    """A family that is scored without PyMC, and takes PyMC's keywords."""

    # The sets of keywords that define it, and the core dimensions of those that are not scalar.
    signatures: ClassVar[tuple[tuple[str, ...], ...]]
    core_ndims: ClassVar[dict[str, int]] = {}

    def __init__(self) -> None:
        self.name = type(self).__name__

    @abstractmethod
    def parametrize(self, given: dict[str, Any]) -> list[Expr]:
        """Turn one set of keywords into ``params``. As expressions, shared parts run once."""


class Summed(Named):
    """No closed form, but a log density that separates, so that Z is one short sum."""

    @abstractmethod
    def sum_directly(self, params: Params, weights: Array) -> tuple[Array, Array] | None:
        """The variance and the divergences. None, or a variance of NaN, asks for the integrator."""

    def pool(self, params: Params, weights: Array) -> Pooled:
        finite = all(np.isfinite(each.sum()) for each in params)
        if not finite or (found := self.sum_directly(params, weights)) is None:
            return super().pool(params, weights)
        variance, divergences = found
        rest = np.flatnonzero(~(variance[:, 0, 0] > _SMALLEST_SUMMED))
        if rest.size:
            with_rows = [of_rows(each, rest) for each in params]
            integrated = super().pool(with_rows, of_rows(weights, rest))
            variance[rest], divergences[rest] = integrated.variance, integrated.divergences
        return Pooled(variance, divergences)


class ClosedForm(Named):
    """An exponential family: the pool averages the members' natural parameters."""

    # Large enough that threads seldom wait for the interpreter, and small enough for the cache.
    block_cells = 2**18
    block_rows = 2**16

    @abstractmethod
    def centre(self, params: Params, weights: Array) -> Params:
        """The pool's parameters."""

    @abstractmethod
    def divergence(self, first: Params, second: Params) -> Array:
        """KL(first, second), as a sum of terms that are never negative."""

    @abstractmethod
    def keywords(self, params: Params) -> dict[str, Array]:
        """PyMC's keywords for these parameters."""

    @abstractmethod
    def scipy(self, **keywords: Array) -> Any:
        """SciPy's frozen distribution. A multivariate family takes one row's keywords."""

    def has_closed_form(self, params: Params, weights: Array) -> bool:
        return True

    def expand(self, params: Params, y: Array) -> Expansion | None:
        """A faster way to the terms in sample, if only one parameter varies by row and member."""
        return None

    def entropy(self, params: Params) -> Array | None:
        """The entropy, where a formula is at hand."""
        return None

    def pool(self, params: Params, weights: Array) -> Pooled:
        if not self.has_closed_form(params, weights):
            return super().pool(params, weights)
        return averaged(self.divergence(self.centre(params, weights), params), weights)

    def mean(self, params: Params) -> Array:
        return np.asarray(self.scipy(**self.keywords(params)).mean())


def averaged(divergences: Array, weights: Array) -> Pooled:
    variance = average(divergences, weights)
    # The pool's parameters are NaN when the members have no outcome in common.
    return Pooled(np.where(np.isnan(variance), np.inf, np.maximum(variance, 0)), divergences)


def expand_natural(family: ClosedForm, params: Params, y: Array) -> Expansion:
    """For a natural parameter that comes first, whose statistic is the outcome itself."""
    pool = family.centre(params, uniform(params[0].shape[-1]))
    loss = Linear((0, family.mean(pool) - y, 1), by_row=-family.logp(pool, y))
    step, bend = params[0] - pool[0], family.divergence(pool, params)
    return Expansion(step[:, 0], bend[:, 0], loss, Linear((0, 0, 1)))


def within(support: Array, logp: Array) -> Array:
    return logp if support.all() else np.where(support, logp, -np.inf)
