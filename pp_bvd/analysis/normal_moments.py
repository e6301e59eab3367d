"""The commonest job, a Normal in sample with a scale that rows share, in three passes.

Every sum that it needs is linear in the members' means and their squares. So matrix products give
them, and neither the log-likelihood nor the divergences are ever built.
"""

import numpy as np

from pp_bvd.ensembles.agreement import probe, projections_agree
from pp_bvd.ensembles.blocks import Block, Tally
from pp_bvd.pooling.special import gap


def tally_normal(block: Block, n_members: int) -> Tally | None:
    """None leaves the block to the general path, which also reports whatever is wrong."""
    mu, half_tau, peak = (each[:, 0] for each in block["params"])
    if len(half_tau) > 1 or mu.shape != (len(block["rows"][0]), n_members):
        return None
    half_tau, peak = (np.broadcast_to(each[0], n_members) for each in (half_tau, peak))
    # Measured from one member, the squares cancel no more than a digit or two.
    offsets = mu - mu[:, :1]
    squares = np.square(offsets)
    target = block["y"][0][:, 0, 0] - mu[:, 0]
    weights = np.stack([np.full(n_members, 1 / n_members), probe(n_members)], 1)
    pulls = weights * half_tau[:, None]
    first, second, total = offsets.dot(pulls), squares.dot(pulls), pulls.sum(0)
    centre = first / total
    spread = np.maximum(second - first * centre, 0)
    error, projection = (spread + total * np.square(centre - target[:, None]) - peak @ weights).T
    if not np.isfinite(error).all() or (second[:, 0] > 1e4 * spread[:, 0]).any():
        return None
    if "stored" in block and not projections_agree(-projection, block["stored"][0]):
        return None
    scales = 0.5 * gap(np.log(half_tau / total[0]))
    variance = spread[:, 0] + scales.mean()
    points = np.stack([centre[:, 0], target])
    distances = (
        np.ones(len(mu)).dot(squares)
        - (2 * points).dot(offsets)
        + np.square(points).sum(1)[:, None]
    )
    influences = half_tau * distances + len(mu) * np.stack([scales, -peak])
    none = np.zeros(())
    return Tally(
        {"variance": variance, "error": error, "bias_plus_noise": error - variance},
        dict(zip(("variance", "error"), influences, strict=True))
        | {"variance_sampling": none, "error_sampling": none},
    )
