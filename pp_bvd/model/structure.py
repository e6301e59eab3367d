"""What a model's graph says about how it may be refit."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.elemwise import Elemwise

from pp_bvd.model.variables import detach

# Where the location is among an op's parameters. Learning a location harms no mode.
_LOCATIONS = {
    pm.Normal.rv_type: 0,
    pm.Laplace.rv_type: 0,
    pm.Cauchy.rv_type: 0,
    pm.Logistic.rv_type: 0,
    pm.MvNormal.rv_type: 0,
    pm.StudentT.rv_type: 1,
    pm.AsymmetricLaplace.rv_type: 2,
}
_SUMS = {"Add", "Sub", "Neg", "Cast", "Identity", "Second", "Switch", "Join", "MakeVector"}
_SUMS |= {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
_DISTRIBUTION_FUNCTIONS = {"Erf", "Erfc", "Erfcx", "GammaInc", "GammaIncC", "BetaInc", "Log1mexp"}


def _operation(var: Variable) -> str:
    op = getattr(var.owner.op, "core_op", var.owner.op)
    return type(getattr(op, "scalar_op", op)).__name__


def _value_inputs(var: Variable) -> Sequence[Variable]:
    """A variable's inputs, unless it reads only their shape."""
    return () if not var.owner or _operation(var) in ("Shape", "Shape_i") else var.owner.inputs


def parents(outputs: Sequence[Variable], among: Collection[Variable]) -> set[Variable]:
    """The nearest variables ``among`` these on whose values ``outputs`` depend."""
    return {
        v for v in walk(outputs, lambda v: () if v in among else _value_inputs(v)) if v in among
    }


def location_of(prior: Variable) -> Any:
    """The graph of a prior's location, or None if it is no location family."""
    node = prior.owner
    op = getattr(node.op, "core_op", node.op)
    if type(op) not in _LOCATIONS:
        return None
    params = node.op.dist_params(node) if op is node.op else node.inputs[-len(op.ndims_params) :]
    return params[_LOCATIONS[type(op)]]


def centred_scales(prior: Variable, free: Collection[Variable]) -> set[Variable]:
    """The free variables on which the width or shape of a prior depends."""
    inputs, location = list(prior.owner.inputs), location_of(prior)
    if location is not None:
        inputs.remove(location)
    return parents(inputs, free)


def non_centred_scales(
    model: pm.Model, outputs: list[Variable], free: Collection[Variable]
) -> dict[Variable, set[Variable]]:
    """Free variables that reach the data only as factors of others, which can absorb them.

    Each comes with the variables that it scales.
    """
    copies, tensors = detach(outputs, free)
    fresh = {tensor: var for var, tensor in tensors.items()}
    # For each value: the variables that move it, and the real-valued ones in which it is linear.
    movers: dict[Variable, set[Variable]] = {tensor: {var} for tensor, var in fresh.items()}
    linear: dict[Variable, set[Variable]] = {
        tensor: {var} for tensor, var in fresh.items() if is_real(model, var)
    }
    scaled: dict[Variable, set[Variable]] = {}
    curves = _curves(copies, fresh)
    # Values that have been spread over the rows, and variables that are slopes on columns of data.
    by_row: set[Variable] = set()
    slopes: set[Variable] = set()
    for var in (each for node in toposort(copies) for each in node.outputs):
        moving = [each for each in _value_inputs(var) if movers.get(each)]
        if not moving:
            continue
        name, op = _operation(var), var.owner.op
        movers[var] = set().union(*(movers[each] for each in moving))
        if isinstance(op, MeasurableOp) or "Softmax" in name:
            continue
        if isinstance(op, Elemwise) and name not in {"Mul", "TrueDiv", *_SUMS}:
            continue
        lines = [each for each in moving if linear.get(each)]
        if name == "TrueDiv":
            lines = [each for each in lines if each is var.owner.inputs[0]]
        linear[var] = set().union(*(linear[each] for each in lines))
        on_data = "Dot" in name and len(moving) == 1
        slopes |= linear[var] if on_data else set()
        gathers = on_data or name.startswith("AdvancedSubtensor")
        if lines and (gathers or by_row.intersection(lines)):
            by_row.add(var)
        if name in _SUMS or not lines:
            continue
        base = max(lines, key=lambda each: max(rv.ndim for rv in linear[each]))
        for factor in moving:
            # Coefficients times a curve are a nonlinear regression, not scaled effects.
            if any(rv.ndim for rv in linear[base]) or all(factor.type.broadcastable):
                shared = isinstance(op, Elemwise) and any(base.type.broadcastable)
                shapes = curves[factor] if shared or base in by_row else set()
                # Nor are the weights of a hidden layer a scale.
                shapes = shapes | slopes if "Dot" in name else shapes
                for scale in movers[factor] - movers[base] - shapes:
                    scaled.setdefault(scale, set()).update(linear[base])
                    movers[var].discard(scale)
    direct = set().union(*(movers.get(each, set()) for each in copies))
    return {scale: effects for scale, effects in scaled.items() if scale not in direct}


def _curves(
    outputs: list[Variable], inputs: Mapping[Variable, Variable]
) -> dict[Variable, set[Variable]]:
    """For each value, the variables that shape it along an array of data, as k does exp(k * t)."""
    movers = defaultdict(set, {tensor: {var} for tensor, var in inputs.items()})
    mixed: dict[Variable, set[Variable]] = defaultdict(set)
    curves: dict[Variable, set[Variable]] = defaultdict(set)
    for var in (each for node in toposort(outputs) for each in node.outputs):
        args = _value_inputs(var)
        for found in (movers, mixed, curves):
            found[var] = set().union(*(found[each] for each in args))
        if isinstance(var.owner.op, Elemwise):
            if any(not movers[each] and not all(each.type.broadcastable) for each in args):
                mixed[var] = set(movers[var])
            if _operation(var) not in ("Mul", "TrueDiv", "Neg", "Cast", "Identity", "Second"):
                curves[var] |= mixed[var]
    return curves


def is_real(model: pm.Model, var: Variable) -> bool:
    transform = model.rvs_to_transforms.get(var)
    return transform is None or transform.name in ("zerosum", "ordered")


def needed(model: pm.Model, priors: Mapping[Variable, Variable]) -> list[Variable]:
    """The free variables on which the data depend. The others integrate out exactly."""
    among = set(model.basic_RVs)
    inputs = [each for rv in model.observed_RVs for each in rv.owner.inputs]
    found = parents([*inputs, *model.potentials], among)
    while (
        more := parents([i for rv in found for i in priors.get(rv, rv).owner.inputs], among) - found
    ):
        found |= more
    return [rv for rv in model.free_RVs if rv in found]


def may_hold_data(model: pm.Model, potential: Variable) -> bool:
    """Data show as an array, or as the distribution function of a censored term."""
    for var in ancestors([potential], blockers=model.basic_RVs):
        if var in model.observed_RVs:
            return True
        if var.owner and var not in model.free_RVs and _operation(var) in _DISTRIBUTION_FUNCTIONS:
            return True
        if isinstance(var, Constant | SharedVariable) and hasattr(var.type, "shape"):
            value = var.data if isinstance(var, Constant) else var.get_value(borrow=True)
            if np.prod(np.shape(value)) > 1:
                return True
    return False
