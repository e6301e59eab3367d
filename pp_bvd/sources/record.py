"""The record that refits keep beside their parameters: how they were made, and on which rows."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.arrays.readers import Derived, Held, Reader
from pp_bvd.io.traces import check_version, group
from pp_bvd.labels.alignment import shared_positions
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.rows import Rows

REFITS_GROUP = "refits"
REFITS_VERSION = 2
RESAMPLED = ("bootstrap", "halves")
_SOURCES = {
    "bootstrap": "bootstrap resamples",
    "halves": "half-samples",
    "folds": "folds",
    "simulated": "simulated data sets",
    "supplied": "supplied data sets",
}


@dataclass(frozen=True)
class Record:
    """The ``refits`` group, at the refits that a trace's posterior still has."""

    dataset: xr.Dataset
    refits: Array
    # Members are refit by refit, with this many draws in each.
    draws_each: int
    # For each refit, one bit for each row: whether the fit saw it.
    in_bag: Array | None
    # The true values that data sets were simulated from, if they were given as values.
    truth: xr.Dataset | None

    @classmethod
    def of(cls, tree: xr.DataTree, draws: Draws) -> Self | None:
        if REFITS_GROUP not in tree.children:
            return None
        dataset = group(tree, REFITS_GROUP)
        check_version(dataset.attrs.get("format_version"), REFITS_VERSION, "This set of refits")
        dim = "draw" if dataset.attrs["fit"] == "map" else "chain"
        if dim not in draws.dims or (dim == "chain" and draws.dims[0] != dim):
            raise ValueError(
                "Refits must keep their own dimensions, chain and draw, in that order."
            )
        at = shared_positions(draws.labels[dim], dataset.get_index("refit"), "the refits")
        if (at < 0).any():
            raise ValueError(
                f"The `{REFITS_GROUP}` group has no {dim}s {listed(draws.labels[dim][at < 0])}. "
                "Refits cannot be joined or relabelled: make one set, with a larger `n`."
            )
        in_bag = (
            dataset["in_bag"].transpose("refit", ...).values[at] if "in_bag" in dataset else None
        )
        return cls(
            dataset,
            at,
            draws.count // len(at),
            in_bag,
            group(tree, "truth") if "truth" in tree.children else None,
        )

    @property
    def resample(self) -> str:
        return str(self.dataset.attrs["resample"])

    @property
    def has_folds(self) -> bool:
        """Version 1 stored the user's folds as supplied data sets that have ``in_bag``."""
        return self.in_bag is not None and self.resample not in RESAMPLED

    @property
    def nested(self) -> bool:
        return bool(self.dataset.attrs["fit"] != "map")

    @property
    def notes(self) -> list[str]:
        return str(self.dataset.attrs.get("notes", "")).splitlines()

    @property
    def method(self) -> str:
        """All that must be equal for two sets of refits to be compared."""
        return f"{'posteriors' if self.nested else 'MAP refits'} on {self._source}"

    @property
    def _source(self) -> str:
        unit = self.dataset.attrs.get("unit", "rows")
        return _SOURCES[self.resample] + ("" if unit == "rows" else f" of {unit}")

    def describe(self, n_members: int) -> str:
        fits = f"posteriors of {self.draws_each:,} draws" if self.nested else "MAP refits"
        return f"{n_members // self.draws_each:,} {fits} on {self._source}"

    def _units(self, rows: Rows, var_name: str) -> Array:
        """Resampling takes or leaves whole lines along the outcome's first dimension."""
        lengths = np.atleast_1d(self.dataset.attrs["n_rows"]).tolist()
        if not rows.grid.ndim or rows.grid.shape[0] not in lengths:
            raise ValueError("These refits were made on other rows than the model's.")
        # In version 1, the outcomes of each length were one set.
        own = json.loads(self.dataset.attrs.get("row_sets", "{}")).get(var_name)
        return rows.index[0] + sum(
            lengths[: lengths.index(rows.grid.shape[0]) if own is None else own]
        )

    def _held_out(self) -> Array:
        """Bits, as (bytes, refits). A fold need not test all that it leaves out."""
        assert self.in_bag is not None
        if "tested" in self.dataset:
            return (
                self.dataset["tested"]
                .transpose(..., "refit")
                .values[:, self.refits]
                .astype(np.uint8)
            )
        return ~self.in_bag.astype(np.uint8).T

    def held_out(self, rows: Rows, var_name: str) -> Reader:
        """For each row and member, whether the member's fit is to be tested on the row."""
        units = self._units(rows, var_name)
        bits = Held.by_row((128 >> units % 8).astype(np.uint8))
        by_byte = Held(np.ascontiguousarray(self._held_out()), (units // 8,))
        return Derived.of(partial(_is_set, self.draws_each), by_byte, bits)

    def tested_rows(self, rows: Rows, var_name: str) -> Array:
        """The positions of the rows that some refit is tested on."""
        tested = np.unpackbits(np.bitwise_or.reduce(self._held_out(), 1))
        return np.flatnonzero(tested[self._units(rows, var_name)])

    def clusters(self, rows: Rows) -> Array | None:
        """The group or block of each row, where rows were not resampled one by one."""
        return self.dataset["cluster"].values[rows.index[0]] if "cluster" in self.dataset else None


def _is_set(draws_each: int, by_byte: Array, bits: Array) -> Array:
    return np.repeat((by_byte & bits) > 0, draws_each, -1)


def has_own_data(tree: xr.DataTree) -> bool:
    """Whether a trace holds refits to simulated or supplied data sets."""
    return REFITS_GROUP in tree.children and "in_bag" not in tree[REFITS_GROUP]
