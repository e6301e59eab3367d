"""The two kinds of fit, behind one interface: what to run for each task, and what it gave."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pymc as pm

from pp_bvd.expressions import Array
from pp_bvd.refitting.datasets import DataSets
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.modes.search import (
    MOST_PARAMETERS,
    Guide,
    ModeJob,
    find_mode,
    refuse_improper,
    without_leak,
)
from pp_bvd.refitting.objective import Data

_PILOT = 8
# With this many rows for each parameter, other modes have no weight to speak of.
_AMPLE_ROWS = 10
_MOST_FAILED = 0.2

Result = dict[str, Array]


@dataclass(frozen=True)
class Fits:
    """The refits at one strength, as (parameters, refits, draws). A mode is one draw."""

    theta: Array
    refits: Array
    diagnostics: dict[str, Array] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Fitter(ABC):
    fit: str
    draws = 1

    def __init__(self, density: Density, datasets: DataSets) -> None:
        self.density, self.datasets = density, datasets

    @property
    def reference_data(self) -> Data:
        """The model's own rows, or the first data set, since its own outcomes may be stand-ins."""
        own = self.density.own_data()
        return {**own, **self.datasets.take(np.zeros(1, int))} if self.datasets.replaced else own

    @abstractmethod
    def reference(self, strength: float) -> tuple[Array, Array]:
        """The fit to ``reference_data``, as (parameters, draws), and each parameter's precision."""

    @abstractmethod
    def full_fit(self, strength: float) -> Array:
        """The fit to the model's own data, as (parameters, draws)."""

    @abstractmethod
    def batches(self) -> list[Array]:
        """The refits of each task."""

    @abstractmethod
    def job(self, strengths: Sequence[float]) -> Callable[..., Result]: ...

    @abstractmethod
    def arguments(self, refits: Array, strengths: Sequence[float]) -> tuple[Any, ...]: ...

    @abstractmethod
    def collect(
        self, results: Iterator[Result], strengths: Sequence[float]
    ) -> list[Fits | FitError]:
        """For each strength its refits, or the reason why some have no mode."""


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
        n_values = sum(each.values.size for each in self.density.problem.outcomes.values())
        if not self.datasets.replaced and n_values < _AMPLE_ROWS * len(guides[0].mode):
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


class NutsFitter(Fitter):
    fit = "nuts"

    def __init__(self, density: Density, datasets: DataSets, sample_kwargs: Any, seed: int) -> None:
        from pp_bvd.refitting import nuts

        super().__init__(density, datasets)
        self._job, self._seed = nuts.NutsJob(density, nuts.settings_of(sample_kwargs)), seed
        self.draws = self._job.settings["chains"] * self._job.settings["draws"]
        self.reference = cache(self.reference)  # type: ignore[method-assign]

    def _refuse_improper(self, data: Data, strength: float) -> None:
        problem = self.density.problem
        if not strength or any(
            isinstance(problem.prior_of(rv).owner.op, pm.Flat) for rv in problem.free
        ):
            refuse_improper(self.density.objective(data), data, strength)

    def _posterior(self, data: Data, strength: float) -> Array:
        self._refuse_improper(data, strength)
        result = self._job(data, [strength], [self._seed])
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
        return self.datasets.take(refits), strengths, [self._seed, 1 + int(refits[0])]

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
