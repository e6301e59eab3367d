"""Bootstrap resamples and half-samples of rows, of clusters, or of blocks of a series."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.labels.alignment import is_counting
from pp_bvd.labels.tables import Table
from pp_bvd.model import bambi_models
from pp_bvd.model.variables import data_variables
from pp_bvd.refitting.datasets import DataSets, digest
from pp_bvd.refitting.objective import Data, weights_key
from pp_bvd.refitting.problem import Problem

_FEWEST_UNITS, _FEW_UNITS, _FEW_MEMBERS = 3, 10, 30


class Resampled(DataSets):
    """Outcomes with the same number of rows share their weights."""

    def __init__(
        self,
        problem: Problem,
        kind: str,
        groups: Any,
        block_length: int | None,
        count: int,
        seed: int,
    ) -> None:
        self.kind, self.count = kind, count
        self._lengths = sorted({each.n_rows for each in problem.outcomes.values()})
        self._cells = sum(self._lengths)
        self._unit, self._clusters = _clusters(problem, self._lengths, groups, block_length)
        rng = np.random.default_rng(seed)
        sizes = self._lengths if self._clusters is None else [self._clusters.max() + 1]
        if min(sizes) < _FEWEST_UNITS:
            raise ValueError(
                f"Resampling needs at least {_FEWEST_UNITS} {self._unit}, and there are only "
                f"{min(sizes)}. Resample smaller units, or use `simulate_from=`."
            )
        self._counts = [_resample(kind, count, size, rng) for size in sizes]
        self.notes = list(self._caveats(sizes))

    def _caveats(self, sizes: list[int]) -> Iterator[str]:
        if len(sizes) > 1:
            yield "Outcomes that differ in their number of rows are resampled separately."
        if min(sizes) < _FEW_UNITS:
            yield f"Resamples of only {min(sizes)} {self._unit} give a rough variance."
        members = 1 - np.count_nonzero(self._counts[0]) / self._counts[0].size
        members *= self.count
        if members < _FEW_MEMBERS:
            yield (
                f"A row is left out by about {members:.0f} refits, so out of bag its variance is "
                f"short by about {1 / members:.0%}. A larger `n` mends that."
            )

    def _by_row(self, refits: Any) -> list[Array]:
        if self._clusters is None:
            return [each[refits] for each in self._counts]
        return [self._counts[0][refits][:, self._clusters]]

    def take(self, refits: Array) -> Data:
        pairs = zip(self._lengths, self._by_row(refits), strict=True)
        return {weights_key(n): np.ascontiguousarray(counts.T, dtype=float) for n, counts in pairs}

    def _record(self) -> xr.Dataset:
        in_bag = np.vstack([np.packbits(np.hstack(self._by_row(x)), 1) for x in self.batches()])
        record = xr.Dataset(
            {"in_bag": (("refit", "row_byte"), in_bag)},
            attrs={"n_rows": self._lengths, "unit": self._unit, "digest": digest(in_bag)},
        )
        return record if self._clusters is None else record.assign(cluster=("row", self._clusters))


def _resample(kind: str, count: int, size: int, rng: np.random.Generator) -> Array:
    """How often each refit sees each unit. Every unit is left out at least once."""
    counts = np.zeros((count, size), np.uint8)
    step = max(1, 2**20 // size)
    for start in range(0, count, step):
        part = counts[start : start + step]
        if kind == "halves":
            part[:] = rng.permuted(np.tile(np.arange(size) < size / 2, (len(part), 1)), axis=1)
        else:
            picks = rng.integers(size, size=part.shape) + size * np.arange(len(part))[:, None]
            part[:] = np.bincount(picks.ravel(), minlength=part.size).reshape(part.shape)
    always = np.flatnonzero(counts.min(0))
    absences = count - np.count_nonzero(counts, 0) if always.size else always
    # Only a few refits leave such units. Each hands its weight to a unit that can take it.
    for refit, unit in zip(rng.integers(count, size=len(always)), always, strict=True):
        line = counts[refit]
        heirs = np.flatnonzero((line == 0) & (absences > 1))
        if not heirs.size:
            heirs = np.flatnonzero((line > 0) & (line < 100) & (np.arange(size) != unit))
            heirs = heirs[: 0 if kind == "halves" and len(heirs) else None]
        if not heirs.size and kind == "bootstrap":
            continue
        for heir in rng.choice(heirs, min(len(heirs), 1)):
            absences[heir] -= line[heir] == 0
            line[heir] += line[unit]
        line[unit], absences[unit] = 0, 1
    return counts


def _clusters(
    problem: Problem, lengths: list[int], groups: Any, block_length: int | None
) -> tuple[str, Array | None]:
    if groups is None and block_length is None:
        return "rows", None
    if len(lengths) > 1:
        raise ValueError(f"Clusters and blocks need one set of rows; the outcomes have {lengths}.")
    (n_rows,) = lengths
    if block_length is not None:
        unit, codes = f"blocks of {block_length} rows", np.arange(n_rows) // block_length
    else:
        labels = _labels(problem, groups)
        if np.shape(labels) != (n_rows,):
            raise ValueError(
                f"`groups` needs a label for each of {n_rows} rows, not shape {np.shape(labels)}."
            )
        unit, codes = "groups", pd.factorize(labels)[0]
        if (codes < 0).any():
            raise ValueError(
                f"`groups` is missing at rows {listed(np.flatnonzero(codes < 0).tolist())}."
            )
    return unit, codes


def _labels(problem: Problem, groups: Any) -> Array:
    bambi = problem.view.bambi
    if isinstance(groups, str):
        named = {name: var.get_value() for name, var in data_variables(problem.graph).items()}
        named |= dict(bambi.data.items()) if bambi else {}
        if groups not in named:
            raise ValueError(
                f"groups={groups!r} is not among the model's data: {listed(named, 30)}."
            )
        groups = named[groups]
    table = Table.of("groups", groups)
    table = table.axes(0) if table.values.shape[1:] == (1,) else table
    if table.values.ndim != 1:
        return table.values
    name, outcome = next(iter(problem.outcomes.items()))
    rows = problem.view.labelled(name, outcome.whole)
    index = bambi.data.index if bambi else rows.get_index(rows.dims[0])
    # Plain counts are no labels: a column of the frame behind the model is in order as it is.
    if (bambi or not is_counting(index)) and index.is_unique and table.has(0, index):
        table = table.at(0, index)
    if bambi and len(table.values) == len(index):
        return table.values[bambi_models.fitted_rows(bambi)]
    return table.values
