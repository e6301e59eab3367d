"""What the closed forms have in common."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from pp_bvd.expressions import Array, Expr
from pp_bvd.pooling.family import Family, Pooled
from pp_bvd.pooling.weights import Params, average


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


def within(support: Array, logp: Array) -> Array:
    return logp if support.all() else np.where(support, logp, -np.inf)
