"""What each refit sees: weights on the model's rows, fresh outcomes, or the user's own data."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr

from pp_bvd.ensembles.traces import listed
from pp_bvd.ensembles.truth import true_distribution
from pp_bvd.expressions import Array
from pp_bvd.graphs import models
from pp_bvd.graphs.distributions import is_discrete
from pp_bvd.graphs.lowering import ShapeMismatchError
from pp_bvd.refitting import structure
from pp_bvd.refitting.objective import Data
from pp_bvd.refitting.problem import Problem

_BATCH_CELLS = 2**18
_LARGEST_BATCH = 256


def batch_size(cells: int) -> int:
    """It depends on the data alone, so that a seed gives the same refits on any executor."""
    return int(np.clip(_BATCH_CELLS // cells, 8, _LARGEST_BATCH))


def digest(*arrays: Array) -> str:
    summary = hashlib.sha256()
    for each in arrays:
        summary.update(np.ascontiguousarray(each))
    return summary.hexdigest()[:32]


class DataSets(ABC):
    kind: str
    count: int
    # The outcomes and ``pm.Data`` that take new values.
    replaced: Sequence[str] = ()
    notes: Sequence[str] = ()
    _cells: int

    def batches(self) -> Iterator[Array]:
        """The refits that are fitted together."""
        yield from np.array_split(np.arange(self.count), -(-self.count // batch_size(self._cells)))

    @abstractmethod
    def take(self, refits: Array) -> Data:
        """The data of some refits from one batch."""

    @cached_property
    def record(self) -> xr.Dataset:
        return self._record()

    @abstractmethod
    def _record(self) -> xr.Dataset:
        """For the trace. The attribute ``digest`` is equal where the data sets are."""


class Simulated(DataSets):
    kind = "simulated"

    def __init__(self, problem: Problem, truth: Any, count: int, seed: int) -> None:
        self.count, self._seed = count, seed
        observed = [each.rv for each in problem.outcomes.values()]
        inputs = [each for rv in observed for each in rv.owner.inputs]
        predictors = structure.parents(inputs, problem.graph.basic_RVs)
        self._outcomes = {k: v for k, v in problem.outcomes.items() if v.rv not in predictors}
        self.replaced = list(self._outcomes)
        if fixed := problem.outcomes.keys() - self._outcomes.keys():
            self.notes = [f"Not simulated, because other outcomes depend on it: {listed(fixed)}."]
        self._truths = {
            name: true_distribution(truth, problem.model, name) for name in self.replaced
        }
        self._masked = {
            name: each.gaps is not None
            and (models.is_partial(each.rv) or not isinstance(truth, Mapping))
            for name, each in self._outcomes.items()
        }
        for name in self.replaced:
            self._check(name)
        self._cells = sum(each.values.size for each in self._outcomes.values())
        self._batches = list(self.batches())
        self._draw = lru_cache(maxsize=2)(self._draw_batch)

    def _shape(self, name: str) -> tuple[int, ...]:
        outcome = self._outcomes[name]
        return tuple((outcome.whole if self._masked[name] else outcome.values).shape)

    def _check(self, name: str) -> None:
        truth, shape = self._truths[name], self._shape(name)
        if is_discrete(self._outcomes[name].rv) and not is_discrete(truth.rv):
            raise ValueError(f"{name!r} is discrete, but its truth is a continuous {truth.name}.")
        rows = shape[: len(shape) - truth.event_ndim]
        try:
            spanned = truth.row_shape(shape[len(rows) :])
        except ShapeMismatchError as error:
            raise ValueError(f"The truth does not fit {name!r}: {error}.") from None
        if len(spanned) > len(rows) or any(
            n not in (1, m) for n, m in zip(spanned[::-1], rows[::-1], strict=False)
        ):
            raise ValueError(f"The truth has rows of shape {spanned}, and {name!r} has {rows}.")

    def _draw_batch(self, batch: int) -> Data:
        data = {}
        for k, (name, outcome) in enumerate(self._outcomes.items()):
            truth, shape = self._truths[name], self._shape(name)
            size = (len(self._batches[batch]), *shape[: len(shape) - truth.event_ndim])
            otherwise = f"simulate {name!r} yourself and pass `datasets=`"
            drawn = truth.draw(np.zeros(1, int), size, [self._seed, batch, k], otherwise)
            drawn = np.moveaxis(drawn, 0, -1)
            drawn = drawn[outcome.kept] if self._masked[name] else drawn
            data[name] = np.ascontiguousarray(drawn, outcome.values.dtype)
        return data

    def take(self, refits: Array) -> Data:
        batch = next(k for k, each in enumerate(self._batches) if refits[0] <= each[-1])
        return {
            name: x.take(refits - self._batches[batch][0], -1)
            for name, x in self._draw(batch).items()
        }

    def _record(self) -> xr.Dataset:
        return xr.Dataset(attrs={"digest": digest(*self._draw(0).values())})


class Supplied(DataSets):
    kind = "supplied"

    def __init__(self, problem: Problem, datasets: Sequence[Any]) -> None:
        shared = models.data_variables(problem.graph)
        own = {name: each.values for name, each in problem.outcomes.items()}
        own |= {name: var.get_value(borrow=True) for name, var in shared.items()}
        if not all(hasattr(each, "items") for each in datasets):
            raise TypeError(
                "`datasets` must be a list of dicts, each from names of pm.Data to values."
            )
        given = [dict(each.items()) for each in datasets]
        self.replaced = list(dict.fromkeys(name for each in given for name in each))
        if unknown := [name for name in self.replaced if name not in own] or not self.replaced:
            raise ValueError(
                f"`datasets` must give values to {listed(own, 30)}"
                + (f", not {listed(unknown)}" if isinstance(unknown, list) else "")
                + ". Wrap what should change in `pm.Data`."
            )
        if partial := [name for name in self.replaced if not all(name in each for each in given)]:
            raise ValueError(f"Only some of the data sets have {listed(partial)}. Give it in all.")
        self._data = [
            {
                name: _like(own[name], each[name], f"{name!r} in data set {k}")
                for name in self.replaced
            }
            for k, each in enumerate(given)
        ]
        self.count = len(given)

    def batches(self) -> Iterator[Array]:
        by_shape: dict[Any, list[int]] = {}
        for refit, data in enumerate(self._data):
            by_shape.setdefault(tuple(x.shape for x in data.values()), []).append(refit)
        for refits in by_shape.values():
            size = batch_size(sum(x.size for x in self._data[refits[0]].values()))
            yield from np.array_split(refits, -(-len(refits) // size))

    def take(self, refits: Array) -> Data:
        return {name: np.stack([self._data[k][name] for k in refits], -1) for name in self.replaced}

    def _record(self) -> xr.Dataset:
        return xr.Dataset(attrs={"digest": digest(*(x for d in self._data for x in d.values()))})


def _like(own: Array, value: Any, what: str) -> Array:
    values = np.asarray(value, dtype=float)
    if values.ndim != own.ndim:
        raise ValueError(f"{what} needs {own.ndim} dimension(s), but has shape {values.shape}.")
    if np.isnan(values).any():
        raise ValueError(f"{what} has missing values. Drop those rows.")
    if own.dtype.kind == "f":
        return values
    if (values % 1 != 0).any():
        raise ValueError(f"{what} has fractions, but the model holds integers there.")
    return values.astype(own.dtype)
