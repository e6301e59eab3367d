"""A posterior for each data set. Importing this imports nutpie."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pymc as pm

from pp_bvd.arrays import Array
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.designs.design import Design
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.fitters import Fits, Fitter, Result, Tasks
from pp_bvd.refitting.frames import MOST_ROTATED, Frame
from pp_bvd.refitting.modes.search import (
    find_mode,
    refuse_improper,
)
from pp_bvd.refitting.nuts import NutsJob, jobs_for
from pp_bvd.refitting.objective import Data

_MOST_FAILED = 0.2
# The full fit lends its frame to at least so many refits, if it has mixed and has draws enough.
_FEWEST_REFITS, _HIGHEST_RHAT, _FEWEST_DRAWS = 8, 1.2, 200


class NutsFitter(Fitter):
    fit = "nuts"

    def __init__(self, density: Density, reference_data: Data, job: NutsJob, seed: int) -> None:
        super().__init__(density, reference_data)
        self._job, self._seed, self._frame = job, seed, cache(self._find_frame)
        self._references: dict[float, Fits] = {}

    @classmethod
    def for_all(
        cls, densities: Sequence[Density], data: Sequence[Data], settings: dict[str, Any], seed: int
    ) -> list[NutsFitter]:
        jobs = jobs_for(densities, settings)
        return [cls(*each, seed) for each in zip(densities, data, jobs, strict=True)]

    @property
    def n_chains(self) -> int:
        return int(self._job.settings["chains"])

    def _find_frame(self, strength: float) -> Frame:
        data, initial = self.reference_data, self.density.layout.initial
        if not _has_useful_mode(self.density):
            return Frame.plain(initial)
        try:
            guide = find_mode(self.density.objective(data), data, strength)
        except FitError:
            return Frame.plain(initial)
        return Frame(guide.start[:, 0], guide.shape.axes(np.ones(len(initial), bool)))

    def _adapted_frame(self, strength: float) -> Frame:
        with suppress(FitError):
            full = self.posterior(strength)
            theta = full.theta[:, 0]
            if full.diagnostics["r_hat"][0] < _HIGHEST_RHAT and theta.shape[1] >= _FEWEST_DRAWS:
                return self._frame(strength).adapted_to(theta)
        return self._frame(strength)

    def _refuse_improper(self, data: Data, strength: float) -> None:
        problem = self.density.problem
        if (problem.scaled and not strength) or any(
            isinstance(problem.prior_of(rv).owner.op, pm.Flat) for rv in problem.free
        ):
            refuse_improper(self.density.objective(data), data, strength)

    def posterior(self, strength: float) -> Fits:
        """Of the reference data. Its chains run side by side."""
        if strength not in self._references:
            self._refuse_improper(self.reference_data, strength)
            job = replace(self._job, settings=self._job.settings | {"cores": self.n_chains})
            result = job(self.reference_data, {strength: self._frame(strength)}, [self._seed])
            if result["failure"][0]:
                raise FitError(_nuts_failed("the full data", result["failure"][0]))
            self._references[strength] = _posteriors(result)
        return self._references[strength]

    def reference(self, strength: float) -> tuple[Array, Array]:
        theta = self.posterior(strength).theta[:, 0]
        return theta, 1 / theta.std(1)

    def tasks(self, design: Design, strengths: Sequence[float]) -> Tasks:
        self._refuse_improper(self.reference_data, strengths[-1])
        # Supplied data sets may be nothing like the first.
        are_alike = design.kind != "supplied" and design.count >= _FEWEST_REFITS
        frames = {x: (self._adapted_frame if are_alike else self._frame)(x) for x in strengths}

        def arguments(refits: Array) -> tuple[object, ...]:
            return design.take(refits), frames, [self._seed, 1 + int(refits[0])]

        return Tasks(self._job, list(np.arange(design.count)[:, None]), arguments)

    def collect(
        self, design: Design, results: Iterator[Result], strengths: Sequence[float]
    ) -> list[Fits | FitError]:
        runs, failures = [], []
        for result in results:
            runs.append(result)
            failures += [each for each in result["failure"] if each][:1]
            if len(failures) > _MOST_FAILED * design.count or len(failures) == len(runs) == 4:
                where = f"{len(failures)} of the first {len(runs)} data sets"
                raise FitError(_nuts_failed(where, failures[-1]))
        joined = {name: np.stack([run[name] for run in runs], 1) for name in runs[0]}
        return [
            _posteriors({name: x[k] for name, x in joined.items()}) for k in range(len(strengths))
        ]


def _has_useful_mode(density: Density) -> bool:
    """Near a mode that the data settle, its Hessian removes the correlations that slow NUTS."""
    small = 1 < len(density.layout.initial) <= MOST_ROTATED
    return small and density.has_ample_rows and not density.problem.learned_scales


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
