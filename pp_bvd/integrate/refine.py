"""Split panels until each row's integral passes its own error test.

Z is taken as the ratio of two sums over the same nodes: of the members' geometric mean, and of a
reference whose mass is known to be one. With their arithmetic mean as the reference, the two agree
to first order, so the rule's error cancels and a variance of 1e-9 keeps its digits. The reference
also proves that no mass was missed. Where the mixture is too rough, one member is the reference.
A large variance needs no reference, and the pool can be taken ``alone``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pp_bvd.arrays import Array, elementary
from pp_bvd.arrays.averages import average, of_rows
from pp_bvd.arrays.special import SMALL_GAP, small_gap
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.panels import ORDER, Panels, Table
from pp_bvd.integrate.poles import PowerLaws
from pp_bvd.integrate.survey import Survey

# Bounds on the estimated error, which overstates the true one many times for a smooth density.
TOLERANCE = 2e-5
ROUNDING = 2e-13
_MASS_TOLERANCE = 3e-5
_PYMC_ROUNDING = 1e-7
_MAX_ROUNDS = 60
_MANY = 256
# Across a kink the probes read some thirty times the rule's error.
_OVERSTATED = 10
# Where the nodes are too few for a ripple, the probes read four times the error, and else far more.
_RIPPLE_OVERSTATED = 3

# From rows, their nodes and the members' log densities there, values whose means are wanted too.
type Statistic = Callable[[Array, Array, Array], list[Array]]


@dataclass(frozen=True)
class Nodes(Table):
    """What is known at each node of each panel."""

    y: Array
    weight: Array
    probes: Array
    log_pool: Array  # not normalised
    mixture: Array
    heaviest_density: Array
    statistics: Array
    # Each member's mean log density under the pool on the panel, if the pool is taken alone.
    by_member: Array


@dataclass(frozen=True)
class Rule:
    """Sorted panels, the pool's mass on their nodes, and each row's outcome."""

    panels: Panels
    y: Array
    mass: Array
    statistics: Array
    variance: Array
    converged: Array
    reference_mass: Array
    # Whether more of that mass is missing than the rule's error and PyMC's rounding explain.
    leaks: Array
    log_pool: Array
    # Each member's mean log density under the pool, if that was taken alone.
    by_member: Array | None = None

    def total(self, values: Array) -> Array:
        """The pool's expectation of ``values``, given at the nodes."""
        weighted = np.where(self.mass != 0, self.mass * values, 0)
        return np.bincount(self.panels.row, weighted.sum(1), len(self.variance))

    def quantiles(self, levels: Array) -> Array:
        """The nearest nodes, as (rows, levels)."""
        ladder = np.nan_to_num(self.mass, posinf=0).clip(0, 1).cumsum()
        starts = np.searchsorted(self.panels.row, np.arange(len(self.variance) + 1))
        ends = np.r_[0, ladder][starts * ORDER, None]
        at = np.searchsorted(ladder, ends[:-1] + np.diff(ends, axis=0) * levels)
        return np.asarray(self.y.take(at, mode="clip"))


@dataclass(frozen=True)
class Integrand:
    members: Members
    found: Survey
    statistic: Statistic | None = None
    # Integrate the members' mixture in the place of their geometric mean.
    linear: bool = False
    # The members that ``members`` stand for. No few can do so where each has a kink of its own.
    everyone: Members | None = None
    # Use no reference. The caller vouches for the atoms, and that the densities add up to one.
    alone: bool = False

    @property
    def by_heaviest(self) -> Array:
        """The rows whose mixture has too many jumps to be their reference."""
        return np.asarray((self.found.jumping | self.found.bounded) & (not self.linear))

    def evaluate(self, panels: Panels, known: Array | None = None) -> Nodes:
        rough = self.found.among_kinks(panels)
        if self.everyone is None or not rough.any():
            return self._evaluate(self.members, panels, known)
        if rough.all():
            return self._evaluate(self.everyone, panels, None)
        nodes = Nodes.join(
            self._evaluate(self.members, panels[~rough], None if known is None else known[~rough]),
            self._evaluate(self.everyone, panels[rough], None),
        )
        return nodes[np.argsort(np.argsort(rough, stable=True))]

    def _evaluate(self, members: Members, panels: Panels, known: Array | None) -> Nodes:
        y, weight, probes = panels.rule(members.family.discrete)
        log_pool, mixture = np.zeros((2, *y.shape))
        by_member = np.empty((len(y), members.count * self.alone), np.float32)
        of_heaviest = self.found.heaviest_member.logp(panels.row, y)[..., 0].copy()
        statistics, poles = [], panels.is_pole
        no_mixture = self.alone or (self.by_heaviest.all() and members.weights.min() >= 0)
        for part in members.chunks(len(y), ORDER):
            rows = panels.row[part]
            logp = members.logp(rows, y[part]) if known is None else known[part]
            weights = of_rows(members.weights, rows)
            if no_mixture:
                log_pool[part] = average(logp, weights)[..., 0]
            else:
                log_pool[part], mixture[part] = _pools(logp, weights)
            if poles[part].any():
                at = part.start + np.flatnonzero(poles[part])
                laws, pool = PowerLaws(panels[at], y[at], weight[at]), log_pool[at]
                own = of_rows(members.weights, panels.row[at])
                log_pool[at], mixture[at] = laws.pools(logp[poles[part]], own)
                of_heaviest[at] = laws.flattened(of_heaviest[at])
                weight[at], probes[at] = laws.rule(pool)
            if self.alone:
                by_member[part] = _means(logp, log_pool[part], weight[part])
            if self.statistic:
                statistics.append(np.stack(self.statistic(rows, y[part], logp), 1))
        if self.linear:
            log_pool = np.log(mixture)
        elif panels.is_atom.any():
            here = self.found.atoms[panels.row] == panels.anchor[:, None]
            log_pool[
                panels.is_atom & (here & ~self.found.shared_atoms[panels.row]).any(1)
            ] = -np.inf
        log_pool[weight == 0] = -np.inf
        extra = np.concatenate(statistics) if statistics else np.empty((len(y), 0, ORDER))
        return Nodes(y, weight, probes, log_pool, mixture, np.exp(of_heaviest), extra, by_member)


