"""Check priors that are to stand in for a model's own."""

import difflib
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pp_bvd.arguments import listed
from pp_bvd.model.structure import parents
from pp_bvd.model.variables import evaluate, has_dims, shape_of


def free_variable(model: pm.Model, name: Any) -> Any:
    """By its name, or as the variable itself."""
    free = {rv.name: rv for rv in model.free_RVs}
    name = getattr(name, "name", name)
    if name in free:
        return free[name]
    if name in [each.name for each in model.deterministics]:
        behind = sorted(rv.name for rv in parents([model[name]], model.free_RVs))
        raise ValueError(
            f"{name!r} is not a free variable of the model, but is computed from {listed(behind)}. "
            "Name one of those, or pass a whole model with that prior as the candidate."
        )
    close = difflib.get_close_matches(str(name), free, 1)
    hint = f" Did you mean {close[0]!r}?" if close and name not in model.named_vars else ""
    raise ValueError(
        f"{name!r} is not a free variable of the model, which has {listed(free, 30)}.{hint}"
    )


def check_replacement(model: pm.Model, rv: Variable, prior: Variable) -> None:
    """It has to cover the variable's shape and support, so that the rest of the model stands."""
    owner = getattr(prior, "owner", None)
    if owner is None or not isinstance(owner.op, MeasurableOp) or prior in model.basic_RVs:
        raise TypeError(
            f"The prior for {rv.name!r} must be a distribution made with `.dist()`, such as "
            f"pm.Laplace.dist(0, 1) or pm.Flat.dist(), not {prior!r}."
        )
    behind = ancestors(owner.inputs, blockers=model.basic_RVs)
    unnamed = [v for v in behind if v.owner and isinstance(v.owner.op, MeasurableOp)]
    # A mixture's components are direct inputs, and are part of its density.
    if any(v not in model.free_RVs and v not in owner.inputs for v in unnamed) or (
        hasattr(owner.op, "rng_fn") and any(v not in model.free_RVs for v in unnamed)
    ):
        raise ValueError(
            f"The prior for {rv.name!r} has random parameters of its own. Build that hierarchy as "
            "a whole model, and pass the model as the candidate."
        )
    shape, offered = shape_of(rv), shape_of(prior)
    if len(offered) > len(shape) or any(
        n not in (1, m) for n, m in zip(offered[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"The prior for {rv.name!r} has shape {offered}, but needs {shape} or ().")
    own, new = _support(model, rv), _support(model, prior)
    if own != new:
        raise ValueError(
            f"{rv.name!r} has the support {own}, and its new prior {new}. Use a prior of the same "
            "support (pm.Truncated makes one, and pm.HalfFlat is flat above zero), or pass a "
            "whole model as the candidate."
        )


def _support(model: pm.Model, rv: Variable) -> str:
    if not rv.dtype.startswith("float"):
        return "of integers"
    transform = _default_transform(rv.owner.op, rv)
    if rv in model.free_RVs and has_dims(rv):
        transform = model.rvs_to_transforms[rv]
    if transform is None:
        return "(-inf, inf)"
    if transform.name in ("log", "logodds"):
        return "(0, inf)" if transform.name == "log" else "(0, 1)"
    if transform.name != "interval":
        return f"of a {transform.name} transform"
    ends = [transform.backward(pt.constant(end), *rv.owner.inputs) for end in (-800.0, 800.0)]
    if parents(ends, model.basic_RVs):
        return f"that other variables set for {rv.name or 'it'}"
    bounds = [np.unique(evaluate(end)) for end in ends]
    return "({}, {})".format(*(" or ".join(f"{x:g}" for x in each) for each in bounds))
