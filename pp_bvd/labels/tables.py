"""Arrays as users hold them: NumPy, pandas or xarray, or a list of these."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.labels.alignment import in_order, positions


@dataclass(frozen=True)
class Table:
    """Values, with each axis's labels and name where the container had them."""

    name: str
    values: Array
    labels: tuple[pd.Index | None, ...]
    dims: tuple[Hashable, ...]

    @classmethod
    def of(cls, name: str, value: object) -> Table:
        value = list(value.values()) if isinstance(value, Mapping) else value
        labelled = pd.Series | pd.DataFrame | xr.DataArray
        if isinstance(value, list | tuple) and value and isinstance(value[0], labelled):
            first, *rest = (cls.of(name, each) for each in value)
            for axis, labels in enumerate(first.labels):
                rest = [each.at(axis, labels) for each in rest]
            values = np.stack([each.values for each in (first, *rest)])
            return cls(name, values, (None, *first.labels), (None, *first.dims))
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            value = np.ma.filled(value.astype(float), np.nan)
        values = np.asarray(value)
        nothing = (None,) * values.ndim
        if isinstance(value, xr.DataArray):
            return cls(name, values, tuple(map(value.indexes.get, value.dims)), value.dims)
        axes = tuple(value.axes) if isinstance(value, pd.Series | pd.DataFrame) else nothing
        return cls(name, values, axes, nothing)

    @property
    def is_numeric(self) -> bool:
        if self.values.dtype.kind == "O":
            kind = pd.api.types.infer_dtype(self.values.ravel())
            return kind in ("integer", "floating", "mixed-integer-float", "boolean", "decimal")
        return self.values.dtype.kind in "biuf"

    def numbers(self) -> Array:
        """The values, with NaN for whatever pandas counts as missing."""
        if not self.is_numeric:
            raise ValueError(
                f"{self.name!r} must hold numbers, not {listed(self.values.flat[:3])}."
            )
        if self.values.dtype.kind in "iuf":
            return self.values
        return np.where(pd.isna(self.values), np.nan, self.values).astype(float)

    def has(self, axis: int, labels: pd.Index | None) -> bool:
        """Whether the axis has just these labels, in any order."""
        own = self.labels[axis]
        return own is not None and labels is not None and set(own) == set(labels)

    def at(
        self, axis: int, labels: pd.Index | Sequence[Hashable] | None, dim: Hashable = None
    ) -> Table:
        """With an axis in the order of ``labels``, if both sides have labels."""
        if labels is None or self.labels[axis] is None:
            return self
        labels = labels if isinstance(labels, pd.Index) else pd.Index(labels)
        at = positions(labels, self.labels[axis], self.name, dim)
        if in_order(at, self.values.shape[axis]):
            return self
        every = (*self.labels[:axis], labels, *self.labels[axis + 1 :])
        return Table(self.name, self.values.take(at, axis), every, self.dims)

    def ordered_as(self, dims: Sequence[Hashable]) -> Table:
        """With its axes in the order of ``dims``, if those are their names."""
        named = all(dims) and set(dims) == set(self.dims)
        return self.axes(*map(self.dims.index, dims)) if named else self

    def axes(self, *order: int) -> Table:
        """With these axes, in this order. Any that is left out has length one."""
        dropped = [axis for axis in range(self.values.ndim) if axis not in order]
        shape = [self.values.shape[axis] for axis in order]
        values = self.values.transpose(*order, *dropped).reshape(shape)
        labels, dims = (tuple(each[axis] for axis in order) for each in (self.labels, self.dims))
        return Table(self.name, values, labels, dims)


def true_values(like: xr.DataArray, value: object) -> Array:
    """A variable's true value, with the shape of ``like`` and in the order of its labels."""
    name = f"the true {like.name}"
    if isinstance(value, Mapping):
        value = pd.Series(value)
    if isinstance(value, xr.DataArray) and set(value.dims) < set(like.dims):
        value = value.expand_dims({d: n for d, n in like.sizes.items() if d not in value.dims})
    table = Table.of(name, value).ordered_as(like.dims)
    shape, lead = table.values.shape, like.ndim - table.values.ndim
    if lead >= 0 and all(n in (1, m) for n, m in zip(shape, like.shape[lead:], strict=True)):
        for axis, dim in enumerate(like.dims[lead:]):
            if shape[axis] > 1:
                table = table.at(axis, like.get_index(dim), dim)
        return np.broadcast_to(table.numbers(), like.shape)
    raise ValueError(f"The true {like.name!r} has shape {shape}, not {like.shape}.")


def for_each_row(name: str, value: object, index: pd.Index, labelled: bool) -> Array:
    """One value for each of ``index``.

    Unless the rows are ``labelled``, a column of the frame behind them is in order as it is.
    """
    table = Table.of(name, value)
    table = table.axes(0) if table.values.shape[1:] == (1,) else table
    if labelled and table.values.ndim == 1:
        table = table.at(0, index)
    if table.values.shape != (len(index),):
        raise ValueError(
            f"`{name}` needs a label for each of {len(index)} rows, not shape {table.values.shape}."
        )
    return table.values


def codes_of(name: str, labels: Array) -> Array:
    """Numbers from zero, in the order in which the labels first appear."""
    codes = pd.factorize(labels)[0]
    if (codes < 0).any():
        raise ValueError(
            f"`{name}` is missing at rows {listed(np.flatnonzero(codes < 0).tolist())}."
        )
    return np.asarray(codes)
