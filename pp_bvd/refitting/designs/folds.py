"""Folds: each refit is fitted to some units, and tested on others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.labels.tables import codes_of
from pp_bvd.model.rows import group_labels
from pp_bvd.model.view import ModelView, Outcome
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.designs.design import Design, Weighted
from pp_bvd.refitting.designs.units import Units
from pp_bvd.refitting.objective import Data, cells_key

# Beyond this many units, leaving out one of some folds is as good as leaving out each unit.
_MOST_SINGLY, _FOLDS_FOR_MANY = 400, 200


class Splitter(Protocol):
    """As scikit-learn has them."""

    def split(
        self, x: Array, y: Array | None, groups: Array | None
    ) -> Iterable[tuple[Array, Array]]: ...


class Folds(Weighted):
    """``tested`` and ``counts`` are (folds, units), through all sets of rows."""

    def __init__(self, units: Units, tested: Array, counts: Array | None = None) -> None:
        counts = ~tested if counts is None else counts
        super().__init__("folds", units, units.split(counts.astype(np.uint8, copy=False)))
        self.tested = tested

    @classmethod
    def labelled(cls, units: Units, fold_of: Array) -> Folds:
        """From each unit's fold. A unit of fold -1 is in every fit."""
        return cls(units, fold_of == np.arange(fold_of.max() + 1)[:, None])

    def _record(self) -> xr.Dataset:
        return super()._record().assign(tested=self._bits(self.units.split(self.tested)))


def dealt(count: int, n_folds: int, seed: int) -> Array:
    """Folds of even size, at random."""
    return np.random.default_rng(seed).permutation(count) % n_folds


def leave_one_out(units: Units) -> Folds:
    """A fold for each unit, or a few hundred folds. They are the same in every call."""
    count = sum(units.sizes)
    if count < 2:
        raise ValueError(f"Leaving out needs at least 2 {units.name}, and there is only one.")
    return Folds.labelled(
        units, np.arange(count) if count <= _MOST_SINGLY else dealt(count, _FOLDS_FOR_MANY, 0)
    )


def folds_of(
    view: ModelView, units: Units, folds: object, seed: int, check_size: Callable[[int], None]
) -> Folds:
    """From a count, a label for each row, or a splitter. Too many are refused before they exist."""
    if isinstance(folds, int | np.integer):
        if not 2 <= folds <= sum(units.sizes):
            raise ValueError(
                f"`folds` must be from 2 to {sum(units.sizes):,}, the number of {units.name}."
            )
        check_size(int(folds))
        return Folds.labelled(units, dealt(sum(units.sizes), int(folds), seed))
    if len(units.lengths) > 1:
        raise ValueError("The outcomes do not share their rows, so give `folds` as a count.")
    outcome = next(iter(view.outcomes.values()))
    if hasattr(folds, "split") and not isinstance(folds, str):
        counts, tested = _from_splitter(folds, outcome, units, check_size)
    else:
        codes = codes_of("folds", group_labels(view, outcome, folds, "folds"))
        check_size(int(codes.max()) + 1)
        tested = codes == np.arange(codes.max() + 1)[:, None]
        counts = ~tested
    if len(tested) < 2 or not counts.any(1).all():
        raise ValueError("`folds` needs at least two folds, each of which leaves rows to fit to.")
    if (tested & (counts > 0)).any():
        raise ValueError("`folds` tests rows that the same fold is fitted to.")
    return Folds(units, *(_by_unit(each, units) for each in (tested, counts)))


def _from_splitter(
    splitter: Splitter, outcome: Outcome, units: Units, check_size: Callable[[int], None]
) -> tuple[Array, Array]:
    rows = np.arange(outcome.n_rows)
    y = outcome.whole if outcome.whole.ndim == 1 else None
    counts: list[Array] = []
    tested: list[Array] = []
    try:
        if hasattr(splitter, "get_n_splits"):
            check_size(splitter.get_n_splits(rows[:, None], y, units.clusters))
        for train, test in splitter.split(rows[:, None], y, units.clusters):
            check_size(len(counts) + 1)
            counts.append(np.bincount(rows[train], minlength=len(rows)).astype(np.uint8))
            tested.append(np.bincount(rows[test], minlength=len(rows)) > 0)
    except ValueError as error:
        raise ValueError(
            f"`folds` could not split the rows: {error} Any groups are `groups=`."
        ) from error
    return np.array(counts), np.array(tested)


def _by_unit(by_row: Array, units: Units) -> Array:
    if units.clusters is None:
        return by_row
    by_unit = by_row[:, np.unique(units.clusters, return_index=True)[1]]
    if (by_unit[:, units.clusters] != by_row).any():
        raise ValueError(
            f"`folds` splits some {units.name}, which have to stay whole. Give a count, one label "
            "for all rows of each, or a splitter such as GroupKFold."
        )
    return by_unit


class WithoutCells(Design):
    """For a sampler. Each refit lacks some single terms, given by outcome as flat positions."""

    kind = "folds"

    def __init__(self, density: Density, cells: Sequence[Mapping[str, Array]]) -> None:
        self._density, self._left_out, self.count = density, cells, len(cells)

    def take(self, refits: Array) -> Data:
        (refit,), data = refits, dict(self._density.own_data())
        for name, cells in self._left_out[refit].items():
            data[cells_key(name)] = np.ones((*self._density.cells[cells_key(name)].type.shape, 1))
            data[cells_key(name)].flat[cells] = 0
        return data

    def _record(self) -> xr.Dataset:
        return xr.Dataset()
