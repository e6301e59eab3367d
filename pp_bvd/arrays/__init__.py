"""Plain NumPy, in the one layout that the whole package shares.

An array has its own *core* axes first, then three *batch* axes: row, node (a candidate outcome)
and member. A batch axis has length one where the value does not vary along it, so what rows share
is computed once. Members come last because every reduction runs over them.
"""

from collections.abc import Sequence
from enum import Flag, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Params = Sequence[Array]
# For each core axis: None keeps it whole, and an array gives the position that each row reads.
type Index = tuple[Array | None, ...]
type Seed = int | Sequence[int] | np.random.Generator | None


class Axes(Flag):
    """The batch axes along which a value varies."""

    NONE = 0
    ROW = auto()
    NODE = auto()
    MEMBER = auto()


def rows_first(x: Array, n_rows: int) -> Array:
    """A value for each row, as (rows, *core)."""
    return np.broadcast_to(np.moveaxis(x[..., 0, 0], -1, 0), (n_rows, *x.shape[:-3]))


def spread_evenly(count: int, most: int) -> Array:
    """Up to ``most`` positions in ``range(count)``, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).astype(int))
