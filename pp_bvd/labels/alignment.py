"""The one way in which two sets of labels are matched."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array


def counting(length: int) -> pd.Index:
    """The labels that ArviZ gives a dimension that has none."""
    from arviz_base import rcParams

    origin = rcParams["data.index_origin"]
    return pd.RangeIndex(origin, origin + length)


def is_counting(labels: pd.Index) -> bool:
    """Whether these are the labels that pandas or ArviZ give to what has none."""
    return bool(labels.equals(pd.RangeIndex(len(labels))) or labels.equals(counting(len(labels))))


def shared_positions(wanted: pd.Index, held: pd.Index, name: object) -> Array:
    """Where each wanted label is held in the array ``name``, or -1.

    Plain counting stands for any labels in order, but only if the two have none in common.
    """
    if wanted.equals(held):
        return np.arange(len(wanted))
    alike = len(wanted) == len(held)
    if not held.is_unique:
        if alike and is_counting(wanted) and held.dtype.kind not in "iuf":
            return np.arange(len(wanted))
        raise ValueError(
            f"The labels of {name!r} repeat, so it cannot be aligned. Make them unique."
        )
    found = held.get_indexer(wanted)
    if (found < 0).any() and wanted.dtype != held.dtype:
        # A file turns labels into text or changes their width.
        texts = [pd.Index(list(map(str, each))) for each in (held, wanted)]
        found = np.maximum(found, texts[0].get_indexer(texts[1]) if texts[0].is_unique else -1)
    if (found < 0).all() and alike and (is_counting(wanted) or is_counting(held)):
        return np.arange(len(wanted))
    return np.asarray(found)


def subset_positions(wanted: pd.Index, held: pd.Index, name: object, dim: Hashable = None) -> Array:
    """As `shared_positions`, where one side has to hold all labels of the other."""
    found = shared_positions(wanted, held, name)
    unused = np.setdiff1d(np.arange(len(held)), found) if (found < 0).any() else found[:0]
    if unused.size and (found >= 0).any():
        raise ValueError(
            f"{_lacks(name, dim, wanted[found < 0])} Its labels match only in part, and include "
            f"{listed(held[unused])}. Give both sides the same labels, or pass a plain array to "
            "match by position."
        )
    return found


def positions(wanted: pd.Index, held: pd.Index, name: object, dim: Hashable = None) -> Array:
    """Where each wanted label is held. All have to be."""
    found = subset_positions(wanted, held, name, dim)
    if (found < 0).any():
        raise ValueError(_lacks(name, dim, wanted[found < 0]))
    return found


def _lacks(name: object, dim: Hashable, labels: pd.Index) -> str:
    return f"{name!r} has no value for {'' if dim is None else f'{dim} = '}{listed(labels)}."


def in_order(found: Array, length: int) -> bool:
    """Whether taking these positions from so many would change nothing."""
    return bool(np.array_equal(found, np.arange(length)))


def same_values(first: Array, second: Array) -> bool:
    """Whether two arrays are one set of data, of which a file may have rounded either.

    Six digits are allowed for, but only while what they lose is nothing beside the data's spread.
    """
    a, b = np.asarray(first, float), np.asarray(second, float)
    with np.errstate(all="ignore"):
        single = [x.astype(np.float32) for x in (a, b)]
        spread = a[np.isfinite(a)].std() if np.isfinite(a).any() else 0
        allowed = np.clip(1e-3 * spread, 1e-12 * np.abs(a), 1e-5 * np.abs(a))
        narrowed = (single[0] == b) | (single[1] == a)
        return bool(((np.abs(a - b) <= allowed) | narrowed | np.isnan(a) & np.isnan(b)).all())
