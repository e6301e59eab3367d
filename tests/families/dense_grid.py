"""A family as PyMC and SciPy each write it, and its pool by brute force."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from helpers import trace_of


@dataclass(frozen=True)
class Entry:
    """Each function takes a predictor near zero and a scale near one."""

    dist: Callable
    # SciPy's distribution, or a function of the outcome that gives its log density.
    reference: Callable
    outcome: float = 0.6
    breaks: Callable = lambda e, s: [0.0]
    atoms: tuple = ()

    @property
    def discrete(self):
        return isinstance(self.outcome, int)

    def logp(self, y, e, s):
        known = self.reference(e, s)
        with np.errstate(all="ignore"):
            if callable(known):
                return known(y)
            return known.logpmf(y) if self.discrete else known.logpdf(y)

    def rule(self, e, s):
        """Nodes and weights, for members with these parameters."""
        if self.discrete:
            return np.arange(-40.0, 500), np.ones(540)
        breaks = np.unique(np.hstack([np.ravel(each) for each in self.breaks(e, s)]))
        ladder = np.r_[np.geomspace(1e-14, 0.1, 30), np.arange(0.2, 8, 0.2)]
        ladder = np.r_[ladder, np.geomspace(8, 400, 20), np.geomspace(800, 1e14, 40)]
        around = breaks[[0, -1], None] + np.r_[-ladder, ladder]
        edges = np.unique(np.r_[around.ravel(), breaks, self.atoms])
        points, weights = np.polynomial.legendre.leggauss(8)
        half = np.diff(edges)[:, None] / 2
        y, weights = (edges[:-1, None] + half * (1 + points)).ravel(), (half * weights).ravel()
        inside = ~np.isin(y, edges)
        y, weights = np.r_[y[inside], self.atoms], np.r_[weights[inside], [1] * len(self.atoms)]
        return np.sort(y), weights[np.argsort(y)]

    def model(self, x, outcomes=None):
        """A regression on ``x``, whose free variables are ``a``, ``b`` and ``s``."""
        with pm.Model() as model:
            dist = self.dist(pm.Flat("a") + pm.Flat("b") * x, pm.Flat("s"))
            outcomes = np.full(len(x), self.outcome) if outcomes is None else outcomes
            model.register_rv(dist, "y", observed=outcomes)
        return model


def members(count, spread, x, seed=0):
    """A trace, and the predictors (rows, members) and scales that it implies."""
    rng = np.random.default_rng(seed)
    a, b, log_s = np.clip(rng.normal(size=(3, 1, count)), -3, 3) * spread
    b = b / 2 + 0.3
    return trace_of({"a": a, "b": b, "s": np.exp(log_s)}), a + b * x[:, None], np.exp(log_s[0])


def table(entry, y, e, s):
    """Log densities as (outcomes, members). Far out, SciPy overflows to NaN."""
    return np.nan_to_num(entry.logp(y[:, None], e, s), nan=-np.inf, neginf=-np.inf)


def pool(entry, e, s, weights=None):
    """One row's -log Z, nodes, and the pool's mass on them."""
    y, rule = entry.rule(e, s)
    with np.errstate(over="ignore"):
        mass = rule * np.exp(np.average(table(entry, y, e, s), axis=1, weights=weights))
    return -np.log(mass.sum()), y, mass / mass.sum()
