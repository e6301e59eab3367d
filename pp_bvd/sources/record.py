"""The record that refits keep beside their parameters: how they were made, and on which rows."""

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
REFITS_VERSION = 1
RESAMPLED = ("bootstrap", "halves")
_SOURCES = {
    "bootstrap": "bootstrap resamples",
    "halves": "half-samples",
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
        return cls(dataset, at, draws.count // len(at), in_bag)

    @property
    def resample(self) -> str:
        return str(self.dataset.attrs["resample"])

    @property
    def has_stand_ins(self) -> bool:
        """Whether the model's own outcomes are unlike those that it was refit to."""
        return bool(self.dataset.attrs.get("stand_ins"))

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

    def _units(self, rows: Rows) -> Array:
        """Resampling takes or leaves whole lines along the outcome's first dimension."""
        lengths = np.atleast_1d(self.dataset.attrs["n_rows"]).tolist()
        if not rows.grid.ndim or rows.grid.shape[0] not in lengths:
            raise ValueError("These refits were made on other rows than the model's.")
        return rows.index[0] + sum(lengths[: lengths.index(rows.grid.shape[0])])

    def out_of_bag(self, rows: Rows) -> Reader:
        """For each row and member, whether the member's fit left the row out."""
        assert self.in_bag is not None
        by_byte = np.ascontiguousarray(self.in_bag.astype(np.uint8).T)
        units = self._units(rows)
        bits = Held.by_row((128 >> units % 8).astype(np.uint8))
        return Derived.of(partial(_unseen, self.draws_each), Held(by_byte, (units // 8,)), bits)

    def clusters(self, rows: Rows) -> Array | None:
        """The group or block of each row, where rows were not resampled one by one."""
        return (
            self.dataset["cluster"].values[self._units(rows)] if "cluster" in self.dataset else None
        )


def _unseen(draws_each: int, in_bag: Array, bits: Array) -> Array:
    return np.repeat((in_bag & bits) == 0, draws_each, -1)