def _means(logp: Array, log_pool: Array, weight: Array) -> Array:
    """Of each member's log density, under the pool within each panel."""
    log_pool = np.where(weight != 0, log_pool, -np.inf)
    mass = weight * np.exp(log_pool - log_pool.max(1, keepdims=True))
    mass = np.nan_to_num(mass / mass.sum(1, keepdims=True))[:, None]
    means = mass @ logp
    if not np.isfinite(means.sum()):
        means = mass @ np.where(mass.mT != 0, logp, 0)
    return np.asarray(means[:, 0])


def _pools(logp: Array, weights: Array) -> tuple[Array, Array]:
    """The log of the members' geometric mean, and their arithmetic mean."""
    mean = average(logp, weights)
    if (weights < 0).any():
        # Signed weights extrapolate wildly where no mass is; a geometric mean never exceeds the
        # arithmetic one.
        # An exponential that underflows is several times slower.
        density, mean = np.maximum(logp, -500), mean[..., 0]
        elementary.exp(density, out=density)
        held = np.minimum(mean, np.log(4 * np.vecdot(density, np.abs(weights))))
        return np.where(np.isfinite(mean), held, -np.inf), np.vecdot(density, weights)
    by_series = logp.shape[-1] >= _MANY and not elementary.exp.is_compiled(logp)
    if by_series and np.abs(logp[..., :8] - mean).max() < SMALL_GAP / 2:
        spread = np.subtract(logp, mean, out=np.empty(logp.shape, np.float32), casting="same_kind")
        if max(spread.max(), -spread.min()) < SMALL_GAP:
            surplus = np.vecdot(small_gap(spread), weights.astype(np.float32)).astype(float)
            return mean[..., 0], np.exp(mean[..., 0]) * (1 + surplus)
    return mean[..., 0], np.vecdot(elementary.exp(logp), weights)


def refine(
    integrand: Integrand,
    panels: Panels,
    max_panels: int | Array,
    known: Array | None = None,
    slack: float = 1,
) -> Rule:
    """``known`` holds the members' log densities on ``panels``, if they are at hand.

    ``slack`` widens the tolerance, for a rule that is only a guide to another.
    """
    discrete, n_rows = integrand.members.family.discrete, integrand.members.n_rows
    nodes = integrand.evaluate(panels, known)
    by_heaviest = integrand.by_heaviest
    for _ in range(_MAX_ROUNDS):
        order = panels.order()
        panels, nodes = panels[order], (judged := nodes[order])
        rule, excess = _judge(panels, nodes, by_heaviest, integrand.alone)
        kinked = integrand.found.among_kinks(panels)
        excess /= slack * (
            _RIPPLE_OVERSTATED if integrand.alone else np.where(kinked, _OVERSTATED, 1)
        )
        count = np.bincount(panels.row, minlength=n_rows)
        worst = np.zeros(n_rows)
        np.maximum.at(worst, panels.row, excess)
        # Alone, the pool has a small ripple from each member. Their errors add up as noise does.
        power = 2 if integrand.alone else 1
        rough = np.bincount(panels.row, excess**power, n_rows) > 1
        share = np.maximum(worst**power / 30, 1 / count) ** (1 / power)
        split = rough[panels.row] & (excess > share[panels.row] * 0.999)
        split |= _hides_a_peak(panels, nodes.log_pool)
        split &= panels.can_split(discrete) & (count < max_panels)[panels.row]
        busy = np.bincount(panels.row, split, n_rows) > 0
        whole = np.abs(rule.reference_mass - 1) < _MASS_TOLERANCE
        rule = replace(rule, converged=~rough & ~busy & whole)
        switch = ~by_heaviest & ~rule.converged & (~busy | (whole & (rule.variance > 1)))
        switch &= not (integrand.linear or integrand.alone)
        by_heaviest = by_heaviest | switch
        if split.any():
            halves = panels[split].split(discrete)
            panels = Panels.join(panels[~split], halves)
            nodes = Nodes.join(nodes[~split], integrand.evaluate(halves))
        elif not switch.any():
            break
    if integrand.alone:
        mass = rule.mass.sum(1).astype(np.float32)
        felt = np.flatnonzero(mass > 0)
        shares = sparse.csr_array((mass[felt], (rule.panels.row[felt], felt)), (n_rows, len(mass)))
        return replace(rule, by_member=(shares @ judged.by_member)[:, None])
    return rule


