"""Split the loss of all rows."""

from functools import partial

import numpy as np

from pp_bvd.arrays import Array, Params
from pp_bvd.arrays.averages import average, of_rows, uniform
from pp_bvd.families.family import FOR_INTEGRALS, Family
from pp_bvd.families.sampled import Sampled
from pp_bvd.integrate.pool import IntegrationError
from pp_bvd.scoring.block import Block, refuse_nan
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.scoring.kinds import SPLITS, Split, means_of, squared_distance
from pp_bvd.scoring.plan import Plan


def split_loss(plan: Plan, kind: str = "log", rows: Array | None = None) -> Split:
    record, family, truth = plan.ensemble.record, plan.ensemble.family, plan.truth
    nest = record.draws_each if record and record.nested and kind in ("log", "squared") else 0
    by_formula = truth is None or (kind == "log" and type(truth.family) is type(family))
    size = None if by_formula else FOR_INTEGRALS
    return plan.run(partial(_split_block, kind, nest), Split.join, rows=rows, size=size)


def _split_block(kind: str, nest: int, block: Block) -> Split:
    """``nest`` is the number of draws in each refit, if the members are draws inside refits."""
    split = SPLITS[kind](block)
    terms = split.terms
    if "bias" in terms and kind != "zero_one":
        terms["bias"] = terms["bias"].with_values(np.maximum(terms["bias"].pointwise, 0))
    if nest:
        terms["variance_within"] = _within(kind, nest, block)
        between = terms["variance"] - terms["variance_within"]
        terms["variance_between"] = between.with_values(np.maximum(between.pointwise, 0))
    for name in ("variance", "error"):
        if name in terms:
            # A total skips NaN, so it would pass for a loss of zero.
            refuse_nan([terms[name].pointwise[:, None, None]], f"The {name} is")
    return Split(terms, block.diagnostics | split.extras)


def _within(kind: str, nest: int, block: Block) -> Estimate:
    """Each refit's own variance: its draws are the members of a row of their own."""
    members = block.members
    shares = np.broadcast_to(block.weights, (block.n_rows, 1, members.count))[..., ::nest]
    within = np.zeros(shares.shape)
    for refit in range(shares.shape[-1]):
        rows = np.flatnonzero(shares[:, 0, refit])
        if not rows.size:
            continue
        own = slice(refit * nest, (refit + 1) * nest)
        if isinstance(members.family, Sampled):
            # The outcomes were drawn from members of all refits, which must still be scored.
            params, weights = members.params, np.zeros((1, 1, members.count))
            weights[..., own] = 1 / nest
        else:
            params = [x[..., own] if x.shape[-1] > 1 else x for x in members.params]
            weights = uniform(nest)
        params = [of_rows(x, rows) for x in params]
        try:
            within[rows, 0, refit] = _variance(kind, members.family, params, weights)[:, 0, 0]
        except IntegrationError as error:
            raise IntegrationError(rows[error.rows], error.masses) from None
    return block.mean(np.repeat(within, nest, -1))


def _variance(kind: str, family: Family, params: Params, weights: Array) -> Array:
    if kind == "log":
        return family.pool(params, weights).variance
    means = means_of(family, params, weights)
    return average(squared_distance(means, average(means, weights)), weights)
