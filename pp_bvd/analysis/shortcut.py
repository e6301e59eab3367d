"""The commonest job, the log loss in sample, from a family's expansion.

Every sum that it needs is linear in two arrays. So matrix products give them, and neither the
log-likelihood nor the divergences are ever built.
"""

import numpy as np

from pp_bvd.ensembles.agreement import probe, projections_agree
from pp_bvd.ensembles.blocks import Block, Tally
from pp_bvd.expressions import Array
from pp_bvd.pooling.closed_forms import ClosedForm

# How many times larger than their sum the terms of a variance may be.
_CANCELLATION = 1e4


def tally_expanded(family: ClosedForm, block: Block, n_members: int) -> Tally | None:
    """None leaves the block to the general path, which also reports whatever is wrong."""
    params, y = block["params"], block["y"][0]
    n_rows = len(block["rows"][0])
    if family.event_ndim or not any(each.shape == (n_rows, 1, n_members) for each in params):
        return None
    if (found := family.expand(params, y)) is None:
        return None
    scale = np.broadcast_to(found.scale, n_members)
    weights = np.stack([np.full(n_members, 1 / n_members), probe(n_members)])
    pulls = weights * scale
    sums = [_products(pulls, each.T).T for each in (found.step, found.bend)]
    moments = np.stack([np.broadcast_to(pulls.sum(1), (n_rows, 2)), *sums])
    factors, totals, extras = {}, {}, {}
    for name, term in (("variance", found.divergence), ("error", found.loss)):
        factors[name] = np.array([np.broadcast_to(np.ravel(x), n_rows) for x in term.factors])
        extras[name] = np.broadcast_to(term.by_member, n_members)
        totals[name] = (factors[name][..., None] * moments).sum(0) + weights @ extras[name]
        totals[name] += np.reshape(term.by_row, (-1, 1)) * weights.sum(1)
    variance, (error, projection) = totals["variance"][:, 0], totals["error"].T
    size = np.abs(factors["variance"] * moments[..., 0]).sum(0)
    if not (np.isfinite(error).all() and (size <= _CANCELLATION * variance).all()):
        return None
    if "stored" in block and not projections_agree(-projection, block["stored"][0]):
        return None
    level, slope, curve = np.stack(list(factors.values()), 1)
    influences = _products(slope, found.step) + _products(curve, found.bend)
    influences = scale * (influences + level.sum(1)[:, None])
    members = {name: x + n_rows * extras[name] for name, x in zip(factors, influences, strict=True)}
    return Tally(
        {"variance": variance, "error": error, "bias_plus_noise": error - variance},
        members | {f"{name}_sampling": np.zeros(()) for name in factors},
    )


def _products(few: Array, matrix: Array) -> Array:
    """``few @ matrix``. One vector at a time is twice as fast, since BLAS then copies nothing."""
    return np.stack([each.dot(matrix) for each in np.ascontiguousarray(few)])
