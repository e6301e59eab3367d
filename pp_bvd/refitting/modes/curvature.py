"""The shape of an objective: its kinks, and its Hessian."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from pp_bvd.arrays import Array
from pp_bvd.refitting.modes import hessian_free
from pp_bvd.refitting.modes.hessian import axes_of, dense_hessian, grouped_hessian
from pp_bvd.refitting.modes.hessian_free import Scales
from pp_bvd.refitting.objective import Data, Objective

# Differences are taken over this many standard deviations.
_STEP = 1e-3
_RIDGES = (1e-12, 1e-9, 1e-6, 1e-3, 0.03, 0.3, 1.1, 4, 30, 1e3, 1e6)
_SOLVE_CELLS = 2**22


@dataclass(frozen=True)
class Kinks:
    """A prior adds ``slope * abs(x - place)`` to a smooth objective. Each is (parameters, 1)."""

    place: Array
    slope: Array
    # The smooth gradient at the kink, less what the graph reports there.
    tilt: Array
    # Coordinates on which the prior has no hold at all.
    flat: Array

    @classmethod
    def of(cls, objective: Objective, data: Data) -> Self:
        """Read off the prior's gradient, so that a Potential's penalty counts like a Laplace."""
        layout = objective.layout
        place = layout.centre[:, None]
        steps = 1e-9 * np.abs(place) + 1e-30 * ~layout.transformed[:, None]
        steps[layout.transformed] = 0
        elsewhere = place + np.random.default_rng(0).uniform(0.1, 0.2, place.shape)
        points = np.hstack([place + steps * [2, -2, 1, -1, 0], elsewhere])
        far_up, far_down, up, down, at, other = objective(points, data, prior_only=True)[1].T
        jump = up - down
        # A smooth gradient changes twice as much over twice the distance.
        kinked = (jump > 0) & (far_up - far_down < 1.01 * jump)
        slope, tilt = np.where(kinked, [jump / 2, (up + down) / 2 - at], 0)
        return cls(place, slope[:, None], tilt[:, None], (other == 0) & (up == 0))

    @cached_property
    def exist(self) -> bool:
        return bool(self.slope.any())

    def at(self, theta: Array) -> Array:
        return (theta == self.place) & (self.slope > 0)

    def smooth(self, theta: Array, gradient: Array) -> Array:
        if not self.exist:
            return gradient
        side = np.sign(theta - self.place)
        return gradient - np.where(side == 0, -self.tilt, self.slope * side)


class Curvature:
    """A Hessian, made positive definite. It is kept with a unit diagonal, beside its scales."""

    def __init__(self, hessian: Array) -> None:
        diagonal = np.abs(hessian.diagonal())
        self.scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))[:, None]
        self.hessian = hessian
        self._scaled: Any = hessian * (1 / self.scale) * (1 / self.scale.T)

    def without(self, which: Array) -> Curvature:
        """With these coordinates cut off from the others, at unit curvature."""
        kept = sparse.diags_array(1.0 * ~which)
        return type(self)(kept @ self.hessian @ kept + sparse.diags_array(1.0 * which))

    @cached_property
    def _factor(self) -> tuple[float, Any]:
        return _least_ridge(self._scaled)

    @cached_property
    def _inverse(self) -> Array:
        half = linalg.lapack.dtrtri(self._factor[1], lower=True)[0]
        return np.asarray(half.T @ half)

    def is_minimum(self, free: Array) -> bool:
        if free.all():
            return self._factor[0] <= 1e-6
        return not free.any() or _least_ridge(self._block(free))[0] <= 1e-6

    def _block(self, which: Array) -> Array:
        return self._scaled[np.ix_(which, which)]

    def axes(self, which: Array) -> Array:
        """Directions within these coordinates, each a standard deviation long, as columns."""
        return axes_of(self._block(which), self.scale, which)

    def norm(self, steps: Array) -> Array:
        """``s' H s`` for each column."""
        moved = np.flatnonzero(steps.any(1))
        x = steps[moved] * self.scale[moved]
        matrix = self._scaled if len(moved) == len(steps) else self._scaled[np.ix_(moved, moved)]
        return np.asarray(np.einsum("pb,pb->b", x, matrix @ x + self._factor[0] * x))

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        """Newton's step for each column, within its own free coordinates."""
        gradient = gradient / self.scale
        if free is None or free.all():
            return np.asarray(self._inverse @ gradient / self.scale)
        count = max(free.sum(0).max(), 1)
        chosen = np.argsort(~free, axis=0, kind="stable")[:count].T
        used, right = (
            np.take_along_axis(free.T, chosen, 1),
            np.take_along_axis(gradient.T, chosen, 1),
        )
        result = np.zeros(gradient.shape[::-1])
        step = max(1, _SOLVE_CELLS // count**2)
        for start in range(0, len(chosen), step):
            rows, mask = chosen[start : start + step], used[start : start + step]
            matrices = self._scaled.take(rows[:, :, None] * len(free) + rows[:, None])
            matrices *= mask[..., None] & mask[:, None]
            matrices[:, range(count), range(count)] += np.where(mask, self._factor[0], 1)
            solved = np.linalg.solve(matrices, (right[start : start + step] * mask)[..., None])
            np.put_along_axis(result[start : start + step], rows, solved[..., 0], 1)
        return np.ascontiguousarray(result.T) / self.scale


class SparseCurvature(Curvature):
    """The same for a sparse Hessian. Priors with kinks do not get one, so no coordinate is held."""

    def __init__(self, hessian: Any) -> None:
        super().__init__(hessian)
        self._scaled = self._scaled.tocsr()

    @cached_property
    def _factor(self) -> tuple[float, Any]:
        identity = sparse.eye_array(len(self.scale), format="csc")
        for ridge in _RIDGES:
            # Without pivoting, the diagonal of U is positive only for a positive definite matrix.
            with suppress(RuntimeError):
                factor = splu((self._scaled + ridge * identity).tocsc(), diag_pivot_thresh=0)
                if (factor.U.diagonal() > 0).all() and (factor.perm_r == factor.perm_c).all():
                    return ridge, factor
        return 1.0, splu(identity)

    def _block(self, which: Array) -> Array:
        return np.asarray(self._scaled[which][:, which].toarray())

    def norm(self, steps: Array) -> Array:
        x = steps * self.scale
        return np.asarray(np.einsum("pb,pb->b", x, self._scaled @ x + self._factor[0] * x))

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        return np.ascontiguousarray(self._factor[1].solve(gradient / self.scale)) / self.scale


type Shape = Curvature | Scales


def curvature_at(
    objective: Objective, theta: Array, data: Data, kinks: Kinks, near: Shape | None
) -> Shape:
    """By central differences of the gradient, with steps that a nearby Hessian sizes."""

    def gradients(points: Array, prior_only: bool) -> Array:
        value, gradient = objective(points, data, prior_only)
        return np.where(np.isfinite(value), kinks.smooth(points, gradient), np.nan)

    def change(moves: Array, prior_only: bool = False) -> Array:
        return (gradients(theta + moves, prior_only) - gradients(theta - moves, prior_only)) / 2

    layout = objective.layout
    widest = 1e-2 * np.where(layout.transformed[:, None], 1, 1 + np.abs(theta))
    steps = 1e-3 * widest if near is None else np.minimum(_STEP / near.scale, widest)
    is_large = len(theta) > hessian_free.FEWEST_PARAMETERS and objective.has_one_mode
    is_large &= not kinks.exist and kinks.flat.sum() <= hessian_free.MOST_FLAT
    for _ in range(4):
        hessian = None if kinks.exist else grouped_hessian(change, steps[:, 0], layout)
        if hessian is None and is_large:
            return Scales.of(change, partial(change, prior_only=True), steps, kinks.flat)
        found: Curvature
        if hessian is None:
            hessian = dense_hessian(change, steps[:, 0])
            found = Curvature(np.nan_to_num(hessian, posinf=0, neginf=0))
        else:
            found = SparseCurvature(hessian)
        # A step may have left the support, or spanned many standard deviations.
        wide = ~(steps * found.scale < 100 * _STEP) | np.isnan(hessian.diagonal())[:, None]
        if not wide.any():
            break
        steps = np.where(wide, np.fmin(_STEP / found.scale, steps / 100), steps)
    return found


def _least_ridge(matrix: Array) -> tuple[float, Array]:
    """What must be added to the diagonal for a Cholesky factor to exist, and that factor."""
    for ridge in _RIDGES:
        factor, failed = linalg.lapack.dpotrf(matrix + ridge * np.eye(len(matrix)), lower=True)
        if not failed:
            return ridge, factor
    return 1.0, np.eye(len(matrix))
