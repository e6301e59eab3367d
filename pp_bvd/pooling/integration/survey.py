"""Find where each row's mass lies, and lay the first panels there."""

from dataclasses import dataclass, field

import numpy as np

from pp_bvd.expressions import Array
from pp_bvd.pooling.integration.members import Members
from pp_bvd.pooling.integration.panels import ORDER, Panels
from pp_bvd.pooling.weights import differs, heaviest, of_members

_LADDER = np.concatenate(
    [10.0 ** np.arange(-300, -19, 20), 4.0 ** np.arange(-26, 27), 10.0 ** np.arange(20, 151, 10)]
)
_INTEGER_EDGES = ORDER * 2.0 ** np.arange(49)
_INTEGER_LADDER = 2.0 ** np.arange(53)
# Edges of the logarithmic panels, in e-folds from the distance that holds the most mass.
_EDGES = np.exp([-700, -130, -42, -14, -5, -2, -0.7, 0.7, 2, 5, 14, 42, 130, 700])
_FEW_MEMBERS = 16


@dataclass(frozen=True)
class Landmarks:
    """Outcomes of interest, each an array over rows and members."""

    breaks: list[Array] = field(default_factory=list)  # may be a kink or the edge of the support
    centres: list[Array] = field(default_factory=list)  # may be near a mode
    atoms: list[Array] = field(default_factory=list)  # may hold mass of its own


@dataclass(frozen=True)
class Survey:
    """The points from which panels spread, as (rows, points), padded with NaN."""

    anchors: Array
    atoms: Array
    # Whether an atom is at the same place for all members. Only then can the pool have it.
    shared_atoms: Array
    # Rows in which the members have a kink, or a jump, each at a place of its own.
    kinked: Array
    jumping: Array


def survey(members: Members, thorough: bool = False) -> Survey:
    marks, weights = members.family.landmarks(members.params), members.weights
    first = heaviest(weights)
    anchors = [of_members(each, first) for each in (*marks.breaks, *marks.centres, *marks.atoms)]
    kinked, jumping = np.zeros((2, members.n_rows), bool)
    for each in marks.breaks:
        if each.shape[-1] == 1:
            continue
        held = np.where(weights > 0, each, of_members(each, first))
        low, high = held.min(-1, keepdims=True), held.max(-1, keepdims=True)
        kinks, jumps = _roughness(members, of_members(each, first), high - low)
        kinked, jumping = kinked | kinks, jumping | jumps
        ends = held if thorough or members.count <= _FEW_MEMBERS else np.dstack([low, high])
        anchors.append(np.where(kinks[:, None, None], ends, np.nan))
    atoms = [] if members.family.discrete else marks.atoms
    shared = [~differs(each, weights)[:, None, None] for each in atoms]
    places = _columns([of_members(each, first) for each in atoms], members.n_rows)
    repeated = np.tril(places[:, :, None] == places[:, None, :], -1).any(-1)
    places[repeated] = np.nan
    is_shared = _columns(shared, members.n_rows) == 1
    jumping |= (~is_shared & ~np.isnan(places)).any(1)
    columns = _columns(anchors or [np.zeros((1, 1, 1))], members.n_rows)
    columns[np.isnan(columns).all(1), 0] = 0
    return Survey(columns, places, is_shared, kinked | jumping, jumping)


def _columns(arrays: list[Array], n_rows: int) -> Array:
    parts = [np.broadcast_to(each[:, 0], (n_rows, each.shape[-1])) for each in arrays]
    columns = np.hstack([np.empty((n_rows, 0)), *parts])
    return np.where(np.isfinite(columns), columns, np.nan)


