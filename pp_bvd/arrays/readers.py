"""Values that are read for one block of rows at a time, so that all rows are never held."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np
from scipy import sparse

from pp_bvd.arrays import Array, Axes, Index


class Reader(ABC):
    """``shape`` is the core shape of one row's value."""

    shape: tuple[int, ...]
    varies: Axes

    @abstractmethod
    def __call__(self, rows: Array | slice) -> Array:
        """The values, as (*core, rows, 1, members)."""

    @abstractmethod
    def part(self, rows: Array) -> Reader:
        """These rows alone, numbered from zero. It is what a worker is sent."""

    def loaded(self) -> Reader:
        """The same values, after whatever they need from a file has been read."""
        return self

    @property
    def chunk_rows(self) -> int | None:
        """How many rows a file keeps together. None if the values are in memory."""
        return None


class Held(Reader):
    """An array in memory, (*core, members). Each row takes the entries that ``index`` gives it."""

    def __init__(self, values: Array, index: Index = ()) -> None:
        axes = [axis for axis, positions in enumerate(index) if positions is not None]
        self._positions = [np.asarray(index[axis]) for axis in axes]
        self._values = np.moveaxis(values, axes, range(len(axes)))
        self.shape = self._values.shape[len(axes) : -1]
        self.varies = Axes.MEMBER if values.shape[-1] > 1 else Axes.NONE
        if any(len(each) > 1 for each in self._positions):
            self.varies |= Axes.ROW
        # Rows that are in order are read without a copy.
        self._is_run = Axes.ROW in self.varies and len(axes) == 1
        self._is_run = self._is_run and np.array_equal(
            self._positions[0], np.arange(len(self._values))
        )

    @classmethod
    def fixed(cls, value: Array | float) -> Held:
        """One value for all rows and members."""
        return cls(np.asarray(value, dtype=float)[..., None])

    @classmethod
    def by_row(cls, values: Array) -> Held:
        """A value for each row, rows first, which all members share."""
        return cls(values[..., None], (np.arange(len(values)),))

    def _at(self, rows: Array | slice) -> tuple[Array, ...]:
        return tuple(each[rows] if len(each) > 1 else each for each in self._positions)

    def __call__(self, rows: Array | slice) -> Array:
        if self._is_run and isinstance(rows, slice):
            picked = self._values[rows]
        else:
            picked = self._values[self._at(rows)] if self._positions else self._values[None]
        return picked.transpose(*range(1, picked.ndim - 1), 0, -1)[..., None, :]

    def part(self, rows: Array) -> Held:
        if Axes.ROW not in self.varies:
            return self
        if len(self._positions) > 1:
            return Held(self._values[self._at(rows)], (np.arange(len(rows)),))
        at = self._positions[0][rows]
        return Held(self._values[at.min() : at.max() + 1], (at - at.min(),))


class SparseProduct(Reader):
    """Rows of a sparse matrix, times an array (columns, *core, members)."""

    def __init__(self, matrix: sparse.csr_array, dense: Array) -> None:
        self._matrix, self._dense = matrix, np.ascontiguousarray(dense)
        self.shape, self.varies = dense.shape[1:-1], Axes.ROW | Axes.MEMBER

    def __call__(self, rows: Array | slice) -> Array:
        product = self._matrix[rows] @ self._dense.reshape(len(self._dense), -1)
        return np.moveaxis(product.reshape(-1, *self._dense.shape[1:]), 0, -2)[..., None, :]

    def part(self, rows: Array) -> SparseProduct:
        return SparseProduct(self._matrix[rows], self._dense)


@dataclass(frozen=True, eq=False)
class Derived(Reader):
    """A function of what other readers give."""

    fn: Callable[..., Array]
    sources: tuple[Reader, ...]
    shape: tuple[int, ...]
    varies: Axes

    @classmethod
    def of(cls, fn: Callable[..., Array], *sources: Reader) -> Derived:
        """For a function that gives one number for each row and member."""
        return cls(fn, sources, (), reduce(or_, (each.varies for each in sources)))

    def __call__(self, rows: Array | slice) -> Array:
        return self.fn(*(each(rows) for each in self.sources))

    def part(self, rows: Array) -> Derived:
        return replace(self, sources=tuple(each.part(rows) for each in self.sources))

    def loaded(self) -> Derived:
        return replace(self, sources=tuple(each.loaded() for each in self.sources))

    @property
    def chunk_rows(self) -> int | None:
        return max(filter(None, (each.chunk_rows for each in self.sources)), default=None)
