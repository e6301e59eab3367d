"""Integrate the pool of a block of rows: by a compressed ensemble if possible, else in full."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.arrays import Array, Params, elementary
from pp_bvd.arrays.averages import average, uniform
from pp_bvd.integrate.apart import integrate_apart
from pp_bvd.integrate.compress import choose_pilot, compress
from pp_bvd.integrate.interpolate import interpolate
from pp_bvd.integrate.members import Density, Members
from pp_bvd.integrate.panels import ORDER, Panels
from pp_bvd.integrate.refine import Integrand, Rule, Statistic, refine
from pp_bvd.integrate.survey import first_panels, survey

_SCOUTS = 4
_PILOTS = (40, 120)
# Where a pilot of that size fails at this variance or more, the members count as far apart.
_WIDE = {40: 0.2, 120: 0.02}
# Those rows hold a number for each panel and member, so few are taken at a time.
_WIDE_ROWS = 50
# How far the mass must fall, in nats, before a tail is left out. Moments need more.
DEPTH, MOMENT_DEPTH = 50, 400
# The panels follow one member's mass, and a pool this far from it may lie outside them.
_FAR_APART = 10
# Rows times members. Each is scored at hundreds of outcomes, so these repay compiled arithmetic.
_MANY_WIDE = 2**18
_UNFELT = 1e-18
_NARROW = 0.01


class IntegrationError(ValueError):
    """Some rows could not be integrated. The caller, who knows their labels, words the message."""

    def __init__(self, rows: Array, masses: Array) -> None:
        super().__init__(rows, masses)
        self.rows, self.masses = rows, masses


@dataclass(frozen=True)
class Part:
    """A rule for ``rows`` of the block. It holds for those that it marks as converged."""

    rows: Array
    rule: Rule
    members: Members
    # All members' divergences from the pool up to a constant, if they are at hand.
    divergences: Array | None = None


def integrate(
    members: Members,
    statistic: Statistic | None = None,
    depth: float = DEPTH,
    linear: bool = False,
    extra_anchors: Array | None = None,
) -> Iterator[Part]:
    """Yield rules until every row has one, each stage costlier than the one before."""
    rows, outliers = np.arange(members.n_rows), np.empty((members.n_rows, 0), int)
    taken_apart = np.zeros(members.n_rows, bool)
    pilots = [size for size in _PILOTS if members.count >= 4 * size and not linear]
    for pilot, thorough in [*((size, False) for size in pilots), (0, False), (0, True)]:
        some = members.rows(rows)
        found = survey(some, thorough)
        some = replace(some, atoms=found.atoms if found.atoms.size else None)
        if extra_anchors is not None:
            found = replace(found, anchors=np.hstack([found.anchors, extra_anchors[rows]]))
        integrand = Integrand(some, found, statistic and _renumbered(statistic, rows), linear)
        if pilot and found.jumping.all():
            continue
        panels = first_panels(found, np.inf if thorough else depth, linear)
        if not len(panels.row):
            raise IntegrationError(rows, np.zeros(len(rows)))
        if pilot:
            part, outliers = _compressed(rows, integrand, panels, pilot, outliers)
        else:
            if thorough:
                panels = _finer(panels, some.family.discrete)
            limit = 3000 + 2 * len(panels.row) // len(rows) if thorough else 300
            part = Part(rows, refine(integrand, panels, limit), some)
        rule = part.rule
        if not thorough:
            sure = (rule.variance < _FAR_APART) & ~rule.leaks
            rule = replace(rule, converged=rule.converged & sure)
        yield replace(part, rule=rule)
        left = ~rule.converged
        if pilot and statistic is None:
            wide = np.flatnonzero(left & ~(rule.variance < _WIDE[pilot]) & ~taken_apart[rows])
            taken_apart[rows[wide]] = True
            for start in range(0, len(wide), _WIDE_ROWS):
                group = wide[start : start + _WIDE_ROWS]
                with elementary.compiled(len(wide) * some.count >= _MANY_WIDE):
                    apart = integrate_apart(theirs := some.rows(group))
                assert apart.by_member is not None
                yield Part(rows[group], apart, theirs, -apart.by_member)
                left[group] = ~apart.converged
        rows, masses, outliers = rows[left], rule.reference_mass[left], outliers[left]
        if not rows.size:
            return
    raise IntegrationError(rows, masses)


def _renumbered(statistic: Statistic, rows: Array) -> Statistic:
    return lambda local, y, logp: statistic(rows[local], y, logp)


def _finer(panels: Panels, discrete: bool) -> Panels:
    """A denser net, for modes that the first one let through."""
    for _ in range(3 if len(panels.row) < 200 * (panels.row.max() + 1) else 0):
        wide = panels.can_split(discrete)
        panels = Panels.join(panels[~wide], panels[wide].split(discrete))
    return panels


def _compressed(
    rows: Array, integrand: Integrand, panels: Panels, size: int, outliers: Array
) -> tuple[Part, Array]:
    """Takes in ``outliers``, the members least like the pilot before, and returns its own."""
    members, found = integrand.members, integrand.found
    chosen = choose_pilot(members, np.hstack([found.outermost, outliers]), size)
    # The kinks and edges of a few members would draw panels that thousands do not need.
    kinked = found.among_kinks(panels).any()
    smooth = not (kinked or found.bounded.any())
    scouts = members.subset(chosen[..., :: size // _SCOUTS]) if smooth else found.heaviest_member
    located = refine(Integrand(scouts, found), panels, 100)
    # A fit knows nothing of the mass that lies between a pole and its nearest node.
    poles = np.bincount(panels.row, panels.is_pole, len(rows)) > 0
    located = replace(located, converged=located.converged & ~poles & ~found.jumping)
    is_first = size == _PILOTS[0] and integrand.statistic is None
    if is_first and smooth and (made := interpolate(integrand, located)):
        return Part(rows, made.rule, made.stand_ins, made.divergences), outliers
    fit = compress(members, members.subset(chosen), located.panels, found)
    hopeful = located.converged & fit.valid
    # A row that has failed already gets no more panels, and no scores of all members at its kinks.
    found = replace(found, kinks=np.where(hopeful[:, None], found.kinks, np.nan))
    compressed = replace(integrand, members=fit.pilot, found=found, everyone=members)
    rule = refine(compressed, located.panels, 200 * hopeful, fit.logp)
    sound = rule.converged & hopeful
    rule = replace(rule, converged=sound)
    if kinked and (rule.variance[sound] > _NARROW).any():
        # The pilot's few nodes settle the mean of widely spread kinks, but not each one's share.
        return Part(rows, rule, members), fit.outliers
    return Part(rows, rule, fit.pilot, fit.divergences), fit.outliers


def expect_by_member(
    rule: Rule, members: Members, fn: Callable[[Array, Array, Array], Array]
) -> Array:
    """The rule's expectation of ``fn(rows, y, logp)``, for each row and member."""
    size = 1 + np.abs(np.nan_to_num(rule.statistics)).max(1, initial=0)
    felt = (np.abs(rule.mass) * size > _UNFELT).any(1)
    felt = np.flatnonzero(felt & rule.converged[rule.panels.row])
    sums = np.zeros((members.n_rows, members.count))
    for part in members.chunks(len(felt), ORDER):
        panels = felt[part]
        rows, mass = rule.panels.row[panels], rule.mass[panels][:, None]
        values = fn(rows, rule.y[panels], members.logp(rows, rule.y[panels]))
        terms = mass @ values
        if not np.isfinite(terms).all():
            # Far out, PyMC's log densities underflow to -inf where they should be finite.
            terms = mass @ np.where(np.isfinite(values) | (np.abs(mass.mT) > _UNFELT), values, 0)
        first = np.flatnonzero(np.diff(rows, prepend=-1))
        sums[rows[first]] += np.add.reduceat(terms[:, 0], first)
    return sums[:, None]


