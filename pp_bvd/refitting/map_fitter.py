"""A mode for each data set."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.designs.design import Design
from pp_bvd.refitting.errors import FitError, RoughError
from pp_bvd.refitting.fitters import Fits, Fitter, Result, Tasks
from pp_bvd.refitting.modes.curvature import Kinks
from pp_bvd.refitting.modes.hessian_free import MOST_FLAT, Scales
from pp_bvd.refitting.modes.search import (
    Guide,
    ModeJob,
    best_of,
    find_mode,
    unconfined,
    without_leak,
)
from pp_bvd.refitting.objective import Data, Objective, with_strength
from pp_bvd.workers import fast_arithmetic

_PILOT = 8
_SEARCH_CELLS = 2**17


class MapFitter(Fitter):
    fit = "map"

    def __init__(self, density: Density, reference_data: Data) -> None:
        super().__init__(density, reference_data)
        self._guides: dict[float, Guide] = {}

    def guide(self, strength: float) -> Guide:
        if strength not in self._guides:
            data = self.reference_data
            stronger = min((each for each in self._guides if each > strength), default=None)
            near = self._guides.get(stronger) if stronger else None
            first = (near.start, near.shape) if near else ()
            objective = self.density.objective(data)
            self._refuse_too_many_flat(objective, strength)
            guide = find_mode(objective, data, strength, *first)
            if not self.density.problem.has_one_mode:
                guide = best_of(objective, data, guide, self._prior_draws)
            self._guides[strength] = guide
        return self._guides[strength]

    def _refuse_too_many_flat(self, objective: Objective, strength: float) -> None:
        """The search would find the same, but only from a dense Hessian."""
        layout = objective.layout
        if len(layout.initial) > MOST_FLAT and objective.has_one_mode:
            with fast_arithmetic():
                flat = Kinks.of(objective, with_strength(self.reference_data, strength)).flat
            if (flat := flat & ~layout.transformed).sum() > self.density.problem.n_predictions:
                raise unconfined(layout.owners(flat))

    def reference(self, strength: float) -> tuple[Array, Array]:
        guide = self.guide(strength)
        return guide.mode, guide.shape.scale[:, 0]

    @cached_property
    def _prior_draws(self) -> Array:
        width = self.density.objective(self.reference_data).whole.function.width
        return self.density.problem.prior_draws(int(np.clip(_SEARCH_CELLS // width, 8, 96)))

    def tasks(self, design: Design, strengths: Sequence[float]) -> Tasks:
        guides, batches = [self.guide(each) for each in strengths], list(design.batches())
        # Only supplied data sets can differ in shape.
        samples = batches if design.kind == "supplied" else batches[:1]
        found = (self.density.objective(design.take(each[:1])) for each in samples)
        objectives = list({id(each): each for each in found}.values())
        if not (
            design.replaced or self.density.has_ample_rows or self.density.problem.has_one_mode
        ):
            pilot = batches[0][:_PILOT]
            guides[0] = without_leak(objectives[0], guides[0], design.take(pilot), len(pilot))

        def arguments(refits: Array) -> tuple[object, ...]:
            data = design.take(refits)
            return (
                [each is self.density.objective(data) for each in objectives].index(True),
                data,
                len(refits),
            )

        return Tasks(ModeJob(objectives, guides), batches, arguments)

    def first_order(self, design: Design, strength: float) -> Array:
        """How far each data set moves the mode by one Newton step, as (parameters, refits)."""
        guide, objective = self.guide(strength), self.density.objective(self.reference_data)
        with fast_arithmetic():
            pulls = [
                objective(
                    np.repeat(guide.mode, len(refits), 1),
                    with_strength(design.take(refits), strength),
                )[1]
                for refits in design.batches()
            ]
            pull = (
                np.hstack(pulls)
                - objective(guide.mode, with_strength(self.reference_data, strength))[1]
            )
            free = ~guide.kinks.at(guide.mode)[:, 0]
            if isinstance(guide.shape, Scales):
                theta, data = np.repeat(guide.mode, design.count, 1), self.reference_data
                return guide.shape.newton_steps(
                    objective, with_strength(data, strength), theta, pull, 1e-5
                )
            if free.all():
                return -guide.shape.solve(pull)
            axes = guide.shape.axes(free)
        return np.asarray(-axes @ (axes.T @ pull))

    def collect(
        self, design: Design, results: Iterator[Result], strengths: Sequence[float]
    ) -> list[Fits | FitError]:
        count = design.count
        theta = np.empty((len(strengths), len(self.density.layout.initial), count))
        reached, error = len(strengths), None
        for refits, result in zip(design.batches(), results, strict=True):
            theta[..., refits] = result["theta"]
            if (
                "failure" in result
                and (done := np.isfinite(result["theta"][:, 0, 0]).sum()) < reached
            ):
                refit, message, *rough = result["failure"]
                where = f"the data of refit {refits[int(refit)]} ({design.kind})"
                reached, error = (
                    done,
                    (RoughError if any(rough) else FitError)(message.replace("{data}", where)),
                )
            if not reached:
                break
        fits: list[Fits | FitError] = [
            Fits(each[..., None], np.arange(count)) for each in theta[:reached]
        ]
        return fits + ([error] * (len(strengths) - reached) if error else [])
