"""What all designs share."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.refitting.designs.units import Units
from pp_bvd.refitting.objective import Data, weights_key

_BATCH_CELLS = 2**18
_LARGEST_BATCH = 256


def batch_size(cells: int) -> int:
    """It depends on the data alone, so that a seed gives the same refits on any executor."""
    return int(np.clip(_BATCH_CELLS // cells, 8, _LARGEST_BATCH))


def digest(*arrays: Array) -> str:
    summary = hashlib.sha256()
    for each in arrays:
        summary.update(np.ascontiguousarray(each).tobytes())
    return summary.hexdigest()[:32]


class Design(ABC):
    """Some data sets, each of which gets a fit."""

    kind: str
    count: int
    # The outcomes and ``pm.Data`` that take new values.
    replaced: Sequence[str] = ()
    notes: Sequence[str] = ()
    # Notes that matter only to `decompose`. Comparisons score no row out of bag.
    out_of_bag_notes: Sequence[str] = ()
    _cells: int

    def batches(self) -> Iterator[Array]:
        """The refits that are fitted together."""
        yield from np.array_split(np.arange(self.count), -(-self.count // batch_size(self._cells)))

    @abstractmethod
    def take(self, refits: Array) -> Data:
        """The data of some refits from one batch."""

    @cached_property
    def record(self) -> xr.Dataset:
        return self._record()

    @abstractmethod
    def _record(self) -> xr.Dataset:
        """For the trace. The attribute ``digest`` is equal where the data sets are."""


class Weighted(Design):
    """Each data set is a weight on each row's log-likelihood.

    ``counts`` has an array (refits, units) for each set of rows.
    """

    def __init__(self, kind: str, units: Units, counts: Sequence[Array]) -> None:
        self.kind, self.units, self.counts = kind, units, counts
        self.count, self._cells = len(counts[0]), sum(units.lengths)

    def take(self, refits: Array) -> Data:
        by_row = self.units.by_row([each[refits] for each in self.counts])
        return {
            weights_key(k): np.ascontiguousarray(x.T, dtype=float) for k, x in enumerate(by_row)
        }

    def _bits(self, by_unit: Sequence[Array]) -> tuple[tuple[str, str], Array]:
        rows = (np.hstack(self.units.by_row([each[x] for each in by_unit])) for x in self.batches())
        return ("refit", "row_byte"), np.vstack([np.packbits(each > 0, 1) for each in rows])

    def _record(self) -> xr.Dataset:
        units, (dims, in_bag) = self.units, self._bits(self.counts)
        attrs = {"n_rows": units.lengths, "unit": units.name, "digest": digest(in_bag)}
        record = xr.Dataset(
            {"in_bag": (dims, in_bag)}, attrs=attrs | {"row_sets": json.dumps(units.sets)}
        )
        return record if units.clusters is None else record.assign(cluster=("row", units.clusters))


class Whole(Weighted):
    """All of the model's rows, once."""

    def __init__(self, units: Units) -> None:
        super().__init__("whole", units, [np.ones((1, n), np.uint8) for n in units.sizes])
