"""Rewrite a graph of all rows as the graph of one row.

The row's position is pushed down, through every op that it can pass, to the design matrix or the
group index. So a block of rows costs what those rows cost. Where it cannot pass, the variable is
computed whole and indexed, which is always right.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.sparse import StructuredDot
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import sparse

from pp_bvd.arrays import Array, Axes, Index
from pp_bvd.graphs.evaluation import perform
from pp_bvd.graphs.rewriting import (
    Variation,
    axes_of,
    constant,
    core_op,
    is_dense,
    made_by,
    size_of,
)

# Ops that only move the entries of their first input.
_MOVES = (
    Subtensor,
    Reshape,
    Alloc,
    ExtractDiag,
    Repeat,
    Split,
    JoinDims,
    SplitDims,
    AdvancedSubtensor,
)
# These stay beside the density, whose logarithm undoes them.
_LINKS = ps.Sigmoid | ps.Exp | Softmax
_FIRST = np.zeros(1, int)
_DEEPEST = 100


@dataclass(frozen=True, eq=False)
class Leaf:
    """What each row reads: entries of ``source``, or with a ``matrix`` its own row times it."""

    source: Variable
    index: Index
    matrix: sparse.csr_array | None = None


class OneRow:
    """For a simplified graph. ``varies`` knows its inputs, and learns the ``leaves``."""

    def __init__(self, varies: Variation) -> None:
        self.varies = varies
        self.leaves: dict[Variable, Leaf] = {}
        self._done: dict[tuple[object, ...], Variable] = {}
        self._own: dict[Variable, tuple[Index, Variable]] = {}
        self._held: dict[Variable, int] = {}
        self._depth = 0

    def own_entry(self, var: Variable, index: Index) -> Variable:
        """The row's own entry of ``var``. Reading another's still reads ``var``."""
        entry = pt.tensor(dtype=var.dtype, shape=var.type.shape[len(index) :])
        self._own[var] = _fitted(var, index)[: len(index)], entry
        self.varies[entry] = self.varies[var] | Axes.ROW
        return entry

    def __call__(self, var: Variable, index: Index) -> Variable:
        """``var`` without the axes along which ``index`` picks."""
        index = _fitted(var, index)
        if all(each is None for each in index):
            return var
        if (key := _key(var, index)) not in self._done:
            self._depth += 1
            self._done[key] = self._picked(var, index)
            self._depth -= 1
        return self._done[key]

    def if_by_row(
        self, var: Variable, shape: Sequence[int], index: Index, rows: Sequence[int]
    ) -> Variable:
        """A row's part of ``var`` if its ``shape`` broadcasts with the rows, and else all of it."""
        first = max(len(rows) - var.ndim, 0)
        pairs = zip(shape, rows[first:], strict=False)
        return self(var, index[first:] if all(n in (1, m) for n, m in pairs) else ())

    def _picked(self, var: Variable, index: Index) -> Variable:
        if var.owner is None or self._depth > _DEEPEST:
            return self._indexed(var, index)
        n_rows, size = max(len(each) for each in index if each is not None), size_of(var)
        shared = Axes.NODE not in self.varies[var]
        # What many rows share, such as a group's effect, is cheaper to compute whole.
        if shared and 4 * size < n_rows and not _ends_in_link(var):
            return self._indexed(var, index)
        pushed = self._pushed(var, index)
        if pushed is None or (shared and self._most_held(pushed) > max(size, n_rows)):
            return self._indexed(var, index)
        return pushed

    def _indexed(self, var: Variable, index: Index) -> Variable:
        if var in self._own:
            own, entry = self._own[var]
            if _key(var, index[: len(own)]) == _key(var, own):
                return self(entry, index[len(own) :])
        if any(each is not None and len(each) > 1 for each in index):
            return self._leaf(Leaf(var, index), _kept(var.type.shape, index))
        at = tuple(slice(None) if each is None else int(each[0]) for each in index)
        if isinstance(var, Constant):
            return constant(var.data[at])
        if size_of(var) == math.prod(n or 0 for n in _kept(var.type.shape, index)):
            return var.dimshuffle(*_kept(range(var.ndim), index))
        return var[at]

    def _leaf(self, leaf: Leaf, shape: Sequence[int | None]) -> Variable:
        var = pt.tensor(dtype=leaf.source.dtype, shape=tuple(shape))
        self.leaves[var], self.varies[var] = leaf, self.varies[leaf.source] | Axes.ROW
        self._held[var] = size_of(leaf.source) if leaf.source.owner else 0
        return var

    def _most_held(self, var: Variable) -> int:
        """The largest array that has to be computed and kept for each member."""
        if var not in self._held:
            if Axes.ROW in self.varies[var]:
                behind = var.owner.inputs if var.owner else ()
                self._held[var] = max(map(self._most_held, behind), default=0)
            else:
                self._held[var] = size_of(var) if var.owner else 0
        return self._held[var]

    def _pushed(self, var: Variable, index: Index) -> Variable | None:
        """The op on one row of its inputs, or None if the index cannot pass it."""
        node, op = var.owner, var.owner.op
        if any(None in getattr(each.type, "shape", ()) for each in (var, *node.inputs)):
            return None
        if isinstance(op, Elemwise):
            return self._elementwise(var, index)
        if isinstance(op, DimShuffle):
            return self._dimshuffle(node, index)
        if isinstance(op, CAReduce):
            return self._reduction(node, index)
        if isinstance(op, Softmax | LogSoftmax | CumOp | Join):
            return self._along_axis(node, index)
        if isinstance(core_op(node), Dot):
            return self._product(node, index)
        if isinstance(op, StructuredDot) and isinstance(node.inputs[0], Constant):
            return self._sparse_product(node, index)
        if isinstance(core_op(node), _MOVES):
            fixed = all(isinstance(each, Constant) for each in node.inputs[1:])
            return self._move(var, index) if fixed else self._lookup(node, index)
        return self._blockwise(var, index) if isinstance(op, Blockwise) else None

    def _elementwise(self, var: Variable, index: Index) -> Variable:
        def pending(each: Variable) -> list[Variable]:
            chained = [x for x in each.owner.inputs if x.owner and isinstance(x.owner.op, Elemwise)]
            return [x for x in chained if _key(x, _fitted(x, index)) not in self._done]

        # A model may add up hundreds of terms. Starting at the far end keeps the recursion short.
        for each in list(walk([var], pending))[:0:-1] if pending(var) else ():
            self(each, index)
        inputs = [self(each, index) for each in var.owner.inputs]
        return var.owner.op.make_node(*inputs).outputs[var.index]

    def _dimshuffle(self, node: Apply, index: Index) -> Variable:
        (x,), order = node.inputs, node.op.new_order
        picked = dict(zip(order, index, strict=True))
        inner = tuple(picked.get(axis, _FIRST) for axis in range(x.ndim))
        left = _kept(range(x.ndim), inner)
        new_order = [axis if axis == "x" else left.index(axis) for axis in _kept(order, index)]
        x = self(x, inner)
        return x if new_order == list(range(x.ndim)) else x.dimshuffle(*new_order)

    def _reduction(self, node: Apply, index: Index) -> Variable:
        (x,), outer = node.inputs, iter(index)
        axes = axes_of(node)
        inner = tuple(None if axis in axes else next(outer) for axis in range(x.ndim))
        left = _kept(range(x.ndim), inner)
        return node.op.clone(axis=tuple(left.index(axis) for axis in axes))(self(x, inner))

    def _along_axis(self, node: Apply, index: Index) -> Variable | None:
        """Ops that keep their axes, and work along one of them."""
        op, parts = node.op, [each for each in node.inputs if each.ndim == len(index)]
        axes = axes_of(node)
        if len(axes) != 1 or index[axes[0]] is not None or not parts:
            return None
        axis, parts = (
            _kept(range(len(index)), index).index(axes[0]),
            [self(x, index) for x in parts],
        )
        if isinstance(op, Join):
            return pt.concatenate(parts, axis)
        if isinstance(op, CumOp):
            return CumOp(axis, op.mode)(*parts)
        return (pt.special.softmax if isinstance(op, Softmax) else pt.special.log_softmax)(
            *parts, axis=axis
        )

    def _product(self, node: Apply, index: Index) -> Variable:
        *batch, row, column = index
        a, b = self(node.inputs[0], (*batch, row)), self(node.inputs[1], (*batch, None, column))
        a = a if row is None else pt.expand_dims(a, -2)
        b = b if column is None else pt.expand_dims(b, -1)
        product = pt.matmul(a, b)
        return product.dimshuffle(*_kept(range(product.ndim), (*_kept(batch, batch), row, column)))

    def _sparse_product(self, node: Apply, index: Index) -> Variable | None:
        (matrix, dense), (row, column) = node.inputs, index
        if row is None or len(row) == 1 or (column is not None and len(column) > 1):
            return None
        dense = self(dense, (None, column))
        return self._leaf(Leaf(dense, (), sparse.csr_array(matrix.data)[row]), dense.type.shape[1:])

    def _blockwise(self, var: Variable, index: Index) -> Variable | None:
        node = var.owner
        n_batch = node.op.batch_ndim(node)
        batch, core = index[:n_batch], index[n_batch:]
        if all(each is None for each in batch) or any(x is not None and len(x) > 1 for x in core):
            return None
        result = node.op.make_node(*(self(each, batch) for each in node.inputs)).outputs[var.index]
        inner = (*_kept(batch, batch), *core)
        return result if all(each is None for each in core) else self._indexed(result, inner)

    def _lookup(self, node: Apply, index: Index) -> Variable | None:
        """``x[i, j]`` where an index follows the outcome, as in a categorical density."""
        x, *indices = node.inputs
        plain = isinstance(node.op, AdvancedSubtensor) and node.op.idx_list == tuple(range(x.ndim))
        whole = len(indices) == x.ndim and all(is_dense(i) and "int" in i.dtype for i in indices)
        if not (plain and whole):
            return None
        if any(each is None for each in index) or Axes.NODE not in self.varies[node.outputs[0]]:
            return None
        shape, inner, moving = node.outputs[0].type.shape, [], []
        for each, length in zip(indices, x.type.shape, strict=True):
            fixed = isinstance(each, Constant)
            inner.append(np.broadcast_to(each.data, shape)[index] % length if fixed else None)
            moving += [] if fixed else [self(each, index[len(index) - each.ndim :])]
        return self(x, tuple(inner))[tuple(moving)]

    def _move(self, var: Variable, index: Index) -> Variable | None:
        """Running the op on its input's positions shows where each row's entries come from."""
        node = var.owner
        x, shape = node.inputs[0], node.inputs[0].type.shape
        numbers = np.arange(size_of(x)).reshape(shape)
        numbered = node.op.make_node(constant(numbers), *node.inputs[1:])
        moved = np.asarray(perform(numbered, [each.data for each in numbered.inputs])[var.index])
        axes = [axis for axis, positions in enumerate(index) if positions is not None]
        read = np.moveaxis(moved, axes, range(len(axes)))[tuple(index[axis] for axis in axes)]
        inner: list[Array | None] = []
        within = np.zeros(read.shape[1:], int)
        for source, length in zip(
            np.unravel_index(read, shape) if shape else (), shape, strict=True
        ):
            by_row, alike = source.reshape(len(read), -1), (source == source[:1]).all()
            if by_row.size and (by_row == by_row[:, :1]).all():
                inner.append(by_row[:, 0])
            elif alike:
                inner.append(None)
                within = within * length + source[0]
            else:
                return None
        x = self(x, tuple(inner))
        if within.shape == x.type.shape and np.array_equal(within.ravel(), np.arange(within.size)):
            return x
        return x.ravel()[constant(within)]


def _ends_in_link(var: Variable) -> bool:
    while made_by(var, DimShuffle | ps.Second):
        var = var.owner.inputs[-1]
    return made_by(var, _LINKS)


def _fitted(var: Variable, index: Index) -> Index:
    """With an entry for each axis. One position stands for all rows if they read the same."""
    padded = zip((*index, *[None] * (var.ndim - len(index))), var.type.shape, strict=True)
    return tuple(at if at is None else _FIRST if n == 1 else _shortened(at) for at, n in padded)


def _shortened(positions: Array) -> Array:
    return positions[:1] if positions[0] == positions[-1] and not np.ptp(positions) else positions


def _key(var: Variable, index: Index) -> tuple[object, ...]:
    return var, *(
        None if each is None else each.astype(int, copy=False).tobytes() for each in index
    )


def _kept[T](items: Iterable[T], index: Iterable[Array | None]) -> list[T]:
    """The items of the axes that the index keeps whole."""
    return [item for item, positions in zip(items, index, strict=True) if positions is None]
