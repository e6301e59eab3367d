"""Let a few dozen members stand for thousands.

As functions of the outcome, the members' log densities span only a few dimensions. A pilot of
members shows which nodes pin those down. All members are scored at these nodes alone, and the
pilot gets signed weights that reproduce their mean there, and so everywhere. Where each member
has a kink of its own, the pilot serves only outside the stretch that holds the kinks, and matches
the mean of the densities too.
"""

from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.arrays import Array, elementary
from pp_bvd.arrays.averages import average, of_members, of_rows
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.panels import ORDER, Panels
from pp_bvd.integrate.refine import TOLERANCE
from pp_bvd.integrate.survey import Survey
from pp_bvd.workers import stop_if_abandoned

# Norms are updated by subtraction, and recomputed after this many steps.
_REFRESH = 4
# Weights much larger than one mean that the pilot does not resemble the other members.
_MAX_LEVERAGE = 30
# How many of the pilot's members stand for the ways in which its pool may differ from the true one.
_DIRECTIONS = 4
# Members spread more widely than this differ more from any pilot than its own residuals show.
_WIDE = 4e-3
# Of the members least like the pilot, how many test the fit, and how many join the next pilot.
_TESTED, _KEPT = 4, 24
# All members' scores are held for as many rows as stay in the cache.
_GROUP_CELLS = 2**20


