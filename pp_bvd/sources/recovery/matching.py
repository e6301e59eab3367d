"""Try the trace's own variables as the parameters of common families."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import stats

from pp_bvd.arrays import Array, Axes
from pp_bvd.arrays.readers import Derived, Reader
from pp_bvd.families import FAMILIES
from pp_bvd.families.family import Family
from pp_bvd.families.likelihood import Keywords
from pp_bvd.sources.recovery.evidence import Evidence, Guess

_CELLS = 6
_MOST_COMBINATIONS = 300_000
_MOST_GUESSES = 6
_UNSEEN_CLASSES = 20

# SciPy screens the families that PyMC would score, so that a miss does not cost PyMC's import.
_SCREENS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "StudentT": (("nu", "mu", "sigma"), stats.t.logpdf),
    "Cauchy": (("alpha", "beta"), stats.cauchy.logpdf),
    "Logistic": (("mu", "s"), stats.logistic.logpdf),
    "Gumbel": (("mu", "beta"), stats.gumbel_r.logpdf),
    "SkewNormal": (("alpha", "mu", "sigma"), stats.skewnorm.logpdf),
    "VonMises": (("kappa", "mu"), stats.vonmises.logpdf),
    "Weibull": (("alpha", "beta"), lambda y, a, b: stats.weibull_min.logpdf(y, a, scale=b)),
    "BetaBinomial": (("n", "alpha", "beta"), stats.betabinom.logpmf),
    "ZeroInflatedPoisson": (
        ("psi", "mu"),
        lambda y, psi, mu: np.log((1 - psi) * (y == 0) + psi * stats.poisson.pmf(y, mu)),
    ),
    "ZeroInflatedNegativeBinomial": (
        ("psi", "mu", "alpha"),
        lambda y, psi, mu, a: np.log(
            (1 - psi) * (y == 0) + psi * stats.nbinom.pmf(y, a, a / (a + mu))
        ),
    ),
}
_COUNT_SCREENS = ("BetaBinomial", "ZeroInflatedPoisson", "ZeroInflatedNegativeBinomial")


def match(evidence: Evidence, only: str | None, tried: list[str]) -> list[Guess]:
    scalars = evidence.variables()
    options = {
        0: scalars
        | {f"exp({k})": Derived.of(np.exp, v) for k, v in scalars.items() if v.varies & Axes.MEMBER}
    }
    for ndim in (1, 2):
        options[ndim] = {k: v for k, v in evidence.variables(ndim).items() if _fits(evidence, v)}
    finite = np.flatnonzero(np.isfinite(evidence.logp).all(1))
    lines = finite[np.linspace(0, len(finite) - 1, _CELLS).astype(int)] if len(finite) else finite
    cells = lines, np.linspace(0, evidence.n_members - 1, len(lines)).astype(int)
    with np.errstate(all="ignore"):
        values = {name: _at_cells(evidence, reader, cells) for name, reader in options[0].items()}
        guesses: list[Guess] = []
        names = []
        for family, keywords, core_ndims, logp in _families(evidence):
            if only not in (None, family):
                continue
            names.append(family)
            choices = [options[core_ndims.get(key, 0)] for key in keywords]
            combinations: Iterator[tuple[str, ...]]
            if core_ndims:
                combinations = itertools.islice(itertools.product(*choices), 200)
            else:
                combinations = _screened(evidence, logp, values, len(keywords), cells)
            for chosen in combinations:
                pairs = list(zip(keywords, chosen, choices, strict=True))
                words = ", ".join(f"{key}={name}" for key, name, _ in pairs)
                guess = Guess(family, {k: c[name] for k, name, c in pairs}, f"{family}({words})")
                if any(
                    e.varies & Axes.MEMBER for e in guess.given.values()
                ) and evidence.reproduces(guess):
                    guesses.append(guess)
    tried.append(f"the trace's own variables as parameters of {', '.join(dict.fromkeys(names))}")
    return guesses


def _fits(evidence: Evidence, vector: Reader) -> bool:
    """Whether it has an entry for each of the outcome's components, or about one for each class."""
    if evidence.observations.event_shape:
        return set(vector.shape) == set(evidence.observations.event_shape)
    return bool(0 <= math.prod(vector.shape) - evidence.y.max() <= _UNSEEN_CLASSES)


def _families(
    evidence: Evidence,
) -> Iterator[tuple[str, tuple[str, ...], dict[str, int], Callable[..., Array]]]:
    event_ndim = len(evidence.observations.event_shape)
    for name, family in FAMILIES.items():
        if family.event_ndim == event_ndim and (evidence.counts or not family.discrete):
            for keywords in family.signatures:
                yield name, keywords, family.core_ndims, _logp_of(family, keywords)
    for name, (keywords, logp) in _SCREENS.items():
        if not event_ndim and (evidence.counts or name not in _COUNT_SCREENS):
            yield name, keywords, {}, logp


def _logp_of(family: Family, keywords: tuple[str, ...]) -> Callable[..., Array]:
    def logp(y: Array, *values: Array) -> Array:
        arrays = Keywords(family, keywords, {})(*(each[:, None] for each in values))
        return np.asarray(family.logp(arrays, y[:, None]))[:, 0]

    return logp


def _at_cells(evidence: Evidence, reader: Reader, cells: tuple[Array, Array]) -> Array:
    values = evidence.at(reader, evidence.probe[cells[0]])
    return values[np.arange(len(values)), np.minimum(cells[1], values.shape[1] - 1)]


def _screened(
    evidence: Evidence,
    logp: Callable[..., Array],
    values: dict[str, Array],
    arity: int,
    cells: tuple[Array, Array],
) -> Iterator[tuple[str, ...]]:
    """The combinations that come close at a few cells, best first."""
    names = list(values)[: int(_MOST_COMBINATIONS ** (1 / arity))]
    if not names or not len(cells[0]):
        return
    table = np.array([values[name] for name in names]).T
    picks = np.indices((len(names),) * arity).reshape(arity, -1)
    y, stored = evidence.y[evidence.probe[cells[0]]], evidence.logp[cells]
    worst = np.zeros(picks.shape[1])
    for k in range(len(y)):
        ours = logp(y[k : k + 1, None], *table[k, picks][:, None])[0]
        worst = np.maximum(worst, np.abs(ours - stored[k]) / (1 + abs(stored[k])))
        close = worst < 1e-5 + 1e3 * evidence.rounding
        picks, worst = picks[:, close], worst[close]
        if not close.any():
            return
    for combination in picks.T[np.argsort(worst, kind="stable")][:_MOST_GUESSES]:
        yield tuple(names[k] for k in combination)
