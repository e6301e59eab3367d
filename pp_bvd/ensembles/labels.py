"""Which members and rows there are, and where each one is in some other labelled array."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.ensembles.traces import listed
from pp_bvd.expressions import Array


def positions(wanted: pd.Index, held: pd.Index, what: str) -> Array:
    """Where each wanted label is held, or -1. Plain counting stands for any labels in order."""
    if wanted.equals(held):
        return np.arange(len(wanted))
    if not held.is_unique:
        raise ValueError(f"The labels of {what} repeat, so it cannot be aligned. Make them unique.")
    found = held.get_indexer(wanted)
    if (found < 0).any() and wanted.dtype != held.dtype:
        # A file turns labels into text or changes their width.
        found = held.astype(str).get_indexer(wanted.astype(str))
    if (found < 0).any() and len(wanted) == len(held) and (_counts(wanted) or _counts(held)):
        return np.arange(len(wanted))
    return np.asarray(found)


def _counts(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


@dataclass(frozen=True)
class Draws:
    """The members, laid out along the sample dimensions."""

    labels: dict[Hashable, pd.Index]

    @classmethod
    def of(cls, dataset: xr.Dataset, sample_dims: Any) -> Self:
        if sample_dims is None:
            from arviz_base import rcParams

            usual = [dim for dim in rcParams["data.sample_dims"] if dim in dataset.dims]
            sample_dims = usual or ["sample"]
        dims = [sample_dims] if isinstance(sample_dims, str) else list(sample_dims)
        if not set(dims) <= set(dataset.dims):
            raise ValueError(
                f"The draws have dimensions {listed(dataset.dims)}, not {listed(dims)}. "
                "Say which ones index the members, with `sample_dims`."
            )
        draws = cls({dim: dataset.get_index(dim) for dim in dims})
        if not draws.count:
            raise ValueError("The trace has no draws.")
        return draws

    @property
    def dims(self) -> list[Hashable]:
        return list(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(each) for each in self.labels.values())

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def _positions(self, array: xr.DataArray) -> dict[Hashable, Array]:
        if not set(self.dims) <= set(array.dims):
            raise ValueError(
                f"{array.name!r} has dimensions {listed(array.dims)}, but the draws lie along "
                f"{listed(self.dims)}. Select or stack the same draws in every group."
            )
        return {
            dim: positions(labels, array.get_index(dim), f"{dim!r} in {array.name!r}")
            for dim, labels in self.labels.items()
        }

    def shared_with(self, array: xr.DataArray) -> "Draws":
        found = self._positions(array)
        shared = Draws({dim: labels[found[dim] >= 0] for dim, labels in self.labels.items()})
        if not shared.count:
            raise ValueError(
                f"The posterior and the log-likelihood of {array.name!r} share no draw."
            )
        return shared

    def align(self, array: Any) -> Any:
        """The array or data set at these draws, in their order."""
        moved = {
            dim: where
            for dim, where in self._positions(array).items()
            if not np.array_equal(where, np.arange(array.sizes[dim]))
        }
        if any((where < 0).any() for where in moved.values()):
            raise ValueError(f"{array.name!r} lacks some of the posterior's draws.")
        return array.isel(moved) if moved else array


@dataclass(frozen=True)
class Rows:
    """Cells of a labelled grid. Cells are left out where an outcome is missing."""

    grid: xr.DataArray
    cells: Array

    @classmethod
    def of(cls, array: xr.DataArray, event_ndim: int = 0) -> Self:
        dims, shape = (each[: array.ndim - event_ndim] for each in (array.dims, array.shape))
        coords = array.coords.to_dataset().drop_dims(array.dims[len(dims) :], errors="ignore")
        coords = coords.drop_vars([name for name, each in coords.coords.items() if not each.ndim])
        grid = xr.DataArray(np.broadcast_to(False, shape), dims=dims, coords=coords.load().coords)
        if not grid.size:
            raise ValueError(f"{array.name!r} has no observations.")
        return cls(grid, np.arange(grid.size))

    @property
    def count(self) -> int:
        return len(self.cells)

    @property
    def index(self) -> tuple[Array, ...]:
        """Each row's position along each dimension."""
        return np.unravel_index(self.cells, self.grid.shape) if self.grid.ndim else ()

    def keep(self, which: Array) -> "Rows":
        return replace(self, cells=self.cells[which])

    def label(self, values: Array, extra_dims: Sequence[Hashable] = ()) -> xr.DataArray:
        """Give values, whose first axis runs over the rows, the user's dims and coords."""
        grid = self.grid
        if grid.ndim == 1:
            grid = grid[self.cells]
        elif self.count < grid.size:
            filled = np.full((grid.size, *values.shape[1:]), np.nan)
            filled[self.cells] = values
            values = filled
        shaped = values.reshape((*grid.shape, *values.shape[1:]))
        return xr.DataArray(shaped, dims=(*grid.dims, *extra_dims), coords=grid.coords)

    def names(self, rows: Array) -> str:
        labels = [
            self.grid.get_index(dim)[where[rows]].tolist()
            for dim, where in zip(self.grid.dims, self.index, strict=True)
        ]
        if not labels:
            return "the one observation"
        shown = labels[0] if len(labels) == 1 else list(zip(*labels, strict=True))
        return f"{', '.join(map(str, self.grid.dims))} = {listed(shown)}"

    def locate(
        self, array: xr.DataArray, dims: Sequence[Hashable], partial: bool = False
    ) -> dict[Hashable, Array]:
        """Each row's position along ``dims`` of ``array``; -1 if absent and ``partial``.

        A dimension is recognised by its name or, as other samplers name theirs freely, its length.
        """
        free = [dim for dim in self.grid.dims if dim not in dims]
        where = dict(zip(self.grid.dims, self.index, strict=True))
        found = {}
        for dim in reversed(dims):
            fits = (
                [dim]
                if dim in where
                else [d for d in free if self.grid.sizes[d] == array.sizes[dim]]
            )
            if not fits and array.sizes[dim] == 1:
                found[dim] = np.zeros(1, int)
                continue
            if not fits:
                raise ValueError(
                    f"{array.name!r} has the dimension {dim!r} of length {array.sizes[dim]}, which "
                    f"does not match the observations ({dict(self.grid.sizes)})."
                )
            mine, theirs = self.grid.get_index(fits[-1]), array.get_index(dim)
            free = [each for each in free if each != fits[-1]]
            at = positions(mine, theirs, f"{dim!r} in {array.name!r}")
            if fits[-1] != dim and (at < 0).any():
                at = np.arange(len(mine))
            found[dim] = at[where[fits[-1]]]
            if (found[dim] < 0).any() and not partial:
                absent = self.names(np.flatnonzero(found[dim] < 0))
                raise ValueError(f"{array.name!r} has no value for {absent}.")
        return found
