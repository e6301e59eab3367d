"""A symmetric density cannot tell a mean from its image about the outcome. Other things can."""

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.io.traces import group
from pp_bvd.sources.recovery.evidence import Evidence
from pp_bvd.sources.recovery.spans import Span
from pp_bvd.sources.stored import read_by_row

# How many standard errors from its outcome a row's predictive draws must lie to tell the side.
_SURE = 4


def settle_sides(evidence: Evidence, span: Span, coefficients: Array, y: Array) -> bool:
    """Turn each row's predictor to its true side of ``y``, in place. False if any is unsure."""
    # Without an offset the true predictor has no constant term, and its image has 2y.
    constants = np.abs([coefficients[:, 0], 2 * y - coefficients[:, 0]])
    small = (1e-6 + 100 * evidence.rounding) * np.abs(y).mean()
    flip, plain = constants[1] < constants[0], (constants.min(0) < small).all()
    # An outcome of zero is its own image; there the predictor must follow the other rows'.
    unclear = constants.max(0) < 10 * small if plain else np.ones(len(y), bool)
    _reflect(coefficients, y, flip & ~unclear)
    if follow_the_others(coefficients, y, unclear):
        return True
    lines = np.flatnonzero(unclear)
    votes = _predictive_votes(evidence, span, coefficients, y, lines)
    _reflect(coefficients, y, lines[votes < 0])
    return bool((np.abs(votes) > _SURE).all())


def follow_the_others(coefficients: Array, y: Array, unclear: Array) -> bool:
    """Turn the unclear rows to agree with the others about an effect that they share, if any."""
    if unclear.all() or not unclear.any():
        return not unclear.any()
    others = coefficients[~unclear, 1:]
    top = np.take_along_axis(others, np.abs(others).argmax(0)[None], 0)
    # An intercept or a group's effect has one coefficient in all the rows that have it.
    shared = (np.fmin(np.abs(others / top), np.abs(others / top - 1)) < 0.01).all(0)
    ratios = (coefficients[unclear, 1:] / top)[:, shared]
    same, opposite = ((np.abs(ratios - sign) < 0.02).any(1) for sign in (1, -1))
    if (same == opposite).any():
        return False
    _reflect(coefficients, y, np.flatnonzero(unclear)[opposite])
    return True


def _reflect(coefficients: Array, y: Array, rows: Array) -> None:
    coefficients[rows] *= -1
    coefficients[rows, 0] += 2 * y[rows]


def _predictive_votes(
    evidence: Evidence, span: Span, coefficients: Array, y: Array, lines: Array
) -> Array:
    """How surely each draw's simulated outcome lies on the side where its predictor is."""
    ensemble = evidence.observations
    simulated = group(evidence.tree, "posterior_predictive").get(ensemble.var_name)
    if simulated is None:
        return np.zeros(len(lines))
    try:
        outcomes = read_by_row(simulated, ensemble.draws, ensemble.rows)
    except ValueError:
        # They are for other rows or draws.
        return np.zeros(len(lines))
    predictor, votes = span.predictor(coefficients), []
    for part in np.array_split(lines, 1 + len(lines) // 1000):
        ours = evidence.at(predictor, part) - y[part, None]
        theirs = np.sign(evidence.at(outcomes, part) - evidence.y[part, None])
        votes.append(np.vecdot(ours, theirs) / np.linalg.norm(ours, axis=1))
    return np.concatenate(votes)