def integrate_pool(family: Density, params: Params, weights: Array) -> tuple[Array, Array]:
    """-log Z for each row, and each member's divergence from the pool."""
    members = Members.of(family, params, weights)
    variance = np.empty((members.n_rows, 1, 1))
    divergences = None
    for part in integrate(members):
        done, values = part.rule.converged, part.divergences
        if values is None:
            values = -expect_by_member(part.rule, part.members, lambda _, y, logp: logp)
        variance[part.rows[done], 0, 0] = part.rule.variance[done]
        if divergences is None:
            # The first part has all rows, and later ones overwrite those that failed.
            divergences = np.array(values, float)
        else:
            divergences[part.rows[done]] = values[done]
    assert divergences is not None
    divergences += variance - average(divergences, weights)
    return variance, divergences


def member_means(family: Density, params: Params) -> Array:
    """Each member's mean, from one rule for their mixture."""
    weights = uniform(max(each.shape[-1] for each in params))
    members = Members.of(family, params, weights)
    means = np.empty((members.n_rows, 1, members.count))
    for part in integrate(members, lambda _, y, logp: [y], MOMENT_DEPTH, linear=True):
        rule = part.rule

        def weighted(_: Array, y: Array, logp: Array) -> Array:
            density = np.exp(logp - logp.max(-1, keepdims=True))
            return np.asarray(y[..., None] * density / average(density, weights))

        values = expect_by_member(rule, part.members, weighted)
        values[~settles(rule, np.abs(rule.y))] = np.nan
        means[part.rows[rule.converged]] = values[rule.converged]
    return means


def settles(rule: Rule, values: Array) -> Array:
    """Whether an expectation is finite: the farthest reaches of the tails add nothing to it."""
    bulk = np.exp(rule.total(np.log1p(np.abs(rule.y - rule.panels.anchor[:, None]))))
    remote = rule.panels.near > 1e12 * bulk[rule.panels.row]
    return ~(rule.total(values * remote[:, None]) > 1e-3 * rule.total(values))
