"""Draw outcomes from a distribution."""

from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np
import pytensor
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from pp_bvd.arrays import Array, Seed
from pp_bvd.graphs.rewriting import building


@building()
def sampler(
    rv: Variable, inputs: Sequence[Variable], size: tuple[int, ...], random_seed: Seed
) -> Callable[..., Array]:
    """From the values of ``inputs`` to a fresh draw, in which ``size`` replaces the rows."""
    return compile_graph(
        list(inputs),
        _with_own_generators([_resized(rv, size)])[0],
        random_seed=int(np.random.default_rng(random_seed).integers(2**63)),
        mode="FAST_COMPILE",
        on_unused_input="ignore",
        allow_input_downcast=True,
    )


def _resized(rv: Variable, size: tuple[int, ...]) -> Variable:
    """PyMC resizes a ``CustomDist(dist=...)`` onto the parameters that it was first built with."""
    current: dict[Variable, Variable] = {}
    for var in ancestors([rv]):
        op = var.owner and var.owner.op
        if isinstance(getattr(op, "base_rv_op", op), CustomSymbolicDistRV):
            first = change_dist_size(var, (1,), expand=True).owner.inputs
            pairs = zip(first[1:], var.owner.inputs[1:], strict=True)
            current |= dict(takewhile(lambda pair: hasattr(pair[0].type, "dtype"), pairs))
    resized = change_dist_size(rv, size)
    return clone_replace(resized, current, rebuild_strict=False) if current else resized


def _with_own_generators(outputs: list[Variable]) -> list[Variable]:
    """Compiling with a seed resets a graph's generators, which the user's model would share."""
    fresh = {old: pytensor.shared(np.random.default_rng()) for old in find_rng_nodes(outputs)}
    return list(clone_replace(outputs, fresh))
