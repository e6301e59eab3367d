"""What is left out as a whole: a row, or the rows of a group."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.arrays.readers import Held
from pp_bvd.families.family import FOR_FORMULAS
from pp_bvd.labels.alignment import is_counting
from pp_bvd.labels.rows import Rows
from pp_bvd.labels.tables import codes_of, for_each_row
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.scoring.plan import Plan
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.workers import Workers

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView


def labels_of(
    name: str, value: object, rows: Rows, view: "ModelView | None", var_name: str
) -> Array:
    """A label for each row: given as such, or as the name of a coordinate or the model's index."""
    grid = rows.grid
    if not grid.ndim:
        raise ValueError(f"The outcome is one joint observation, so it has no `{name}`.")
    if isinstance(value, str) and (value in grid.coords or value in grid.dims):
        value = grid[value]
    if isinstance(value, xr.DataArray) and set(value.dims) <= set(grid.dims):
        where = rows.locate(value, value.dims)
        return np.broadcast_to(value.values[tuple(where[dim] for dim in value.dims)], rows.count)
    if grid.ndim > 1 and not isinstance(value, str) and np.shape(np.asarray(value)) == grid.shape:
        return np.ravel(np.asarray(value))[rows.cells]
    if view is not None:
        from pp_bvd.model.rows import group_labels

        return group_labels(view, view.outcome(var_name), value, name)[rows.index[0]]
    if isinstance(value, str):
        raise ValueError(
            f"{name}={value!r} is not among the rows' coordinates: {listed(grid.coords)}. Pass a "
            "label for each row, or `model=`."
        )
    index = grid.get_index(grid.dims[0])
    return for_each_row(name, value, index, not is_counting(index))[rows.index[0]]


def groups_of(
    groups: object, ensembles: Sequence[Ensemble], view: "ModelView | None"
) -> Array | None:
    """The group of each row of the ensembles in turn, numbered from zero."""
    if groups is None:
        return None
    labels = [labels_of("groups", groups, each.rows, view, each.var_name) for each in ensembles]
    codes = codes_of("groups", np.concatenate(labels))
    if not codes.any():
        raise ValueError("`groups` has one group, and leaving it out would leave nothing.")
    return codes


def by_ensemble(values: Array, ensembles: Sequence[Ensemble]) -> list[Array]:
    return np.split(values, np.cumsum([each.rows.count for each in ensembles])[:-1])


def units_of(ensembles: Sequence[Ensemble], groups: Array | None) -> Array:
    return np.arange(sum(each.rows.count for each in ensembles)) if groups is None else groups


def shared_lines(ensembles: Sequence[Ensemble]) -> Array | None:
    """Outcomes on one dimension are of the same subjects, so errors count them together."""
    if len(ensembles) == 1:
        return None
    lines = [
        (x.rows.grid.dims, x.rows.grid.shape, cell)
        for x in ensembles
        for cell in x.rows.cells.tolist()
    ]
    return np.asarray(pd.factorize(pd.Index(lines, tupleize_cols=False))[0])


def sum_by_group(ensembles: Sequence[Ensemble], groups: Array, workers: Workers) -> Array:
    """Each group's log-likelihood, as (groups, members)."""
    total = np.zeros((groups.max() + 1, ensembles[0].draws.count))
    for ensemble, own in zip(ensembles, by_ensemble(groups, ensembles), strict=True):
        plan = Plan(ensemble, workers=workers)
        codes, sums = plan.run(_of_block, _added, size=FOR_FORMULAS, extra=[Held.by_row(own)])
        total[codes] += sums
    return total


def chunks_of(logp: Array) -> list[Array]:
    """The positions of as many groups at a time as suit the cache."""
    return np.array_split(np.arange(len(logp)), min(1 + logp.size // 2**19, len(logp)))


def _of_block(block: Block) -> tuple[Array, Array]:
    return _added([(np.broadcast_to(block.extra[0][:, 0, 0], block.n_rows), block.logp()[:, 0])])


def _added(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    groups, logp = (np.concatenate(each) for each in zip(*parts, strict=True))
    codes, which = np.unique(groups, return_inverse=True)
    return codes, sparse.csr_array((np.ones(len(which)), (which, np.arange(len(which))))) @ logp


def predictive_loss(logp: Array, weights: Array) -> Estimate:
    """Minus the log of the members' weighted mixture, for ``logp`` that is (units, members)."""
    top = np.nan_to_num(logp.max(1, keepdims=True), neginf=0)
    shares = np.subtract(logp, top, order="C")
    np.exp(shares, out=shares)
    shares *= weights
    mixture = shares.sum(1)
    if (far := mixture < 1e-280).any():
        # The draws that have weight lie far below the best one.
        logs = logp[far] + np.log(np.broadcast_to(weights, logp.shape)[far])
        top[far] = np.nan_to_num(logs.max(1, keepdims=True), neginf=0)
        shares[far] = np.exp(logs - top[far])
        mixture = shares.sum(1)
    pulls = np.broadcast_to(weights, logp.shape).sum(0) - (1 / mixture).dot(shares)
    return Estimate(-np.log(mixture) - top[:, 0], logp.shape[1] * pulls)
