"""Take what is needed out of a PyMC model, without changing it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from pp_bvd.expressions import Array
from pp_bvd.graphs.distributions import Distribution, Input
from pp_bvd.graphs.lowering import Lowering
from pp_bvd.graphs.operations import rewritten


def outcome_names(model: pm.Model) -> dict[str, Any]:
    """The observed variables, under the names that the user gave them."""
    names = {}
    for rv in model.observed_RVs:
        original = rv.name.removesuffix("_observed")
        names[original if f"{original}_unobserved" in model.named_vars else rv.name] = rv
    return names


def refuse_minibatches(rv: Any) -> None:
    if isinstance(rv.owner.op, MinibatchRandomVariable):
        raise ValueError(
            f"{rv.name!r} has `total_size`, which scales its log density so that it no longer "
            "integrates to one. Pass a model that observes all rows, without `total_size`; "
            "the same trace fits it."
        )


def has_dims(var: Any) -> bool:
    return type(var.type).__name__ == "XTensorType"


def detach(outputs: list[Any], inputs: Mapping[Any, Input]) -> tuple[list[Any], dict[Any, Input]]:
    """Copy a graph onto fresh tensor inputs, so that no rewrite can reach the user's model."""
    replacements, fresh = {}, {}
    for var, given in inputs.items():
        tensor = pt.TensorType(var.dtype, var.type.shape)(var.name)
        replacements[var] = tensor
        if has_dims(var):
            # Importing this warns on PyMC 5, unless the user has done so already.
            from pytensor.xtensor.basic import xtensor_from_tensor

            replacements[var] = xtensor_from_tensor(tensor, var.type.dims)
        fresh[tensor] = given
    copies = clone_replace(outputs, replacements, rebuild_strict=False)
    if any(map(has_dims, ancestors(copies))):
        plain = [var.values if has_dims(var) else var for var in copies]
        copies = rewritten(plain, "lower_xtensor")
    return copies, fresh


def evaluate(var: Any, values: Mapping[Any, Array]) -> Array:
    """The value of a variable that is not random, given those of some of its inputs."""
    used = set(ancestors([var], blockers=values))
    inputs = {each: Input.fixed(value) for each, value in values.items() if each in used}
    (copy,), fresh = detach([var], inputs)
    return Lowering({each: given.source for each, given in fresh.items()})(copy).fixed


def data_variables(model: pm.Model) -> dict[str, Any]:
    """The shared variable behind each ``pm.Data``."""
    return {var.name: _shared_behind(var)[0] for var in model.data_vars if _shared_behind(var)}


def _shared_behind(*outputs: Any) -> list[Any]:
    return [var for var in ancestors(outputs) if isinstance(var, SharedVariable)]


def target_variables(model: pm.Model, rv: Any) -> list[Any]:
    """The ``pm.Data`` from which the observed values come."""
    return _shared_behind(model.rvs_to_values[rv])


def observed_values(model: pm.Model, rv: Any, data: Mapping[Any, Array]) -> Array:
    return evaluate(model.rvs_to_values[rv], data)


def values_with_gaps(model: pm.Model, rv: Any) -> Array | None:
    """If ``rv`` is the observed part of a variable: the whole, with NaN where it is missing."""
    original = rv.name.removesuffix("_observed")
    if f"{original}_unobserved" not in model.named_vars:
        return None
    # The observed part is the last thing written into the whole, at a mask.
    node = model[original].owner
    while "IncSubtensor" not in type(node.op).__name__:
        node = node.inputs[0].owner
    mask = evaluate(node.inputs[2], {})
    observed = observed_values(model, rv, {})
    whole = np.full((*mask.shape, *observed.shape[1:]), np.nan)
    whole[mask] = observed
    return whole


def is_partial(rv: Any) -> bool:
    """Whether PyMC kept the whole distribution, and masks its draws instead of its parameters."""
    return isinstance(rv.owner.op, PartialObservedRV)


def censored_by_outcome(distribution: Distribution, observed: Array) -> bool:
    """Whether censored rows have bounds of their own, and the others only a stand-in.

    That is one number, or the outcome itself, shifted or stretched.
    """
    node = distribution.rv.owner
    if not isinstance(node.op, pm.Censored.rv_type):
        return False
    lower = Lowering({var: each.source for var, each in distribution.inputs.items()})
    for bound in map(lower, node.inputs[1:]):
        if not bound.varies:
            values = np.broadcast_to(bound.fixed, observed.shape)
            free = values != observed
            if len(np.unique(values)) > 1 and _is_affine(observed[free], values[free]):
                return True
    return False


