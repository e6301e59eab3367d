"""Take what is needed out of a PyMC model's graph, without changing it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pytensor import scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType

from pp_bvd.arrays import Array
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.lengths import of_any_length
from pp_bvd.graphs.rewriting import (
    building,
    constant,
    is_dense,
    made_by,
    rewritten,
)
from pp_bvd.graphs.simplify import Simplifier

_KEEP_FRACTIONS = ps.Add | ps.Sub | ps.Mul | DimShuffle | ViewOp | SpecifyShape


def has_dims(var: Variable) -> bool:
    return isinstance(var.type, XTensorType)


@building()
def detach(
    outputs: Sequence[Variable], inputs: Iterable[Variable]
) -> tuple[list[Variable], dict[Variable, Variable]]:
    """Copy a graph onto fresh tensor inputs, so that no rewrite can reach the user's model.

    Each of ``inputs`` comes back with its fresh one. A minibatch becomes all of its rows.
    """
    fresh = {var: pt.TensorType(var.dtype, var.type.shape)(var.name) for var in inputs}
    replacements = dict(fresh)
    for var, tensor in fresh.items():
        if has_dims(var):
            replacements[var] = xtensor_from_tensor(tensor, var.type.dims)
    copies = clone_replace(list(outputs), replacements, rebuild_strict=False)
    behind = list(ancestors(copies))
    if batches := [var for var in behind if made_by(var, MinibatchOp) and is_dense(var)]:
        whole = {var: var.owner.inputs[var.index] for var in batches}
        copies = of_any_length(copies, whole)
    if any(map(has_dims, behind)):
        copies = rewritten(
            [var.values if has_dims(var) else var for var in copies], "lower_xtensor"
        )
    return copies, fresh


@building()
def evaluate(var: Variable, values: Mapping[Variable, Array] | None = None) -> Array:
    """The value of a variable that is not random, given those of some of its inputs."""
    used = [each for each in ancestors([var], blockers=values or ()) if each in (values or ())]
    copies, fresh = detach([var], used)
    given = {
        fresh[each]: constant(value) for each, value in (values or {}).items() if each in fresh
    }
    return np.asarray(Simplifier(given, {})(copies)[0].data)


def data_variables(model: pm.Model) -> dict[str, Variable]:
    """The shared variable behind each ``pm.Data``."""
    return {var.name: _shared_behind(var)[0] for var in model.data_vars if _shared_behind(var)}


def _shared_behind(*outputs: Variable) -> list[Variable]:
    return [
        var
        for var in ancestors(outputs)
        if isinstance(var, SharedVariable) and hasattr(var.type, "shape")
    ]


def target_variables(model: pm.Model, rv: Variable) -> list[Variable]:
    """The ``pm.Data`` from which the observed values come."""
    return _shared_behind(model.rvs_to_values[rv])


def observed_values(model: pm.Model, rv: Variable, data: Mapping[Variable, Array]) -> Array:
    return evaluate(model.rvs_to_values[rv], data)


def values_with_gaps(model: pm.Model, rv: Variable) -> Array | None:
    """If ``rv`` is the observed part of a variable: the whole, with NaN where it is missing."""
    original = rv.name.removesuffix("_observed")
    if f"{original}_unobserved" not in model.named_vars:
        return None
    # The observed part is the last thing written into the whole, at a mask.
    node = model[original].owner
    while "IncSubtensor" not in type(node.op).__name__:
        node = node.inputs[0].owner
    mask = evaluate(node.inputs[2])
    observed = observed_values(model, rv, {})
    whole = np.full((*mask.shape, *observed.shape[1:]), np.nan)
    whole[mask] = observed
    return whole


def stored_stand_ins(
    model: pm.Model, stored: Collection[Variable], changed: Collection[Variable]
) -> list[Variable]:
    """Stored Deterministics that can take the place of free variables that were not stored."""
    lost = {rv for rv in model.free_RVs if rv.name not in stored}
    found: list[Variable] = []
    for var in model.deterministics if lost else ():
        # The earliest will do. A later one, such as a stored mean, may be for other rows.
        behind = set(ancestors([var], blockers=[*model.free_RVs, *found]))
        if var.name in stored and lost & behind and not behind.intersection(changed):
            found.append(var)
    return found


def arrays_of_length(
    model: pm.Model, rv: Variable, length: int, replaced: Collection[Variable]
) -> list[str]:
    """Describe the arrays behind ``rv`` that have an axis of this length."""
    found = []
    blockers = {*model.free_RVs, *model.observed_RVs} - {rv}
    skipped = {*replaced, *ancestors([model.rvs_to_values[rv]])}
    for var in ancestors([rv], blockers=blockers):
        if var in skipped or not hasattr(var.type, "shape"):
            continue
        if isinstance(var, Constant | SharedVariable):
            value = Evaluator()(var)
            if is_dense(var) and length in np.shape(value):
                start = np.array2string(value.ravel()[:3], precision=3)[:-1]
                unnamed = f"a fixed array of shape {value.shape} that starts {start} ...]"
                found.append(f"{var.name!r} of shape {value.shape}" if var.name else unnamed)
        elif var in blockers and length in var.type.shape:
            found.append(f"the variable {var.name!r}")
    return found


def free_behind(model: pm.Model, rv: Variable, known: Collection[Variable]) -> list[str]:
    """The free variables that ``rv`` needs, beyond those named in ``known``."""
    stops = {*model.basic_RVs, *stored_stand_ins(model, known, ())} - {rv}
    behind = set(ancestors([rv], blockers=stops)) - {rv}
    return [var.name for var in model.free_RVs if var in behind and var.name not in known]


def dim_length(model: pm.Model, dim: Any) -> int:
    return int(evaluate(model.dim_lengths[dim]))


def data_names(model: pm.Model, rv: Variable) -> list[str]:
    """The ``pm.Data`` on which the parameters or the observed values of ``rv`` depend."""
    behind = _shared_behind(rv, model.rvs_to_values[rv])
    return [name for name, var in data_variables(model).items() if var in behind]


def outcomes_behind(model: pm.Model, rv: Variable) -> list[Variable]:
    """``rv``, and the other observed variables on which its parameters depend."""
    return [var for var in ancestors([rv]) if var in model.observed_RVs]


@building()
def shape_of(var: Variable) -> tuple[int, ...]:
    (copy,), _ = detach([var], ())
    if None not in copy.type.shape:
        return tuple(copy.type.shape)
    return tuple(evaluate(rewritten([copy.shape], "ShapeOpt", "canonicalize")[0]).tolist())


def indices_of(outputs: Sequence[Variable]) -> list[Variable]:
    """The arrays of integers by which a graph indexes."""
    nodes = (node for node in toposort(outputs) if isinstance(node.op, AdvancedSubtensor))
    return [x for node in nodes for x in node.inputs[1:] if is_dense(x) and "int" in x.dtype]


def is_index(var: Variable, outputs: Sequence[Variable]) -> bool:
    """Whether its value reaches an index without being rounded or compared on the way."""
    behind = walk(
        indices_of(outputs), lambda x: x.owner.inputs if made_by(x, _KEEP_FRACTIONS) else ()
    )
    return var in set(behind)
