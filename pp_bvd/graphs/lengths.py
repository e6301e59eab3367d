"""Free a graph from the number of rows that its model was built with."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.shape import SpecifyShape


def of_any_length(graphs: list[Any], data: list[Any]) -> list[Any]:
    """PyMC pins outcomes to their first length, and rewrites would count that many rows."""
    new = {var: var for var in data}
    for node in toposort(graphs) if data else ():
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