def _is_affine(x: Array, y: Array) -> bool:
    if len(np.unique(y)) <= 1:
        return True
    if len(np.unique(x)) < 3 or not np.isfinite([x, y]).all():
        return False
    return bool(np.allclose(np.polyval(np.polyfit(x, y, 1), x), y, rtol=1e-9, atol=0))


def distribution_of(
    model: pm.Model,
    rv: Any,
    read: Callable[[Any], Input],
    n_members: int,
    data: Mapping[Any, Array],
    stand_ins: Collection[Any] = (),
) -> Distribution:
    """``read`` supplies free variables and ``stand_ins``, and ``data`` replaces ``pm.Data``."""
    refuse_minibatches(rv)
    if is_partial(rv):
        rv = rv.owner.inputs[0]
    drawn = {*model.free_RVs, *stand_ins} - {rv}
    given = {*model.observed_RVs} - {rv}
    inputs = {}
    for var in ancestors([rv], blockers=drawn | given):
        if var in drawn:
            inputs[var] = read(var)
        elif var in given:
            inputs[var] = Input.fixed(observed_values(model, var, data))
        elif var in data:
            inputs[var] = Input.fixed(data[var])
    (copy,), fresh = detach([rv], inputs)
    while isinstance(copy.owner.op, DimShuffle) and list(copy.owner.op.new_order) == list(
        range(copy.owner.inputs[0].ndim)
    ):
        copy = copy.owner.inputs[0]
    return Distribution(copy, fresh, n_members)


def stored_stand_ins(
    model: pm.Model, stored: Collection[Any], changed: Collection[Any]
) -> list[Any]:
    """Stored Deterministics that can take the place of free variables that were not stored."""
    lost = {rv for rv in model.free_RVs if rv.name not in stored}
    found: list[Any] = []
    for var in model.deterministics if lost else ():
        # The earliest will do. A later one, such as a stored mean, may be for other rows.
        behind = set(ancestors([var], blockers=[*model.free_RVs, *found]))
        if var.name in stored and lost & behind and not behind.intersection(changed):
            found.append(var)
    return found


def arrays_of_length(model: pm.Model, rv: Any, length: int, replaced: Collection[Any]) -> list[str]:
    """Describe the arrays behind ``rv`` that have an axis of this length."""
    found = []
    blockers = {*model.free_RVs, *model.observed_RVs} - {rv}
    skipped = {*replaced, *ancestors([model.rvs_to_values[rv]])}
    for var in ancestors([rv], blockers=blockers):
        if var in skipped or not hasattr(var.type, "shape"):
            continue
        if isinstance(var, Constant | SharedVariable):
            value = np.asarray(var.data if isinstance(var, Constant) else var.get_value())
            if length in value.shape:
                start = np.array2string(value.ravel()[:3], precision=3)[:-1]
                unnamed = f"a fixed array of shape {value.shape} that starts {start} ...]"
                found.append(f"{var.name!r} of shape {value.shape}" if var.name else unnamed)
        elif var in blockers and length in var.type.shape:
            found.append(f"the variable {var.name!r}")
    return found


def free_behind(model: pm.Model, rv: Any, known: Collection[Any]) -> list[str]:
    """The free variables that ``rv`` needs, beyond those named in ``known``."""
    stops = {*model.basic_RVs, *stored_stand_ins(model, known, ())} - {rv}
    behind = set(ancestors([rv], blockers=stops)) - {rv}
    return [var.name for var in model.free_RVs if var in behind and var.name not in known]


def dim_length(model: pm.Model, dim: Any) -> int:
    return int(evaluate(model.dim_lengths[dim], {}))


def data_names(model: pm.Model, rv: Any) -> list[str]:
    """The ``pm.Data`` on which the parameters or the observed values of ``rv`` depend."""
    behind = _shared_behind(rv, model.rvs_to_values[rv])
    return [name for name, var in data_variables(model).items() if var in behind]


def outcomes_behind(model: pm.Model, rv: Any) -> list[Any]:
    """``rv``, and the other observed variables on which its parameters depend."""
    return [var for var in ancestors([rv]) if var in model.observed_RVs]


def shape_of(model: pm.Model, var: Any) -> tuple[int, ...]:
    if None not in var.type.shape:
        return tuple(var.type.shape)
    (copy,), _ = detach([var], {})
    return tuple(Lowering({})(copy).shape)
