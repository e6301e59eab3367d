"""Check recomputed log-likelihoods against the trace's own."""

from functools import cache

import numpy as np

from pp_bvd.arrays import Array, Params
from pp_bvd.families.family import Family

# PyMC's own densities are off by up to 3e-6 in far tails.
_TOLERANCE = 1e-6
# Below this, PyMC's probabilities may have rounded to zero.
_UNDERFLOW = -30


def projections_agree(ours: Array, stored: Array) -> bool:
    """Compare each row's product with ``probe``. That reads the group once and copies nothing."""
    # Unlike `@` with a small result, `einsum` and `dot` let other threads run meanwhile.
    theirs = np.einsum("rs,s->r", stored[:, 0], probe(stored.shape[-1]))
    return bool((np.abs(ours - theirs) < 1e-7 * (1 + np.abs(theirs))).all())


@cache
def probe(n_members: int) -> Array:
    """Random weights, so that draws in the wrong order do not pass."""
    return np.random.default_rng(0).uniform(0.5, 1.5, n_members) / n_members


def disagreement(
    logp: Array, stored: Array, family: Family, params: Params, y: Array, rounding: float
) -> Array:
    """For each row, the largest gap that rounding cannot explain, or zero."""
    gap = np.abs(logp - stored)
    gap[np.broadcast_to(np.isneginf(stored) | (logp == stored), gap.shape)] = 0
    gap = np.nan_to_num(gap, nan=np.inf, posinf=np.inf)
    allowed = (_TOLERANCE + 4 * rounding) * (1 + np.abs(np.nan_to_num(stored, neginf=0, posinf=0)))
    if family.discrete:
        # A probability found as a difference, such as 1 - p, has only absolute accuracy.
        allowed = allowed + (1e-15 + rounding) * np.exp(-np.fmax(stored, logp).clip(-700))
    if (gap > allowed).any():
        allowed = allowed + _sensitivity(family, params, y, logp, max(rounding, 1e-14))
    return np.where((gap <= allowed) | (gap == 0), 0, gap).max((-2, -1))


def _sensitivity(family: Family, params: Params, y: Array, logp: Array, rounding: float) -> Array:
    """How far the log-likelihood moves when the stored parameters move within their rounding."""
    total = np.zeros(logp.shape)
    for k, each in enumerate(params):
        if each.shape[-1] > 1 and each.dtype.kind == "f":
            moved = [*params[:k], each * (1 + rounding), *params[k + 1 :]]
            total = total + 8 * np.nan_to_num(np.abs(family.logp(moved, y) - logp), posinf=0)
    if family.discrete:
        # Large counts enter through differences of gammaln.
        total = total + 4 * rounding * np.abs(y * np.log1p(np.abs(y))).reshape(
            -1, *y.shape[-3:]
        ).sum(0)
    return total


def with_impossible(logp: Array, stored: Array) -> Array:
    """Where the trace calls an outcome impossible, it is, unless that is only underflow."""
    return np.where(np.isneginf(stored) & (logp > _UNDERFLOW), -np.inf, logp)
