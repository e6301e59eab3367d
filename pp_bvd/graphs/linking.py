"""Run a graph on PyTensor's Python linker, from any number of threads."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.basic import PerformLinker
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise

from pp_bvd.arrays import Array
from pp_bvd.graphs.rewriting import building, core_op


class Linked:
    """A linked graph keeps its values in itself, so each thread that runs it gets its own."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.graph = FunctionGraph(list(inputs), list(outputs), clone=False)
        self._idle: list[tuple[Callable[[], object], list[list[Any]], list[list[Any]]]] = []
        # A Scan keeps its inner function in the op, which all copies share.
        loops = any(isinstance(core_op(node), Scan) for node in self.graph.apply_nodes)
        self._turn = threading.Lock() if loops else nullcontext()

    def __reduce__(self) -> tuple[object, ...]:
        # Pickling the nodes inputs first keeps its recursion short.
        return _relinked, (self.graph.toposort(), self.graph.inputs, self.graph.outputs)

    def __call__(self, *arrays: Array) -> list[Array]:
        with self._turn:
            try:
                run, inputs, outputs = linked = self._idle.pop()
            except IndexError:
                run, inputs, outputs = linked = self._link()
            for cell, array in zip(inputs, arrays, strict=True):
                cell[0] = array
            run()
            results = [cell[0] for cell in outputs]
            for cell in inputs:
                cell[0] = None
            for cell, var in zip(outputs, self.graph.outputs, strict=True):
                cell[0] = cell[0] if var.owner is None else None
            self._idle.append(linked)
        return results

    @building()
    def _link(self) -> tuple[Callable[[], object], list[list[Any]], list[list[Any]]]:
        # A Blockwise keeps its working values in its node, so those cannot be shared.
        loops = any(isinstance(node.op, Blockwise) for node in self.graph.apply_nodes)
        graph = self.graph.clone(check_integrity=False) if loops else self.graph
        run, inputs, outputs = PerformLinker(allow_gc=True).accept(graph).make_thunk()
        return run, [each.storage for each in inputs], [each.storage for each in outputs]


def _relinked(_: object, inputs: list[Variable], outputs: list[Variable]) -> Linked:
    return Linked(inputs, outputs)
