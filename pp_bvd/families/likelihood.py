"""A family, and how to get its parameters for any block of rows."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.arrays import Array, Axes, Params
from pp_bvd.arrays.readers import Reader
from pp_bvd.families.family import Family


@dataclass(frozen=True)
class Likelihood:
    """``parameters`` turns what the readers give into the family's ``params``."""

    family: Family
    readers: Sequence[Reader]
    parameters: Callable[..., Params]
    # The most numbers that ``parameters`` holds at once for one row and member.
    width: int = 1
    # How far PyMC's own log density is off, relatively, where it computes in single precision.
    rounding: float = 0.0

    def __call__(self, rows: Array | slice) -> Params:
        return self.parameters(*(reader(rows) for reader in self.readers))

    def on_rows(self, positions: Array) -> Likelihood:
        return replace(self, readers=[each.part(positions) for each in self.readers])

    @classmethod
    def of_keywords(cls, family: Family, given: Mapping[str, Reader]) -> Likelihood:
        by_row = {key: each for key, each in given.items() if Axes.ROW in each.varies}
        shared = {key: each(slice(1)) for key, each in given.items() if key not in by_row}
        width = max(math.prod(each.shape) for each in given.values())
        return cls(family, list(by_row.values()), Keywords(family, list(by_row), shared), width)


class Keywords:
    """From the keywords that vary by row, in the order of ``names``, to a family's ``params``."""

    def __init__(self, family: Family, names: Sequence[str], shared: Mapping[str, Array]) -> None:
        self._family, self._names = family, names
        self._shared = self._prepared(shared.items())

    def _prepared(self, given: Iterable[tuple[str, Array]]) -> dict[str, Array]:
        prepared: dict[str, Array] = {}
        with np.errstate(all="ignore"):
            for keyword, value in given:
                prepared |= self._family.prepare(keyword, value)
        return prepared

    def __call__(self, *values: Array) -> Params:
        by_row = self._prepared(zip(self._names, values, strict=True))
        return self._family.parametrize(self._shared | by_row)
