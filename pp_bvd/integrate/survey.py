"""Find where each row's mass lies, and lay the first panels there."""

from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import differs, heaviest, of_members
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.panels import ORDER, Panels, pole_width
from pp_bvd.integrate.poles import find_poles

_LADDER = np.concatenate(
    [10.0 ** np.arange(-300, -19, 20), 4.0 ** np.arange(-26, 27), 10.0 ** np.arange(20, 151, 10)]
)
_INTEGER_EDGES = ORDER * 2.0 ** np.arange(49)
_INTEGER_LADDER = 2.0 ** np.arange(53)
# Edges of the logarithmic panels, in e-folds from the distance that holds the most mass.
_EDGES = np.exp([-700, -130, -42, -14, -5, -2, -0.7, 0.7, 2, 5, 14, 42, 130, 700])
# Further edges, as multiples of the distance to the last cut.
_BEYOND = np.exp([0, 3, 20])
_FEW_MEMBERS = 16
_FADED = 30
# How much a log density may change over one step of the test for a kink.
_GENTLE = 0.005


@dataclass(frozen=True)
class Survey:
    """The points from which panels spread, as (rows, points), padded with NaN."""

    anchors: Array
    atoms: Array
    # Whether an atom is at the same place for all members. Only then can the pool have it.
    shared_atoms: Array
    # One member for each row. Its mass is known to be one, and its breaks are among the anchors.
    heaviest_member: Members
    # The stretches over which the members' kinks are scattered, as (2, rows, count).
    kinks: Array
    # Rows in which each member has a jump, or the end of its support, at a place of its own.
    jumping: Array
    bounded: Array
    # The members with the extremes of each moving break and each parameter: by position, as
    # (rows, count), and themselves.
    outermost: Array
    extremes: Members

    def among_kinks(self, panels: Panels) -> Array:
        middle = (panels.anchor + panels.sign * (panels.near + panels.far) / 2)[:, None]
        low, high = self.kinks[:, panels.row]
        return np.asarray(((low <= middle) & (middle <= high)).any(1))


def survey(members: Members, thorough: bool = False, leader: Array | None = None) -> Survey:
    """``leader`` names a member for each row, to take the place of the heaviest."""
    marks, weights, n_rows = (
        members.family.landmarks(members.params),
        members.weights,
        members.n_rows,
    )
    first = heaviest(weights) if leader is None else leader
    every = thorough or members.count <= _FEW_MEMBERS
    anchors = [of_members(each, first) for each in (*marks.centres, *marks.atoms)]
    jumping, bounded = np.zeros((2, n_rows), bool)
    outermost, kinks, own_kinks = [], [], []
    for each in marks.breaks:
        if each.shape[-1] == 1:
            anchors.append(each)
            continue
        own = of_members(each, first)
        held = each
        if not (weights.all() and np.isfinite(each.sum())):
            held = np.where((weights > 0) & np.isfinite(each), each, own)
        ends = np.stack([held.argmin(-1), held.argmax(-1)], -1)
        places = of_members(held, ends)
        # A break that one member has outside its support, another may have inside.
        tried = [(first, own), *zip(_split(ends), _split(places), strict=True)]
        found = np.array([_roughness(members.subset(m), at, np.diff(places)) for m, at in tried])
        shapes: Array = np.asarray(found[:, :3].any(0))
        idle = np.asarray(found[:, 3].all(0)) & bool(marks.centres)
        anchors.append(np.where(idle[:, None, None], np.nan, own))
        if shapes.any():
            jumping, bounded = jumping | shapes[1], bounded | shapes[2]
            rough = np.asarray(shapes.any(0))[:, None, None]
            anchors.append(np.where(rough, held if every else places, np.nan))
            outermost.append(ends)
            kinks.append(np.where(shapes[0, :, None, None], places, np.nan))
            own_kinks.append(np.where(shapes[0, :, None, None], own, np.nan))
    atoms = [] if members.family.discrete else marks.atoms
    shared = _columns([~differs(each, weights)[:, None, None] for each in atoms], n_rows) == 1
    points = _columns([of_members(each, first) for each in atoms], n_rows)
    points[np.tril(points[:, :, None] == points[:, None, :], -1).any(-1)] = np.nan
    jumping |= (~shared & ~np.isnan(points)).any(1)
    columns = _columns(anchors or [np.zeros((1, 1, 1))], n_rows)
    stretches = np.moveaxis(_columns(kinks, n_rows).reshape(n_rows, -1, 2), -1, 0)
    if not every:
        # One kink among many needs no panels of its own.
        inner = _columns(own_kinks, n_rows)
        inner[(inner == stretches).any(0) | (jumping | bounded)[:, None]] = np.nan
        columns[(columns[..., None] == inner[:, None]).any(-1)] = np.nan
    columns[np.isnan(columns).all(1), 0] = 0
    outer = _outermost(members, outermost)
    one, extremes = members.subset(first), members.subset(outer[:, None])
    return Survey(columns, points, shared, one, stretches, jumping, bounded, outer, extremes)


