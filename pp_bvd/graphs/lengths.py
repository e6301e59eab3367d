"""Free a graph from the number of rows that its model was built with."""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.shape import SpecifyShape


def of_any_length(graphs: list[Variable], data: Mapping[Variable, Variable]) -> list[Variable]:
    """PyMC pins outcomes to their first length, and rewrites would count that many rows.

    ``data`` maps each array whose length is free to what takes its place, which may be itself.
    """
    new = dict(data)
    for node in toposort(graphs, blockers=data) if data else ():
        if any(each in new for each in node.inputs):
            inputs = [new.get(each, each) for each in node.inputs]
            if isinstance(node.op, SpecifyShape):
                ones = np.flatnonzero(node.outputs[0].type.broadcastable).tolist()
                outputs = [pt.specify_broadcastable(inputs[0], *ones)]
            elif isinstance(node.op, Alloc):
                x = pt.atleast_Nd(inputs[0], n=len(inputs) - 1)
                axes = zip(x.type.broadcastable, inputs[1:], x.shape, strict=True)
                outputs = [pt.alloc(x, *(asked if one else own for one, asked, own in axes))]
            else:
                outputs = node.op.make_node(*inputs).outputs
            new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(each, each) for each in graphs]
