"""Data sets that are simulated from a truth."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.graphs.rewriting import ShapeMismatchError
from pp_bvd.model import structure
from pp_bvd.model.families import is_discrete
from pp_bvd.refitting.designs.design import Design, digest
from pp_bvd.refitting.objective import Data
from pp_bvd.refitting.problem import Problem
from pp_bvd.sources.request import Truth
from pp_bvd.sources.truth import true_distribution


class Simulated(Design):
    kind = "simulated"

    def __init__(self, problem: Problem, truth: Truth, count: int, seed: int) -> None:
        self.count, self._seed = count, seed
        observed = [each.rv for each in problem.outcomes.values()]
        inputs = [each for rv in observed for each in rv.owner.inputs]
        predictors = structure.parents(inputs, problem.graph.basic_RVs)
        self._outcomes = {k: v for k, v in problem.outcomes.items() if v.rv not in predictors}
        self.replaced = list(self._outcomes)
        if fixed := problem.outcomes.keys() - self._outcomes.keys():
            self.notes = [f"Not simulated, because other outcomes depend on it: {listed(fixed)}."]
        self._truths = {
            name: true_distribution(truth, problem.view, name) for name in self.replaced
        }
        self._masked = {
            name: each.gaps is not None and (each.is_masked or not isinstance(truth, Mapping))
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
        truth, shape = self._truths[name].distribution, self._shape(name)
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
            size = (len(self._batches[batch]), *shape[: len(shape) - truth.distribution.event_ndim])
            otherwise = f"simulate {name!r} yourself and pass `datasets=`"
            drawn = truth.distribution.draw(
                truth.inputs, np.zeros(1, int), size, [self._seed, batch, k], otherwise
            )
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
