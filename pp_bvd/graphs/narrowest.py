"""Find the fewest numbers through which a member enters one row's density."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import Subtensor
from scipy import sparse
from scipy.sparse import csgraph

from pp_bvd.arrays import Axes
from pp_bvd.graphs.rewriting import Variation, size_of

_CHEAP = (Elemwise, DimShuffle, Join, MakeVector, Subtensor, CAReduce, Softmax, LogSoftmax)


def narrowest(outputs: Sequence[Variable], varies: Variation, most: int) -> list[Variable] | None:
    """Real variables that fix ``outputs``, given the row. None if over ``most`` numbers must.

    It is a minimum cut of the graph. Of equal cuts it is the one nearest the draws, such as a
    predictor before its link.
    """

    def behind(var: Variable) -> list[Variable]:
        node = var.owner
        if node is None or not isinstance(node.op, _CHEAP) or max(map(size_of, node.inputs)) > most:
            return []
        return [x for x in node.inputs if Axes.MEMBER in varies[x]]

    ends = [x for x in outputs if Axes.MEMBER in varies[x]]
    # Each variable is an edge, from an even vertex to the next, as wide as the numbers it holds.
    entry = {var: 2 * k + 2 for k, var in enumerate(walk(ends, behind))}
    source, sink, wide = 0, 1, most + 1
    capacity = np.zeros((2 * len(entry) + 2,) * 2, np.int32)
    for var, k in entry.items():
        is_real = getattr(var, "dtype", "") == "float64" and None not in var.type.shape
        capacity[k, k + 1] = min(size_of(var), wide) if is_real else wide
        capacity[[entry[x] + 1 for x in behind(var)] or source, k] = wide
    capacity[[entry[x] + 1 for x in ends], sink] = wide
    found = csgraph.maximum_flow(sparse.csr_array(capacity), source, sink)
    if not 0 < found.flow_value <= most:
        return None
    spare = sparse.csr_array(capacity > found.flow.toarray())
    reached = set(csgraph.breadth_first_order(spare, source, return_predecessors=False))
    return [var for var, k in entry.items() if k in reached and k + 1 not in reached]