def _roughness(members: Members, place: Array, spread: Array) -> tuple[Array, Array]:
    """Whether a break that moves between members is a kink, and a jump. Many are neither."""
    moves = np.broadcast_to(spread[:, 0, 0] > 0, members.n_rows)
    if members.family.discrete:
        return moves, moves
    steps = np.array([-1.7, -0.7, 0.3, 1.3, 2.3, -1e-4, 1e-4]) / 32
    y = np.broadcast_to(place[:, 0] + spread[:, 0] * steps, (members.n_rows, len(steps)))
    logp = members.witness().logp(slice(None), y)[..., 0]
    moves = moves & np.isfinite(logp).any(1)
    slope = np.abs(np.diff(logp[:, :5])).max(1)
    smooth = np.abs(np.diff(logp[:, :5], 4)[:, 0]) < 1e-3 * slope + 1e-7
    continuous = np.abs(logp[:, 5] - logp[:, 6]) < 1e-2 * slope + 1e-7
    finite = np.isfinite(logp).all(1)
    return moves & ~(smooth & finite), moves & ~(continuous & finite)


def first_panels(members: Members, found: Survey, depth: float) -> Panels:
    """Panels on both sides of each anchor, out to where the mass has fallen by ``depth`` nats."""
    discrete = members.family.discrete
    sides = _sides(found.anchors, discrete)
    ladder = _INTEGER_LADDER if discrete else _LADDER
    reach = np.minimum(sides.far, ladder[-1])[:, None]
    distance = np.minimum(ladder, reach) - 1 if discrete else np.minimum(ladder, reach)
    y = sides.anchor[:, None] + sides.sign[:, None] * distance
    logp = members.witness().logp(sides.row, y)[..., 0]
    if not discrete:
        logp = np.where(y == sides.anchor[:, None], -np.inf, logp)
    mass = logp + np.log(distance + discrete)
    # The nearest clear peak is preferred, since a log density may be garbage far out.
    clear = (mass > -5) & (np.diff(mass, append=-np.inf) <= 0)
    peak = np.where(clear.any(1), clear.argmax(1), np.where(mass < 40, mass, -np.inf).argmax(1))
    top = np.take_along_axis(mass, peak[:, None], 1)
    rungs = np.arange(len(ladder))
    faded = (rungs > peak[:, None]) & (mass < np.minimum(top, 0) - depth)
    outer = np.minimum(np.where(faded, ladder, np.inf).min(1, keepdims=True), reach)
    if discrete:
        edges = np.minimum(_INTEGER_EDGES, np.maximum(outer, np.minimum(reach, ORDER)))
    else:
        scale = np.take_along_axis(distance, peak[:, None], 1)
        # Next to the anchor, one linear panel serves as far as the density is flat or nil.
        felt = mass > top - 25
        flat = np.abs(logp - np.take_along_axis(logp, felt.argmax(1)[:, None], 1)) < 0.3
        plain = np.logical_and.accumulate(flat | ~felt, 1) & (rungs <= peak[:, None])
        inner = np.where(plain, distance, distance[:, :1]).max(1, keepdims=True)
        edges = np.hstack([np.clip(scale * _EDGES, inner, outer), outer])
    near = np.hstack([np.zeros((len(edges), 1)), edges[:, :-1]])
    side, step = np.nonzero((edges > near) & np.isfinite(top))
    chosen = sides[side]
    row, slot = np.nonzero(~np.isnan(found.atoms))
    none = np.zeros(len(row))
    return Panels.join(
        Panels(chosen.row, chosen.anchor, chosen.sign, near[side, step], edges[side, step]),
        Panels(row, found.atoms[row, slot], none, none, none),
    )


def _sides(anchors: Array, discrete: bool) -> Panels:
    """The stretches from each anchor halfway to its neighbours."""
    anchors = np.sort(np.round(anchors) if discrete else anchors, 1)
    row, slot = np.nonzero(np.diff(anchors, prepend=-np.inf) > 0)
    anchor = anchors[row, slot]
    between = np.where(np.diff(row) == 0, np.diff(anchor), np.inf)
    after, before = np.append(between, np.inf) / 2, np.insert(between, 0, np.inf) / 2
    if discrete:
        after, before = np.ceil(after), np.floor(before)
    zeros, ones = np.zeros(len(row)), np.ones(len(row))
    sides = Panels.join(
        Panels(row, anchor, ones, zeros, after),
        Panels(row, anchor - discrete, -ones, zeros, before),
    )
    return sides[sides.far > 0]
