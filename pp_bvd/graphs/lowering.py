"""Turn a PyTensor variable into an expression for all of it, or for one row of it.

Asking for one row pushes the row's position down the graph, to the design matrix or the group
index. So a block of rows costs what those rows cost, and no members-by-rows array is needed.
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from pymc.logprob.abstract import MeasurableOp
from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from scipy import sparse

from pp_bvd.expressions import (
    MEMBER,
    ROW,
    ROWS,
    Array,
    Expr,
    Index,
    Program,
    apply,
    constant,
    elementwise,
    frontier,
    kernels,
    placeholder,
    select,
    walk,
)
from pp_bvd.graphs import indexing, loops, operations

# Gives a variable's expression for an index. A shorter index keeps the remaining axes whole.
Source = Callable[[Index], Expr]

_PASS_THROUGH = {"SpecifyShape", "ViewOp", "DeepCopyOp", "ScalarFromTensor", "TensorFromScalar"}
_PASS_THROUGH |= {"ZeroGrad", "DisconnectedGrad", "SpecifyAssumptions", "ModelNamed"}
_MOVES = {"Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape", "Alloc"}
_MOVES |= {"ExtractDiag", "Repeat", "JoinDims", "SplitDims", "Split"}
_INCREMENTS = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
_SOFTMAXES = {"Softmax", "LogSoftmax"}


class ShapeMismatchError(ValueError):
    """Two arrays in the graph do not broadcast."""


class Lowering:
    """Lowers variables of one graph, given where its inputs come from.

    Parameters that fail PyMC's checks score ``-inf`` if ``keep_checks``. A check covers all rows
    at once, so it cannot be kept when rows are scored apart.
    """

    def __init__(self, sources: Mapping[Any, Source], keep_checks: bool = False) -> None:
        self._sources = sources
        self._keep_checks = keep_checks
        self._done: dict[Any, Expr] = {}
        self._inlined: dict[Any, Lowering] = {}
        self._loops: dict[Any, loops.ScalarLoop] = {}

    def __call__(self, var: Any, index: Index = ()) -> Expr:
        # Each node takes a few frames, and a model may chain hundreds of nodes.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, 20_000))
        try:
            return self._lower(var, index)
        finally:
            sys.setrecursionlimit(limit)

    def _lower(self, var: Any, index: Index = ()) -> Expr:
        index = (*index, *[None] * (getattr(var.type, "ndim", 0) - len(index)))
        if any(positions is not None for positions in index):
            shape = self._lower(var).shape
            index = tuple(
                np.zeros(1, int) if positions is not None and length == 1 else positions
                for positions, length in zip(index, shape, strict=True)
            )
        key = (var, *(None if each is None else each.tobytes() for each in index))
        if key not in self._done:
            self._done[key] = self._build(var, index)
        return self._done[key]

    def _build(self, var: Any, index: Index) -> Expr:
        if var in self._sources:
            return self._sources[var](index)
        rows = max((len(each) for each in index if each is not None), default=0)
        if not rows:
            if var.owner is None:
                return constant(self._raw(var))
            return self._push(var, index) or self._whole_only(var)
        whole = self._lower(var)
        if not whole.varies:
            return select(whole, index)
        # What is shared by many rows (a group effect) is cheaper to compute whole.
        shared = whole.varies == MEMBER
        pushed = None if shared and 4 * whole.size < rows else self._push(var, index)
        if pushed is None or (shared and _held(pushed) > max(whole.size, rows)):
            return select(whole, index)
        return pushed

    def _raw(self, var: Any) -> Any:
        """The value of a variable that does not vary, as PyTensor's own ops take it."""
        if var not in self._sources and isinstance(var, Constant | SharedVariable):
            value = var.data if isinstance(var, Constant) else var.get_value(borrow=True)
            return value.toarray() if sparse.issparse(value) else value
        if not hasattr(var.type, "dtype"):
            inputs = [self._raw(each) for each in var.owner.inputs]
            return operations.perform(var.owner, inputs)[var.index]
        fixed = self._lower(var).fixed
        return fixed[()] if isinstance(var.type, ps.ScalarType) else fixed

    def _is_fixed(self, var: Any) -> bool:
        return not hasattr(var.type, "dtype") or not self._lower(var).varies

    def _push(self, var: Any, index: Index) -> Expr | None:
        """Lower an op by lowering its inputs, or return None if the index cannot pass it."""
        node = var.owner
        op, name, inputs = node.op, type(node.op).__name__, node.inputs
        if isinstance(op, CheckAndRaise) and self._keep_checks and var.dtype.startswith("float"):
            value = self._lower(inputs[0], index)
            for condition in inputs[1:]:
                value = operations.switch(self._lower(condition), value, constant(-np.inf))
            return value
        if name in _PASS_THROUGH or isinstance(op, CheckAndRaise):
            return self._lower(inputs[0], index)
        if isinstance(op, MeasurableOp):
            return self._unnamed_random(var, index)
        if isinstance(op, Elemwise) and isinstance(op.scalar_op, ScalarLoop):
            return self._scalar_loop(var, index)
        if isinstance(op, Elemwise | ps.ScalarOp) and len(node.outputs) == 1:
            args = [self._lower(each, index) for each in inputs]
            _check_broadcast([arg.shape for arg in args])
            return operations.scalar_operation(node, args)
        if isinstance(op, DimShuffle):
            return self._dimshuffle(node, index)
        if isinstance(op, CAReduce):
            return self._reduce(node, index)
        if name in ("Dot", "StructuredDot"):
            split = inputs[0].ndim - 1
            left = self._lower(inputs[0], index[:split])
            return _dot(left, self._lower(inputs[1], (None, *index[split:])))
        core = type(op.core_op).__name__ if isinstance(op, Blockwise) else name
        if core in _MOVES and all(map(self._is_fixed, inputs[1:])):
            return self._move(var, index)
        if isinstance(op, Blockwise):
            return self._blockwise(node, index)
        if name in _SOFTMAXES:
            return self._softmax(node, index)
        if name == "Join":
            return self._join(node, index)
        if isinstance(op, OpFromGraph):
            if node not in self._inlined:
                outer = (partial(self._lower, each) for each in inputs)
                sources = dict(zip(op.inner_inputs, outer, strict=True))
                self._inlined[node] = Lowering(sources, self._keep_checks)
            return self._inlined[node]._lower(op.inner_outputs[var.index], index)
        return None

    def _whole_only(self, var: Any) -> Expr:
        node = var.owner
        name = type(node.op).__name__
        if name in ("Shape", "Shape_i"):
            shape = np.array(self._lower(node.inputs[0]).shape, dtype=int)
            return constant(shape if name == "Shape" else shape[node.op.i])
        fixed = {k: self._raw(each) for k, each in enumerate(node.inputs) if self._is_fixed(each)}
        args = [self._lower(each) for k, each in enumerate(node.inputs) if k not in fixed]
        if not args and name != "Scan":
            return constant(operations.perform(node, list(fixed.values()))[var.index])
        if name == "MakeVector":
            entries = [self._lower(each) for each in node.inputs]
            return apply(kernels.stack, *entries, shape=(len(entries),))
        if name in _INCREMENTS and all(k in fixed for k in range(2, len(node.inputs))):
            x, y = (self._lower(each) for each in node.inputs[:2])
            indices = [fixed[k] for k in range(2, len(node.inputs))]
            return apply(partial(operations.increment, node, indices), x, y, shape=x.shape)
        if indexing.picks_entries(node):
            return indexing.at_entries([self._lower(each) for each in node.inputs])
        if name == "SoftmaxGrad":
            slope, p = (self._lower(each) for each in node.inputs)
            return elementwise(partial(operations.softmax_gradient, node.op.axis), slope, p)
        if name == "CumOp" and node.op.axis is not None:
            running: Any = np.cumsum if node.op.mode == "add" else np.cumprod
            return apply(partial(running, axis=node.op.axis), *args, shape=args[0].shape)
        if kernel := operations.linear_algebra(node.op):
            args = [self._lower(each) for each in node.inputs]
            return apply(kernel, *args, shape=args[-1].shape)
        looped = operations.Looped(node, var.index, fixed)
        return apply(looped, *args, shape=looped(*_examples(args)).shape[:-3])

    def _scalar_loop(self, var: Any, index: Index) -> Expr:
        op = var.owner.op.scalar_op
        if op not in self._loops:
            slots = {each: placeholder((), MEMBER) for each in op.inputs}
            inner = lowering_on(slots)
            step = Program(list(slots.values()), [inner(each) for each in op.outputs])
            self._loops[op] = loops.ScalarLoop(step, len(op.outputs) - op.is_while, op.is_while)
        args = [self._lower(each, index) for each in var.owner.inputs]
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        stacked = apply(self._loops[op], *args, shape=(len(op.outputs), *shape))
        return apply(partial(loops.output, var.index, var.dtype), stacked, shape=shape)

    def _unnamed_random(self, var: Any, index: Index) -> Expr | None:
        """A component distribution, of which a log density may ask only the shape."""
        if any(each is not None for each in index):
            return None
        shape = operations.rewritten(var.shape, "ShapeOpt", "canonicalize")
        return Expr(tuple(self._raw(shape).tolist()), MEMBER, partial(_refuse_random, str(var)))

    def _dimshuffle(self, node: Any, index: Index) -> Expr:
        order = node.op.new_order
        inner: list[Any] = [None] * node.inputs[0].ndim
        for axis, positions in zip(order, index, strict=True):
            if axis != "x":
                inner[axis] = positions
        x = self._lower(node.inputs[0], tuple(inner))
        left = [axis for axis, positions in enumerate(inner) if positions is None]
        kept = [axis for axis, positions in zip(order, index, strict=True) if positions is None]
        shape = tuple(1 if axis == "x" else x.shape[left.index(axis)] for axis in kept)
        moved = [left.index(axis) for axis in kept if axis != "x"]
        moved += [axis for axis in range(len(left)) if axis not in moved]
        if moved == sorted(moved) and shape == x.shape:
            return x
        return apply(partial(kernels.reorder, tuple(moved), shape), x, shape=shape)

    def _reduce(self, node: Any, index: Index) -> Expr:
        ndim = node.inputs[0].ndim
        axes = range(ndim) if node.op.axis is None else [axis % ndim for axis in node.op.axis]
        outer = iter(index)
        inner = tuple(None if axis in axes else next(outer) for axis in range(ndim))
        x = self._lower(node.inputs[0], inner)
        left = [axis for axis in range(ndim) if inner[axis] is None]
        reduced = tuple(left.index(axis) for axis in axes)
        if not reduced:
            return x
        ufunc: Any = operations.ufunc_of(node.op.scalar_op)
        if type(node.op).__name__ == "ProdWithoutZeros":
            ufunc, x = np.multiply, x + elementwise(np.equal, x, 0)
        if node.outputs[0].dtype == "bool":
            ufunc = {np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or}.get(ufunc, ufunc)
        if ufunc is np.add and x.fn is np.multiply and len(x.shape) == 1:
            a, b = x.args
            if a.shape == b.shape and node.inputs[0].dtype.startswith("float"):
                return _dot(a, b)
        shape = tuple(n for axis, n in enumerate(x.shape) if axis not in reduced)
        return apply(partial(ufunc.reduce, axis=reduced), x, shape=shape)

    def _blockwise(self, node: Any, index: Index) -> Expr | None:
        n_batch, core_op = node.op.batch_ndim(node), node.op.core_op
        shapes = [self._lower(each).shape[:n_batch] for each in node.inputs]
        kept = [axis for axis in range(n_batch) if index[axis] is None]
        if any(shape[axis] != 1 for shape in shapes for axis in kept):
            if any(each is not None for each in index):
                return None
            args = [self._lower(each) for each in node.inputs]
            if type(core_op).__name__ == "Dot" and len(index) == n_batch + 2:
                _check_broadcast([args[0].shape[:-2], args[1].shape[:-2]])
                return operations.stacked_products(*args)
            return operations.solve_for_many(core_op, args)
        batch = tuple(np.zeros(1, int) if each is None else each for each in index[:n_batch])
        core = index[n_batch:]
        if type(core_op).__name__ == "Dot" and len(core) == 2:
            left = self._lower(node.inputs[0], (*batch, core[0]))
            result = _dot(left, self._lower(node.inputs[1], (*batch, None, core[1])))
        elif (kernel := operations.linear_algebra(core_op)) and all(i is None for i in core):
            args = [self._lower(each, batch) for each in node.inputs]
            result = apply(kernel, *args, shape=args[-1].shape)
        elif isinstance(core_op, OpFromGraph) and len(node.outputs) == 1 and len(kept) == n_batch:
            outer = (partial(select, self._lower(each, batch)) for each in node.inputs)
            sources = dict(zip(core_op.inner_inputs, outer, strict=True))
            result = Lowering(sources, self._keep_checks)._lower(core_op.inner_outputs[0], core)
        else:
            return None
        return operations.expanded(result, (*[1] * len(kept), *result.shape))

    def _softmax(self, node: Any, index: Index) -> Expr | None:
        ndim = len(index)
        axes = range(ndim) if node.op.axis is None else np.atleast_1d(node.op.axis) % ndim
        if any(index[axis] is not None for axis in axes):
            return None
        x = self._lower(node.inputs[0], index)
        left = [axis for axis in range(ndim) if index[axis] is None]
        log = elementwise(partial(kernels.log_softmax, axis=tuple(map(left.index, axes))), x)
        return log if type(node.op).__name__ == "LogSoftmax" else elementwise(np.exp, log)

    def _join(self, node: Any, index: Index) -> Expr | None:
        if hasattr(node.op, "axis"):
            axis, parts = node.op.axis % len(index), node.inputs
        else:
            axis, parts = int(self._raw(node.inputs[0])) % len(index), node.inputs[1:]
        if index[axis] is not None:
            return None
        args = [self._lower(part, index) for part in parts]
        axis = sum(each is None for each in index[:axis])
        _check_broadcast([(*arg.shape[:axis], *arg.shape[axis + 1 :]) for arg in args])
        shape = list(args[0].shape)
        shape[axis] = sum(arg.shape[axis] for arg in args)
        return apply(partial(kernels.concatenate, axis), *args, shape=tuple(shape))

    def _move(self, var: Any, index: Index) -> Expr | None:
        """An op that only moves entries. Running it on their positions shows where they go."""
        node = var.owner
        x = self._lower(node.inputs[0])
        fixed = [self._raw(each) for each in node.inputs[1:]]
        numbered = np.arange(x.size).reshape(x.shape)
        try:
            moved = operations.perform(node, [numbered if x.varies else x.fixed, *fixed])[var.index]
        except (IndexError, ValueError) as error:
            raise ShapeMismatchError(str(error).partition("\n")[0]) from error
        if not x.varies:
            return constant(moved)
        moved = np.asarray(moved)
        axes = [axis for axis, positions in enumerate(index) if positions is not None]
        if not axes:
            return apply(partial(kernels.rearrange, moved), x, shape=moved.shape)
        read = np.moveaxis(moved, axes, range(len(axes)))[tuple(index[axis] for axis in axes)]
        inner: list[Any] = []
        within = np.zeros(read.shape[1:], int)
        for source, length in zip(
            np.unravel_index(read, x.shape) if x.shape else (), x.shape, strict=True
        ):
            by_row = source.reshape(len(read), -1)
            same_for_all_rows = (source == source[:1]).all()
            # A short axis that no row chooses along (a mixture's weights) is best kept whole.
            if (by_row == by_row[:, :1]).all() and not (same_for_all_rows and 1 < length <= 64):
                inner.append(by_row[:, 0])
            elif same_for_all_rows:
                inner.append(None)
                within = within * length + source[0]
            else:
                return None
        x = self._lower(node.inputs[0], tuple(inner))
        if within.shape == x.shape and np.array_equal(within.ravel(), np.arange(x.size)):
            return x
        return apply(partial(kernels.rearrange, within), x, shape=within.shape)


