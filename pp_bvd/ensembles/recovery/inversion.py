"""Recover a GLM that stores no mean: invert the density, and find the predictor in a span."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from pp_bvd.ensembles.recovery.densities import DENSITIES, Density, Link
from pp_bvd.ensembles.recovery.evidence import Evidence, Guess
from pp_bvd.ensembles.recovery.spans import Span, alternate, best_crossing, misfit, spans
from pp_bvd.ensembles.stored import read_by_row
from pp_bvd.ensembles.traces import group
from pp_bvd.expressions import MEMBER, ROW, Array, Expr, constant, select
from pp_bvd.pooling.special import HALF_LOG_2PI

_EASY_ROWS = 4
_RESTARTS = 12
_SECONDS_TO_SEARCH = 8
_SLAB_CELLS = 2**22
_TRANSFORMS: dict[str, Any] = {
    "{}": lambda x: x,
    "exp({})": np.exp,
    "sqrt({})": np.sqrt,
    "1/{}": np.reciprocal,
    "1/sqrt({})": lambda x: 1 / np.sqrt(x),
    "{}+1": lambda x: x + 1,
    "{}+2": lambda x: x + 2,
}
_USUAL = {
    "sigma": ("{}", "exp({})", "sqrt({})", "1/sqrt({})"),
    "alpha": ("{}", "exp({})", "1/{}"),
    "nu": ("{}", "{}+1", "{}+2", "1/{}"),
}


@dataclass(frozen=True)
class Hypothesis:
    density: Density
    link: Link
    span: Span
    # Each nuisance's description and value. A Normal without one has a fixed scale for each row.
    nuisances: tuple[tuple[str, Expr], ...]

    @property
    def free_scale(self) -> bool:
        return len(self.nuisances) < len(self.density.nuisances)


def invert(evidence: Evidence, only: str | None, tried: list[str]) -> list[Guess]:
    if evidence.ensemble.event_shape:
        return []
    densities = [d for d in DENSITIES if only in (None, d.family) and d.accepts(evidence.y)]
    search, names = _Search(evidence), []
    with np.errstate(all="ignore"):
        for span in spans(evidence, tried) if densities else ():
            names.append(span.name)
            guesses: list[Guess] = []
            for density in densities:
                # A mass function may pass for another, but a density that fits has no rival.
                if guesses and density.mirror:
                    break
                for link in density.links:
                    found = (search.solve(each) for each in search.plausible(density, link, span))
                    guesses += itertools.islice(filter(None, found), 1)
            if guesses:
                return guesses
    if names:
        families = ", ".join(each.family for each in densities)
        tried.append(
            f"{families} with a mean that is linear in {' or '.join(dict.fromkeys(names))}"
        )
    return []


class _Search:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.deadline = time.monotonic() + _SECONDS_TO_SEARCH
        self.exact = 1e-5 + 3e3 * evidence.rounding
        self.scalars = {k: v for k, v in evidence.variables().items() if v.varies != ROW | MEMBER}
        self._values: dict[Any, Array] = {}
        # Far from the outcome, a predictor keeps to one root, and one projection finds it.
        logp = evidence.logp
        usable = np.flatnonzero(np.isfinite(logp).all(1) & (np.ptp(logp, 1) > 0))
        centred = logp[usable] - logp[usable].mean(1, keepdims=True)
        skew = np.abs((centred**3).mean(1)) / centred.std(1) ** 3
        order = usable[np.argsort(skew)]
        nonzero = order[evidence.y[evidence.probe[order]] != 0]
        self.easy = np.union1d(order[: _EASY_ROWS // 2], nonzero[:_EASY_ROWS])

    def plausible(self, density: Density, link: Link, span: Span) -> Iterator[Hypothesis]:
        """Choices of nuisances under which the easy rows are linear, simplest first."""
        if not self.easy.size:
            return
        options = [list(self._nuisances(keyword)) for keyword in density.nuisances]
        for chosen in itertools.product(*options):
            if self._misfit(hypothesis := Hypothesis(density, link, span, chosen)) < self.exact:
                yield hypothesis
        if not options:
            return
        if density.family in ("Normal", "LogNormal"):
            if link.name == "identity":
                yield Hypothesis(density, link, span, ())
            return
        # The last nuisance may be a number that the trace does not store.
        for known in itertools.product(*options[:-1]):

            def fixed(log_value: float, known: Any = known) -> Hypothesis:
                value = np.exp(log_value)
                return Hypothesis(density, link, span, (*known, (f"{value:.6g}", constant(value))))

            grid = np.linspace(-3, 7, 14)
            values = [self._misfit(fixed(each)) for each in grid]
            if min(values) < np.inf:
                near = grid[np.argmin(values)]
                best = optimize.minimize_scalar(
                    lambda x, fixed=fixed: min(self._misfit(fixed(x)), 1e3) ** 2,
                    bounds=(near - 0.8, near + 0.8),
                    options={"xatol": 1e-9, "maxiter": 40},
                )
                if best.fun < self.exact**2:
                    short = np.log(float(f"{np.exp(best.x):.4g}"))
                    yield fixed(short)
                    yield fixed(best.x)

    def _nuisances(self, keyword: str) -> Iterator[tuple[str, Expr]]:
        for form in _USUAL[keyword]:
            for name, expr in self.scalars.items():
                key = (form, name)
                if key not in self._values:
                    made = _TRANSFORMS[form](expr)
                    self._values[key] = (
                        made if (self._at(made, self.evidence.probe) > 0).all() else None
                    )
                if self._values[key] is not None:
                    yield form.format(name), self._values[key]

    def _at(self, expr: Expr, rows: Array) -> Array:
        if not expr.varies:
            return expr.fixed[None, None]
        if expr.varies & ROW:
            return self.evidence.at(expr, rows)
        if expr not in self._values:
            self._values[expr] = self.evidence.at(expr, rows[:1])
        return self._values[expr]

    def _roots(self, hypothesis: Hypothesis, rows: Array, logp: Array) -> tuple[Array, ...]:
        members = hypothesis.span.members
        nuisances = [self._at(expr, rows) for _, expr in hypothesis.nuisances]
        nuisances = [each[:, members] if each.shape[1] > 1 else each for each in nuisances]
        drop, *roots = hypothesis.density.roots(self.evidence.y[rows, None], logp, *nuisances)
        return drop, *(hypothesis.link.forward(each) for each in roots)

    def _misfit(self, hypothesis: Hypothesis) -> float:
        if time.monotonic() > self.deadline:
            return np.inf
        rows, span = self.evidence.probe[self.easy], hypothesis.span
        logp = self.evidence.logp[self.easy][:, span.members]
        drop, lower, upper = self._roots(hypothesis, rows, logp)
        if not drop.min() > -1e-6 - 1e3 * self.evidence.rounding:
            return np.inf
        best = np.minimum(*(misfit(side, span.fit(rows, side)[1]) for side in (lower, upper)))
        if not best.min() < self.exact and drop.min(1).max() < 1e-3:
            best = self._fit(span, rows, lower, upper, span.templates(rows), 0)[2]
        return float(np.sort(best)[(len(best) - 1) // 2])

    def _fit(
        self, span: Span, rows: Array, lower: Array, upper: Array, templates: Array, restarts: int
    ) -> tuple[Array, Array, Array]:
        """Coefficients, predictor and misfit, from one start after another until a row is solved."""
        rng = np.random.default_rng(0)
        middle = (lower + upper) / 2
        coefficients, fitted = span.fit(rows, upper)
        errors = misfit(upper, fitted)
        for attempt in range(4 + restarts):
            # A near miss has a few wrong roots, where the two are close, so only exact rows rest.
            left = np.flatnonzero(~(errors < (1e-9 if attempt < 3 else self.exact)))
            if not left.size:
                break
            low, high = lower[left], upper[left]
            if attempt < 2:
                start = fitted[left] if attempt else low
            elif attempt < 4 or attempt % 4 == 3:
                if attempt != 3:
                    solved = fitted[errors < self.exact]
                    known = np.vstack([templates, solved[:: 1 + len(solved) // 1000]])
                    crossing = best_crossing(known, low, high)
                start = middle[left] + (-crossing if attempt == 3 else crossing)
            else:
                start = (
                    _spectral(span, rows[left], high - low, rng) * (-1) ** attempt + middle[left]
                )
            result = alternate(span, rows[left], low, high, start)
            better = result[2] < errors[left]
            for kept, new in zip((coefficients, fitted, errors), result, strict=True):
                kept[left[better]] = new[better]
            if attempt == 1:
                errors[(errors < self.exact) & _never_meet(lower, upper)] = 0
            if attempt == 2:
                unsolved = ~(errors[left] < self.exact)
                crossing = crossing[unsolved]
        return coefficients, fitted, errors

    def _fit_with_scale(self, span: Span, rows: Array, logp: Array) -> tuple[Array, Array, Array]:
        """Find the standardised residual, and the height of the parabola that it traces."""
        peak = logp.max(1, keepdims=True)
        distance = np.sqrt(2 * (peak - logp))
        crossing = best_crossing(span.templates(rows), -distance, distance)
        best: Any = None
        for start in (logp, np.sign(crossing) * distance):
            fitted = span.fit(rows, start)[1]
            for _ in range(40):
                x = fitted - fitted.mean(1, keepdims=True)
                x /= x.std(1, keepdims=True)
                design = np.stack([np.ones_like(x), x, x * x], -1)
                gram = np.nan_to_num(design.mT @ design) + 1e-300 * np.eye(3)
                a, b, c = np.linalg.solve(gram, design.mT @ logp[..., None]).swapaxes(0, 1)
                c = -np.abs(c)
                before, peak = peak, a - b * b / (4 * c)
                picked = np.sign(x + b / (2 * c)) * np.sqrt(2 * np.maximum(peak - logp, 0))
                coefficients, fitted = span.fit(rows, picked)
                if not (np.abs(peak - before) > 1e-11).any():
                    break
            result = [coefficients, peak[:, 0], misfit(picked, fitted)]
            for kept, new in zip(best or (), result, strict=False):
                kept[result[2] < best[2]] = new[result[2] < best[2]]
            best = best or result
        return best[0], best[1], best[2]

    def solve(self, hypothesis: Hypothesis) -> Guess | None:
        """Find every row's predictor. The probe rows go first, to turn a wrong guess down early."""
        evidence, span, density = self.evidence, hypothesis.span, hypothesis.density
        step = max(1, _SLAB_CELLS // evidence.n_members)
        slabs = np.array_split(np.arange(evidence.n_rows), -(-evidence.n_rows // step))
        parts, peaks = [], []
        for k, rows in enumerate([evidence.probe[self.easy], *slabs]):
            logp = evidence.at(evidence.stored, rows)[:, span.members].astype(float)
            if (broken := np.isnan(logp).any(1)).any():
                raise ValueError(
                    f"The log-likelihood is NaN for {evidence.ensemble.rows.names(rows[broken])}."
                )
            if hypothesis.free_scale:
                jacobian = np.log(evidence.y[rows, None]) if density.family == "LogNormal" else 0
                coefficients, peak, errors = self._fit_with_scale(span, rows, logp + jacobian)
                peaks.append(peak)
            else:
                _, lower, upper = self._roots(hypothesis, rows, logp)
                coefficients, _, errors = self._fit_finite(span, rows, lower, upper)
            if not (errors < self.exact).all():
                return None
            parts += [coefficients] if k else []
        coefficients = np.vstack(parts)
        given = dict(
            zip(density.nuisances, (expr for _, expr in hypothesis.nuisances), strict=False)
        )
        words = [
            f"{key}={name}" for key, (name, _) in zip(given, hypothesis.nuisances, strict=True)
        ]
        if hypothesis.free_scale:
            assert density.mirror
            sigma = np.exp(-np.concatenate(peaks[1:]) - HALF_LOG_2PI)
            coefficients *= sigma[:, None]
            coefficients[:, 0] += density.mirror(evidence.y)
            given["sigma"] = select(constant(sigma), (np.arange(len(sigma)),))
            words.append("a fixed sigma for each row")
        mirrored = False
        if density.mirror and hypothesis.link.name == "identity":
            mirrored = not self._settle_sides(hypothesis, coefficients)
        link = hypothesis.link
        given[link.keyword] = link.back(span.predictor(coefficients))
        words.insert(0, f"{link.name} link, linear in {span.name}")
        guess = Guess(density.family, given, f"{density.family} ({'; '.join(words)})", mirrored)
        return guess if evidence.reproduces(guess) else None

    def _fit_finite(self, span: Span, rows: Array, lower: Array, upper: Array) -> Any:
        """A draw whose log-likelihood is infinite has no root, so it takes the fit's own value."""
        lost = ~np.isfinite(upper)
        templates = span.templates(rows)
        if not lost.any() or lost.mean(1).max() > 0.5:
            return self._fit(span, rows, lower, upper, templates, _RESTARTS)
        typical = [
            np.nanmedian(np.where(lost, np.nan, each), 1, keepdims=True) for each in (lower, upper)
        ]
        result = self._fit(
            span,
            rows,
            np.where(lost, typical[0], lower),
            np.where(lost, typical[1], upper),
            templates,
            _RESTARTS,
        )
        some = np.flatnonzero(lost.any(1))
        for _ in range(60):
            fitted = result[1][some]
            filled = [np.where(lost[some], fitted, each[some]) for each in (lower, upper)]
            for kept, new in zip(result, alternate(span, rows[some], *filled, fitted), strict=True):
                kept[some] = new
        return result

    def _settle_sides(self, hypothesis: Hypothesis, coefficients: Array) -> bool:
        """Turn each row's predictor to the true side of its outcome, if the trace tells which."""
        evidence, mirror = self.evidence, hypothesis.density.mirror
        assert mirror
        y, rows = mirror(evidence.y), np.arange(evidence.n_rows)
        # Without an offset the true predictor has no constant term, and its image has 2y.
        constants = np.abs([coefficients[:, 0], 2 * y - coefficients[:, 0]])
        small = 100 * self.exact * np.abs(y).mean()
        flip, settled = constants[1] < constants[0], (constants.min(0) < small / 10).all()
        # An outcome of zero is its own image; there the predictor must follow the other rows'.
        unclear = constants.max(0) < small if settled else np.ones(len(y), bool)
        if settled and unclear.any() and not unclear.all():
            others = (np.where(flip, -1, 1)[:, None] * coefficients[:, 1:])[~unclear]
            shared = np.ptp(others, 0) < 1e-3 * np.abs(others).mean(0)
            if shared.any():
                flip[unclear] = coefficients[unclear, 1:][:, shared] @ others[0, shared] < 0
                unclear[:] = False
        predictive = group(evidence.tree, "posterior_predictive").get(evidence.ensemble.var_name)
        if unclear.any() and predictive is not None:
            draws = evidence.ensemble.draws
            centre = predictive.median([dim for dim in draws.dims if dim in predictive.dims])
            centre = evidence.at(read_by_row(centre, draws, evidence.ensemble.rows), rows)[:, 0]
            ours = np.concatenate(
                [
                    evidence.at(hypothesis.span.predictor(coefficients), part).mean(1)
                    for part in np.array_split(rows, 1 + len(rows) // 1000)
                ]
            )
            flip[unclear], unclear[:] = ((ours - y) * (mirror(centre) - y) < 0)[unclear], False
        coefficients[flip] *= -1
        coefficients[flip, 0] += 2 * y[flip]
        return not unclear.any()


def _never_meet(lower: Array, upper: Array) -> Array:
    gap = upper - lower
    return np.asarray(~(gap.min(1) < 0.5 * gap.std(1)) | (gap.max(1) == 0))


def _spectral(span: Span, rows: Array, gap: Array, rng: np.random.Generator) -> Array:
    """From a random direction, a few steps toward the one in which the roots lie furthest apart."""
    squared = np.nan_to_num(gap * gap, posinf=0)
    emphasis = np.tanh(squared / squared.mean(1, keepdims=True) - 1) + 0.8
    direction = rng.normal(size=gap.shape)
    for _ in range(12):
        direction = span.fit(rows, direction * emphasis)[1]
    return direction
