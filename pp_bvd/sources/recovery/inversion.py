"""Recover a GLM that stores no mean: invert the density, and find the predictor in a span."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from pp_bvd.arrays import Array, Axes
from pp_bvd.arrays.readers import Derived, Held, Reader
from pp_bvd.arrays.special import HALF_LOG_2PI
from pp_bvd.sources.recovery.densities import DENSITIES, Density, Link
from pp_bvd.sources.recovery.evidence import Evidence, Guess
from pp_bvd.sources.recovery.roots import Fit, among_roots, misfit, with_free_scale
from pp_bvd.sources.recovery.sides import follow_the_others, settle_sides
from pp_bvd.sources.recovery.spans import Span, spans

_SLAB_CELLS = 2**21
# Bounds on work, not on time, so that the answer does not depend on the machine. For one family
# in a small span: choices of stored nuisances, searches for one that is not stored, and choices
# that get more than a projection. A wide span gets fewer.
_MOST_CHOICES = 300
_MOST_SEARCHES = 4
_MOST_ATTEMPTS = 4
_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "{}": lambda x: x,
    "exp({})": np.exp,
    "sqrt({})": np.sqrt,
    "1/{}": np.reciprocal,
    "1/sqrt({})": lambda x: 1 / np.sqrt(x),
    "{}+1": lambda x: x + 1,
    "{}+2": lambda x: x + 2,
}
# For each nuisance: its usual forms, and the names that are worth trying first.
_USUAL = {
    "sigma": (("{}", "exp({})", "sqrt({})", "1/sqrt({})"), ("sig", "sd", "scale", "eps", "noise")),
    "alpha": (("{}", "exp({})", "1/{}"), ("alpha", "phi", "disp", "conc")),
    "nu": (("{}", "{}+1", "{}+2", "1/{}"), ("nu", "df")),
}


@dataclass(frozen=True)
class Hypothesis:
    density: Density
    link: Link
    span: Span
    # Each nuisance's description and value. A Normal without one has a fixed scale for each row.
    nuisances: tuple[tuple[str, Reader], ...]

    @property
    def free_scale(self) -> bool:
        return len(self.nuisances) < len(self.density.nuisances)


def invert(evidence: Evidence, only: str | None, tried: list[str]) -> list[Guess]:
    if evidence.observations.event_shape:
        return []
    densities = [d for d in DENSITIES if only in (None, d.family) and d.accepts(evidence.y)]
    names = []
    with np.errstate(all="ignore"):
        search = _Search(evidence, only)
        for span in spans(evidence, tried) if densities and search.easy.size else ():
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


def _easy_rows(evidence: Evidence) -> Array:
    """Of the probe rows, a few whose predictor is likely to keep to one root in all draws."""
    logp = evidence.logp
    usable = np.flatnonzero(np.isfinite(logp).all(1) & (np.ptp(logp, 1) > 0))
    # A count of zero has only one root, but fits too many mass functions to stand alone.
    is_zero = evidence.y[evidence.probe[usable]] == 0
    zeros, usable = usable[is_zero], usable if is_zero.all() else usable[~is_zero]
    level = logp[usable].mean(1)
    centred = logp[usable] - level[:, None]
    skew = np.abs((centred**3).mean(1)) / centred.std(1) ** 3
    return pd.unique(np.r_[usable[np.argsort(skew)[:2]], usable[np.argsort(level)[:2]], zeros[:1]])


class _Search:
    def __init__(self, evidence: Evidence, only: str | None) -> None:
        self.evidence, self.only, self.easy = evidence, only, _easy_rows(evidence)
        self.exact = 1e-5 + 1e3 * evidence.rounding
        self._attempts = 0
        self._options: dict[str, list[tuple[str, Reader]]] = {}
        self._values: dict[Reader, Array] = {}

    def plausible(self, density: Density, link: Link, span: Span) -> Iterator[Hypothesis]:
        """Choices of nuisances under which an easy row is linear, likeliest first."""
        options = [self._nuisances(keyword) for keyword in density.nuisances]
        share = 1 / (1 + span.size * len(span.members) / 5e5)
        most, self._attempts = math.ceil(_MOST_CHOICES * share), math.ceil(_MOST_ATTEMPTS * share)
        ranks = itertools.product(*(range(min(len(each), most)) for each in options))
        for rank in sorted(ranks, key=sum)[:most]:
            chosen = tuple(each[k] for each, k in zip(options, rank, strict=True))
            if self._misfit(hypothesis := Hypothesis(density, link, span, chosen)) < self.exact:
                yield hypothesis
        if density.family in ("Normal", "LogNormal"):
            if link.name == "identity":
                yield Hypothesis(density, link, span, ())
        elif options:
            searches = math.ceil(_MOST_SEARCHES * share)
            for known in itertools.islice(itertools.product(*options[:-1]), searches):
                yield from self._with_a_number(Hypothesis(density, link, span, known))

    def _with_a_number(self, base: Hypothesis) -> Iterator[Hypothesis]:
        """The last nuisance may be a number that the trace does not store."""

        def fixed(value: float) -> Hypothesis:
            nuisances = (*base.nuisances, (f"{value:.6g}", Held.fixed(value)))
            return Hypothesis(base.density, base.link, base.span, nuisances)

        def squared(log_value: float) -> float:
            return min(self._misfit(fixed(np.exp(log_value)), thorough=False), 1e3) ** 2

        grid = np.linspace(-3, 7, 14)
        values = [squared(each) for each in grid]
        if min(values) < 1:
            near = grid[np.argmin(values)]
            options = {"xatol": 1e-10, "maxiter": 40}
            best = optimize.minimize_scalar(
                squared, bounds=(near - 0.8, near + 0.8), options=options
            )
            if best.fun < self.exact**2:
                # People write round numbers, which rounded draws give only roughly.
                found = np.exp(best.x)
                for value in dict.fromkeys(float(f"{found:.{n}g}") for n in (2, 4, 17)):
                    if self._misfit(fixed(value), thorough=False) < self.exact:
                        yield fixed(value)

    def _nuisances(self, keyword: str) -> list[tuple[str, Reader]]:
        if keyword not in self._options:
            (forms, hints), ranked = _USUAL[keyword], []
            for name, reader in self.evidence.variables().items():
                for k, form in enumerate(forms if reader.varies != Axes.ROW | Axes.MEMBER else ()):
                    made = Derived.of(_TRANSFORMS[form], reader)
                    if (self._at(made, self.evidence.probe) > 0).all():
                        hinted = any(hint in name.lower() for hint in hints)
                        ranked.append(((k > 0, not hinted, k), form.format(name), made))
            ranked.sort(key=lambda each: each[0])
            self._options[keyword] = [(name, made) for _, name, made in ranked]
        return self._options[keyword]

    def _at(self, reader: Reader, rows: Array) -> Array:
        if reader.varies & Axes.ROW:
            return self.evidence.at(reader, rows)
        if reader not in self._values:
            self._values[reader] = self.evidence.at(reader, rows[:1])
        return self._values[reader]

    def _roots(self, hypothesis: Hypothesis, rows: Array, logp: Array) -> tuple[Array, ...]:
        members = hypothesis.span.members
        nuisances = [self._at(reader, rows) for _, reader in hypothesis.nuisances]
        nuisances = [each[:, members] if each.shape[1] > 1 else each for each in nuisances]
        drop, *roots = hypothesis.density.roots(self.evidence.y[rows, None], logp, *nuisances)
        return drop, *(hypothesis.link.forward(each) for each in roots)

    def _misfit(self, hypothesis: Hypothesis, thorough: bool = True) -> float:
        rows, span = self.evidence.probe[self.easy], hypothesis.span
        logp = self.evidence.logp[self.easy][:, span.members]
        drop, lower, upper = self._roots(hypothesis, rows, logp)
        if not drop.min() > -1e-6 - 1e3 * self.evidence.rounding:
            return np.inf
        best = min(misfit(side, span.project(rows, side)).min() for side in (lower, upper))
        # Touching the density's peak and never passing it is what a predictor that crosses does.
        touches = drop.min(1) < 0.15 * drop.mean(1)
        if thorough and not best < self.exact and touches.all() and self._attempts:
            self._attempts -= 1
            best = among_roots(span, rows, lower, upper, self.exact).misfit.min()
        return float(best)

    def _fit(self, hypothesis: Hypothesis, rows: Array) -> Fit | None:
        """These rows' predictors, or None if one of them does not lie in the span."""
        evidence, span = self.evidence, hypothesis.span
        logp = evidence.at(evidence.stored, rows)[:, span.members].astype(float)
        if (broken := np.isnan(logp).any(1)).any():
            names = evidence.observations.rows.names(rows[broken])
            raise ValueError(f"The log-likelihood is NaN for {names}.")
        if hypothesis.free_scale:
            jacobian = hypothesis.density.family == "LogNormal"
            given = [logp + (np.log(evidence.y[rows, None]) if jacobian else 0)]
        else:
            given = list(self._roots(hypothesis, rows, logp)[1:])
        method: Any = with_free_scale if hypothesis.free_scale else among_roots
        # A draw that calls the outcome impossible, or all but certain, has no root to speak of.
        usable = np.isfinite(given[-1]) & (np.abs(logp) > 1e-9)
        whole = np.flatnonzero(usable.all(1))
        part = method(span, rows[whole], *(each[whole] for each in given), self.exact)
        if part.worse_than(self.exact).size:
            return None
        shapes = ((len(rows), *each.shape[1:]) for each in vars(part).values())
        fit = Fit(*(np.full(shape, np.inf) for shape in shapes))
        fit.improve(whole, part)
        for line in np.flatnonzero(~usable.all(1)):
            kept = (
                usable[line] if span.is_proof(usable[line].sum()) else np.isfinite(given[-1][line])
            )
            if not span.is_proof(kept.sum()):
                return None
            one = method(
                span.among(kept), rows[[line]], *(x[[line]][:, kept] for x in given), self.exact
            )
            if one.worse_than(self.exact).size:
                return None
            fit.coefficients[line], fit.peak[line] = one.coefficients[0], one.peak[0]
        return fit

    def solve(self, hypothesis: Hypothesis) -> Guess | None:
        """Find every row's predictor. A few rows go first, to turn a wrong guess down early."""
        evidence, span, density = self.evidence, hypothesis.span, hypothesis.density
        first = (evidence.probe[self.easy[:1]], evidence.probe[self.easy], evidence.probe[::6])
        if not all(self._fit(hypothesis, rows) for rows in first):
            return None
        parts, n_slabs = [], -(-evidence.n_rows * evidence.n_members // _SLAB_CELLS)
        for rows in np.array_split(np.arange(evidence.n_rows), min(n_slabs, evidence.n_rows)):
            if not (fit := self._fit(hypothesis, rows)):
                return None
            parts.append((fit.coefficients, fit.peak))
        coefficients, peak = map(np.concatenate, zip(*parts, strict=True))
        named = list(zip(density.nuisances, hypothesis.nuisances, strict=False))
        given = {key: reader for key, (_, reader) in named}
        words = [f"{key}={name}" for key, (name, _) in named]
        link, mirrored = hypothesis.link, False
        if density.mirror and link.name == "identity":
            y = density.mirror(evidence.y)
            if hypothesis.free_scale:
                sigma = np.exp(-peak - HALF_LOG_2PI)
                if self._is_lognormal(density, sigma):
                    return None
                coefficients *= sigma[:, None]
                if self._is_rescaled(coefficients, y):
                    raise ValueError(
                        f"The `log_likelihood` group is that of a {density.family} that is "
                        "weighted, scaled by `total_size`, or lacks its normalising constant. "
                        "Drop the group, and pass `model=`, or `family` and `params`."
                    )
                coefficients[:, 0] += y
                given["sigma"] = Held.by_row(sigma)
                words.append("a fixed sigma for each row")
            mirrored = not settle_sides(evidence, span, coefficients, y)
        elif "alpha" in given and not given["alpha"].varies & Axes.MEMBER and link.name == "log":
            # Where the count equals alpha, a log mean and its image score alike, but pool apart.
            y = np.log(evidence.y)
            alpha = self._at(given["alpha"], np.arange(evidence.n_rows))[:, 0]
            if not follow_the_others(coefficients, y, np.abs(y - np.log(alpha)) < 0.01):
                return None
        given[link.keyword] = Derived.of(link.back, span.predictor(coefficients))
        words.insert(0, f"{link.name} link, linear in {span.name}")
        guess = Guess(density.family, given, f"{density.family} ({'; '.join(words)})", mirrored)
        return guess if evidence.reproduces(guess) else None

    def _is_rescaled(self, residual: Array, y: Array) -> bool:
        """Whether each residual is ``mean - y`` times a factor other than one.

        A weighted or unnormalised log density is still a parabola, so some free scale fits it.
        But no model's mean is made from the outcome.
        """
        factors = -residual[y != 0, :1] / y[y != 0, None]
        tolerance = 10 * self.exact
        if len(factors) < 2 or (np.abs(np.abs(factors) - 1) < tolerance).all():
            return False
        common = np.ptp(np.log(np.abs(factors))) < tolerance
        # An intercept or a stored mean has the factor itself as its coefficient.
        return bool(common or (np.abs(residual[y != 0, 1:] / factors - 1) < tolerance).any(1).all())

    def _is_lognormal(self, density: Density, sigma: Array) -> bool:
        """Its Jacobian passes for a Normal's scale that follows the outcome."""
        y = self.evidence.y
        if self.only or density.family != "Normal" or not (y > 0).all() or not np.ptp(y):
            return False
        return bool(np.ptp(np.log(sigma / y)) < self.exact)
