"""Find modes, and prove that they are modes.

One data set is fitted with care. Its mode and Hessian then guide all the others at once, and any
of them that leaves a doubt gets the same care.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.refitting.errors import FitError, NoModeError, RoughError, UnconfinedError
from pp_bvd.refitting.modes.curvature import Curvature, Kinks, Shape, curvature_at
from pp_bvd.refitting.modes.descent import descend
from pp_bvd.refitting.objective import Data, Objective, of_refits, with_strength
from pp_bvd.workers import fast_arithmetic

_QUICK_PARAMETERS = 200
_ROUNDS = 12
_RESTARTS = 3
_SEARCH_STEPS = 60
# A scale that has shrunk by this many e-folds, and is still going, is on its way to zero.
_COLLAPSE = 12


@dataclass(frozen=True)
class Guide:
    """A mode at one strength of the prior, and what other data sets borrow from it."""

    strength: float
    mode: Array
    shape: Shape
    kinks: Kinks
    # The point from which it was found, and the one from which other data sets set out.
    origin: Array
    start: Array


def find_mode(
    objective: Objective,
    data: Data,
    strength: float,
    first: Array | None = None,
    shape: Shape | None = None,
) -> Guide:
    """One data set's mode, from ``first`` if that leads to one, else from PyMC's initial point."""
    data = with_strength(data, strength)
    with fast_arithmetic():
        kinks, failure = Kinks.of(objective, data), None
        for origin in _starts(objective, first):
            try:
                mode, found = _climb(objective, data, origin, shape, kinks)
            except FitError as error:
                if isinstance(error, NoModeError) and origin is not first:
                    raise
                failure, shape = error, None
                continue
            return _guide(objective, strength, mode, found, kinks, origin)
    assert failure
    raise failure


def best_of(objective: Objective, data: Data, guide: Guide, starts: Array) -> Guide:
    """Where the density is not concave: the best mode that some ``starts`` lead to."""
    given = with_strength(data, guide.strength)
    with fast_arithmetic():
        reached, _ = descend(objective, given, starts, guide.shape, guide.kinks, _SEARCH_STEPS)
        values, best = objective(reached, given)[0], objective(guide.mode, given)[0]
        for start in np.argsort(values)[:_RESTARTS]:
            if values[start] < best - 0.01:
                # A start may be on its way to a spike, such as a mixture's component on one row.
                with suppress(FitError):
                    mode, shape = _climb(objective, given, reached[:, [start]], None, guide.kinks)
                    origin = starts[:, [start]]
                    return _guide(objective, guide.strength, mode, shape, guide.kinks, origin)
    return guide


def refuse_improper(objective: Objective, data: Data, strength: float) -> None:
    """A sampler would wander for minutes where a search for the mode tells at once."""
    with fast_arithmetic():
        flat = Kinks.of(objective, with_strength(data, strength)).flat
    if (flat & ~objective.layout.transformed).any() and len(flat) <= _QUICK_PARAMETERS:
        try:
            find_mode(objective, data, strength)
        except UnconfinedError:
            raise
        except FitError:
            return


def _starts(objective: Objective, first: Array | None) -> Iterator[Array]:
    initial, rng = objective.layout.initial[:, None], np.random.default_rng(0)
    yield from () if first is None else (first,)
    yield initial
    for _ in range(_RESTARTS):
        yield initial + rng.uniform(-1, 1, initial.shape)


def _climb(
    objective: Objective, data: Data, origin: Array, shape: Shape | None, kinks: Kinks
) -> tuple[Array, Shape]:
    layout, theta = objective.layout, origin
    if not np.isfinite(objective(theta, data)[0]):
        raise FitError(
            "The log density or its gradient is not finite at the initial point on {data}. "
            "`model.debug()` finds the cause, and `initval` moves the point.",
        )
    shape = shape or curvature_at(objective, theta, data, kinks, None)
    # Between Hessians, take about as many steps as a Hessian costs.
    steps = 20 + len(theta) // 2
    for _ in range(_ROUNDS):
        before = theta
        theta, converged = descend(objective, data, theta, shape, kinks, steps)
        shape = curvature_at(objective, theta, data, kinks, shape)
        # The test counts only when it is made with the point's own Hessian.
        if converged and (checked := descend(objective, data, theta, shape, kinks, 3))[1]:
            _refuse_open_directions(objective, data, checked[0], shape, kinks)
            if shape.is_minimum(~kinks.at(checked[0])[:, 0]):
                return checked[0], shape
            break
        if (theta == before).all():
            break
    collapsed = layout.transformed & (np.abs(theta[:, 0] - layout.initial) > _COLLAPSE)
    if collapsed.any() and not converged:
        raise NoModeError(
            f"No finite mode exists on {{data}}: the density keeps rising as "
            f"{listed(layout.owners(collapsed))} goes to the edge of its range. That happens when "
            "a scale is learned, or the model can fit the rows exactly. Use "
            'fit="nuts", or a prior that vanishes there, such as an InverseGamma.',
        )
    far = kinks.flat & ~layout.transformed
    if far.any() and np.abs(objective(theta, data)[1] / shape.scale).max() < 1e-4:
        _refuse_open_directions(objective, data, theta, shape, kinks)
    raise RoughError(
        "The search found no mode on {data}, from several starts. The density may have kinks or "
        'edges there, as that of a Laplace or Uniform likelihood has. Use fit="nuts".',
    )


def _refuse_open_directions(
    objective: Objective, data: Data, theta: Array, shape: Shape, kinks: Kinks
) -> None:
    """Where the prior is flat, the data alone must raise the objective on both sides."""
    which = kinks.flat & ~objective.layout.transformed
    if not which.any():
        return
    steps = 0.02 * shape.axes(which)
    values = objective(np.hstack([theta, theta + steps, theta - steps]), data)[0]
    rises = (values[1:] - values[0]).reshape(2, -1) / (0.02**2 / 2)
    if (open_ended := ~((rises > 0.2) & (rises < 5)).all(0)).any():
        moves = np.abs(steps[:, open_ended] * shape.scale)
        names = objective.layout.owners((moves > 0.1 * moves.max(0)).any(1))
        raise unconfined(names)


def unconfined(names: Sequence[str]) -> UnconfinedError:
    return UnconfinedError(
        f"No single finite mode exists on {{data}}: under its flat prior, {listed(names)} can "
        "move without limit and fit no worse. The classes are separable, or the rows are too "
        "few for the predictors. The posterior is improper too. Give it a proper prior, such "
        "as a wide Normal."
    )


def _guide(
    objective: Objective,
    strength: float,
    mode: Array,
    shape: Shape,
    kinks: Kinks,
    origin: Array,
) -> Guide:
    # A mode on the edge of a range is infinitely far out, where no other refit could start.
    edge = objective.layout.transformed & (shape.scale[:, 0] < 1e-2)
    start = np.where(edge[:, None], objective.layout.initial[:, None], mode)
    return Guide(strength, mode, shape.without(edge) if edge.any() else shape, kinks, origin, start)


def without_leak(objective: Objective, guide: Guide, pilot: Data, count: int) -> Guide:
    """If there are several modes, starting at the guide's would reveal the rows left out."""
    assert isinstance(guide.shape, Curvature)
    data = with_strength(pilot, guide.strength)
    with fast_arithmetic():
        (warm, settled), (cold, arrived) = (
            descend(objective, data, np.repeat(x, count, 1), guide.shape, guide.kinks, 300)
            for x in (guide.start, guide.origin)
        )
        apart = guide.shape.norm(np.where(objective.layout.transformed[:, None], 0, warm - cold))
    return (
        replace(guide, start=guide.origin) if (settled & arrived & (apart > 1e-3)).any() else guide
    )


