"""Read a trace's arrays as expressions. Only the rows of a block are ever loaded."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pp_bvd.ensembles.labels import Draws, Rows
from pp_bvd.expressions import (
    MEMBER,
    ROW,
    ROWS,
    Array,
    Expr,
    constant,
    elementwise,
    kernels,
    select,
)

_LARGE_CHUNK = 2**19


class Reader:
    """Reads the entries that some rows need, for all members."""

    def __init__(
        self,
        variable: xr.Variable,
        sample_dims: Sequence[Hashable],
        where: Mapping[Hashable, Array],
    ) -> None:
        self._variable, self._sample_dims, self._where = variable, sample_dims, where
        # A lazy array is cheap to send to a worker, which then reads for itself.
        self.lazy = not variable._in_memory
        chunks = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
        lengths = {dim: int(np.max(chunks.get(dim, 1))) for dim in variable.dims}
        self.chunk_rows = max((lengths[dim] for dim in where), default=1)
        # Zarr unpacks many chunks at once, each one whole, so large ones are asked for singly.
        large = self.lazy and math.prod(lengths.values()) > _LARGE_CHUNK
        self._steps = {dim: lengths[dim] if large else variable.sizes[dim] for dim in sample_dims}

    def __call__(self, rows: Array) -> Array:
        boxes, inside = {}, []
        for dim, where in self._where.items():
            wanted, back = np.unique(
                where[rows[:, 0, 0]] if len(where) > 1 else where, return_inverse=True
            )
            run = wanted[-1] - wanted[0] == len(wanted) - 1
            boxes[dim] = slice(wanted[0], wanted[-1] + 1) if run else wanted
            inside.append(back)
        block = _members_last(
            self._load(self._variable.isel(boxes)), self._sample_dims, list(boxes)
        )
        if len(inside) != 1 or not np.array_equal(inside[0], np.arange(len(block))):
            block = block[tuple(inside)]
        return np.moveaxis(block, 0, -2)[..., None, :]

    def _load(self, box: xr.Variable) -> xr.Variable:
        starts = [range(0, box.sizes[dim], step) for dim, step in self._steps.items()]
        if all(len(each) == 1 for each in starts):
            return box
        whole = xr.Variable(box.dims, np.empty(box.shape, box.dtype))
        for corner in itertools.product(*starts):
            ends = zip(self._steps.items(), corner, strict=True)
            piece = {dim: slice(start, start + step) for (dim, step), start in ends}
            whole[piece] = loaded(box.isel(piece))
        return whole


def loaded(array: Any) -> Any:
    """The array in memory. A file may open well, and prove damaged only when it is read."""
    try:
        return array.compute()
    except (OSError, RuntimeError) as error:
        raise ValueError(f"The trace's file is truncated or damaged ({error}).") from error


def _members_last(
    variable: xr.Variable, sample_dims: Sequence[Hashable], first: Sequence[Hashable] = ()
) -> Array:
    # Loading first, because xarray makes a slow, large indexer of a lazy transpose.
    values = loaded(variable).transpose(*first, ..., *sample_dims).values
    return values.reshape(*values.shape[: values.ndim - len(sample_dims)], -1)


def _read_whole(variable: xr.Variable, sample_dims: Sequence[Hashable]) -> Array:
    values = _members_last(variable, sample_dims)[..., None, None, :]
    return values.astype(float, copy=False) if values.dtype.kind == "f" else values


def read(
    array: xr.DataArray, draws: Draws, where: Mapping[Hashable, Array], as_stored: bool = False
) -> Expr:
    """The entries of ``array`` at ``where``. Its other dimensions become core axes, in order."""
    if not set(draws.dims) & set(array.dims):
        return select(constant(array.values), tuple(where.get(dim) for dim in array.dims))
    variable = draws.align(array).variable
    shape = tuple(n for dim, n in array.sizes.items() if dim not in (*where, *draws.dims))
    if all(len(each) == 1 for each in where.values()):
        single = variable.isel({dim: each[0] for dim, each in where.items()})
        return Expr(shape, MEMBER, partial(_read_whole, single, draws.dims))
    stored = Expr(shape, ROW | MEMBER, Reader(variable, draws.dims, where), (ROWS,))
    if as_stored or array.dtype.kind != "f" or array.dtype == float:
        return stored
    return elementwise(kernels.as_float, stored)


def own_dims(array: xr.DataArray, draws: Draws) -> list[Hashable]:
    return [dim for dim in array.dims if dim not in draws.dims]


def read_by_row(array: xr.DataArray, draws: Draws, rows: Rows, core_ndim: int | None = 0) -> Expr:
    """Each row's value. Without ``core_ndim``, the axes that match no row dimension are core."""
    dims = own_dims(array, draws)
    unnamed = [dim for dim in dims if dim not in rows.grid.dims]
    if core_ndim is None:
        spare = [n for dim, n in rows.grid.sizes.items() if dim not in dims]
        matched = 0
        while matched < min(len(unnamed), len(spare)) and array.sizes[unnamed[matched]] in spare:
            matched += 1
        core_ndim = len(unnamed) - matched
    if len(unnamed) < core_ndim:
        raise ValueError(
            f"{array.name!r} needs {core_ndim} dimension(s) of its own, such as the classes, "
            f"but has only {dims}."
        )
    core = unnamed[len(unnamed) - core_ndim :]
    expr: Any = read(array, draws, rows.locate(array, [dim for dim in dims if dim not in core]))
    return expr if array.dtype.kind == "f" else expr * 1.0


def rounding(array: xr.DataArray) -> float:
    """The relative rounding of stored numbers: float64, float32, or text with a few digits."""
    corner = loaded(array.variable[(slice(8),) * array.ndim]).values.astype(float).ravel()
    corner = corner[np.isfinite(corner)]
    if len(np.unique(corner)) > 2:
        for digits in range(5, 10):
            if all(float(f"{x:.{digits}g}") == x for x in corner):
                return 5 * 10.0**-digits
        if (corner.astype(np.float32) == corner).all():
            return 5e-7
    return 5e-7 if array.dtype == np.float32 else 0.0
