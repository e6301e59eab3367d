"""L-BFGS for many refits at once, started from one shared Hessian.

Each refit has its own history and step length, so one gradient call serves them all, whether a
refit is taking a new step or shortening its last. At a prior's kink a coordinate stays exactly
where it is until the gradient outweighs the kink, which gives the lasso's zeros.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.refitting.modes.curvature import Curvature, Kinks, Shape
from pp_bvd.refitting.modes.steps import dot, first_lengths
from pp_bvd.refitting.objective import Data, Objective, of_refits

_MEMORY = 12
# The squared distance from the mode, in standard deviations, at which a refit is done. Where
# rounding stops it short of that, the second bound has to hold.
_DONE, _STALLED = 1e-14, 1e-9
_MOST_REJECTIONS = 20
_MANY_KINKS, _MOST_WORKING_SETS = 150, 40

_Pair = tuple[Array, Array, Array]


@dataclass
class _State:
    """The refits that are still on their way, along the last axis."""

    which: Array
    theta: Array
    value: Array
    gradient: Array  # of the smooth part
    stretch: Array  # the shared Hessian, over the refit's own along its last step
    rejections: Array
    direction: Any = None
    length: Any = None
    slope: Any = None
    remaining: Any = None

    def keep(self, which: Array) -> _State:
        return _State(*(getattr(self, each.name).take(which, -1) for each in fields(self)))


def descend(
    objective: Objective, data: Data, start: Array, shape: Shape, kinks: Kinks, max_steps: int
) -> tuple[Array, Array]:
    """The points reached from ``start``, and whether each is stationary."""
    if not isinstance(shape, Curvature):
        return shape.descend(objective, data, start)
    transformed = objective.layout.transformed
    if (kinks.slope > 0).sum() < _MANY_KINKS:
        return _descend(objective, transformed, data, start, shape, kinks, max_steps)
    # Most coordinates of a wide lasso never leave zero. Descend on the others, then check all.
    theta, converged = start.copy(), np.zeros(start.shape[1], bool)
    left = np.arange(start.shape[1])
    for round_ in range(_MOST_WORKING_SETS):
        own, points = of_refits(data, left), theta.take(left, -1)
        held = kinks.at(points)
        excess = np.where(
            held, np.abs(kinks.smooth(points, objective(points, own)[1])) / kinks.slope, 0
        )
        if round_:
            unfinished = np.flatnonzero(converged[left] & (excess > 1 + 1e-9).any(0))
            if not unfinished.size:
                return theta, converged
            left, own = left[unfinished], of_refits(own, unfinished)
            points, held, excess = (x.take(unfinished, -1) for x in (points, held, excess))
        most = min(10 + int((~held).sum(0).max()), len(excess))
        eager = excess >= np.maximum(np.partition(excess, -most, axis=0)[-most], 0.9)
        working = np.flatnonzero((~held | eager).any(1) | (np.arange(len(held)) == 0))
        theta[np.ix_(working, left)], converged[left] = _descend(
            partial(_within, objective, kinks.place, working),
            transformed[working],
            own,
            points[working],
            Curvature(shape.hessian[np.ix_(working, working)]),
            Kinks(*(getattr(kinks, each.name)[working] for each in fields(kinks))),
            max_steps,
        )
    converged[left] = False
    return theta, converged


def _within(
    objective: Objective, rest: Array, working: Array, theta: Array, data: Data
) -> tuple[Array, Array]:
    whole = np.repeat(rest, theta.shape[1], 1)
    whole[working] = theta
    value, gradient = objective(whole, data)
    return value, gradient[working]


def _descend(
    objective: Callable[[Array, Data], tuple[Array, Array]],
    transformed: Array,
    data: Data,
    start: Array,
    shape: Curvature,
    kinks: Kinks,
    max_steps: int,
) -> tuple[Array, Array]:
    count = start.shape[1]
    result, converged, recorded = start.copy(), np.zeros(count, bool), np.zeros(count, bool)
    value, gradient = objective(start, data)
    gradient = kinks.smooth(start, gradient)
    state = _State(np.arange(count), start, value, gradient, np.ones(count), np.zeros(count))
    history: deque[_Pair] = deque(maxlen=_MEMORY)
    for step in range(max_steps + 1):
        _aim(state, history, shape, kinks, transformed)
        trial, usable = _advance(state, kinks), np.isfinite(state.value)
        done = (state.remaining < _DONE) | ((state.remaining < _STALLED) & (state.rejections > 1))
        over = done | (state.rejections > _MOST_REJECTIONS) | ~usable | (step == max_steps)
        if (new := over & ~recorded[state.which]).any():
            refits, last = state.which[new], state.remaining[new] < _DONE
            result[:, refits] = np.where(last, trial[:, new], state.theta[:, new])
            converged[refits], recorded[refits] = (done & usable)[new], True
        busy = np.flatnonzero(~recorded[state.which])
        if not busy.size:
            break
        # Copying the history costs more than carrying a few finished refits along.
        if busy.size < 0.88 * len(state.which):
            state, trial, data = state.keep(busy), trial.take(busy, -1), of_refits(data, busy)
            history = deque(_of(history, busy), _MEMORY)
        history.append(_try(state, trial, *objective(trial, data), shape, kinks))
    return result, converged


def _of(history: Iterable[_Pair], refits: Array) -> list[_Pair]:
    return [(s.take(refits, -1), y.take(refits, -1), r[refits]) for s, y, r in history]


def _aim(
    state: _State, history: deque[_Pair], shape: Curvature, kinks: Kinks, transformed: Array
) -> None:
    """Give a new direction to each refit whose last step was accepted."""
    if kinks.exist:
        pull, direction = _within_orthant(state, history, shape, kinks)
    else:
        pull = state.gradient
        direction = -_two_loops(pull, history, shape, state.stretch, None)
    slope = dot(pull, direction)
    # The diagonal's opinion guards against a history that makes the objective look steep.
    remaining = np.maximum(-slope, 1e-2 * np.square(pull / shape.scale).max(0))
    length = first_lengths(direction, transformed)
    if (again := state.rejections > 0).any():
        direction = np.where(again, state.direction, direction)
        length, slope = np.where(again, [state.length, state.slope], [length, slope])
    state.direction, state.length = direction, length
    state.slope, state.remaining = slope, remaining


def _within_orthant(
    state: _State, history: deque[_Pair], shape: Curvature, kinks: Kinks
) -> tuple[Array, Array]:
    """The steepest slope of the whole objective, and a direction that respects the kinks."""
    held, gradient = kinks.at(state.theta), state.gradient
    side = np.where(held, -np.sign(gradient), np.sign(state.theta - kinks.place))
    pull = np.where(held & (np.abs(gradient) <= kinks.slope), 0, gradient + kinks.slope * side)
    excess = np.where(held, np.abs(pull) / shape.scale, 0)
    most = 4 + int((~held).sum(0).max()) // 4
    # With more predictors than rows, releasing every coordinate that wants to go is singular.
    least = np.partition(excess, -most, axis=0)[-most] if most < len(excess) else 0
    free = ~held | ((excess > 0) & (excess >= least))
    direction = -_two_loops(pull * free, history, shape, state.stretch, free)
    for _ in range(4):
        wrong = held & free & (direction * side <= 0)
        if not (redo := np.flatnonzero(wrong.any(0))).size:
            break
        free &= ~wrong
        some, past = free.take(redo, -1), _of(history, redo)
        again = pull.take(redo, -1) * some
        direction[:, redo] = -_two_loops(again, past, shape, state.stretch[redo], some)
    direction[held & (direction * side <= 0)] = 0
    return pull, direction


def _two_loops(
    gradient: Array, history: Any, shape: Curvature, stretch: Array, free: Array | None
) -> Array:
    """The inverse Hessian that the history implies, times ``gradient``."""
    mask = None if free is None or free.all() else 1.0 * free
    if mask is not None:
        # A step that moved a coordinate now held says nothing about the others alone.
        off = 1 - mask
        history = [
            (s, y * mask, r * (np.einsum("pb,pb,pb->b", s, s, off) == 0)) for s, y, r in history
        ]
    vector, shares = gradient.copy(), []
    for step, change, reciprocal in reversed(history):
        shares.append(reciprocal * dot(step, vector))
        vector -= shares[-1] * change
    vector = stretch * shape.solve(vector, free)
    for step, change, reciprocal in history:
        vector += (shares.pop() - reciprocal * dot(change, vector)) * step
    return vector


def _advance(state: _State, kinks: Kinks) -> Array:
    """The trial point. A coordinate that would cross its kink stops there."""
    trial = state.theta + state.length * state.direction
    if not kinks.exist:
        return trial
    crossed = ((trial - kinks.place) * (state.theta - kinks.place) < 0) & (kinks.slope > 0)
    return np.where(crossed, kinks.place, trial)


def _try(
    state: _State, trial: Array, value: Array, gradient: Array, shape: Curvature, kinks: Kinks
) -> _Pair:
    """Accept or shorten each refit's step, and return what it taught about the curvature."""
    gradient = kinks.smooth(trial, gradient)
    step, change = trial - state.theta, gradient - state.gradient
    rise, expected = value - state.value, state.length * state.slope
    # Close to the mode, rounding hides the change in value, but not that in the gradient.
    estimate = dot(step, state.gradient + change / 2)
    if kinks.exist:
        side = np.sign((trial - kinks.place) + (state.theta - kinks.place))
        estimate += dot(step, kinks.slope * side)
    # Huge terms may cancel to a small value, as those of large counts do. The Hessian shows them.
    cancelled = np.square(trial * shape.scale).sum(0)
    rounding = 1e-7 + 1e-12 * np.abs(state.value) + np.minimum(1e-16 * cancelled, 10)
    rise = np.where(np.abs(rise) < rounding, estimate, rise)
    accepted, bend = rise < 1e-4 * expected, dot(step, change)
    taught = accepted & (bend > 0)
    ratio = np.where(taught, shape.norm(step) / bend, 4 * state.stretch)
    # Near one, the shared Hessian is a better guide than a single step.
    ratio = np.where((ratio > 0.5) & (ratio < 1.5), 1, np.clip(ratio, 1e-12, 1e12))
    state.stretch = np.where(accepted, ratio, state.stretch)
    if accepted.all():
        state.theta, state.value, state.gradient = trial, value, gradient
        state.rejections = np.zeros(len(value))
        return step, change, np.where(taught, 1 / bend, 0)
    shorter = state.length * np.clip(np.nan_to_num(expected / (2 * (expected - rise))), 0.1, 0.5)
    if kinks.exist:
        distance = (kinks.place - state.theta) / state.direction
        first = np.where((distance > 0) & (kinks.slope > 0), distance, np.inf).min(0) * (1 + 1e-12)
        # Beyond the first kink the direction may lead uphill, so that kink is the next to try.
        stop = (first < state.length) & ((state.rejections > 0) | (shorter < first))
        shorter = np.where(stop, first, shorter)
    state.length, state.rejections = shorter, np.where(accepted, 0, state.rejections + 1)
    state.theta = np.where(accepted, trial, state.theta)
    state.value = np.where(accepted, value, state.value)
    state.gradient = np.where(accepted, gradient, state.gradient)
    return np.where(taught, step, 0), np.where(taught, change, 0), np.where(taught, 1 / bend, 0)
