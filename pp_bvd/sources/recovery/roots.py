"""Find a linear predictor among the roots: one of two for each draw, such that a span holds it.

All arrays are rows by the span's members.
"""

from dataclasses import dataclass

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.sources.recovery.spans import Span

_ROUNDS = 25
_WEIGHTED_ROUNDS = 10
# Steps of the reflections in each of their ever longer runs.
_REFLECTIONS = (30, 100, 300)
# The rows that they take on at a time. They stop at the first batch that is left unsolved.
_BATCH = 64


@dataclass
class Fit:
    """Each row's best predictor so far."""

    coefficients: Array
    values: Array
    misfit: Array
    # For a free scale: the log-likelihood at the outcome itself.
    peak: Array

    def improve(self, lines: Array, other: Fit) -> None:
        better = other.misfit < self.misfit[lines]
        for name, kept in vars(self).items():
            kept[lines[better]] = getattr(other, name)[better]

    def worse_than(self, limit: float) -> Array:
        return np.flatnonzero(~(self.misfit < limit))


def misfit(picked: Array, fitted: Array) -> Array:
    """What the span leaves unexplained, as a share of how much the predictor varies."""
    spread = picked.std(1) + 1e-7 * (1 + np.abs(picked).mean(1))
    return np.nan_to_num(np.sqrt(np.square(picked - fitted).mean(1)) / spread, nan=np.inf)


def _trust(gap: Array, fitted: Array) -> Array:
    """Where the roots meet they keep only half their digits, so there they count for less."""
    return np.nan_to_num(1 / (1 + np.square(fitted.std(1, keepdims=True) / gap)), nan=1)


def alternate(span: Span, rows: Array, lower: Array, upper: Array, start: Array) -> Fit:
    """Pick the nearer root, project on the span, and repeat until the picks settle."""
    middle = np.where(np.isfinite(lower), (lower + upper) / 2, -np.inf)
    side, active = start > middle, np.arange(len(rows))
    coefficients, fitted = span.fit(rows, np.where(side, upper, lower))
    for _ in range(_ROUNDS):
        now = fitted[active] > middle[active]
        moved = (now != side[active]).any(1)
        if not moved.any():
            break
        active = active[moved]
        side[active] = now[moved]
        picked = np.where(side[active], upper[active], lower[active])
        coefficients[active], fitted[active] = span.fit(rows[active], picked)
    picked = np.where(side, upper, lower)
    errors = misfit(picked, fitted)
    # What is nearly right may be exact but for rounding.
    if (near := np.flatnonzero((errors > 1e-8) & (errors < 0.2) & (lower != upper).any(1))).size:
        low, high, values = lower[near], upper[near], fitted[near]
        trust = _trust(high - low, values)
        for _ in range(_WEIGHTED_ROUNDS):
            picked = values + trust * (np.where(values > middle[near], high, low) - values)
            coefficients[near], values = span.fit(rows[near], picked)
        fitted[near], errors[near] = values, misfit(picked, values)
    return Fit(coefficients, fitted, errors, np.zeros(len(rows)))


def _reflect(span: Span, rows: Array, lower: Array, upper: Array, x: Array, steps: int) -> Array:
    """Douglas and Rachford's iteration, which unlike alternation cannot rest at a near miss."""
    middle = np.where(np.isfinite(lower), (lower + upper) / 2, -np.inf)
    for _ in range(steps):
        inside = span.project(rows, x)
        x = x + 0.5 * (np.where(2 * inside - x > middle, upper, lower) - inside)
    return span.project(rows, x)


def _crossing(templates: Array, gap: Array) -> Array:
    """A start for rows whose predictor crosses the outcome: the template that explains the gap."""
    squared = np.nan_to_num(np.square(gap), posinf=0)
    squared = squared - squared.mean(1, keepdims=True)
    x = templates - templates.mean(1, keepdims=True)
    x /= x.std(1, keepdims=True)
    skew = (x**3).mean(1, keepdims=True)
    bend = x * x - 1 - skew * x
    size = np.square(bend).mean(1)
    linear, quadratic = squared @ x.T / x.shape[1], squared @ bend.T / x.shape[1] / size
    best = np.nan_to_num(np.where(quadratic > 0, linear**2 + quadratic**2 * size, 0)).argmax(1)
    lines = np.arange(len(best))
    vertex = (skew[best, 0] - linear[lines, best] / quadratic[lines, best]) / 2
    return np.nan_to_num(x[best] - vertex[:, None])


