"""Add batch axes to a graph. PyTensor vectorizes most ops. These it would loop over."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise

import pytensor.tensor as pt
from pytensor import sparse as pts
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Join, MakeVector, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor, Subtensor

from pp_bvd.graphs.evaluation import PYTHON, inner_graph
from pp_bvd.graphs.rewriting import axes_of, is_dense, rebuild


def with_batch_axes(
    outputs: Sequence[Variable], batched: Mapping[Variable, Variable]
) -> list[Variable]:
    """``batched`` maps inputs to ones with leading batch axes. All have equally many of those."""
    return rebuild(outputs, _vectorized, dict(batched))


def _vectorized(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    extra = [
        getattr(new.type, "ndim", 0) - getattr(old.type, "ndim", 0)
        for old, new in zip(node.inputs, inputs, strict=True)
    ]
    if not (n_batch := max(extra, default=0)):
        return None
    if any(isinstance(var.type, pts.SparseTensorType) for var in node.outputs):
        raise NotImplementedError("a sparse matrix has no batch axes")
    if isinstance(node.op, pts.StructuredDot) and not extra[0]:
        return [_sparse_product(inputs[0], inputs[1], node.outputs[0])]
    if isinstance(node.op, Shape | Shape_i):
        # PyTensor would read it off the graph without batch axes.
        own = inputs[0].shape[n_batch:]
        return [own if isinstance(node.op, Shape) else own[node.op.i]]
    if isinstance(node.op, Join | MakeVector):
        return [_joined(node, inputs, n_batch)]
    if isinstance(node.op, (IncSubtensor, AdvancedIncSubtensor)) and not any(extra[2:]):
        return [_written(node, inputs, n_batch)]
    if isinstance(node.op, Scan):
        return _scan(node, inputs, n_batch)
    if isinstance(node.op, Subtensor) and any(extra[1:]) and _has_integers_alone(node):
        return [_entries(inputs[0], inputs[1:], extra[0])]
    if isinstance(node.op, Split) and all(isinstance(x, Constant) for x in inputs[1:]):
        return _pieces(node, inputs[0], n_batch)
    made = _vectorize_node(node.op, node, *inputs)
    return list(
        map(_as_known, node.outputs, made.outputs if isinstance(made, Apply) else made, strict=True)
    )


def _as_known(old: Variable, new: Variable) -> Variable:
    """An op that PyTensor loops over forgets its lengths, and with them what may broadcast."""
    if not is_dense(old) or not old.ndim or not isinstance(new.owner and new.owner.op, Blockwise):
        return new
    shape = (*new.type.shape[: -old.ndim], *old.type.shape)
    forgotten = any(a is None and b is not None for a, b in zip(new.type.shape, shape, strict=True))
    return pt.specify_shape(new, shape) if forgotten else new


def _pieces(node: Apply, x: Variable, n_batch: int) -> list[Variable]:
    """A Split, which is the gradient of a Join."""
    before = [slice(None)] * (n_batch + node.op.axis % node.inputs[0].ndim)
    edges = accumulate(node.inputs[-1].data.tolist(), initial=0)
    return [x[(*before, slice(start, end))] for start, end in pairwise(edges)]


def _sparse_product(matrix: Variable, dense: Variable, like: Variable) -> Variable:
    """The batch axes become further columns."""
    n_batch = dense.ndim - 2
    moved = dense.dimshuffle(n_batch, n_batch + 1, *range(n_batch))
    product = pts.structured_dot(matrix, moved.reshape((moved.shape[0], -1)))
    product = product.reshape((product.shape[0], *tuple(moved.shape)[1:]))
    result = product.dimshuffle(*range(2, dense.ndim), 0, 1)
    return pt.specify_shape(result, (*dense.type.shape[:n_batch], *like.type.shape))


def _frame(node: Apply, inputs: list[Variable]) -> Variable:
    """Zeros that have the batch axes of all inputs together."""
    pairs = [pair for pair in zip(node.inputs, inputs, strict=True) if is_dense(pair[1])]
    corners = [new[(..., *[0] * old.ndim)] for old, new in pairs if new.ndim > old.ndim]
    return pt.zeros_like(reduce(pt.second, corners), dtype="int8")


def _filled(x: Variable, core_ndim: int, frame: Variable) -> Variable:
    if x.type.broadcastable[: x.ndim - core_ndim] == frame.type.broadcastable:
        return x
    return pt.second(pt.shape_padright(frame, core_ndim), x)


def _joined(node: Apply, inputs: list[Variable], n_batch: int) -> Variable:
    """PyTensor joins only parts that have the same batch axes."""
    frame, ndim = _frame(node, inputs), node.inputs[-1].ndim
    pairs = zip(node.inputs, inputs, strict=True)
    parts = [_filled(new, ndim, frame) for old, new in pairs if old.ndim == ndim]
    if isinstance(node.op, MakeVector):
        return pt.concatenate([pt.shape_padright(x) for x in parts], n_batch).astype(node.op.dtype)
    return pt.concatenate(parts, n_batch + axes_of(node)[0])


def _written(node: Apply, inputs: list[Variable], n_batch: int) -> Variable:
    """``set_subtensor`` and ``inc_subtensor``. With the batch axes last, the indices still fit."""
    frame = _frame(node, inputs)
    x, y = (
        _filled(new, old.ndim, frame) for old, new in zip(node.inputs[:2], inputs, strict=False)
    )
    x, y = (each.dimshuffle(*range(n_batch, each.ndim), *range(n_batch)) for each in (x, y))
    result = node.op(x, y, *inputs[2:])
    return result.dimshuffle(*range(x.ndim - n_batch, x.ndim), *range(x.ndim - n_batch))


def _has_integers_alone(node: Apply) -> bool:
    return not any(isinstance(each, slice) for each in node.op.idx_list)


def _entries(x: Variable, indices: list[Variable], n_batch: int) -> Variable:
    """``x[i, j]``, where the integers differ along the batch axes."""
    own = [
        pt.arange(x.shape[axis]).dimshuffle(*(0 if k == axis else "x" for k in range(n_batch)))
        for axis in range(n_batch)
    ]
    own = [0 if one else each for each, one in zip(own, x.type.broadcastable, strict=False)]
    return x[(*own, *map(pt.as_tensor, indices))]


def _scan(node: Apply, inputs: list[Variable], n_batch: int) -> list[Variable]:
    """One loop over time, whose every step serves the whole batch."""
    op = node.op
    if not all(map(is_dense, op.inner_inputs)) or op.outer_untraced_sit_sot(inputs):
        raise NotImplementedError("this Scan carries more than arrays")
    pairs = list(zip(node.inputs, inputs, strict=True))
    frame = _frame(node, inputs)
    pattern = tuple(1 if one else None for one in frame.type.broadcastable)

    # After the number of steps come the arrays over time, then lengths, then what all steps share.
    n_timed = len(inputs) - 1 - op.info.n_nit_sot - op.info.n_non_seqs
    timed = [
        pt.moveaxis(_filled(new, old.ndim, frame), n_batch, 0) for old, new in pairs[1:][:n_timed]
    ]
    rest = inputs[1 + n_timed :]
    shared = inputs[len(inputs) - op.info.n_non_seqs :]
    inner = [
        pt.tensor(dtype=var.dtype, shape=(*pattern, *var.type.shape))
        for var in op.inner_inputs[: len(op.inner_inputs) - len(shared)]
    ]
    inner += [var.type() for var in (*shared, frame)]
    own, steps = inner_graph(op)
    steps = with_batch_axes(steps, dict(zip(own, inner, strict=False)))
    steps = [
        _filled(x, old.ndim, inner[-1]) for x, old in zip(steps, op.inner_outputs, strict=True)
    ]
    looped = Scan(inner, steps, replace(op.info, n_non_seqs=len(shared) + 1), mode=PYTHON)
    outputs = looped.make_node(inputs[0], *timed, *rest, frame).outputs
    return [pt.moveaxis(each, 0, n_batch) for each in outputs]
