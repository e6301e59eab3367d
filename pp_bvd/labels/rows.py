"""Which rows there are, and where each one is in some other labelled array."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.labels.alignment import subset_positions


@dataclass(frozen=True)
class Rows:
    """Cells of a labelled grid. Cells are left out where an outcome is missing."""

    grid: xr.DataArray
    cells: Array
    # The same rows in PyMC's flat vector of what is observed, if some outcomes are missing.
    packed: Rows | None = None

    @classmethod
    def of(cls, array: xr.DataArray, event_ndim: int = 0) -> Self:
        dims, shape = array.dims[: array.ndim - event_ndim], array.shape[: array.ndim - event_ndim]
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

    def keep(self, which: Array) -> Rows:
        return Rows(self.grid, self.cells[which], self.packed and self.packed.keep(which))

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
        for before, dim in reversed(list(enumerate(dims))):
            alike = [d for d in free if self.grid.sizes[d] == array.sizes[dim]]
            fits = [dim] if dim in where else alike
            if not fits and array.sizes[dim] == 1:
                found[dim] = np.zeros(1, int)
                # As in NumPy, the axis stands for the last free one, unless that is needed.
                free = free[:-1] if len(free) > len(set(dims[:before]) - where.keys()) else free
                continue
            if not fits and self.packed:
                return self.packed.locate(array, dims, partial)
            if not fits:
                raise ValueError(
                    f"{array.name!r} has the dimension {dim!r} of length {array.sizes[dim]}, which "
                    f"does not match the observations ({dict(self.grid.sizes)})."
                )
            mine, theirs = self.grid.get_index(fits[-1]), array.get_index(dim)
            free = [each for each in free if each != fits[-1]]
            at = subset_positions(mine, theirs, array.name, dim)
            found[dim] = at[where[fits[-1]]]
            if (found[dim] < 0).any() and not partial:
                absent = self.names(np.flatnonzero(found[dim] < 0))
                raise ValueError(f"{array.name!r} has no value for {absent}.")
        return found


class RowError(ValueError):
    """A fault in some rows of a block, given as a mask or by position.

    ``{rows}`` in the message stands for their labels, which the caller knows.
    """

    def __init__(self, message: str, rows: Array) -> None:
        super().__init__(message, rows)
        self.message, self.rows = message, rows
