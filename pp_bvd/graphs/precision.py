"""Mend PyMC 5's arithmetic.

It holds a literal in as few bits as it can, and computes with it in single precision. Its von Mises
density overflows.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise

_NARROW = ("float16", "float32")
# From here on, the rounding of a term like gammaln(x) shows in a density's total mass.
_LARGE = 30
# The Bessel function overflows at 713. From here on, its series in 1 / x is exact to rounding.
_BESSEL_FROM = 600
_BESSEL_SERIES = (1 / 8, 9 / 128, 225 / 3072, 11025 / 98304)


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


@node_rewriter([pt.log])
def _log_bessel(_: Any, node: Any) -> list[Any] | None:
    inner = node.inputs[0].owner
    if not inner or inner.op != pt.i0 or node.outputs[0].dtype != "float64":
        return None
    (x,) = inner.inputs
    small = pt.abs(x) < _BESSEL_FROM
    # Each branch gets a harmless value where it is not taken, or its gradient would be NaN.
    near, far = pt.switch(small, x, 1), pt.switch(small, _BESSEL_FROM, pt.abs(x))
    series = sum(np.float64(c) / far**k for k, c in enumerate(_BESSEL_SERIES, 1))
    large = far - pt.log(2 * np.float64(np.pi) * far) / 2 + pt.log1p(series)
    return [pt.switch(small, pt.log(pt.i0(near)), large)]


# One pass, since the result holds the pattern again.
FINITE_BESSEL = in2out(_log_bessel, ignore_newtrees=True)


def _is_large(data: Any) -> bool:
    values = np.asarray(data)
    return values.dtype.kind in "iuf" and bool((np.abs(values[np.isfinite(values)]) > _LARGE).any())
