"""Correct a predictive by shifting, scaling and bending its normal scores.

The corrected score is w = sinh(tails * asinh((z - shift) / scale) - skew), which is Jones and
Pewsey's (2009) sinh-arcsinh transform. With all coefficients zero it changes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from pp_bvd.arrays import Array
from pp_bvd.arrays.special import HALF_LOG_2PI
from pp_bvd.diagnosing.scores import Scores

# What a coefficient can move. The scale and the tails are in logs.
SHIFT, SCALE, SKEW, TAILS = range(4)
# It keeps a level with one kind of outcome finite.
_RIDGE = 0.02
_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Effect:
    """Columns (rows, coefficients), and which of the transform's four parameters they move."""

    moves: int
    columns: Array


@dataclass(frozen=True)
class Correction:
    effects: Sequence[Effect]
    coefficients: Sequence[Array]
    # The transform's parameters and the gain's slopes in them, both (4, rows).
    parameters: Array
    slopes: Array
    # Each row's gain in log probability.
    gains: Array

    @property
    def gain(self) -> float:
        return float(self.gains.sum())

    def values_of(self, effect: Effect) -> Array:
        return np.asarray(effect.columns @ self.coefficients[self.effects.index(effect)])


class Corrector:
    def __init__(self, scores: Scores) -> None:
        self.n_rows, self._points = len(scores.low), scores.is_point
        self._z = scores.low[self._points]
        self._ends = np.stack([scores.low, scores.high])[:, ~self._points]
        nothing = np.zeros((4, self.n_rows))
        self._before, slopes = self._log_likelihood(nothing)
        self.nothing = Correction((), (), nothing, slopes, np.zeros(self.n_rows))

    def extended(self, start: Correction, added: Sequence[Effect]) -> Correction:
        """With more effects. All coefficients are fitted again, by maximum likelihood."""
        effects = [*start.effects, *added]
        if not added:
            return start
        first = [*start.coefficients, *(np.zeros(each.columns.shape[1]) for each in added)]
        cuts = np.cumsum(list(map(len, first)))[:-1]

        def at(flat: Array) -> Correction:
            coefficients, parameters = np.split(flat, cuts), np.zeros((4, self.n_rows))
            for effect, own in zip(effects, coefficients, strict=True):
                parameters[effect.moves] += effect.columns @ own
            logs, slopes = self._log_likelihood(parameters)
            return Correction(effects, coefficients, parameters, slopes, logs - self._before)

        def objective(flat: Array) -> tuple[float, Array]:
            found = at(flat)
            slope = np.concatenate([found.slopes[x.moves] @ x.columns for x in effects])
            loss = (_RIDGE * flat @ flat / 2 - found.gain) / self.n_rows
            # On this scale the first steps stay short, however wrong the model is.
            size = np.hypot(1, loss)
            return float(np.arcsinh(loss)), (_RIDGE * flat - slope) / (self.n_rows * size)

        options = {"ftol": 1e-4 / self.n_rows / 100, "gtol": 1e-7, "maxiter": 300, "maxcor": 20}
        with np.errstate(all="ignore"):
            best = optimize.minimize(
                objective, np.concatenate(first), jac=True, method="L-BFGS-B", options=options
            )
            return at(best.x)

    def information(self, fit: Correction, moves: int) -> Array:
        """Each row's, about the shift or the scale."""
        if moves == SCALE:
            return np.full(self.n_rows, np.square(fit.slopes[SCALE]).mean() + 1e-12)
        curvature = self.curvature(fit, moves)
        return np.asarray(np.maximum(curvature, 1e-6 * np.abs(curvature).mean() + 1e-12))

    def curvature(self, fit: Correction, moves: int) -> Array:
        """Minus the second derivative of each row's gain."""
        moved = fit.parameters + _STEP * np.eye(4)[moves, :, None]
        return np.asarray((fit.slopes[moves] - self._log_likelihood(moved)[1][moves]) / _STEP)

    @np.errstate(all="ignore")
    def _log_likelihood(self, parameters: Array) -> tuple[Array, Array]:
        logs, slopes, points = np.empty(self.n_rows), np.empty(parameters.shape), self._points
        if self._z.size:
            logs[points], slopes[:, points] = _of_points(self._z, parameters[:, points])
        if self._ends.size:
            logs[~points], slopes[:, ~points] = _of_intervals(self._ends, parameters[:, ~points])
        return np.nan_to_num(logs, nan=-1e12, neginf=-1e12), np.nan_to_num(slopes, False, 0, 0, 0)


def _inner(z: Array, parameters: Array) -> tuple[Array, Array, Array]:
    """The standardised score, the argument of sinh, and that argument's slopes (4, ...)."""
    shift, log_scale, skew, log_tails = parameters
    narrowing, tails = np.exp(-log_scale), np.exp(log_tails)
    x = (z - shift) * narrowing
    bent, slope = tails * np.arcsinh(x), tails / np.hypot(1, x)
    return x, bent - skew, np.stack([-slope * narrowing, -slope * x, -np.ones(x.shape), bent])


def _of_points(z: Array, parameters: Array) -> tuple[Array, Array]:
    x, inner, slopes = _inner(z, parameters)
    w, stretch, square = np.sinh(inner), np.cosh(inner), 1 + x * x
    logs = np.log(stretch / np.sqrt(square)) + parameters[TAILS] - parameters[SCALE] - w * w / 2
    slopes *= w / stretch - w * stretch
    slopes[SHIFT] += x / square * np.exp(-parameters[SCALE])
    slopes[SCALE] -= 1 / square
    slopes[TAILS] += 1
    return logs, slopes


def _of_intervals(ends: Array, parameters: Array) -> tuple[Array, Array]:
    finite = np.isfinite(ends)
    _, inner, slopes = _inner(np.where(finite, ends, 0), parameters)
    w = np.where(finite, np.sinh(inner), ends)
    # By symmetry, work in the lower tail, where log probabilities keep their digits.
    small, large = special.log_ndtr(np.where(w[0] > -w[1], -w[::-1], w))
    logs = large + np.log(-np.expm1(small - large))
    pulls = np.where(finite, np.exp(-w * w / 2 - HALF_LOG_2PI - logs) * np.cosh(inner), 0)
    return logs, pulls[1] * slopes[:, 1] - pulls[0] * slopes[:, 0]


def uncorrected(w: Array, parameters: Array) -> Array:
    """The scores that the transform takes to ``w``."""
    shift, log_scale, skew, log_tails = parameters
    x = np.sinh((np.arcsinh(w) + skew) * np.exp(-log_tails))
    return np.asarray(shift + np.exp(log_scale) * x)
