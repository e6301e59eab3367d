"""Every run checks itself: a few members and rows are scored by PyMC's own ``logp``."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.basic import Variable

from pp_bvd.arrays import Array, Params, spread_evenly
from pp_bvd.families.agreement import disagreement
from pp_bvd.families.family import Family
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.rewriting import stabilised
from pp_bvd.graphs.simplify import Simplifier, input_like

# A misread graph is off by far more than this, and PyMC's own rounding by far less.
CHECK_TOLERANCE = 1e-4
_ROWS = 32


class MisreadError(RuntimeError):
    """Our rewrite of a graph does not give what the graph gives."""

    def __init__(self, what: str, ours: float, theirs: float) -> None:
        super().__init__(
            f"pp_bvd computed {what} as {ours:.8g}, and PyMC as {theirs:.8g}, so it stopped. That "
            "is a fault in pp_bvd: please report it, with the model. Until then, writing the same "
            "model with other operations may avoid it."
        )


def by_pymc(logp: Variable, values: Mapping[Variable, Array]) -> Iterator[Array]:
    """The graph as PyMC built it. Then, since that can lose digits, as PyTensor stabilises it.

    Parameters that PyMC rejects give nothing.
    """
    with suppress(ParameterValueError):
        yield Evaluator(values)(logp)
        wide = {var: input_like(x) for var, x in values.items()}
        example = {wide[var]: x for var, x in values.items()}
        yield Evaluator(example)(stabilised(Simplifier(wide, example)([logp]))[0])


def rows_to_check(likelihood: Likelihood, n_rows: int) -> Array:
    """Spread over all rows, unless that would unpack all of a file."""
    lazy = any(reader.chunk_rows for reader in likelihood.readers)
    return np.arange(min(n_rows, _ROWS)) if lazy else spread_evenly(n_rows, _ROWS)


def check(family: Family, params: Params, y: Array, references: Iterable[Array]) -> float:
    """For one member. Returns how far the first reference is off, if only the second agrees."""
    ours, rounding, wrong, theirs = family.logp(params, y), 0.0, np.zeros(0, bool), np.zeros(0)
    for k, reference in enumerate(references):
        theirs = reference[:, None, None]
        both = np.isfinite(ours) & np.isfinite(theirs)
        gaps = np.where(both, np.abs(ours - theirs) / (1 + np.abs(theirs)), 0)
        # A probability found as a difference has only absolute accuracy.
        gaps[gaps < 1e-15 * np.exp(-np.fmax(ours, theirs))] = 0
        wrong = gaps.ravel() > CHECK_TOLERANCE
        if wrong.any():
            wrong &= (
                disagreement(np.broadcast_to(ours, theirs.shape), theirs, family, params, y, 0) > 0
            )
        rounding = rounding if k else float(gaps.max())
        if not wrong.any():
            return rounding
    if not wrong.any():
        return 0.0
    row = int(wrong.argmax())
    ours = np.broadcast_to(ours, theirs.shape)
    raise MisreadError(f"a {family.name} log-likelihood", ours.flat[row], theirs.flat[row])