@dataclass(frozen=True)
class ModeJob:
    """Fits a batch of data sets at each guide's strength, each start coming from the last."""

    objectives: Sequence[Objective]
    guides: Sequence[Guide]

    def __call__(self, which: int, data: Data, count: int) -> dict[str, Array]:
        """After a failure, ``theta`` is NaN, and ``failure`` says which refit, why, and how."""
        objective = self.objectives[which]
        theta = np.full((len(self.guides), len(objective.layout.initial), count), np.nan)
        start = np.repeat(self.guides[0].start, count, 1)
        for k, guide in enumerate(self.guides):
            theta[k], doubtful = _follow(
                objective, with_strength(data, guide.strength), start, guide
            )
            for refit in np.flatnonzero(doubtful).tolist():
                first = None if np.isnan(theta[k, 0, refit]) else theta[k][:, [refit]]
                try:
                    found = find_mode(objective, of_refits(data, [refit]), guide.strength, first)
                except FitError as error:
                    theta[k:] = np.nan
                    return {
                        "theta": theta,
                        "failure": np.array(
                            [refit, error.message, "rough" * isinstance(error, RoughError)]
                        ),
                    }
                theta[k, :, refit] = found.mode[:, 0]
            if k + 1 < len(self.guides):
                start = _next_start(objective, theta[k], guide, self.guides[k + 1])
        return {"theta": theta}


def _follow(objective: Objective, data: Data, start: Array, guide: Guide) -> tuple[Array, Array]:
    """Modes, and which of them need care. One that may lie in a flat valley is NaN."""
    with fast_arithmetic():
        steps = 100 + min(len(start), 500)
        theta, converged = descend(objective, data, start, guide.shape, guide.kinks, steps)
        if guide.kinks.flat.any():
            axes = guide.shape.axes(guide.kinks.flat)
            base = objective(theta, data)[1]
            bends = [
                axes.T @ (objective(theta + 1e-4 * x[:, None], data)[1] - base) for x in axes.T
            ]
            hessians = np.nan_to_num(np.moveaxis(np.array(bends), -1, 0) / 1e-4)
            unheld = ~(np.linalg.eigvalsh(hessians + hessians.mT)[:, 0] > 1e-3)
            theta[:, unheld], converged[unheld] = np.nan, False
    return theta, ~converged


def _next_start(objective: Objective, theta: Array, guide: Guide, following: Guide) -> Array:
    """Move each refit as the guide moved, except across kinks and from the edge of a range."""
    moved = theta + (following.start - guide.start)
    if guide.kinks.exist:
        side = np.sign(theta - guide.kinks.place)
        stays = (guide.kinks.slope > 0) & (side != np.sign(moved - guide.kinks.place))
        moved = np.where(stays, theta, moved)
    stray = objective.layout.transformed[:, None] & (np.abs(theta - guide.start) > 4)
    return np.where(stray, following.start, moved)