def _outermost(members: Members, of_breaks: list[Array]) -> Array:
    weights, found = members.weights, [*of_breaks]
    first = heaviest(weights)
    for each in members.params:
        if each.shape[-1] > 1 and each.dtype.kind == "f":
            if not weights.all():
                each = np.where(weights > 0, each, of_members(each, first))
            flat = each.reshape(-1, *each.shape[-3:])
            found += [*flat.argmin(-1, keepdims=True), *flat.argmax(-1, keepdims=True)]
    ends = _columns(found or [first], members.n_rows).astype(int)
    # Several parameters are often monotone in one another, and so share their extremes.
    ends = np.array(list({each.tobytes(): each for each in ends.T}.values())[:_FEW_MEMBERS]).T
    # A parameter that is the same for all may point at a member that has no weight.
    return np.where(of_members(weights, ends[:, None]) > 0, ends[:, None], first)[:, 0]


def _split(pairs: Array) -> tuple[Array, Array]:
    return pairs[..., :1], pairs[..., 1:]


def _columns(arrays: list[Array], n_rows: int) -> Array:
    parts = [np.broadcast_to(each[:, 0], (n_rows, each.shape[-1])) for each in arrays]
    columns = np.hstack([np.empty((n_rows, 0)), *parts])
    return np.where(np.isfinite(columns), columns, np.nan)


def _roughness(member: Members, place: Array, spread: Array) -> list[Array]:
    """Whether a break that moves is a kink, a jump, an end of the support, or smooth."""
    moves = np.broadcast_to(spread[:, 0, 0] > 0, member.n_rows)
    if member.family.discrete:
        return [moves & False, moves, moves & False, moves & False]
    steps = np.array([-1.7, -0.7, 0.3, 1.3, 2.3, -1e-4, 1e-4]) / 32
    y = np.broadcast_to(place[:, 0] + spread[:, 0] * steps, (member.n_rows, len(steps)))
    logp = member.logp(slice(None), y)[..., 0]
    moves = moves & np.isfinite(logp).any(1)
    changes = np.abs(np.diff(logp[:, :5]))
    slope = np.nan_to_num(changes, posinf=0).max(1)
    # Over steps that are long beside the member's own scale, any curve would look rough.
    shrink = np.where(np.isfinite(changes).all(1), np.clip(_GENTLE / slope, 1e-3, 1), 1 / 16)
    near = member.logp(slice(None), place[:, 0] + spread[:, 0] * shrink[:, None] * steps[:5])[
        ..., 0
    ]
    smooth = np.abs(np.diff(near, 4)[:, 0]) < 1e-3 * np.abs(np.diff(near)).max(1) + 1e-7
    smooth &= np.isfinite(near).all(1)
    continuous = np.abs(logp[:, 5] - logp[:, 6]) < 1e-2 * slope + 1e-7
    inside = np.isfinite(logp[:, 5:]).all(1)
    shapes = [inside & continuous & ~smooth, inside & ~continuous, ~inside]
    return [moves & each for each in (*shapes, inside & continuous & smooth)]


