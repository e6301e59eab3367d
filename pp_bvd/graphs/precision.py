"""Mend densities that overflow or saturate, where PyTensor's own rewrites may miss them."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.basic import in2out, node_rewriter

# The Bessel function overflows at 713. From here on, its series in 1 / x is exact to rounding.
_BESSEL_FROM = 600
_BESSEL_SERIES = (1 / 8, 9 / 128, 225 / 3072, 11025 / 98304)


@node_rewriter([pt.log])
def _log_bessel(_: object, node: Apply) -> list[Variable] | None:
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


@node_rewriter([pt.log1p])
def _log_of_the_other_class(_: object, node: Apply) -> list[Variable] | None:
    """``log1p(-1 * sigmoid(x))``, whose gradient is 0 / 0 once the sigmoid rounds to one."""
    product = node.inputs[0].owner
    if not product or product.op != pt.mul or len(product.inputs) != 2:
        return None
    sign, p = product.inputs
    is_minus = isinstance(sign, Constant) and (sign.data == -1).all()
    if not is_minus or not p.owner or p.owner.op != pt.sigmoid:
        return None
    stable = -pt.softplus(p.owner.inputs[0])
    return [stable] if node.outputs[0].type.is_super(stable.type) else None


# One pass, since the Bessel function's result holds its pattern again.
FINITE_TAILS = in2out(_log_of_the_other_class, _log_bessel, ignore_newtrees=True)