def _judge(panels: Panels, nodes: Nodes, by_heaviest: Array, alone: bool) -> tuple[Rule, Array]:
    """The integrals, and each panel's error as a share of what its row may have."""
    row, n_rows = panels.row, len(by_heaviest)

    def total(values: Array) -> Array:
        return np.bincount(row, np.vecdot(weight, values), n_rows)

    def error(values: Array) -> Array:
        return np.abs(np.vecdot(nodes.probes, values[:, None])).sum(1)

    if alone:
        weight, reference, reference_mass = nodes.weight, np.zeros_like(nodes.y), np.ones(n_rows)
    else:
        reference = np.where(by_heaviest[row, None], nodes.heaviest_density, nodes.mixture)
        real = _true_atoms(panels, np.vecdot(nodes.weight, reference), n_rows)
        weight = nodes.weight * real[:, None]
        reference_mass = total(reference)
    level = np.full(n_rows, -np.inf)
    np.maximum.at(level, row, (nodes.log_pool + np.log(np.abs(weight))).max(1))
    empty = np.isneginf(level)
    # Only a Z that would underflow is rescaled, as rescaling costs a small variance its digits.
    level = np.where(empty | (level > -100), 0, level)
    pool = np.where(weight != 0, np.exp(nodes.log_pool - level[row, None]), 0)
    pool_mass = total(pool)
    missing = 1 - pool_mass if alone else total(reference - pool) / reference_mass
    far_apart = -level - np.log(pool_mass / reference_mass)
    variance = np.where((level == 0) & (missing < 0.5), -np.log1p(-missing), far_apart)
    variance = np.where(empty, np.inf, np.maximum(variance, 0))
    pool /= np.where(empty, 1, pool_mass)[row, None]
    allowed = TOLERANCE * np.minimum(variance, 1) + ROUNDING
    difference = pool - reference / reference_mass[row, None]
    excess = np.where(empty[row], 0, error(difference) / allowed[row])
    mass_error = error(reference)
    excess += mass_error / _MASS_TOLERANCE
    explained = np.bincount(row, mass_error, n_rows) / _OVERSTATED + allowed + _PYMC_ROUNDING
    for values in nodes.statistics.swapaxes(0, 1):
        weighted = np.where((pool > 0) & np.isfinite(values), pool * values, 0)
        excess += error(weighted) / (TOLERANCE / 10 * total(np.abs(weighted)) + ROUNDING)[row]
    leaks, mass = 1 - reference_mass > explained, weight * pool
    rule = Rule(
        panels,
        nodes.y,
        mass,
        nodes.statistics,
        variance,
        empty,
        reference_mass,
        leaks,
        nodes.log_pool,
    )
    return rule, np.nan_to_num(excess, nan=0.0)


def _true_atoms(panels: Panels, mass: Array, n_rows: int) -> Array:
    """Which panels count. A log density looks the same at an atom as elsewhere; the total tells."""
    counts = np.ones(len(mass))
    atoms = np.flatnonzero(panels.is_atom)
    if atoms.size:
        row = panels.row[atoms]
        slot = np.arange(len(row)) - np.searchsorted(row, row)
        masses = np.zeros((n_rows, slot.max() + 1))
        masses[row, slot] = mass[atoms]
        n_slots = masses.shape[1]
        bits = np.minimum(np.arange(n_slots), 7)
        choices = np.arange(2 ** min(n_slots, 8))[:, None] >> bits & 1
        rest = np.bincount(panels.row, np.where(panels.is_atom, 0, mass), n_rows)
        miss = np.abs(rest[:, None] + masses @ choices.T - 1) - 1e-6 * choices.sum(1)
        counts[atoms] = choices[miss.argmin(1)][row, slot]
    return counts


def _hides_a_peak(panels: Panels, log_pool: Array) -> Array:
    """Panels beside a node far above both neighbours: the flank of a narrow mode, however low."""
    values = np.where(panels.is_atom[:, None], -np.inf, log_pool).ravel()
    row = np.repeat(panels.row, ORDER)
    left, right = values[1:-1] - values[:-2], values[1:-1] - values[2:]
    peaks = (np.minimum(left, right) >= 0) & (left + right > 6) & np.isfinite(left + right)
    # Below this level, rounding alone makes peaks.
    peaks &= (row[:-2] == row[2:]) & (values[1:-1] > -1e13)
    flagged = np.zeros(len(panels.row), bool)
    flagged[np.add.outer(np.flatnonzero(peaks), [0, 2]) // ORDER] = True
    return flagged
