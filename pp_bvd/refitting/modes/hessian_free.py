"""Newton's method without a Hessian, for many coefficients that have one mode.

Conjugate gradients find each step, and a difference of gradients gives each product with the
Hessian (Nocedal and Wright 2006, section 7.1). So every refit follows its own curvature.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.refitting.modes.hessian import Change, axes_of
from pp_bvd.refitting.modes.steps import dot, first_lengths
from pp_bvd.refitting.objective import Data, Objective, of_refits

FEWEST_PARAMETERS, MOST_FLAT = 200, 100
_PROBES, _ROUNDS = 12, 6
_MOST_ITERATIONS, _MOST_STEPS, _MOST_HALVINGS = 400, 40, 30
# The squared distance from the mode, in standard deviations, from which one more step is enough.
_NEAR = 1e-9


@dataclass(frozen=True)
class Scales:
    """All that is kept of the Hessian. ``scale`` is roughly the root of its diagonal."""

    scale: Array
    preconditioner: Array
    # The coordinates that have a flat prior, and the Hessian among them.
    flat: Array
    among_flat: Array

    @classmethod
    def of(cls, change: Change, of_prior: Change, steps: Array, flat: Array) -> Self:
        """``steps`` are small moves along each coordinate, as a column."""
        scale, prior = _equilibrated(change, steps), _equilibrated(of_prior, steps)
        scale = np.where(scale > 0, scale, 1)
        moves = steps * (np.arange(len(steps))[:, None] == np.flatnonzero(flat))
        block = change(moves)[flat] / steps[flat].T if flat.any() else np.zeros((0, 0))

        def times(z: Array, _: Array) -> Array:
            length = 1 / np.abs(z / steps).max(0)
            return change(length * z) / length

        # With fewer rows than coefficients, the prior's own scales are much the better choice: most
        # directions then have the same curvature exactly. A trial decides.
        pull = np.random.default_rng(0).normal(size=scale.shape) * scale
        choices = np.square(np.hstack([scale, np.where(prior > 1e-9 * scale, prior, scale)]))
        counts = _conjugate_gradients(times, np.hstack([pull, pull]), choices, 1e-4)[1]
        return cls(scale, choices[:, [counts.argmin()]], flat, (block + block.T) / 2)

    def without(self, which: Array) -> Self:
        """With unit curvature in these coordinates."""
        scale, other = np.where(which[:, None], 1, [self.scale, self.preconditioner])
        return replace(self, scale=scale, preconditioner=other)

    def is_minimum(self, free: Array) -> bool:
        """The objective has no other stationary point."""
        return True

    def axes(self, which: Array) -> Array:
        """Within coordinates that have a flat prior."""
        own, scale = which[self.flat], self.scale[which]
        return axes_of(self.among_flat[np.ix_(own, own)] / scale / scale.T, self.scale, which)

    def newton_steps(
        self, objective: Objective, data: Data, theta: Array, pulls: Array, tolerance: float
    ) -> Array:
        """Minus the inverse Hessian at each column of ``theta``, times that of ``pulls``."""
        base = objective(theta, data)[1]

        def times(z: Array, which: Array) -> Array:
            length = 1e-4 / np.abs(z * self.scale).max(0)
            moved = objective(theta.take(which, 1) + length * z, of_refits(data, which))[1]
            return (moved - base.take(which, 1)) / length

        return -_conjugate_gradients(times, pulls, self.preconditioner, tolerance)[0]

    def descend(self, objective: Objective, data: Data, start: Array) -> tuple[Array, Array]:
        """The points reached from ``start``, and whether each is stationary."""
        reached, converged = start.copy(), np.zeros(start.shape[1], bool)
        left = np.arange(start.shape[1])
        for _ in range(_MOST_STEPS):
            theta, own = reached.take(left, 1), of_refits(data, left)
            value, gradient = objective(theta, own)
            steps = self.newton_steps(objective, own, theta, gradient, 1e-3)
            slope = dot(gradient, steps)
            converged[left] = (-slope < _NEAR) & np.isfinite(value)
            lengths = _lengths(objective, own, theta, steps, value, slope)
            reached[:, left] = theta + lengths * steps
            if not (left := left[~converged[left] & (lengths > 0)]).size:
                break
        return reached, converged


def _lengths(
    objective: Objective, data: Data, theta: Array, steps: Array, value: Array, slope: Array
) -> Array:
    """Each step is halved until the objective falls. Zero if it never does."""
    lengths = first_lengths(steps, objective.layout.transformed)
    rounding, left = 1e-7 + 1e-12 * np.abs(value), np.arange(len(value))
    for _ in range(_MOST_HALVINGS):
        trial = objective((theta + lengths * steps).take(left, 1), of_refits(data, left))[0]
        left = left[~(trial < (value + 1e-4 * lengths * slope + rounding)[left])]
        if not left.size:
            break
        lengths[left] /= 2
    lengths[left] = 0
    return np.asarray(lengths)


def _conjugate_gradients(
    times: Callable[[Array, Array], Array], right: Array, diagonal: Array, tolerance: float
) -> tuple[Array, Array]:
    """Each column's solution, and its iterations. ``times`` is told which columns it is given."""
    solution, counts = np.zeros(right.shape), np.zeros(right.shape[1], int)
    residual, direction = right.copy(), right / diagonal
    size = dot(residual, direction)
    enough, left, found = tolerance**2 * size, np.arange(len(size)), solution.copy()
    going = size > 0
    for iteration in range(_MOST_ITERATIONS):
        if not going.all():
            solution[:, left] = found
            left, size = left[going], size[going]
            diagonal = diagonal if diagonal.shape[1] == 1 else diagonal[:, going]
            found, residual, direction = (
                x.compress(going, 1) for x in (found, residual, direction)
            )
        if not left.size:
            break
        product = times(direction, left)
        bend = dot(direction, product)
        # Where the objective curves down, the way so far is the step, or at first the gradient.
        length = np.where(bend > 0, size / bend, iteration == 0)
        found += length * direction
        residual -= length * product
        scaled = residual / diagonal
        before, size = size, dot(residual, scaled)
        direction = scaled + size / before * direction
        going = (bend > 0) & (size > enough[left])
        counts[left] += 1
    solution[:, left] = found
    return solution, counts


def _equilibrated(change: Change, steps: Array) -> Array:
    """Scales that give a Hessian rows of one size (Bradley and Murray 2011). Zero if one is nil."""
    rng, scale = np.random.default_rng(0), 1 / steps
    for _ in range(_ROUNDS):
        signs, length = rng.choice([-1.0, 1.0], (len(steps), _PROBES)), (steps * scale).min()
        products = np.nan_to_num(change(length * signs / scale) / (length * scale))
        sizes = np.sqrt(np.square(products).mean(1, keepdims=True))
        level = abs((signs * products / np.where(sizes > 0, sizes, 1)).mean())
        scale = scale * np.sqrt(np.where(sizes > 0, sizes, 1))
    return np.asarray(np.where(sizes > 0, scale * np.sqrt(level), 0))
