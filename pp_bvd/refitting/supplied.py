"""The user's own data sets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.labels.tables import Table
from pp_bvd.model.data import in_model_order, row_axes, with_rows_aligned
from pp_bvd.model.variables import data_names, data_variables, target_variables
from pp_bvd.refitting.datasets import DataSets, batch_size, digest
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.objective import Data, with_strength
from pp_bvd.refitting.problem import Problem
from pp_bvd.workers import fast_arithmetic


class Supplied(DataSets):
    kind = "supplied"

    def __init__(self, problem: Problem, datasets: Sequence[Any]) -> None:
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

    def _read(self, k: int, given: Mapping[str, Any]) -> Data:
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
            except (IndexError, ValueError):
                for k in refits:
                    try:
                        score(np.array([k]))
                    except (IndexError, ValueError) as error:
                        raise ValueError(f"In data set {k}: {error}") from None
                raise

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
        record = xr.Dataset(attrs={"digest": digest(*(x for d in self._data for x in d.values()))})
        seen = self._own_rows_seen()
        if seen is not None:
            in_bag = ("refit", "row_byte"), np.packbits(seen, 1)
            return record.assign(in_bag=in_bag).assign_attrs(n_rows=[seen.shape[1]])
        targets = {
            var.name
            for each in self._problem.outcomes.values()
            for var in (each.rv, *target_variables(self._problem.graph, each.rv))
        }
        stand_ins = any(
            self._own[name].size > 1
            and not np.ptp(self._own[name] * 1.0)
            and np.mean([np.ptp(data[name] * 1.0) > 0 for data in self._data]) > 0.95
            for name in targets.intersection(self.replaced)
        )
        return record.assign_attrs(stand_ins=int(stand_ins))

    def _own_rows_seen(self) -> Array | None:
        """If the data sets are made of the model's own rows, as folds are: which each has."""
        axes = {name: axis for each in self._axes for name, axis in each.items()}
        if len({each.n_rows for each in self._problem.outcomes.values()}) > 1 or not axes:
            return None
        codes, distinct = pd.factorize(_row_keys(self._own, axes))
        # Among a few possible rows, fresh ones would equal the model's by chance.
        if len(distinct) < len(codes) / 2:
            return None
        index, copies, missing = pd.Index(distinct), np.bincount(codes), []
        for data in self._data:
            found = index.get_indexer(_row_keys(data, axes))
            if (found < 0).any():
                return None
            missing.append(np.maximum(copies - np.bincount(found, minlength=len(index)), 0))
        absent = np.array(missing)[:, codes]
        # Equal rows take turns at being the one that was left out.
        turn = pd.Series(codes).groupby(codes).cumcount().to_numpy() - (absent.cumsum(0) - absent)
        return turn % copies[codes] >= absent if absent.any() else None


def _row_keys(data: Mapping[str, Array], axes: Mapping[str, int]) -> Array:
    """A hash of each row. Single precision lets rows that went through a file count as equal."""
    parts = [np.moveaxis(data[name], axis, 0) for name, axis in axes.items()]
    if len({len(part) for part in parts}) > 1:
        return np.zeros(1, int)
    rows = np.hstack([part.reshape(len(part), -1) for part in parts]).astype(np.float32)
    return np.array([hash(row.tobytes()) for row in rows])


def _like(own: Array, table: Table) -> Array:
    values = table.numbers().astype(float, copy=False)
    if np.isnan(values).any():
        raise ValueError(f"{table.name!r} has missing values. Drop those rows.")
    if own.dtype.kind == "f":
        return values
    if (values % 1 != 0).any():
        raise ValueError(f"{table.name!r} has fractions, but the model holds integers there.")
    return values.astype(own.dtype)
