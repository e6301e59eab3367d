"""A posterior for each data set. Importing this imports nutpie."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm

from pp_bvd.arrays import Array
from pp_bvd.refitting.datasets import DataSets
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.fitters import Fits, Fitter, Result
from pp_bvd.refitting.modes.search import (
    find_mode,
    refuse_improper,
)
from pp_bvd.refitting.nuts import Frame, NutsJob, settings_of
from pp_bvd.refitting.objective import Data

_MOST_FAILED = 0.2
_MOST_FRAMED = 100


class NutsFitter(Fitter):
    fit = "nuts"

    def __init__(self, density: Density, datasets: DataSets, sample_kwargs: Any, seed: int) -> None:
        super().__init__(density, datasets)
        size = len(density.layout.initial)
        # Near a mode that the data settle, its Hessian removes the correlations that slow NUTS.
        self._framed = (
            self.has_ample_rows and 1 < size <= _MOST_FRAMED and not density.problem.learned_scales
        )
        self._job = NutsJob(density, settings_of(sample_kwargs), self._framed)
        self._seed, self._frame = seed, cache(self._find_frame)
        self.reference = cache(self.reference)  # type: ignore[method-assign]

    def _find_frame(self, strength: float) -> Frame | None:
        if not self._framed:
            return None
        data, initial = self.reference_data, self.density.layout.initial
        try:
            guide = find_mode(self.density.objective(data), data, strength)
        except FitError:
            return Frame(initial, np.eye(len(initial)))
        return Frame(guide.start[:, 0], guide.shape.axes(np.ones(len(initial), bool)))

    def _refuse_improper(self, data: Data, strength: float) -> None:
        problem = self.density.problem
        if not strength or any(
            isinstance(problem.prior_of(rv).owner.op, pm.Flat) for rv in problem.free
        ):
            refuse_improper(self.density.objective(data), data, strength)

    def _posterior(self, data: Data, strength: float) -> Array:
        self._refuse_improper(data, strength)
        result = self._job(data, {strength: self._frame(strength)}, [self._seed])
        if result["failure"][0]:
            raise FitError(_nuts_failed("the full data", result["failure"][0]))
        return np.asarray(result["theta"][0])

    def reference(self, strength: float) -> tuple[Array, Array]:
        theta = self._posterior(self.reference_data, strength)
        return theta, 1 / theta.std(1)

    def full_fit(self, strength: float) -> Array:
        if not self.datasets.replaced:
            return self.reference(strength)[0]
        return self._posterior(self.density.own_data(), strength)

    def batches(self) -> list[Array]:
        return list(np.arange(self.datasets.count)[:, None])

    def job(self, strengths: Sequence[float]) -> Callable[..., Result]:
        self._refuse_improper(self.reference_data, strengths[-1])
        return self._job

    def arguments(self, refits: Array, strengths: Sequence[float]) -> tuple[Any, ...]:
        frames = {each: self._frame(each) for each in strengths}
        return self.datasets.take(refits), frames, [self._seed, 1 + int(refits[0])]

    def collect(
        self, results: Iterator[Result], strengths: Sequence[float]
    ) -> list[Fits | FitError]:
        runs, failures = [], []
        for result in results:
            runs.append(result)
            failures += [each for each in result["failure"] if each][:1]
            if (
                len(failures) > _MOST_FAILED * self.datasets.count
                or len(failures) == len(runs) == 4
            ):
                where = f"{len(failures)} of the first {len(runs)} data sets"
                raise ValueError(_nuts_failed(where, failures[-1]))
        joined = {name: np.stack([run[name] for run in runs], 1) for name in runs[0]}
        return [
            _posteriors({name: x[k] for name, x in joined.items()}) for k in range(len(strengths))
        ]


def _nuts_failed(where: str, reason: str) -> str:
    return (
        f"NUTS failed on {where}, also in longer runs with smaller steps ({reason}). The posterior "
        "may be improper, or need a non-centred form. Get `pm.sample` to work on the model first."
    )


def _posteriors(runs: dict[str, Array]) -> Fits:
    kept = runs["failure"] == ""
    diagnostics = {name: runs[name] for name in ("divergences", "r_hat", "attempts")}
    notes = []
    if not kept.all():
        notes.append(
            f"Left out, because NUTS failed three times: refits {np.flatnonzero(~kept).tolist()}."
        )
    diverged, unmixed = (runs["divergences"] > 0) & kept, (runs["r_hat"] > 1.1) & kept
    if diverged.any() or unmixed.any():
        notes.append(
            f"Of {kept.sum()} posteriors, {diverged.sum()} have divergences and {unmixed.sum()} an "
            "R-hat above 1.1; see the group `refits`."
        )
    theta = runs["theta"][kept].swapaxes(0, 1)
    return Fits(theta, np.flatnonzero(kept), diagnostics | {"failed": (~kept).astype("i1")}, notes)
