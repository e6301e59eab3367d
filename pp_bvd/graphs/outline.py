"""A graph's structure, apart from its numbers."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor import scalar as ps
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from scipy import sparse

from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.rewriting import core_op


@dataclass(frozen=True)
class Outline:
    """``steps`` are equal for graphs that differ only in the values of their ``numbers``."""

    steps: tuple[Hashable, ...]
    numbers: list[Variable]
    # The numbers that no input can take the place of, since they are inside an op.
    inner: tuple[str, ...]

    def digest(self) -> str:
        summary = hashlib.sha256(repr((self.steps, self.inner)).encode())
        for var in self.numbers:
            summary.update(as_bytes(var))
        return summary.hexdigest()[:32]


def as_bytes(var: Variable) -> bytes:
    value = Evaluator()(var)
    if sparse.issparse(value):
        return np.concatenate(sparse.find(value)).tobytes()
    return np.asarray(value, float).tobytes()


def outline(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> Outline:
    places: dict[Variable, Hashable] = {
        var: ("input", k, getattr(var.type, "shape", ())) for k, var in enumerate(inputs)
    }
    steps: list[Hashable] = []
    numbers: list[Variable] = []
    inner = []
    for node in toposort(outputs, blockers=inputs):
        for var in node.inputs:
            if var in places:
                continue
            if isinstance(var, Constant | SharedVariable) and hasattr(var.type, "dtype"):
                places[var] = ("number", len(numbers), np.shape(Evaluator()(var)))
                numbers.append(var)
            else:
                places[var] = str(var.data if isinstance(var, Constant) else var.type)
        if isinstance(op := core_op(node), HasInnerGraph):
            inner.append(outline(op.inner_outputs, op.inner_inputs).digest())
        props = [str(getattr(op, each)) for each in getattr(op, "__props__", None) or ()]
        name = (type(op).__name__, *([] if isinstance(op, HasInnerGraph | ps.ScalarOp) else props))
        name += (str(op.o_type),) if isinstance(op, ps.Cast) else ()
        steps.append((name, *(places[var] for var in node.inputs)))
        places |= {var: (len(steps), k) for k, var in enumerate(node.outputs)}
    return Outline((*steps, *(places.get(var) for var in outputs)), numbers, tuple(inner))
