"""Bootstrap resamples and half-samples of rows, of clusters, or of blocks of a series."""

from collections.abc import Iterator

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.refitting.designs.design import Weighted
from pp_bvd.refitting.designs.units import Units

_FEWEST_UNITS, _FEW_UNITS, _FEW_MEMBERS = 3, 10, 30


class Resampled(Weighted):
    def __init__(self, kind: str, units: Units, count: int, seed: int) -> None:
        if min(units.sizes) < _FEWEST_UNITS:
            raise ValueError(
                f"Resampling needs at least {_FEWEST_UNITS} {units.name}, and there are only "
                f"{min(units.sizes)}. Resample smaller units, or use `simulate_from=`."
            )
        rng = np.random.default_rng(seed)
        super().__init__(kind, units, [_resample(kind, count, size, rng) for size in units.sizes])
        self.notes, self.out_of_bag_notes = list(self._caveats()), list(self._out_of_bag_caveats())

    def _caveats(self) -> Iterator[str]:
        if len(self.counts) > 1:
            yield "Outcomes that do not share their rows are resampled separately."
        if min(self.units.sizes) < _FEW_UNITS:
            fewest = min(self.units.sizes)
            yield f"Resamples of only {fewest} {self.units.name} give a rough variance."

    def _out_of_bag_caveats(self) -> Iterator[str]:
        members = self.count * (1 - np.count_nonzero(self.counts[0]) / self.counts[0].size)
        if members < _FEW_MEMBERS:
            yield (
                f"A row is left out by about {members:.0f} refits, so out of bag its variance is "
                f"short by about {1 / members:.0%}. A larger `n` mends that."
            )


def _resample(kind: str, count: int, size: int, rng: np.random.Generator) -> Array:
    """How often each refit sees each unit. Every unit is left out at least once."""
    counts = np.zeros((count, size), np.uint8)
    step = max(1, 2**20 // size)
    for start in range(0, count, step):
        part = counts[start : start + step]
        if kind == "halves":
            part[:] = rng.permuted(np.tile(np.arange(size) < size / 2, (len(part), 1)), axis=1)
        else:
            picks = rng.integers(size, size=part.shape) + size * np.arange(len(part))[:, None]
            part[:] = np.bincount(picks.ravel(), minlength=part.size).reshape(part.shape)
    always = np.flatnonzero(counts.min(0))
    absences = count - np.count_nonzero(counts, 0) if always.size else always
    # Only a few refits leave such units. Each hands its weight to a unit that can take it.
    for refit, unit in zip(rng.integers(count, size=len(always)), always, strict=True):
        line = counts[refit]
        heirs = np.flatnonzero((line == 0) & (absences > 1))
        if not heirs.size and kind == "bootstrap":
            heirs = np.flatnonzero((line > 0) & (line < 100) & (np.arange(size) != unit))
            if not heirs.size:
                continue
        for heir in rng.choice(heirs, min(len(heirs), 1)):
            absences[heir] -= line[heir] == 0
            line[heir] += line[unit]
        line[unit], absences[unit] = 0, 1
    return counts
