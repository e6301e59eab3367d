"""A mode for each data set."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.refitting.datasets import DataSets
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.fitters import Fits, Fitter, Result
from pp_bvd.refitting.modes.search import (
    MOST_PARAMETERS,
    Guide,
    ModeJob,
    find_mode,
    without_leak,
)

_PILOT = 8


class MapFitter(Fitter):
    fit = "map"

    def __init__(self, density: Density, datasets: DataSets) -> None:
        super().__init__(density, datasets)
        if (size := len(density.layout.initial)) > MOST_PARAMETERS:
            raise MemoryError(
                f"MAP refits keep a dense Hessian, which limits them to {MOST_PARAMETERS:,} "
                f'parameters, and this model has {size:,}. Use fit="nuts".'
            )
        self._guides: dict[float, Guide] = {}
        self._objectives: list[Any] = []

    def guide(self, strength: float) -> Guide:
        if strength not in self._guides:
            data = self.reference_data
            stronger = min((each for each in self._guides if each > strength), default=None)
            near = self._guides.get(stronger) if stronger else None
            first = (near.start, near.shape) if near else ()
            self._guides[strength] = find_mode(self.density.objective(data), data, strength, *first)
        return self._guides[strength]

    def reference(self, strength: float) -> tuple[Array, Array]:
        guide = self.guide(strength)
        return guide.mode, guide.shape.scale[:, 0]

    def full_fit(self, strength: float) -> Array:
        guide = self.guide(strength)
        if not self.datasets.replaced:
            return guide.mode
        data = self.density.own_data()
        try:
            return find_mode(
                self.density.objective(data), data, strength, guide.start, guide.shape
            ).mode
        except FitError:
            return np.full(guide.mode.shape, np.nan)

    def batches(self) -> list[Array]:
        return list(self.datasets.batches())

    def job(self, strengths: Sequence[float]) -> ModeJob:
        guides = [self.guide(each) for each in strengths]
        # Only supplied data sets can differ in shape.
        samples = self.batches() if self.datasets.kind == "supplied" else self.batches()[:1]
        found = (self.density.objective(self.datasets.take(each[:1])) for each in samples)
        self._objectives = list({id(each): each for each in found}.values())
        if not self.datasets.replaced and not self.has_ample_rows:
            pilot = self.batches()[0][:_PILOT]
            guides[0] = without_leak(
                self._objectives[0], guides[0], self.datasets.take(pilot), len(pilot)
            )
        return ModeJob(self._objectives, guides)

    def arguments(self, refits: Array, strengths: Sequence[float]) -> tuple[Any, ...]:
        data = self.datasets.take(refits)
        which = [each is self.density.objective(data) for each in self._objectives].index(True)
        return which, data, len(refits)

    def collect(
        self, results: Iterator[Result], strengths: Sequence[float]
    ) -> list[Fits | FitError]:
        count = self.datasets.count
        theta = np.empty((len(strengths), len(self.density.layout.initial), count))
        reached, error = len(strengths), None
        for refits, result in zip(self.batches(), results, strict=True):
            theta[..., refits] = result["theta"]
            if (
                "failure" in result
                and (done := np.isfinite(result["theta"][:, 0, 0]).sum()) < reached
            ):
                refit, message = result["failure"]
                where = f"the data of refit {refits[int(refit)]} ({self.datasets.kind})"
                reached, error = done, FitError(message.replace("{data}", where))
            if not reached:
                break
        fits: list[Any] = [Fits(each[..., None], np.arange(count)) for each in theta[:reached]]
        return fits + [error] * (len(strengths) - reached)
