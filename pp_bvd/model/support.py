"""Find the support of a hand-written log density, which seldom states it."""

from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pp_bvd.arrays import spread_evenly
from pp_bvd.arrays.averages import uniform
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.pool import IntegrationError, integrate

# Whether it is the integers, and its ends. A CustomDist is a float unless told otherwise, even if
# its logp is a mass function.
_SUPPORTS = [
    (False, -np.inf, np.inf),
    (True, -np.inf, np.inf),
    (False, 0.0, np.inf),
    (True, 0.0, np.inf),
    (True, 1.0, np.inf),
    (False, 0.0, 1.0),
    (True, 0.0, 1.0),
    (False, -np.pi, np.pi),
]
_ROWS_TRIED = 8


def supports(logp: Variable, y: Variable, discrete: bool) -> Iterator[tuple[Variable, bool]]:
    """The log density on each common support in turn, and whether that is the integers."""
    for integers, low, high in _SUPPORTS:
        if integers or not discrete:
            inside = (y >= np.float64(low)) & (y <= np.float64(high))
            yield pt.switch(inside, logp, -np.inf) if np.isfinite(low) else logp, integers


def adds_up_to_one(likelihood: Likelihood, n_rows: int) -> bool:
    """For one member, on a few rows."""
    try:
        with np.errstate(all="ignore"):
            params = [x[..., :1] for x in likelihood(spread_evenly(n_rows, _ROWS_TRIED))]
            list(integrate(Members.of(likelihood.family, params, uniform(1))))
    except IntegrationError:
        return False
    return True
