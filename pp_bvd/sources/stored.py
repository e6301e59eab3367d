"""Read a trace's arrays. Only the rows that are asked for are ever loaded."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array, Axes, kernels
from pp_bvd.arrays.readers import Derived, Held, Reader
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.rows import Rows

_LARGE_CHUNK = 2**19


class Stored(Reader):
    """A variable of a trace. Each row reads the entries that ``where`` gives it."""

    def __init__(
        self,
        variable: xr.Variable,
        sample_dims: Sequence[Hashable],
        where: Mapping[Hashable, Array],
        dtype: np.dtype | type | None,
    ) -> None:
        self._variable, self._sample_dims, self._where = variable, sample_dims, where
        self._dtype, self.varies = dtype, Axes.ROW | Axes.MEMBER
        self.shape = tuple(
            n for dim, n in variable.sizes.items() if dim not in (*where, *sample_dims)
        )
        chunks = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
        self._lengths = {dim: int(np.max(chunks.get(dim, 1))) for dim in variable.dims}
        # Zarr unpacks many chunks at once, each one whole, so large ones are asked for singly.
        large = not variable._in_memory and math.prod(self._lengths.values()) > _LARGE_CHUNK
        self._steps = {
            dim: self._lengths[dim] if large else variable.sizes[dim] for dim in sample_dims
        }

    @property
    def chunk_rows(self) -> int | None:
        return None if self._variable._in_memory else max(self._lengths[dim] for dim in self._where)

    def __call__(self, rows: Array | slice) -> Array:
        return self._in_memory(rows)(slice(None))

    def part(self, rows: Array) -> Reader:
        """A lazy array is cheap to send to a worker, which then reads for itself."""
        if not self.chunk_rows:
            return self._in_memory(rows)
        return Stored(self._variable, self._sample_dims, self._at(rows), self._dtype)

    def loaded(self) -> Reader:
        return self._in_memory(slice(None))

    def _at(self, rows: Array | slice) -> dict[Hashable, Array]:
        return {dim: at[rows] if len(at) > 1 else at for dim, at in self._where.items()}

    def _in_memory(self, rows: Array | slice) -> Reader:
        boxes, inside = {}, []
        for dim, at in self._at(rows).items():
            wanted, back = np.unique(at, return_inverse=True)
            run = wanted[-1] - wanted[0] == len(wanted) - 1
            boxes[dim] = slice(wanted[0], wanted[-1] + 1) if run else wanted
            inside.append(back)
        box = _members_last(self._load(self._variable.isel(boxes)), self._sample_dims, list(boxes))
        if 2 * len(box) < len(inside[0]):
            # Many rows read each entry, so having its members adjacent repays a copy.
            box = np.ascontiguousarray(box)
        held = Held(box, tuple(inside))
        if self._dtype is None or box.dtype == self._dtype:
            return held
        return Derived(kernels.packed, (held,), held.shape, held.varies)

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


def loaded[Labelled: (xr.DataArray, xr.Variable)](array: Labelled) -> Labelled:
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


def read(
    array: xr.DataArray, draws: Draws, where: Mapping[Hashable, Array], as_float: bool = True
) -> Reader:
    """The entries of ``array`` at ``where``. Its other dimensions become core axes, in order."""
    dtype = float if as_float else None
    if not set(draws.dims) & set(array.dims):
        values = np.asarray(loaded(array).values, dtype)
        return Held(values[..., None], tuple(where.get(dim) for dim in array.dims))
    variable = draws.align(array).variable
    if any(len(each) > 1 for each in where.values()):
        return Stored(variable, draws.dims, where, dtype)
    single = variable.isel({dim: each[0] for dim, each in where.items()})
    return Held(np.asarray(_members_last(single, draws.dims), dtype, order="C"))


def own_dims(array: xr.DataArray, draws: Draws) -> list[Hashable]:
    return [dim for dim in array.dims if dim not in draws.dims]


def read_by_row(array: xr.DataArray, draws: Draws, rows: Rows, core_ndim: int | None = 0) -> Reader:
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
    return read(array, draws, rows.locate(array, [dim for dim in dims if dim not in core]))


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
