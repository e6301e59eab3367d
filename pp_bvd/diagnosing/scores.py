"""Each outcome's normal score under its leave-one-out predictive.

A sound model's scores are standard normal, whatever its family. A count, a class or a censored
value has an interval of scores, as in Dunn and Smyth's (1996) quantile residuals.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from pp_bvd.arrays import Array
from pp_bvd.diagnosing.spectrum import along_each_direction
from pp_bvd.families.family import FOR_INTEGRALS
from pp_bvd.families.normal import Normal
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.pool import integrate
from pp_bvd.integrate.survey import survey
from pp_bvd.integrate.tabulate import wrapped
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.plan import Columns, Plan
from pp_bvd.weights.psis import good_k, smoothed_weights

_RESAMPLED, _KEPT = 512, 32
# Below this share, the integrator's rule says too little of a tail.
_FAR = 1e-6
_LADDER = np.arange(-30, 12, 0.25)


@dataclass(frozen=True)
class Scores:
    """The ends of each row's interval. They are equal where the outcome has a density."""

    low: Array
    high: Array

    @property
    def is_point(self) -> Array:
        return np.asarray(self.low == self.high)

    @property
    def is_binary(self) -> bool:
        """Whether each outcome only says on which side of one cut it fell."""
        return bool((np.isinf(self.low) | np.isinf(self.high)).all())

    def randomised(self, rng: np.random.Generator) -> Array:
        """A point from each interval."""
        flip = np.where(self.low > -self.high, -1, 1)
        share = rng.uniform(1e-9, 1, len(flip))
        ends = special.log_ndtr(flip * np.stack([self.low, self.high]))
        return np.asarray(
            flip * special.ndtri_exp(special.logsumexp(ends, 0, np.stack([share, 1 - share])))
        )


def leave_one_out_scores(plan: Plan, pull: Array | None) -> tuple[Scores, float, Array | None]:
    """The scores, and the share of them that PSIS cannot vouch for.

    With ``pull``, columns of weights on the draws, also how far they move each row along each of
    the family's directions: (rows, directions, columns).
    """
    found = plan.columns(partial(_of_block, pull), size=FOR_INTEGRALS)
    unreliable = float(np.mean(found["pareto_k"] > good_k(plan.ensemble.draws.count)))
    return Scores(found["low"], found["high"]), unreliable, found.get("moves")


def _of_block(pull: Array | None, block: Block) -> Columns:
    assert block.y is not None
    logp, y = block.logp()[:, 0], np.broadcast_to(block.y[:, 0], (block.n_rows, 1)).astype(float)
    weights, pareto_k = smoothed_weights(logp, 1.0)
    members = block.members.subset(_representatives(logp, weights)[:, None])
    logs = _log_masses(members, y)
    below, at, above = logs - special.logsumexp(logs, 0)
    low, high = _score(below, np.logaddexp(at, above)), _score(np.logaddexp(below, at), above)
    # An interval that is lost in rounding is as good as a point.
    narrow = ~(high - low > 1e-7)
    low[narrow] = high[narrow] = np.nan_to_num(low[narrow], posinf=8, neginf=-8)
    found = {"low": low, "high": high, "pareto_k": pareto_k}
    if pull is not None:
        found["moves"] = np.stack(list(along_each_direction(block, pull)), 1)
    return found


def _representatives(logp: Array, weights: Array) -> Array:
    """A few draws for each row that stand for all: resampled, then evenly spaced by their fit."""
    n_rows, count = logp.shape
    offsets = np.arange(n_rows)[:, None]
    wanted = offsets + (np.arange(_RESAMPLED) + 0.5) / _RESAMPLED
    drawn = np.searchsorted((weights.cumsum(1) + offsets).ravel(), wanted) - count * offsets
    drawn = np.clip(drawn, 0, count - 1)
    order, step = np.take_along_axis(logp, drawn, 1).argsort(1), _RESAMPLED // _KEPT
    return np.take_along_axis(drawn, order[:, step // 2 :: step], 1)


def _score(below: Array, above: Array) -> Array:
    """From the log mass on both sides. The smaller one has the digits."""
    return np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above))


def _mixed(logs: Array) -> Array:
    return np.asarray(special.logsumexp(logs, -1) - np.log(logs.shape[-1]))


def _log_masses(members: Members, y: Array) -> Array:
    """Of the members' mixture below each outcome, at it, and above it: (3, rows)."""
    family, nil = members.family, np.full(len(y), -np.inf)
    if isinstance(family, Normal):
        mu, half_tau, _ = (each[:, 0] for each in members.params)
        z = (family.on_normal_scale(y)[0] - mu) * np.sqrt(2 * half_tau)
        return np.stack([_mixed(special.log_ndtr(z)), nil, _mixed(special.log_ndtr(-z))])
    if family.of_classes:
        logs = _mixed(family.class_log_probabilities(members.params)[:, :, 0])
        sides = np.sign(np.arange(len(logs))[:, None] - y[:, 0])
        return special.logsumexp([np.where(sides == k, logs, -np.inf) for k in (-1, 0, 1)], 1)
    y = wrapped(y) if family.circular else y
    has_mass = family.discrete or (survey(members).atoms == y).any(1)
    at = np.where(has_mass, _mixed(members.logp(slice(None), y))[:, 0], nil)
    below, above = _integrated(members, y, np.exp(at))
    return np.stack([_log_tail(members, y, below, -1), at, _log_tail(members, y, above, 1)])


def _integrated(members: Members, y: Array, at: Array) -> tuple[Array, Array]:
    """The mass below and above. A circle is cut opposite the mean direction."""
    if not members.family.circular:
        below = _mass_below(members, y)[:, 0]
        return below, 1 - below - at
    grid = np.tile(np.linspace(-np.pi, np.pi, 256, endpoint=False), (len(y), 1))
    density = special.softmax(_mixed(members.logp(slice(None), grid)), 1)
    cut = np.angle(-(density * np.exp(1j * grid)).sum(1, keepdims=True))
    below = np.diff(_mass_below(members, np.hstack([cut, y])))[:, 0] % 1
    return below, 1 - below


def _mass_below(members: Members, points: Array) -> Array:
    """No panel spans an anchor, so each lies wholly on one side of each point."""
    masses = np.empty(points.shape)
    for part in integrate(members, linear=True, extra_anchors=points):
        rule, own = part.rule, points[part.rows][part.rule.panels.row]
        middle = rule.y.mean(1, keepdims=True)
        for k in range(points.shape[1]):
            found = rule.total(middle < own[:, [k]])
            masses[part.rows[rule.converged], k] = found[rule.converged]
    return masses


def _log_tail(members: Members, y: Array, mass: Array, side: int) -> Array:
    """Far out, the tail is summed in logs, at distances from the outcome that grow evenly."""
    logs, far = np.log(mass), np.flatnonzero(~(mass > _FAR))
    if not far.size:
        return logs
    if members.family.discrete:
        distances = np.unique(np.round(np.exp(_LADDER[_LADDER >= 0])))[None]
    else:
        distances = np.exp(_LADDER) * np.where(y[far] == 0, 1, np.abs(y[far]))
    density = _mixed(members.logp(far, y[far] + side * distances))
    summed = special.logsumexp(density + np.log(np.gradient(distances, axis=1)), 1)
    logs[far] = np.minimum(summed, np.log(2 * _FAR))
    return logs
