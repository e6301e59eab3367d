"""Give a series one row for each step, scored given the observed steps before it."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pp_bvd.arrays import Array
from pp_bvd.graphs.rewriting import as_float, building, constant
from pp_bvd.model.families import closed_form_of


@dataclass(frozen=True)
class Steps:
    # A distribution with the shape of the series.
    rv: Variable
    # The log density of each step.
    logp: Variable
    # How many first steps ``rv`` does not describe, since their distribution is of another family.
    n_given: int
    # The axis of time, counted from the end.
    axis: int = -1

    def given(self, shape: tuple[int, ...]) -> Array:
        """A mask of those first steps among the rows."""
        return np.indices(shape[: len(shape) + self.axis + 1])[-1] < self.n_given


@building()
def steps_of(rv: Variable, y: Variable) -> Steps | None:
    """For PyMC's series, of which ``y`` is the observed value. None for anything else."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if isinstance(op, AutoRegressiveRV):
        rho, sigma, first = inputs[:3]
        order, constant = op.ar_order, int(op.constant_term)
        lags = (rho[..., constant + k, None] * y[..., order - k - 1 : -k - 1] for k in range(order))
        mean = sum(lags, rho[..., :1] if constant else 0)
        return _normal_steps(y, first, order, mean, sigma[..., None], time_axis=-1)
    if isinstance(op, EulerMaruyamaRV):
        first, _, *params, _ = inputs
        drift, spread = op.sde_fn(y[..., :-1], *(each[..., None] for each in params))
        return _normal_steps(
            y,
            first,
            1,
            y[..., :-1] + op.dt * drift,
            pt.sqrt(as_float(pt.as_tensor(op.dt))) * spread,
        )
    if isinstance(op, GARCH11RV):
        return _garch(y, *inputs[:4])
    return _random_walk(y, *inputs[:2]) if isinstance(op, RandomWalkRV) else None


def _normal_steps(
    y: Variable,
    first: Variable,
    count: int,
    mean: Variable,
    sigma: Variable,
    time_axis: int | None = None,
) -> Steps | None:
    """``first`` is the distribution of ``count`` steps, along its ``time_axis`` if any."""
    if first.owner.op.ndim_supp:
        return None
    start, later = y[..., :count], y[..., count:]

    def of_start(x: Variable) -> Variable:
        x = (
            pt.shape_padright(x)
            if time_axis is None
            else pt.moveaxis(pt.atleast_1d(x), time_axis, -1)
        )
        return pt.broadcast_to(x, start.shape)

    value = start[..., 0] if time_axis is None else pt.moveaxis(start, -1, time_axis)
    of_first = of_start(pm.logp(first, value))
    logp = pt.concatenate([of_first, pm.logp(pm.Normal.dist(mean, sigma), later)], -1)
    is_normal = closed_form_of(first) == "Normal"
    own = first.owner.op.dist_params(first.owner) if is_normal else (constant(0.0), constant(1.0))
    is_start = pt.arange(y.shape[-1]) < count
    padded = (_padded(pt.as_tensor(x), start, later) for x in (mean, sigma))
    params = (
        pt.switch(is_start, pt.concatenate([of_start(a), pt.ones_like(later)], -1), b)
        for a, b in zip(own, padded, strict=True)
    )
    return Steps(pm.Normal.dist(*params), logp, 0 if is_normal else count)


def _padded(x: Variable, start: Variable, later: Variable) -> Variable:
    """A parameter of the later steps, with ones for the first."""
    if not x.ndim or x.type.broadcastable[-1]:
        return x
    return pt.concatenate([pt.ones_like(start), pt.broadcast_to(x, later.shape)], -1)


def _garch(y: Variable, omega: Variable, alpha: Variable, beta: Variable, first: Variable) -> Steps:
    def step(last: Variable, variance: Variable, *params: Variable) -> Variable:
        return params[0] + params[1] * last**2 + params[2] * variance

    series = pt.moveaxis(y, -1, 0)
    start = pt.ones_like(series[0], dtype="float64") * first**2
    later = pytensor.scan(step, [series[:-1]], [start], [omega, alpha, beta], return_updates=False)
    rv = pm.Normal.dist(0.0, pt.sqrt(pt.moveaxis(pt.concatenate([start[None], later]), 0, -1)))
    return Steps(rv, pm.logp(rv, y), 0)


def _random_walk(y: Variable, first: Variable, innovation: Variable) -> Steps | None:
    node = innovation.owner
    if closed_form_of(innovation) == "Normal":
        drift, sigma = node.op.dist_params(node)
        # PyMC puts the steps of the innovations first.
        drift, sigma = (pt.moveaxis(x, 0, -1) for x in (drift, sigma))
        return _normal_steps(y, first, 1, y[..., :-1] + drift, sigma, time_axis=0)
    core = getattr(node.op, "ndim_supp", None)
    if (
        not isinstance(node.op, RandomVariable)
        or core != first.owner.op.ndim_supp
        or y.ndim != core + 1
    ):
        return None
    params = node.op.dist_params(node)
    if not all(x.type.broadcastable[0] for x in params):
        return None
    before = pt.concatenate([y[:1], y[:-1]])
    each = node.op.make_node(node.inputs[0], y.shape[:1], *params).default_output()
    logp = pt.concatenate([pm.logp(first, y[:1]), pm.logp(each, y - before)[1:]])
    if closed_form_of(innovation) == "MvNormal":
        return Steps(pm.MvNormal.dist(before + params[0], params[1]), logp, 1, -2)
    return Steps(each + before, logp, 1, -1 - core)