def lowering_on(slots: Mapping[Any, Expr], keep_checks: bool = False) -> Lowering:
    """For whole variables, on inputs that are these expressions."""
    sources: Any = {var: (lambda _, slot=slot: slot) for var, slot in slots.items()}
    return Lowering(sources, keep_checks)


def _dot(a: Expr, b: Expr) -> Expr:
    if a.shape[-1] != b.shape[0]:
        raise ShapeMismatchError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    return apply(kernels.dot, a, b, shape=(*a.shape[:-1], *b.shape[1:]))


def _check_broadcast(shapes: list[tuple[int, ...]]) -> None:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise ShapeMismatchError(f"shapes {shapes} do not broadcast") from error


def _held(expr: Expr) -> int:
    """The largest array that has to be computed and kept for each member."""
    shared = frontier([expr], lambda each: not each.varies & ROW)
    return max((each.size for each in shared if each.varies and each.args), default=0)


def _examples(args: list[Expr]) -> list[Array]:
    """One batch entry of each argument, to learn the shape of an op's output."""
    leaves = [expr for expr in walk(args) if expr.varies and not expr.args]
    values = [leaf.value if leaf.fn is None else leaf.fn() for leaf in leaves]
    first = [
        np.full((*leaf.shape, 1, 1, 1), 0 if leaf is ROWS else 1.0)
        if value is None
        else value[..., :1, :1, :1]
        for leaf, value in zip(leaves, values, strict=True)
    ]
    return Program(leaves, args)(*first)


def _refuse_random(name: str) -> Array:
    raise ValueError(
        f"The likelihood depends on the random variable {name}, which is not a variable of the "
        "model, so a draw does not determine it. Give it a name, so that it is sampled."
    )
