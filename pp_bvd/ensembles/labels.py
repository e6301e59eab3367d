"""Which members and rows there are, and where each one is in some other labelled array."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.ensembles.traces import group, listed
from pp_bvd.expressions import Array


def positions(wanted: pd.Index, held: pd.Index, what: str, strict: bool = False) -> Array:
    """Where each wanted label is held, or -1.

    Plain counting stands for any labels in order; if ``strict``, only where none is shared.
    """
    if wanted.equals(held):
        return np.arange(len(wanted))
    if not held.is_unique:
        if len(wanted) == len(held) and is_counting(wanted) and held.dtype.kind not in "iu":
            return np.arange(len(wanted))
        raise ValueError(f"The labels of {what} repeat, so it cannot be aligned. Make them unique.")
    found = held.get_indexer(wanted)
    if (found < 0).any() and wanted.dtype != held.dtype:
        # A file turns labels into text or changes their width.
        texts = [pd.Index(list(map(str, each))) for each in (held, wanted)]
        found = np.maximum(found, texts[0].get_indexer(texts[1]) if texts[0].is_unique else -1)
    lost = (found < 0).all() if strict else (found < 0).any()
    if lost and len(wanted) == len(held) and (is_counting(wanted) or is_counting(held)):
        return np.arange(len(wanted))
    return np.asarray(found)


def is_counting(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _usual_dims() -> list[Hashable]:
    from arviz_base import rcParams

    return list(rcParams["data.sample_dims"])


def with_draws_alike(tree: xr.DataTree) -> xr.DataTree:
    """Select or stack the draws of each group as the user did those of the other."""
    names = [name for name in ("posterior", "log_likelihood") if name in tree.children]
    groups = {name: group(tree, name) for name in names}
    given = dict(groups)
    for name, other in zip(names, reversed(names), strict=True):
        ours, theirs = groups[name], given[other]
        for dim in _usual_dims():
            if dim in ours.dims and dim in theirs.coords and not theirs[dim].ndim:
                found = theirs[dim].item() in ours.get_index(dim)
                ours = ours.sel({dim: theirs[dim].item()}) if found else ours
        for dim in set(theirs.dims) - set(ours.dims):
            levels = theirs.get_index(dim).names
            if len(levels) > 1 and set(levels) <= set(ours.dims):
                ours = ours.stack({dim: levels})
        if all(dim in ours.coords and not ours[dim].ndim for dim in _usual_dims()):
            ours = ours if "sample" in ours.coords else ours.expand_dims(_usual_dims()[-1])
        groups[name] = ours
    if changed := {name: each for name, each in groups.items() if each is not given[name]}:
        return xr.DataTree.from_dict({name: group(tree, name) for name in tree.children} | changed)
    return tree


@dataclass(frozen=True)
class Draws:
    """The members, laid out along the sample dimensions."""

    labels: dict[Hashable, pd.Index]

    @classmethod
    def of(cls, dataset: xr.Dataset, sample_dims: Any) -> Self:
        if sample_dims is None:
            sample_dims = [dim for dim in _usual_dims() if dim in dataset.dims] or ["sample"]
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
            dim: positions(labels, array.get_index(dim), f"{dim!r} in {array.name!r}", True)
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
    # The same rows in PyMC's flat vector of what is observed, if some outcomes are missing.
    packed: "Rows | None" = None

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

    def keep(self, which: Array) -> "Rows":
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
            at = positions(mine, theirs, f"{dim!r} in {array.name!r}")
            if fits[-1] != dim and (at < 0).all():
                at = np.arange(len(mine))
            found[dim] = at[where[fits[-1]]]
            if (found[dim] < 0).any() and not partial:
                absent = self.names(np.flatnonzero(found[dim] < 0))
                raise ValueError(f"{array.name!r} has no value for {absent}.")
        return found