def among_roots(span: Span, rows: Array, lower: Array, upper: Array, exact: float) -> Fit:
    """Try one start after another, on the rows whose misfit is not yet below ``exact``."""
    fit = alternate(span, rows, lower, upper, upper + 1)
    if np.array_equal(lower, upper):
        return fit
    middle = (lower + upper) / 2

    def restart(lines: Array, start: Array) -> None:
        fit.improve(lines, alternate(span, rows[lines], lower[lines], upper[lines], start))
        # Unless the density is symmetric, the image about the outcome is a near miss.
        lines = lines[~(fit.misfit[lines] < exact / 1e3)]
        image = 2 * middle[lines] - fit.values[lines]
        fit.improve(lines, alternate(span, rows[lines], lower[lines], upper[lines], image))

    left = fit.worse_than(exact / 1e3)
    restart(left, lower[left])
    if (left := fit.worse_than(exact / 1e3)).size:
        # Rows that are solved often share most of their predictor with one that is not.
        solved = fit.values[fit.misfit < exact]
        known = np.vstack([span.templates(rows), solved[:: 1 + len(solved) // 1000]])
        restart(left, middle[left] + _crossing(known, (upper - lower)[left]))
    left, rng = fit.worse_than(exact), np.random.default_rng(0)
    for lines in np.array_split(left, 1 + len(left) // _BATCH):
        for steps in _REFLECTIONS:
            if not lines.size:
                break
            low, high = lower[lines], upper[lines]
            side = np.isfinite(low) & (span.project(rows[lines], rng.normal(size=low.shape)) < 0)
            restart(lines, _reflect(span, rows[lines], low, high, np.where(side, low, high), steps))
            lines = lines[~(fit.misfit[lines] < exact)]
        if lines.size:
            break
    return fit


def with_free_scale(span: Span, rows: Array, logp: Array, exact: float) -> Fit:
    """Find a Normal's standardised residual, and the height of the parabola that it traces."""
    fit = _parabola(span, rows, logp, span.project(rows, logp))
    if (left := fit.worse_than(exact / 1e3)).size:
        # If a residual changes sign, some draw comes close to the top of the parabola.
        distance = np.sqrt(2 * (logp[left].max(1, keepdims=True) - logp[left]))
        near = among_roots(span, rows[left], -distance, distance, 0.1)
        fit.improve(left, _parabola(span, rows[left], logp[left], near.values))
    return fit


def _parabola(span: Span, rows: Array, logp: Array, start: Array) -> Fit:
    """Fit a parabola along the residual, solve it for the residual, project, and repeat."""
    fit = Fit(*span.fit(rows, start), np.full(len(rows), np.inf), np.zeros(len(rows)))
    lines, fitted = np.arange(len(rows)), start
    for _ in range(60):
        x = fitted - fitted.mean(1, keepdims=True)
        x /= x.std(1, keepdims=True)
        skew, level = (x**3).mean(1, keepdims=True), logp[lines].mean(1, keepdims=True)
        bend, centred = x * x - 1 - skew * x, logp[lines] - level
        c = -np.abs(np.vecdot(bend, centred) / np.vecdot(bend, bend))[:, None]
        b = (x * centred).mean(1, keepdims=True) - c * skew
        peak, fitted = level - c - b * b / (4 * c), np.sqrt(-2 * c) * (x + b / (2 * c))
        picked = np.sign(fitted) * np.sqrt(2 * np.maximum(peak - logp[lines], 0))
        picked = fitted + _trust(8 * fitted, fitted) * (picked - fitted)
        coefficients, fitted = span.fit(rows[lines], picked)
        step = Fit(coefficients, fitted, misfit(picked, fitted), peak[:, 0])
        gaining = step.misfit < 0.98 * fit.misfit[lines]
        fit.improve(lines, step)
        lines, fitted = lines[gaining], fitted[gaining]
        if not lines.size:
            break
    return fit
