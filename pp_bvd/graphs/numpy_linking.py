"""Run a graph of NumPy calls: in place where that is safe, and only the branches that are taken."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort

from pp_bvd.arrays import Array, choices, elementary, kernels
from pp_bvd.graphs.linking import Linked
from pp_bvd.graphs.rewriting import (
    is_dense,
    rebuild,
    with_inputs,
)


class NumPyOp(Op):
    """Calls ``fn`` with the batch axes last, which keeps members adjacent in memory."""

    def __init__(self, fn: Callable[..., Any], n_batch: int) -> None:
        self.fn, self._n_batch = fn, n_batch
        # The input that a ufunc may write over.
        self.spare: int | None = None

    def like(self, outputs: Sequence[Variable], *inputs: Variable) -> list[Variable]:
        """Apply it in the place of ``outputs``."""
        n = self._n_batch
        self._to_last = [(*range(n, x.ndim), *range(n)) for x in inputs]
        self._to_first = [(*range(x.ndim - n, x.ndim), *range(x.ndim - n)) for x in outputs]
        self._has_core = any(x.ndim > n for x in (*inputs, *outputs))
        return list(Apply(self, inputs, [each.type() for each in outputs]).outputs)

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        if self._has_core:
            inputs = list(map(np.ndarray.transpose, inputs, self._to_last, strict=False))
        result = self.fn(*inputs) if self.spare is None else self.fn(*inputs, inputs[self.spare])
        if len(outputs) == 1:
            outputs[0][0] = result.transpose(self._to_first[0]) if self._has_core else result
            return
        for cell, each, order in zip(outputs, result, self._to_first, strict=True):
            cell[0] = each.transpose(order)


@dataclass(frozen=True)
class _Branches:
    """A switch that runs a branch only if some entry takes it."""

    yes: Linked
    no: Linked
    core_shape: tuple[int, ...]
    n_batch: int
    # The batch axes along which the result varies.
    varying: tuple[bool, ...]

    def __call__(self, condition: Array, *inputs: Array) -> Array:
        given = [
            kernels.batch_first(x, self.n_batch) if x.ndim > self.n_batch else x for x in inputs
        ]
        if (said := choices.verdict(condition)) is not None:
            (result,) = (self.yes if said else self.no)(*given)
        else:
            first = kernels.batch_first(condition, self.n_batch)
            result = np.where(first, *self.yes(*given), *self.no(*given))
        lengths = zip(*(x.shape[-self.n_batch :] for x in (condition, *inputs)), strict=True)
        batch = [max(each) if flag else 1 for each, flag in zip(lengths, self.varying, strict=True)]
        result = kernels.batch_last(result, self.n_batch) if self.core_shape else result
        return choices.spread(result, (*self.core_shape, *batch))


def link(inputs: Sequence[Variable], outputs: Sequence[Variable], n_batch: int) -> Linked:
    linked = Linked(inputs, _with_lazy_switches(inputs, outputs, n_batch))
    order, readers = linked.graph.toposort(), linked.graph.clients
    position = {node: k for k, node in enumerate(order)}
    for node in filter(_is_ufunc, order):
        # A ufunc may write over a ufunc's result that nothing will read again, or holds a view of.
        spent = (
            k
            for k, x in enumerate(node.inputs)
            if x.owner in position and _is_ufunc(x.owner) and x.type == node.outputs[0].type
            if all(_is_ufunc(each) and position[each] <= position[node] for each, _ in readers[x])
        )
        node.op.spare = next(spent, None)
    return linked


def _is_ufunc(node: Apply) -> bool:
    return isinstance(node.op, NumPyOp) and isinstance(node.op.fn, np.ufunc | elementary.Elementary)


def _with_lazy_switches(
    inputs: Sequence[Variable], outputs: Sequence[Variable], n_batch: int
) -> list[Variable]:
    """Move the nodes that only one branch of a switch needs into that branch."""
    # For each variable: the outermost branches that read it, as (switch, side), or None for none.
    homes: dict[Variable, set[tuple[Apply, int] | None]] = defaultdict(
        set, {x: {None} for x in outputs}
    )
    inside: dict[Apply, list[Apply]] = defaultdict(list)
    for node in reversed(list(toposort(outputs, blockers=inputs))):
        found = set().union(*(homes[each] for each in node.outputs))
        home = found.pop() if len(found) == 1 else None
        if home:
            inside[home[0]].append(node)
        is_switch = getattr(node.op, "fn", None) is choices.switch and not home
        is_switch = is_switch and None not in node.outputs[0].type.shape[n_batch:]
        for side, x in enumerate(node.inputs):
            homes[x].add((node, side) if is_switch and side else home)
    own = {node for nodes in inside.values() for node in nodes}
    new = {x: x for x in inputs}

    def rule(node: Apply, given: list[Variable]) -> Sequence[Variable] | None:
        if node in own:
            return node.outputs
        if node not in inside:
            return None
        read = (x for each in (node, *inside[node]) for x in each.inputs[each is node :])
        needs = list(
            dict.fromkeys(x for x in read if x.owner not in own and not isinstance(x, Constant))
        )
        if not all(is_dense(x) and x.ndim >= n_batch for x in needs):
            rebuilt = rebuild(node.inputs[1:], lambda *_: None, {x: new.get(x, x) for x in needs})
            return with_inputs(node, [given[0], *rebuilt])
        branches = []
        for branch in node.inputs[1:]:
            fresh = {x: x.type() for x in needs}
            branches.append(
                link(list(fresh.values()), rebuild([branch], lambda *_: None, dict(fresh)), n_batch)
            )
        kind = node.outputs[0].type
        varying = tuple(not one for one in kind.broadcastable[:n_batch])
        switch = _Branches(branches[0], branches[1], kind.shape[n_batch:], n_batch, varying)
        return NumPyOp(switch, n_batch).like(
            node.outputs, given[0], *(new.get(x, x) for x in needs)
        )

    return rebuild(outputs, rule, new)
