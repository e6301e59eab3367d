"""What a model's graph says about how it may be refit."""

from collections.abc import Collection, Mapping, Sequence

import pymc as pm
from pymc.distributions.transforms import Ordered
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pp_bvd.graphs.rewriting import made_by
from pp_bvd.model.families import components, is_circular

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


def _value_inputs(var: Variable) -> Sequence[Variable]:
    """A variable's inputs, unless it reads only their shape."""
    return () if not var.owner or made_by(var, Shape | Shape_i) else var.owner.inputs


def parents(outputs: Sequence[Variable], among: Collection[Variable]) -> set[Variable]:
    """The nearest variables ``among`` these on whose values ``outputs`` depend."""
    return {
        v for v in walk(outputs, lambda v: () if v in among else _value_inputs(v)) if v in among
    }


def parameters_of(rv: Variable, model: pm.Model) -> list[Variable]:
    """The inputs of a distribution, and of its components, that depend on free variables."""
    found = []
    for var in rv.owner.inputs:
        if var not in model.basic_RVs and var.owner and isinstance(var.owner.op, MeasurableOp):
            found += parameters_of(var, model)
        elif hasattr(var.type, "dtype") and parents([var], model.free_RVs):
            inner = [
                x for x in ancestors([var], blockers=model.basic_RVs) if x not in model.basic_RVs
            ]
            unnamed = any(x.owner and isinstance(x.owner.op, RandomVariable) for x in inner)
            found += parameters_of(var, model) if unnamed else [var]
    return found


def location_of(prior: Variable) -> Variable | None:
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


def is_unbounded(model: pm.Model, var: Variable) -> bool:
    """Whether its transform, if it has one, is linear."""
    transform = model.rvs_to_transforms.get(var)
    return transform is None or transform.name == "zerosum"


def is_real(model: pm.Model, var: Variable) -> bool:
    transform = model.rvs_to_transforms.get(var)
    return is_unbounded(model, var) or isinstance(transform, Ordered)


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


def angles(model: pm.Model) -> list[str]:
    """The variables that lie on the circle: by their prior, or as a von Mises direction."""
    found, named = set(), {*model.free_RVs, *model.deterministics}
    moves = (DimShuffle, ViewOp, Subtensor, AdvancedSubtensor)
    for rv in filter(is_circular, model.basic_RVs):
        parts = components(rv) if isinstance(rv.owner.op, pm.Mixture.rv_type) else [rv]
        directions = [each.owner.inputs[-2] for each in parts]
        behind = walk(
            directions,
            lambda x: x.owner.inputs[:1] if x.owner and isinstance(x.owner.op, moves) else (),
        )
        found |= named & {rv, *behind}
    return sorted(var.name for var in found)
