"""What the closed forms have in common."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from scipy import special

from pp_bvd.arrays import Array, Params, rows_first
from pp_bvd.arrays.averages import count_rows, of_rows, uniform
from pp_bvd.arrays.factored import Factored, Product
from pp_bvd.families.family import FOR_FORMULAS, Family, Pooled

# A direct sum is good to about 1e-13. A variance not far above that goes to the integrator.
_SMALLEST_SUMMED = 1e-7
_DRAWN = 16

# SciPy has no public type for its frozen distributions.
type Frozen = Any

# Each set of keywords that a family takes.
type Signatures = tuple[tuple[str, ...], ...]


class Named(Family):
    """A family that is scored without PyMC, and takes PyMC's keywords."""

    # The sets of keywords that define it, and the core dimensions of those that are not scalar.
    signatures: Signatures
    core_ndims: ClassVar[dict[str, int]] = {}
    # Whether a regression of this family, with its usual link, has a concave log-likelihood.
    is_concave = False

    def __init__(self) -> None:
        self.name = type(self).__name__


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
            variance[rest], divergences[rest] = integrated.variance, integrated.divergences.dense()
        return Pooled(variance, Factored(divergences))


class ClosedForm(Named):
    """An exponential family: the pool averages the members' natural parameters."""

    block = FOR_FORMULAS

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
    def scipy(self, **keywords: Array) -> Frozen:
        """SciPy's frozen distribution. A multivariate family takes one row's keywords."""

    def has_closed_form(self, params: Params, weights: Array) -> bool:
        return True

    def entropy(self, params: Params) -> Array | None:
        """The entropy, where a formula is at hand."""
        return None

    def pool(self, params: Params, weights: Array) -> Pooled:
        if not self.has_closed_form(params, weights):
            return super().pool(params, weights)
        return averaged(Factored(self.divergence(self.centre(params, weights), params)), weights)

    def mean(self, params: Params) -> Array:
        return np.asarray(self.scipy(**self.keywords(params)).mean())

    def frozen(self, params: Params) -> Frozen:
        """SciPy's distribution for all univariate rows, or a list of one for each vector row."""
        n_rows = count_rows(*params)
        keywords = {name: rows_first(x, n_rows) for name, x in self.keywords(params).items()}
        if not self.event_ndim:
            return self.scipy(**keywords)
        return [self.scipy(**{k: x[row] for k, x in keywords.items()}) for row in range(n_rows)]

    def typical_outcomes(self, params: Params, weights: Array) -> tuple[Array, Array]:
        if not self.event_ndim:
            return super().typical_outcomes(params, weights)
        y = self.draw(self.centre(params, weights), _DRAWN, np.random.default_rng(0))
        return np.moveaxis(y, (0, 1), (-2, -1))[..., None], np.full((_DRAWN, 1), 1 / _DRAWN)

    def draw(self, params: Params, n: int, rng: np.random.Generator) -> Array:
        """From one member for each row, as (rows, n, *event)."""
        frozen = self.frozen(params)
        if self.event_ndim:
            draws = [each.rvs(n, random_state=rng).reshape(n, -1) for each in frozen]
            return np.array(draws, dtype=float)
        return np.asarray(frozen.rvs((n, count_rows(*params)), random_state=rng).T)


class Natural(ClosedForm):
    """Its first parameter is the natural one of the outcome itself, as the log rate of a count."""

    is_concave = True

    @abstractmethod
    def information(self, params: Params) -> Array:
        """Of the natural parameter, which is the variance of the outcome."""

    def directions(self, params: Params, n_members: int) -> Iterable[Array]:
        weights = uniform(n_members)
        if not (self.has_closed_form(params, weights) and np.isfinite(params[0].sum())):
            return super().directions(params, n_members)
        centre = self.centre(params, weights)
        return np.moveaxis((params[0] - centre[0]) * np.sqrt(self.information(centre)), 1, 0)

    def expanded(self, params: Params, weights: Array, y: Array) -> tuple[Pooled, Factored] | None:
        if not self.has_closed_form(params, weights):
            return None
        # A member's loss is the pool's, plus its divergence, plus the residual times its step.
        centre = self.centre(params, weights)
        divergences, residual = self.divergence(centre, params), self.mean(centre) - y
        own = -self.logp(centre, y) - residual * centre[0]
        losses = Factored(divergences, Product(params[0], residual), own)
        return averaged(Factored(divergences), weights), losses


def averaged(divergences: Factored, weights: Array) -> Pooled:
    variance = divergences.average(weights)
    # The pool's parameters are NaN when the members have no outcome in common.
    return Pooled(np.where(np.isnan(variance), np.inf, np.maximum(variance, 0)), divergences)


def log_from(given: dict[str, Array], keyword: str) -> Array:
    return given[f"log_{keyword}"] if f"log_{keyword}" in given else np.log(given[keyword])


def logit_from(given: dict[str, Array]) -> Array:
    return given["logit_p"] if "logit_p" in given else special.logit(given["p"])


def within(support: Array, logp: Array) -> Array:
    return logp if support.all() else np.where(support, logp, -np.inf)