def choose_pilot(members: Members, unusual: Array, size: int) -> Array:
    """Members at even steps of weight, and up to a third who are ``unusual``, last."""
    unusual = unusual[:, : size // 3]
    steps = (np.arange(size - unusual.shape[1]) + 0.5) / (size - unusual.shape[1])
    even = np.array([np.searchsorted(line, steps) for line in np.cumsum(members.weights[:, 0], 1)])
    return np.hstack([np.broadcast_to(even, (members.n_rows, len(steps))), unusual])[:, None]


@dataclass(frozen=True)
class Compression:
    """A pilot with signed weights, for the rows where ``valid``."""

    pilot: Members
    valid: Array
    # The pilot's log densities on the panels that it was fitted on.
    logp: Array
    # Each member's divergence from the pool, up to a constant for each row.
    divergences: Array
    # The members least like the pilot, as (rows, count).
    outliers: Array


@dataclass(frozen=True)
class _Grid:
    """Each row's nodes side by side, with the pool of the pilot's typical members on them.

    A member's ``spread`` is its log density less ``level``. Its divergence from that pool is the
    mean of ``-spread``, and also of ``_gap(spread)``. The second costs more, but can be taken over
    part of the axis, and a kink hardly disturbs it.
    """

    y: Array
    level: Array
    masses: Array
    # The masses outside the members' kinks, and the same times some ways for the pool to move.
    smooth: Array
    tilted: Array
    kinked: bool

    def features(self, spread: Array) -> Array:
        """What the pilot can be made to match, as (rows, features, members)."""
        return np.hstack([spread, _gap(spread)]) if self.kinked else spread

    def targets(self, features: Array) -> Array:
        """The sums of features whose means decide log Z."""
        plain, curved = np.split(features, [self.y.shape[1]], 1)
        sums = self.tilted @ plain
        return np.hstack([sums, self.smooth[:, None] @ curved]) if self.kinked else sums

    def divergences(self, rows: slice, features: Array, weights: Array) -> Array:
        """The pilot's own, from the pool that ``weights`` give, up to a constant for each row."""
        (spread, gaps), masses = np.split(features[rows], [self.y.shape[1]], 1), self.masses[rows]
        moved = masses * np.exp(np.minimum(np.vecdot(spread, weights[rows]), 10))
        own = -(moved / moved.sum(1, keepdims=True))[:, None] @ spread
        if self.kinked:
            own += masses[:, None] @ (spread + gaps)
        return np.nan_to_num(own, posinf=0, neginf=0)


def compress(members: Members, pilot: Members, panels: Panels, found: Survey) -> Compression:
    """``panels`` are sorted, and hold the mass."""
    size, lines = pilot.count, np.arange(members.n_rows)[:, None]
    grid, logp, spread, valid = _lay_out(pilot, panels, found)
    typical = spread[..., : 2 * size // 3]
    squares = np.nan_to_num(np.vecdot(typical, typical), posinf=0) / typical.shape[-1]
    variance = np.vecdot(grid.masses, squares) / 2
    allowed = 2 * TOLERANCE * np.minimum(variance, _WIDE) + 1e-14
    stop_if_abandoned()
    features = grid.features(spread)
    targets = np.nan_to_num(grid.targets(features))

    picks, basis, enough = _choose(grid, features, squares, _centred(targets), variance, allowed)
    used = np.asarray(basis.any(-1))
    chosen = features[lines, picks]
    triangle = np.tril(_centred(chosen) @ basis.mT)
    to_basis = np.linalg.inv(np.where(used[..., None], triangle, np.eye(used.shape[1])))
    to_basis *= used[..., None]
    centres = chosen.mean(-1, keepdims=True)
    weights, outliers = np.empty((len(lines), 1, size)), np.empty((len(lines), _KEPT), int)
    divergences = np.empty((len(lines), 1, members.count), np.float32)
    step = max(1, _GROUP_CELLS // (members.count * picks.shape[1]))
    for rows in (slice(start, start + step) for start in range(0, len(lines), step)):
        means, scores, unlike = _score(members, rows, grid, picks, centres, to_basis)
        weights[rows], outliers[rows] = 1 / size + means @ basis[rows], largest(unlike, _KEPT)
        factors = grid.divergences(rows, features, weights) @ basis[rows].mT @ to_basis[rows]
        divergences[rows] = factors.astype(np.float32) @ scores
    valid &= enough & (np.abs(weights).sum((1, 2)) < _MAX_LEVERAGE)
    weights[~valid] = 1 / size
    weights /= weights.sum(-1, keepdims=True)

    # The fit says little of members unlike the pilot, so the least like it are scored in full.
    tested = outliers[:, None, :_TESTED]
    theirs = members.subset(tested).logp(slice(None), grid.y) - grid.level[..., None]
    theirs = grid.features(np.where(grid.masses[..., None] > 0, theirs, 0))
    fitted = targets @ basis.mT @ (to_basis @ (theirs[lines, picks] - centres))
    missed = np.abs(grid.targets(theirs) - targets.mean(-1, keepdims=True) - fitted).max(1)
    shares = of_members(members.weights, tested)[:, 0]
    valid &= np.where(shares > 0, missed * shares, 0).sum(1) < allowed / 2
    return Compression(replace(pilot, weights=weights), valid, logp, divergences, outliers)


def _gap(spread: Array) -> Array:
    """``exp(spread) - 1 - spread``. Its absolute error is what counts, and ``expm1`` is slower."""
    spread = np.minimum(spread, 50)
    result = elementary.exp(spread)
    result -= 1
    result -= spread
    return result


def _centred(x: Array) -> Array:
    return np.asarray(x - x.mean(-1, keepdims=True))


def _lay_out(pilot: Members, panels: Panels, found: Survey) -> tuple[_Grid, Array, Array, Array]:
    """The grid, the pilot's log densities by panel, their spread by row, and the usable rows."""
    y, weight, _ = panels.rule(pilot.family.discrete)
    logp = np.empty((*y.shape, pilot.count))
    for part in pilot.chunks(len(y), ORDER):
        logp[part] = pilot.logp(panels.row[part], y[part])
    n_typical = 2 * pilot.count // 3
    # The unusual members have no say in the level, unless they rule an outcome out.
    level = logp @ ((np.arange(pilot.count) < n_typical) / n_typical)
    void = ~np.isfinite(level)
    level[void] = -np.inf
    lost = np.abs(weight[void]) * np.exp(logp[void].max(-1, initial=-np.inf))
    usable = np.bincount(panels.row[np.nonzero(void)[0]], lost, pilot.n_rows) < 1e-12
    index, present = _side_by_side(panels.row, pilot.n_rows)
    masses = (np.abs(weight) * np.exp(level)).ravel()[index] * present
    masses /= masses.sum(1, keepdims=True)
    masses[~(masses > 1e-300)] = 0
    level = level.ravel()[index]
    flat = logp.reshape(-1, pilot.count)
    spread = flat.reshape(*index.shape, -1) if present.all() else flat.take(index, 0)
    spread = spread - level[..., None]
    spread[masses == 0] = 0
    rough = np.repeat(found.among_kinks(panels), ORDER)[index] & present
    smooth = np.where(rough, 0, masses)[:, None]
    turns = spread[..., : n_typical : n_typical // _DIRECTIONS + 1].mT
    tilted = np.hstack([smooth, smooth * turns / 4])
    grid = _Grid(y.ravel()[index], level, masses, smooth[:, 0], tilted, bool(rough.any()))
    return grid, logp, spread, (usable | found.bounded) & ~found.jumping


def _side_by_side(row: Array, n_rows: int) -> tuple[Array, Array]:
    """The flat positions of each row's nodes, padded, and which of them are not padding."""
    bounds = np.searchsorted(row, np.arange(n_rows + 1)) * ORDER
    index = bounds[:-1, None] + np.arange(np.diff(bounds).max())
    present = index < bounds[1:, None]
    return index * present, present


def _spread_out(importance: Array, count: int) -> Array:
    """Positions at even steps of cumulative importance."""
    if importance.shape[1] <= count:
        return np.broadcast_to(np.arange(importance.shape[1]), importance.shape)
    ladder, lines = np.cumsum(importance, 1), np.arange(len(importance))[:, None]
    # Each row's ladder starts where the last one's ends, so one search serves them all.
    ladder = lines + np.nan_to_num(ladder / ladder[:, -1:])
    found = np.searchsorted(ladder.ravel(), lines + (np.arange(count) + 0.5) / count)
    return np.minimum(found - lines * ladder.shape[1], ladder.shape[1] - 1)


def _choose(
    grid: _Grid, features: Array, squares: Array, targets: Array, variance: Array, allowed: Array
) -> tuple[Array, Array, Array]:
    """The features at which to score all members, a basis of them, and whether they suffice."""
    lines, n_nodes, size = np.arange(len(features))[:, None], grid.y.shape[1], features.shape[-1]
    nodes = _spread_out((grid.smooth * squares) ** 0.25, size * 7 // 5)
    candidates = np.hstack([nodes, nodes + n_nodes]) if grid.kinked else nodes
    columns = features[lines, candidates]
    columns -= columns @ np.full((size, 1), 1 / size)
    columns *= np.sqrt(grid.smooth[lines, candidates % n_nodes])[..., None]
    picks, basis, enough = _pivot(columns, nodes.shape[1], targets, variance, allowed)
    return candidates[lines, picks], basis, enough


def _pivot(
    columns: Array, n_plain: int, targets: Array, variance: Array, allowed: Array
) -> tuple[Array, Array, Array]:
    """Gram-Schmidt on the columns, largest first, until what is left cannot move log Z."""
    n_rows, n_columns, size = columns.shape
    lines, max_rank = np.arange(n_rows), size * 7 // 10
    # The first columns are log densities, which move log Z less than a gap of the same size does.
    priority = np.where(np.arange(n_columns) < n_plain, 0.1 * variance[:, None] + 1e-300, 1)
    picks = np.zeros((n_rows, max_rank), int)
    basis = np.zeros((n_rows, max_rank, size))
    for rank in range(max_rank + 1):
        stop_if_abandoned()
        if rank % _REFRESH == 0:
            recent = basis[:, max(rank - _REFRESH, 0) : rank]
            columns -= (columns @ recent.mT) @ recent
            norms = np.vecdot(columns, columns)
        # To first order log Z moves by what is left of the targets, and to second by the columns.
        freedom = size - 1 - rank
        left = np.sqrt(np.vecdot(targets, targets).sum(1) / freedom)
        left += norms[:, :n_plain].sum(1) / freedom
        active = (left > allowed) & (norms.max(1) > 1e-28)
        if (rank and not active.any()) or rank == max_rank:
            break
        picks[:, rank] = (norms * priority).argmax(1)
        direction, earlier = columns[lines, picks[:, rank]], basis[:, :rank]
        # A second pass restores the orthogonality that a tiny residual has lost.
        for _ in range(2):
            direction -= (direction[:, None] @ earlier.mT @ earlier)[:, 0]
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        direction[~active] = 0
        # A row that is done stays done, though its freedom shrinks with the others' rank.
        allowed = np.where(left <= allowed, np.inf, allowed)
        norms = np.maximum(norms - np.square(columns @ direction[..., None])[..., 0], 0)
        targets -= (targets @ direction[..., None]) * direction[:, None]
        basis[:, rank] = direction
    enough = left <= allowed
    # Scoring all members would be wasted on a row that failed.
    basis[~enough] = 0
    return picks[:, :rank], basis[:, :rank], enough


def _score(
    members: Members, group: slice, grid: _Grid, picks: Array, centres: Array, to_basis: Array
) -> tuple[Array, Array, Array]:
    """All members' mean in the pilot's basis, their features, and how far out each one lies."""
    members, picks, to_basis = members.part(group), picks[group], to_basis[group]
    curved, nodes = np.divmod(picks, grid.y.shape[1])
    y, level = (np.take_along_axis(each[group], nodes, 1) for each in (grid.y, grid.level))
    ranks, level = to_basis.any(-1).sum(1), level[..., None]
    means = np.zeros((*picks.shape, 1))
    scores = np.empty((*picks.shape, members.count), np.float32)
    centres = centres[group] + np.where(curved[..., None], 0, level)
    for rows in members.chunks(*picks.shape):
        rank = ranks[rows].max()
        scores[rows, rank:] = 0
        if rank:
            used = rows, slice(rank)
            values = members.logp(rows, y[used])
            if grid.kinked and (which := curved[used] > 0).any():
                values = values.copy()
                values[which] = _gap(values[which] - level[used][which])
            means[used] = average(values, of_rows(members.weights, rows)) - centres[used]
            np.subtract(values, centres[used], out=scores[used], casting="same_kind")
    if not members.weights.all():
        np.copyto(scores, 0, where=members.weights == 0)
    # The later directions, being of higher order, are where an outlier shows.
    first, last = ranks[ranks > 0].min(initial=ranks.max()) // 2, ranks.max()
    later = np.arange(first, last)[:, None] >= ranks[:, None, None] // 2
    places = (to_basis[:, first:last, :last] * later).astype(np.float32) @ scores[:, :last]
    unlike = np.einsum("rkm,rkm->rm", places, places)
    unlike *= members.weights[:, 0].astype(np.float32)
    return (to_basis @ means).mT, scores, unlike


def largest(values: Array, count: int) -> Array:
    """The position of the largest value in each of ``count`` stretches, largest first."""
    width = -(-values.shape[1] // count)
    padded = np.full((len(values), count * width), -np.inf, values.dtype)
    padded[:, : values.shape[1]] = values
    best = padded.reshape(-1, count, width).argmax(2) + width * np.arange(count)
    best = np.minimum(best, values.shape[1] - 1)
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(values, best, 1), 1), 1)
