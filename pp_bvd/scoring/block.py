"""One block of rows: its members checked against the trace, and weighted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import uniform
from pp_bvd.arrays.factored import Factored, Product
from pp_bvd.families.agreement import disagreement, probe, projections_agree, with_impossible
from pp_bvd.families.family import Family, Pooled
from pp_bvd.integrate.members import Members
from pp_bvd.labels.rows import RowError
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.weights.weighting import Weighting


@dataclass(frozen=True)
class Context:
    """What all blocks share. It holds no rows, so it is cheap to send to a worker."""

    n_members: int
    family: Family | None
    true_family: Family | None
    weighting: Weighting
    rounding: float
    advice: str


@dataclass(frozen=True)
class Contents[T]:
    """What a block is made of, as readers or as their values. What a call lacks is empty."""

    params: Sequence[T] = ()
    truth: Sequence[T] = ()
    weighting: Sequence[T] = ()
    # For the caller's own work.
    extra: Sequence[T] = ()
    y: T | None = None
    stored: T | None = None
    points: T | None = None

    def map[U](self, fn: Callable[[T], U]) -> Contents[U]:
        lists = (self.params, self.truth, self.weighting, self.extra)
        y, stored, points = (
            None if x is None else fn(x) for x in (self.y, self.stored, self.points)
        )
        params, truth, weighting, extra = (list(map(fn, each)) for each in lists)
        return Contents(params, truth, weighting, extra, y, stored, points)

    def __iter__(self) -> Iterator[T]:
        yield from (*self.params, *self.truth, *self.weighting, *self.extra)
        yield from (x for x in (self.y, self.stored, self.points) if x is not None)


class NotANumberError(ValueError):
    """The trace's log-likelihood holds NaN."""


class Block:
    """``rows`` are its positions in the ensemble. Everything else is computed on first use."""

    def __init__(self, context: Context, rows: Array, contents: Contents[Array]) -> None:
        self.context, self.rows, self.n_rows = context, rows, len(rows)
        self.y, self.points, self.extra = contents.y, contents.points, contents.extra
        self.params, self._contents = contents.params, contents
        self._logp: Array | None = None
        if self.points is not None:
            refuse_nan([self.points])
        for family, params in (
            (context.family, self.params),
            (context.true_family, contents.truth),
        ):
            if family and not all(each.all() for each in family.checks(params)):
                refuse_nan(
                    [np.where(each, 0, np.nan) for each in family.checks(params)],
                    "Some parameters are invalid or",
                )

    @cached_property
    def _weighted(self) -> tuple[Array, dict[str, Array]]:
        context = self.context
        return context.weighting.weigh(context.n_members, self.logp, *self._contents.weighting)

    @property
    def weights(self) -> Array:
        return self._weighted[0]

    @property
    def diagnostics(self) -> dict[str, Array]:
        """Of the weights, for each row."""
        return self._weighted[1]

    @cached_property
    def members(self) -> Members[Family]:
        """They have reproduced the trace's log-likelihood, if it has one."""
        assert self.context.family
        if self.y is None:
            refuse_nan(self.params)
        else:
            self.logp()
        return Members.of(self.context.family, self.params, self.weights, self.n_rows)

    @cached_property
    def truth(self) -> Members[Family] | None:
        if self.context.true_family is None:
            return None
        refuse_nan(self._contents.truth, "The truth is")
        return Members.of(self.context.true_family, self._contents.truth, uniform(1), self.n_rows)

    def directions(self) -> Iterator[tuple[Array, int]]:
        """The family's, each with the number of rows that each of its lines stands for."""
        family, count = self.context.family, self.context.n_members
        assert family
        for places in family.directions(self.params, count):
            if places.shape[-1] == count:
                yield places, self.n_rows // len(places)

    def pool_and_losses(self) -> tuple[Pooled, Estimate]:
        """The pool, and the members' mean loss at the outcomes."""
        family, params, stored = self.context.family, self.params, self._contents.stored
        assert family and self.y is not None
        found = family.expanded(params, self.weights, self.y)
        if found and self._logp is None:
            pooled, losses = found
            error = self.mean(losses)
            direction = probe(self.context.n_members)[None, None]
            if np.isfinite(error.total) and (
                stored is None or projections_agree(-losses.average(direction)[:, 0, 0], stored)
            ):
                return pooled, error
        # The log-likelihood itself shows what is wrong, or where an outcome is impossible.
        error = self.mean(Factored(Product(self.logp(), -1.0)))
        return found[0] if found else family.pool(params, self.weights), error

    def mean(self, values: Factored | Array, sampling_variance: Array | float = 0.0) -> Estimate:
        """Of a value for each row and member."""
        values = values if isinstance(values, Factored) else Factored(values)
        return Estimate.mean(values, self.weights, self.n_rows, sampling_variance)

    def logp(self) -> Array:
        """Each member's log-likelihood."""
        if self._logp is None:
            self._logp = self._checked_logp()
        return self._logp

    def _checked_logp(self) -> Array:
        context, params, stored = self.context, self.params, self._contents.stored
        shape = (self.n_rows, 1, context.n_members)
        stored = None if stored is None else np.broadcast_to(stored, shape)
        if context.family is None or self.y is None:
            assert stored is not None
            if np.isnan(stored).any():
                raise NotANumberError
            return np.ascontiguousarray(stored, dtype=float)
        logp = np.broadcast_to(context.family.logp(params, self.y), shape)
        if stored is not None and projections_agree(logp[:, 0].dot(probe(shape[-1])), stored):
            return logp
        if stored is not None and np.isnan(stored).any():
            raise NotANumberError
        refuse_nan([logp])
        if stored is None:
            return logp
        gaps = disagreement(logp, stored, context.family, params, self.y, context.rounding)
        if gaps.any():
            raise RowError(
                f"The {context.family.name} log-likelihood does not match the trace's "
                f"`log_likelihood` group: it is off by up to {gaps.max():.3g} at {{rows}}. "
                f"{context.advice}",
                gaps > 0,
            )
        return with_impossible(logp, stored)


def refuse_nan(arrays: Sequence[Array], subject: str = "Some members' predictions are") -> None:
    for each in arrays:
        if np.isnan(each.max()):
            raise RowError(
                f"{subject} NaN for {{rows}}. Look for NaN in the draws or the data, and for "
                "parameters out of range, such as a negative scale or probabilities that do not "
                "add up to one.",
                np.asarray(np.isnan(each).reshape(-1, *each.shape[-3:]).any((0, 2, 3))),
            )
