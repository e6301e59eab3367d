"""PyMC 5 holds a literal in as few bits as it can, and computes with it in single precision."""

from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise

_NARROW = ("float16", "float32")
# From here on, the rounding of a term like gammaln(x) shows in a density's total mass.
_LARGE = 30


def widened(logp: Any) -> Any:
    """A copy that computes in double precision, or None if that would hardly change it."""
    narrow = [var for var in ancestors([logp]) if getattr(var, "dtype", None) in _NARROW]
    literals = (var.data for var in ancestors(narrow) if isinstance(var, Constant))
    if not any(map(_is_large, literals)):
        return None
    new: dict[Any, Any] = {}
    for node in toposort([logp]):
        inputs = [new.get(var, var) for var in node.inputs]
        if isinstance(node.op, Elemwise) and node.outputs[0].dtype in _NARROW:
            inputs = [pt.cast(var, "float64") for var in inputs]
            if isinstance(node.op.scalar_op, ps.Cast):
                new[node.outputs[0]] = inputs[0]
                continue
        if any(a is not b for a, b in zip(inputs, node.inputs, strict=True)):
            # An op that insists on its types, such as a vector of weights, stays as it is.
            with suppress(TypeError):
                copy = node.clone_with_new_inputs(inputs, strict=False)
                new.update(zip(node.outputs, copy.outputs, strict=True))
    return new.get(logp)


def _is_large(data: Any) -> bool:
    values = np.asarray(data)
    return values.dtype.kind in "iuf" and bool((np.abs(values[np.isfinite(values)]) > _LARGE).any())