def first_panels(
    found: Survey, depth: float, linear: bool = False, cuts: Array | None = None
) -> Panels:
    """Panels on both sides of each anchor, out to where the mass has fallen by ``depth`` nats.

    A ``linear`` pool also has mass between anchors where the heaviest member has none. If the
    mass has been located, ``cuts`` holds each row's outcomes at which continuous panels end.
    """
    discrete = found.heaviest_member.family.discrete
    sides = _sides(found.anchors, discrete)
    ladder = _INTEGER_LADDER if discrete else _LADDER
    reach = np.minimum(sides.far, ladder[-1])[:, None]
    distance = np.minimum(ladder, reach) - 1 if discrete else np.minimum(ladder, reach)
    y = sides.anchor[:, None] + sides.sign[:, None] * distance
    logp = found.heaviest_member.logp(sides.row, y)[..., 0]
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
    outer = _widened(outer, reach, sides, found.extremes)
    if discrete:
        edges = np.minimum(_INTEGER_EDGES, np.maximum(outer, np.minimum(reach, ORDER)))
    else:
        scale = np.take_along_axis(distance, peak[:, None], 1)
        if cuts is None:
            # Next to the anchor, one linear panel serves as far as the density is flat or nil.
            felt = mass > top - 25
            flat = np.abs(logp - np.take_along_axis(logp, felt.argmax(1)[:, None], 1)) < 0.3
            plain = np.logical_and.accumulate(flat | ~felt, 1) & (rungs <= peak[:, None])
            inner = np.where(plain, distance, distance[:, :1]).max(1, keepdims=True)
            # It takes in the sliver that would lie between it and the next edge.
            edges = scale * _EDGES
            slivers = np.where(edges < np.minimum(2 * inner, scale), edges, 0)
            inner = np.maximum(inner, np.minimum(slivers.max(1, keepdims=True), outer))
        else:
            edges = sides.sign[:, None] * (cuts[sides.row] - sides.anchor[:, None])
            last = np.maximum(edges.max(1, keepdims=True), scale * (edges <= 0).all(1)[:, None])
            edges = np.sort(np.hstack([edges, last * _BEYOND]), 1)
            inner = np.minimum(np.where(edges > 0, edges, np.inf).min(1, keepdims=True), outer)
        if not linear:
            poles = find_poles(sides, found.heaviest_member, found.extremes)
            inner[poles, 0] = pole_width(sides.anchor[poles])
        edges = np.hstack([inner, np.clip(edges, inner, outer), outer])
    near = np.hstack([np.zeros((len(edges), 1)), edges[:, :-1]])
    side, step = np.nonzero((edges > near) & np.isfinite(top))
    chosen = sides[side]
    row, slot = np.nonzero(~np.isnan(found.atoms))
    none = np.zeros(len(row))
    # Beyond the last anchor, only the count that is on it can have been missed.
    bare = replace(sides, far=np.where(np.isinf(sides.far), float(discrete), sides.far))
    return Panels.join(
        Panels(chosen.row, chosen.anchor, chosen.sign, near[side, step], edges[side, step]),
        Panels(row, found.atoms[row, slot], none, none, none),
        bare[linear & (bare.far > 0) & ~np.isfinite(top[:, 0])],
    )


def _widened(outer: Array, reach: Array, sides: Panels, extremes: Members) -> Array:
    """A tail may be far longer in other members than in the heaviest."""
    left = np.flatnonzero(outer < reach)
    while left.size:
        y = sides.anchor[left, None] + sides.sign[left, None] * outer[left]
        mass = extremes.logp(sides.row[left], y).max(-1) + np.log(outer[left])
        left = left[mass[:, 0] > -_FADED]
        outer[left] = np.minimum(4 * outer[left], reach[left])
        left = left[(outer < reach)[left, 0]]
    return outer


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
