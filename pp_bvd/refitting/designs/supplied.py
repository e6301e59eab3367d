"""The user's own data sets."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.labels.tables import Table
from pp_bvd.model.data import in_model_order, row_axes, with_rows_aligned
from pp_bvd.model.variables import data_names, data_variables
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.designs.design import Design, batch_size, digest
from pp_bvd.refitting.objective import Data, with_strength
from pp_bvd.refitting.problem import Problem
from pp_bvd.sources.request import NewData
from pp_bvd.workers import fast_arithmetic


class Supplied(Design):
    kind = "supplied"

    def __init__(self, problem: Problem, datasets: Sequence[NewData]) -> None:
        self._problem, view, graph = problem, problem.view, problem.graph
        own = {name: each.values for name, each in problem.outcomes.items()}
        own |= {name: x.get_value(borrow=True) for name, x in data_variables(graph).items()}
        if not all(hasattr(each, "items") for each in datasets):
            raise TypeError(
                "`datasets` must be a list of dicts, each from names of pm.Data to values."
            )
        given = [dict(each.items()) for each in datasets]
        self.replaced = list(dict.fromkeys(name for each in given for name in each))
        if (unknown := [name for name in self.replaced if name not in own]) or not self.replaced:
            raise ValueError(
                f"`datasets` must give values to {listed(own, 30)}"
                + (f", not {listed(unknown)}" if unknown else "")
                + ". Wrap what should change in `pm.Data`."
            )
        if partial := [name for name in self.replaced if not all(name in each for each in given)]:
            raise ValueError(f"Only some of the data sets have {listed(partial)}. Give it in all.")
        self._own, shapes = own, {name: x.shape for name, x in own.items()}
        # For each outcome: the replaced arrays that follow its rows, and along which axis.
        self._axes = []
        for name, each in problem.outcomes.items():
            used = {name, *data_names(graph, each.rv)}
            self._axes.append(row_axes(view, name, [k for k in self.replaced if k in used], shapes))
        self._data = [self._read(k, each) for k, each in enumerate(given)]
        self.count = len(given)

    def _read(self, k: int, given: Mapping[str, object]) -> Data:
        view, outcomes = self._problem.view, self._problem.outcomes
        try:
            tables = {
                name: in_model_order(view, name, given[name], self._own[name].ndim, outcomes)
                for name in self.replaced
            }
            for axes in self._axes:
                tables = with_rows_aligned(tables, axes)[0]
            return {name: _like(self._own[name], table) for name, table in tables.items()}
        except ValueError as error:
            raise ValueError(f"In data set {k}: {error}") from None

    def check_fit(self, density: Density) -> None:
        """Compiled samplers check no shape or index, so each data set is scored once here."""

        def score(refits: Array) -> None:
            data = with_strength(self.take(refits), 1)
            with fast_arithmetic():
                theta = np.repeat(density.layout.initial[:, None], len(refits), 1)
                density.objective(data)(theta, data)

        for refits in self.batches():
            try:
                score(refits)
            except IndexError, ValueError:
                for k in refits:
                    try:
                        score(np.array([k]))
                    except (IndexError, ValueError) as error:
                        raise ValueError(f"In data set {k}: {error}") from None
                raise

    def batches(self) -> Iterator[Array]:
        by_shape: dict[Hashable, list[int]] = {}
        for refit, data in enumerate(self._data):
            by_shape.setdefault(tuple(x.shape for x in data.values()), []).append(refit)
        for refits in by_shape.values():
            size = batch_size(sum(x.size for x in self._data[refits[0]].values()))
            yield from np.array_split(refits, -(-len(refits) // size))

    def take(self, refits: Array) -> Data:
        return {name: np.stack([self._data[k][name] for k in refits], -1) for name in self.replaced}

    def _record(self) -> xr.Dataset:
        return xr.Dataset(attrs={"digest": digest(*(x for d in self._data for x in d.values()))})


def _like(own: Array, table: Table) -> Array:
    values = table.numbers().astype(float, copy=False)
    if np.isnan(values).any():
        raise ValueError(f"{table.name!r} has missing values. Drop those rows.")
    if own.dtype.kind == "f":
        return values
    if (values % 1 != 0).any():
        raise ValueError(f"{table.name!r} has fractions, but the model holds integers there.")
    return values.astype(own.dtype)
