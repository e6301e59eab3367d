"""What a pool's members predict, together and one by one. Rows are given by position."""

from dataclasses import fields
from functools import partial

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.decomposing.log_pool import LogPool
from pp_bvd.families.family import FOR_INTEGRALS, Family
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.pool import integrate
from pp_bvd.integrate.tabulate import Tabulated
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.plan import Columns

# Equal steps around the circle integrate a smooth density almost exactly.
_ANGLES = np.linspace(-np.pi, np.pi, 720, endpoint=False)


def is_on_new_rows(pool: LogPool) -> bool:
    return pool._plan.weighting.name == "new_data"


def is_of_posterior(pool: LogPool) -> bool:
    return isinstance(pool._plan.ensemble.origin, xr.Dataset)


def linear_quantiles(pool: LogPool, rows: Array, q: Array) -> Array:
    """Of the members' mixture, as (rows, q), for ``q`` strictly between 0 and 1."""
    rows, which = np.unique(rows, return_inverse=True)
    return pool._run(partial(_quantiles, q), rows=rows, size=FOR_INTEGRALS)["quantiles"][which]


def _quantiles(q: Array, block: Block) -> Columns:
    found = np.full((block.n_rows, len(q)), np.nan)
    for part in integrate(block.members, linear=True):
        # Inner quantiles need only the mass, so the table's other fields stay NaN.
        rule, unknown = part.rule, np.full((len(part.rows), 2), np.nan)
        rest = [unknown] * (len(fields(Tabulated)) - 3)
        table = Tabulated(rule.panels, rule.mass, part.members.family.discrete, *rest)
        ends = table.quantile(np.tile(q, (len(part.rows), 1)))
        found[part.rows[rule.converged]] = ends[rule.converged]
    return {"quantiles": found}


def fit_predictions(pool: LogPool, rows: Array, q: Array) -> Array:
    """The mean prediction of all fits and then their quantiles, as (rows, classes, 1 + q).

    A fit is one refit, or else all of the members. It predicts its mean, an angle's mean
    direction, or the probability of each of several classes. Quantiles of angles are measured
    around the mean direction.
    """
    ensemble = pool._plan.ensemble
    each = ensemble.record.draws_each if ensemble.record else ensemble.draws.count
    rows, which = np.unique(rows, return_inverse=True)
    return pool._run(partial(_predictions, each, q), rows=rows)["predictions"][which]


def _predictions(draws_each: int, q: Array, block: Block) -> Columns:
    members = block.members
    values = _member_predictions(members)
    values = np.broadcast_to(values, (len(values), block.n_rows, 1, members.count))
    fits = values.reshape(len(values), block.n_rows, -1, draws_each).mean(-1)
    centre = fits.mean(-1)
    if members.family.circular:
        fits, centre = (
            np.angle(centre)[..., None] + np.angle(fits / centre[..., None]),
            np.angle(centre),
        )
    return {"predictions": np.array([centre, *np.quantile(fits, q, axis=-1)]).T}


def _member_predictions(members: Members[Family]) -> Array:
    """With the classes first. An angle's is a complex number, so that it can be averaged."""
    family, params = members.family, members.params
    if family.circular:
        densities = (np.exp(family.logp(params, np.full((1, 1, 1), y))) for y in _ANGLES)
        return np.asarray(sum(map(np.multiply, densities, np.exp(1j * _ANGLES), strict=True)))[None]
    if family.of_classes and len(logs := family.class_log_probabilities(params)) > 2:
        return np.exp(logs)
    return family.mean(params)[None]
