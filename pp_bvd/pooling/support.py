"""Find the support of a hand-written log density, which seldom states it."""

import numpy as np

from pp_bvd.expressions import ROWS, Expr, Program, elementwise, hoist, kernels
from pp_bvd.pooling.integration.members import Members
from pp_bvd.pooling.integration.pool import IntegrationError, integrate
from pp_bvd.pooling.scored import Scored
from pp_bvd.pooling.weights import uniform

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


def on_its_support(family: Scored, logp: Expr, y: Expr, n_rows: int, n_members: int) -> Scored:
    """``family`` on the first common support over which it adds up to one, or else as it is."""
    rows = np.unique(np.linspace(0, n_rows - 1, _ROWS_TRIED).astype(int))[:, None, None]
    for discrete, low, high in _SUPPORTS:
        if family.discrete and not discrete:
            continue
        tried = family
        if discrete != family.discrete or np.isfinite(low):
            inside = (y >= low) & (y <= high)
            tried = Scored(
                family.name, elementwise(kernels.where, inside, logp, -np.inf), y, discrete
            )
        params = Program([ROWS], hoist(tried.params, n_members))(rows)
        try:
            with np.errstate(all="ignore"):
                list(integrate(Members.of(tried, [x[..., :1] for x in params], uniform(1))))
        except IntegrationError:
            continue
        return tried
    return family
