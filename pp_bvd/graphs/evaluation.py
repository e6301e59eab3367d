"""Evaluate a graph as it stands, by each op's own Python implementation."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.link.vm import VMLinker
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise

from pp_bvd.arrays import Array
from pp_bvd.graphs.rewriting import core_op, rebuild

# Runs a graph without rewriting or compiling it.
PYTHON = Mode(VMLinker(use_cloop=False, c_thunks=False), None)


class Evaluator:
    """It keeps what it has computed, so asking again costs nothing."""

    def __init__(self, given: Mapping[Variable, object] | None = None) -> None:
        self._values: dict[Variable, Any] = {
            var: var.type.filter(value, allow_downcast=True) for var, value in (given or {}).items()
        }

    def __call__(self, var: Variable) -> Array:
        for node in toposort([var], blockers=self._values):
            results = perform(node, [self._value(each) for each in node.inputs])
            for output, result in zip(node.outputs, results, strict=True):
                self._values.setdefault(output, result)
        return self._value(var)

    def _value(self, var: Variable) -> Array:
        if var in self._values:
            return self._values[var]
        return var.get_value(borrow=True) if isinstance(var, SharedVariable) else var.data


def perform(node: Apply, values: Sequence[object]) -> list[Array]:
    """One node's outputs. An op that holds a graph would compile it, so it is opened first."""
    if isinstance(core_op(node), OpFromGraph):
        inputs = [var.type() for var in node.inputs]
        inner = Evaluator(dict(zip(inputs, values, strict=True)))
        return [inner(each) for each in opened(node, inputs)]
    if isinstance(node.op, Scan):
        own = scan_in(node.op, PYTHON).make_node(*node.inputs)
    else:
        own = Apply(node.op, node.inputs, [var.type() for var in node.outputs])
    cells: dict[Variable, list[Any]] = {
        var: [value] for var, value in zip(own.inputs, values, strict=True)
    }
    cells |= {var: [None] for var in own.outputs}
    own.op.make_thunk(own, cells, {var: [False] for var in cells}, [], impl="py")()
    return [cells[var][0] for var in own.outputs]


def opened(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """The graph inside an ``OpFromGraph``, on these inputs."""
    own, outputs = inner_graph(core_op(node))
    given = dict(zip(own, inputs, strict=True))
    if isinstance(node.op, Blockwise):
        return list(vectorize_graph(outputs, given))
    return rebuild(outputs, lambda *_: None, given)


def scan_in(op: Scan, mode: Mode | None) -> Scan:
    """The same loop, whose steps run in another mode."""
    return Scan(*inner_graph(op), op.info, mode=mode)


def inner_graph(op: Scan | OpFromGraph) -> tuple[list[Variable], list[Variable]]:
    """A copy. PyTensor freezes inner nodes, so even those that read no input are copied."""
    fresh = {var: var.type() for var in op.inner_inputs}
    return list(fresh.values()), rebuild(op.inner_outputs, _copy, dict(fresh))


def _copy(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    if all(old is new for old, new in zip(node.inputs, inputs, strict=True)):
        return list(Apply(node.op, inputs, [var.type() for var in node.outputs]).outputs)
    return None
