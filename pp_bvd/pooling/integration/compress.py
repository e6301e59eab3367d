"""Let a few dozen members stand for thousands.

As functions of the outcome, the members' log densities span only a few dimensions. A pilot of
members shows which nodes pin those down. All members are scored at these nodes alone, and the
pilot gets signed weights that reproduce their mean there, and so everywhere.
"""

from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.expressions import Array
from pp_bvd.pooling.integration.members import Members
from pp_bvd.pooling.integration.panels import ORDER, Panels
from pp_bvd.pooling.integration.refine import TOLERANCE
from pp_bvd.pooling.weights import average, heaviest, of_members, of_rows

PILOT = 40
_MAX_RANK = 28
_CANDIDATES = 56
# Norms are updated by subtraction, and recomputed after this many steps.
_REFRESH = 4
# Weights much larger than one mean that the pilot does not resemble the other members.
_MAX_LEVERAGE = 30


def choose_pilot(members: Members) -> Array:
    """Members at even steps of weight, then those with the extremes of each parameter."""
    weights = members.weights
    extremes = []
    for each in members.params:
        if each.shape[-1] > 1 and each.dtype.kind == "f":
            if not weights.all():
                each = np.where(weights > 0, each, of_members(each, heaviest(weights)))
            flat = each.reshape(-1, *each.shape[-3:])
            extremes += [*flat.argmin(-1), *flat.argmax(-1)]
    ends = np.hstack([np.broadcast_to(each, (members.n_rows, 1)) for each in extremes or [0]])
    # Several parameters are often monotone in one another, and so share their extremes.
    ends = ends[:, np.sort(np.unique(ends, axis=1, return_index=True)[1])][:, : PILOT // 3]
    steps = (np.arange(PILOT - ends.shape[1]) + 0.5) / (PILOT - ends.shape[1])
    even = np.array([np.searchsorted(line, steps) for line in np.cumsum(weights[:, 0], 1)])
    chosen = np.hstack([np.broadcast_to(even, (members.n_rows, len(steps))), ends])[:, None]
    # A parameter that is the same for all may point at a member that has no weight.
    return np.where(of_members(weights, chosen) > 0, chosen, heaviest(weights))


@dataclass(frozen=True)
class Compression:
    """A pilot with signed weights, for the rows where ``valid``."""

    pilot: Members
    valid: Array
    # The pilot's log densities on the panels that it was fitted on.
    logp: Array
    # For each row: an orthonormal basis in the pilot, the chosen nodes in that basis, and all
    # members' centred log densities at those nodes.
    basis: Array
    triangle: Array
    scores: Array

    def expected_logp(self, in_pilot: Array) -> Array:
        """Carry the pool's expectation of each pilot member's log density to all members."""
        centred = in_pilot[:, 0] - in_pilot[:, 0].mean(-1, keepdims=True)
        wanted = self.basis @ np.nan_to_num(centred, posinf=0, neginf=0)[..., None]
        factors = np.linalg.solve(self.triangle.mT, wanted)
        return np.asarray(factors.mT.astype(np.float32) @ self.scores, dtype=float)


def compress(members: Members, pilot: Members, panels: Panels) -> Compression:
    """``panels`` are sorted, and hold the mass."""
    y, weight, _ = panels.rule(members.family.discrete)
    logp = np.empty((*y.shape, PILOT))
    for part in pilot.chunks(len(y), ORDER):
        logp[part] = pilot.logp(panels.row[part], y[part])
    mean = np.vecdot(logp, pilot.weights)
    spread = logp - mean[..., None]
    mass = np.abs(weight) * np.exp(mean)
    unusable = ~np.isfinite(mean)
    spread[unusable] = 0
    lost = np.abs(weight[unusable]) * np.exp(logp[unusable].max(-1, initial=-np.inf))
    valid = np.bincount(panels.row[np.nonzero(unusable)[0]], lost, members.n_rows) < 1e-12
    # Each row's nodes side by side, then thinned to those that carry its variance.
    slot = np.arange(len(y)) - np.searchsorted(panels.row, panels.row)
    index = np.zeros((members.n_rows, slot.max() + 1, ORDER), int)
    index[panels.row, slot] = np.arange(y.size).reshape(y.shape)
    masses = np.zeros(index.shape)
    masses[panels.row, slot] = mass
    index, masses = index.reshape(len(index), -1), masses.reshape(len(index), -1)
    masses /= masses.sum(1, keepdims=True)
    spread = spread.reshape(-1, PILOT)
    shares = np.nan_to_num(masses * np.vecdot(spread, spread)[index], posinf=0)
    variance = shares.sum(1) / (2 * PILOT)
    expected = (masses[:, None] @ spread[index])[:, 0]
    thinned = _spread_out(shares**0.25)
    index, masses = (np.take_along_axis(each, thinned, 1) for each in (index, masses))
    columns = spread[index] * np.sqrt(masses)[..., None]
    picks, basis, enough = _pivot(columns, np.nan_to_num(expected), variance)
    nodes = np.take_along_axis(index, picks, 1)
    used = basis.any(-1)
    full, scores = _score(members, y.ravel()[nodes], used.sum(1))
    triangle = np.where(used[..., None], np.tril(spread[nodes] @ basis.mT), np.eye(used.shape[1]))
    shift = np.where(used, full - mean.ravel()[nodes], 0)
    valid &= enough & np.isfinite(shift).all(1)
    shift[~valid] = 0
    weights = 1 / PILOT + np.linalg.solve(triangle, shift[..., None]).mT @ basis
    weights /= weights.sum(-1, keepdims=True)
    valid &= np.abs(weights).sum((1, 2)) < _MAX_LEVERAGE
    weights[~valid] = 1 / PILOT
    return Compression(replace(pilot, weights=weights), valid, logp, basis, triangle, scores)


def _spread_out(importance: Array) -> Array:
    """Positions at even steps of cumulative importance."""
    if importance.shape[1] <= _CANDIDATES:
        return np.broadcast_to(np.arange(importance.shape[1]), importance.shape)
    ladder = np.cumsum(importance, 1)
    steps = ladder[:, -1:] * (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES
    return (ladder[:, None, :] < steps[..., None]).sum(-1)


def _pivot(columns: Array, expected: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Gram-Schmidt on the nodes, largest first, until what is left cannot move log Z."""
    lines = np.arange(len(columns))
    allowed = (2 * TOLERANCE * variance + 1e-14) ** 2 * PILOT
    picks = np.zeros((len(columns), _MAX_RANK), int)
    basis = np.zeros((len(columns), _MAX_RANK, PILOT))
    for rank in range(_MAX_RANK + 1):
        if rank % _REFRESH == 0:
            recent = basis[:, max(rank - _REFRESH, 0) : rank]
            columns -= (columns @ recent.mT) @ recent
            norms = np.vecdot(columns, columns)
        # To first order log Z moves by the mean of the residual, and to second by its size.
        left = np.vecdot(expected, expected) + np.minimum(variance + 1e-4, 1) * norms.sum(1)
        active = (left > allowed) & (norms.max(1) > 1e-28)
        if (rank and not active.any()) or rank == _MAX_RANK:
            break
        picks[:, rank] = norms.argmax(1)
        direction, earlier = columns[lines, picks[:, rank]], basis[:, :rank]
        # A second pass restores the orthogonality that a tiny residual has lost.
        for _ in range(2):
            direction -= (direction[:, None] @ earlier.mT @ earlier)[:, 0]
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        direction[~active] = 0
        norms = np.maximum(norms - np.square(columns @ direction[..., None])[..., 0], 0)
        expected -= np.vecdot(expected, direction)[:, None] * direction
        basis[:, rank] = direction
    return picks[:, :rank], basis[:, :rank], left <= allowed


def _score(members: Members, y: Array, ranks: Array) -> tuple[Array, Array]:
    """All members at each row's chosen nodes: their mean, and their distance from it."""
    mean = np.zeros(y.shape)
    scores = np.zeros((*y.shape, members.count), np.float32)
    for rows in members.chunks(len(y), y.shape[1]):
        if rank := ranks[rows].max():
            logp = members.logp(rows, y[rows, :rank])
            centre = average(logp, of_rows(members.weights, rows))
            mean[rows, :rank] = centre[..., 0]
            np.subtract(logp, centre, out=scores[rows, :rank], casting="same_kind")
    return mean, scores
