"""Integrate the pool of members that lie far apart.

No few of them can stand for all, and their mixture has a peak for each. Their geometric mean is
still smooth. So a pilot only finds the panels that this needs, and all members are scored on those.
"""

from dataclasses import replace

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import average, of_members, of_rows
from pp_bvd.integrate.compress import choose_pilot, largest
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.panels import ORDER, Panels
from pp_bvd.integrate.refine import Integrand, Rule, refine
from pp_bvd.integrate.survey import Survey, first_panels, survey

_TYPICAL, _STRAYS = 24, 8
# The pool's quantiles at which all members are compared, and those at which panels end.
_COMPARED = np.array([1e-3, 0.15, 0.5, 0.85, 1 - 1e-3])
_CUTS = np.array([1e-11, 2e-3, 0.15, 0.85, 1 - 2e-3, 1 - 1e-11])
# A pilot's pool is rougher than the true one, so it is held to a tolerance this many times wider.
_SLACK = 30
# A panel is left out if its share of the pool is below this, divided by exp(variance).
_NEGLIGIBLE = 1e-8
_MAX_PANELS = 150


def integrate_apart(members: Members) -> Rule:
    found = survey(members)
    sketch = _sketch(members, found, found.outermost[:, None], first_panels(found, np.inf))
    central, strays = _central_and_strays(members, sketch.quantiles(_COMPARED))
    found = survey(members, leader=central)
    # One member shows that the density adds up to one, and which atoms are real.
    proof = refine(Integrand(found.heaviest_member, found), first_panels(found, np.inf), 100)
    panels = first_panels(found, np.inf, cuts=sketch.quantiles(_CUTS))
    atoms = proof.panels[proof.panels.is_atom & proof.mass.any(1)]
    sketch = _sketch(members, found, strays, Panels.join(panels[~panels.is_atom], atoms))
    row, log_mass = sketch.panels.row, _log_masses(members, sketch)
    top = np.full(members.n_rows, -np.inf)
    np.maximum.at(top, row, log_mass)
    # The farther apart the members are, the farther a panel's best node may be from its peak.
    faint = log_mass < (top + np.log(_NEGLIGIBLE) - sketch.variance)[row]
    rule = refine(Integrand(members, found, alone=True), sketch.panels[~faint], _MAX_PANELS)
    left_out = np.bincount(row[faint], np.exp(log_mass + rule.variance[row])[faint], len(top))
    # Ends of the support that move can leave no outcome to all members, and those are anchors.
    whole = np.where(np.isfinite(rule.variance), left_out < 100 * _NEGLIGIBLE, found.bounded)
    return replace(rule, converged=rule.converged & proof.converged & whole)


def _sketch(members: Members, found: Survey, strays: Array, panels: Panels) -> Rule:
    """The pool of a pilot, in which each stray stands only for itself."""
    typical = choose_pilot(members, strays[:, 0, :0], _TYPICAL)
    weights = np.dstack([np.full(typical.shape, 1 / _TYPICAL), of_members(members.weights, strays)])
    pilot = members.subset(np.dstack([typical, strays]))
    pilot = replace(pilot, weights=weights / weights.sum(-1, keepdims=True))
    return refine(Integrand(pilot, found, alone=True), panels, 60, slack=_SLACK)


def _central_and_strays(members: Members, y: Array) -> tuple[Array, Array]:
    """The member that gives the inner nodes the most density, and those that cut the outer."""
    central, strays = [], []
    for rows in members.chunks(*y.shape):
        logp, absent = members.logp(rows, y[rows]), of_rows(members.weights, rows)[:, 0] == 0
        fit = np.maximum(logp[:, 1:-1].sum(1), -1e300)
        central.append(np.where(absent, -np.inf, fit).argmax(1))
        cuts = [largest(np.where(absent, -np.inf, -logp[:, end]), _STRAYS) for end in (0, -1)]
        strays.append(np.hstack(cuts))
    return np.concatenate(central)[:, None, None], np.concatenate(strays)[:, None]


def _log_masses(members: Members, sketch: Rule) -> Array:
    """The true pool's, roughly: each panel's size, times the density at its best node."""
    panels = sketch.panels
    weight = np.abs(panels.rule(members.family.discrete)[1])
    best = (sketch.log_pool + np.log(weight)).argmax(1)[:, None]
    y, heights = np.take_along_axis(sketch.y, best, 1), np.empty(len(best))
    for part in members.chunks(len(y), 1):
        rows = panels.row[part]
        heights[part] = average(members.logp(rows, y[part]), of_rows(members.weights, rows)).ravel()
    return np.asarray(heights + np.log(ORDER * np.take_along_axis(weight, best, 1)[:, 0]))
