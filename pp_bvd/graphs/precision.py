"""Mend PyMC 5's von Mises density, which overflows."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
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


# One pass, since the result holds the pattern again.
FINITE_BESSEL = in2out(_log_bessel, ignore_newtrees=True)
