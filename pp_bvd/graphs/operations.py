"""NumPy equivalents of PyTensor's ops, for arrays that carry batch axes."""

import pkgutil
import threading
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor
from pytensor import scalar as ps
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise

from pp_bvd.expressions import NODE, Array, Expr, apply, elementwise, kernels
from pp_bvd.graphs.precision import FINITE_BESSEL

_BY_NAME: dict[str, Callable[..., Array]] = {
    "Softplus": kernels.softplus,
    "Log1mexp": kernels.log1mexp,
    "Reciprocal": np.reciprocal,
    "Clip": np.clip,
    "IntDiv": np.floor_divide,
}
_VARIADIC = (ps.Add, ps.Mul)
# A PyTensor function keeps its inputs and outputs in itself, so threads must take turns.
_FUNCTION_LOCK = threading.Lock()


def rewritten(graph: Any, *stages: str) -> Any:
    """A rewritten copy, on the same inputs. Constants are folded without a C compiler."""
    with pytensor.config.change_flags(cxx=""):
        # On PyMC 5, this rewrite never settles on the gradient of a TruncatedNormal.
        endless = ["local_zero_div"]
        last = FINITE_BESSEL if "stabilize" in stages else None
        return rewrite_graph(
            clone_replace(graph), include=stages, custom_rewrite=last, exclude=endless, clone=False
        )


def ufunc_of(scalar_op: Any) -> Callable[..., Array]:
    name = type(scalar_op).__name__
    if name in _BY_NAME:
        return _BY_NAME[name]
    if spec := getattr(scalar_op, "nfunc_spec", None):
        return pkgutil.resolve_name(spec[0] if "." in spec[0] else f"numpy.{spec[0]}")
    return np.vectorize(scalar_op.impl, otypes=[float])


def scalar_operation(node: Any, args: Sequence[Expr]) -> Expr:
    """Apply an Elemwise or scalar node. Floats are float64, whatever PyTensor would narrow to."""
    op, dtype = getattr(node.op, "scalar_op", node.op), np.dtype(node.outputs[0].dtype)
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    if isinstance(op, ps.Second):
        return expanded(_as_float(args[1], node.inputs[1]) if dtype.kind == "f" else args[1], shape)
    if dtype.kind == "f":
        first = int(isinstance(op, ps.Switch))
        pairs = zip(args[first:], node.inputs[first:], strict=True)
        args = [*args[:first], *(_as_float(arg, var) for arg, var in pairs)]
    if isinstance(op, ps.Identity) or (isinstance(op, ps.Cast) and dtype.kind == "f"):
        return args[0]
    if isinstance(op, ps.Cast):
        wide = bool if dtype.kind == "b" else np.int64
        return elementwise(partial(np.asarray, dtype=wide), args[0])
    if isinstance(op, ps.Switch):
        return switch(*args)
    if isinstance(op, ps.Pow) and not args[1].varies and args[1].size == 1:
        power = args[1].fixed.item()
        if power in range(1, 9):
            return expanded(_power(args[0], int(power)), shape)
    if isinstance(op, _VARIADIC):
        neutral = int(isinstance(op, ps.Mul))
        terms = [arg for arg in args if arg.varies or (arg.fixed != neutral).any()] or [args[0]]
        # The small terms are combined first, which saves passes over the large one.
        terms.sort(key=lambda arg: (arg.varies.bit_count(), arg.size))
        combine = _multiply if neutral else partial(elementwise, np.add)
        return expanded(reduce(combine, terms), shape)
    if isinstance(op, ps.TrueDiv) and args[0].varies & NODE and not args[1].varies & NODE:
        return _multiply(np.reciprocal(args[1]), args[0])
    return elementwise(ufunc_of(op), *args)


def switch(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """Either branch may be returned as it is, so both get the whole shape."""
    shape = np.broadcast_shapes(condition.shape, yes.shape, no.shape)
    yes, no = expanded(yes, shape), expanded(no, shape)
    if not condition.varies and (condition.fixed.all() or not condition.fixed.any()):
        return yes if condition.fixed.all() else no
    return elementwise(kernels.where, condition, yes, no)


def _power(base: Expr, exponent: int) -> Expr:
    if exponent == 1:
        return base
    even = elementwise(np.square, _power(base, exponent // 2))
    return even * base if exponent % 2 else even


def _multiply(small: Expr, large: Expr) -> Expr:
    """Factors that do not depend on the outcome are gathered, to be multiplied once."""
    times = partial(elementwise, np.multiply)
    if not small.varies & NODE and large.fn is np.multiply and large.varies & NODE:
        factor, rest = large.args
        if not factor.varies & NODE:
            return times(times(small, factor), rest)
    return times(small, large)


def expanded(expr: Expr, shape: tuple[int, ...]) -> Expr:
    return expr if expr.shape == shape else apply(partial(kernels.expand, shape), expr, shape=shape)


def _as_float(expr: Expr, var: Any) -> Expr:
    return expr if var.dtype.startswith("float") else elementwise(kernels.as_float, expr)


def linear_algebra(op: Any) -> Callable[..., Array] | None:
    """A kernel for the matrix ops that multivariate densities use, if this is one."""
    match type(op).__name__:
        case "Cholesky" if op.lower:
            return partial(kernels.stacked, np.linalg.cholesky)
        case "MatrixInverse":
            return partial(kernels.stacked, np.linalg.inv)
        case "SolveTriangular" if not op.unit_diagonal:
            return partial(kernels.solve_triangular, op.lower)
    return None


def solve_for_many(op: Any, args: Sequence[Expr]) -> Expr | None:
    """One triangular matrix for the vectors of all rows, if that is what a batched op solves."""
    kernel = linear_algebra(op)
    if not kernel or getattr(op, "b_ndim", 0) != 1 or set(args[0].shape[:-2]) != {1}:
        return None
    return apply(partial(_along_last_axis, kernel), *args, shape=args[1].shape)


def stacked_products(a: Expr, b: Expr) -> Expr:
    """Products of stacks of matrices, of which ``einsum`` is made."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return apply(partial(kernels.stacked, np.matmul), a, b, shape=shape)


def _along_last_axis(solve: Callable[..., Array], matrix: Array, b: Array) -> Array:
    return np.moveaxis(solve(matrix.reshape(matrix.shape[-5:]), np.moveaxis(b, -4, 0)), 0, -4)


def softmax_gradient(axis: int | None, slope: Array, p: Array) -> Array:
    core = range(p.ndim - 3)
    return p * (slope - (slope * p).sum(tuple(core) if axis is None else core[axis], keepdims=True))


def perform(node: Any, values: Sequence[Any]) -> list[Any]:
    """Run a node's own Python implementation."""
    outputs: list[list[Any]] = [[None] for _ in node.outputs]
    if isinstance(node.op, Blockwise):
        # It would compile its core op, and on PyMC 5 that code misreads a scalar index.
        node = Apply(node.op, node.inputs, [x.type() for x in node.outputs])
        node.op.prepare_node(node, None, None, "py")
    node.op.perform(node, list(values), outputs)
    return [cell[0] for cell in outputs]


def increment(node: Any, indices: Sequence[Any], x: Array, y: Array) -> Array:
    """``inc_subtensor`` and ``set_subtensor``, whose fixed indices address the leading axes."""
    return perform(node, [*kernels.broadcast_batch(x.astype(np.result_type(x, y)), y), *indices])[0]


class Looped:
    """Any other op, run by PyTensor for one batch entry after another."""

    def __init__(self, node: Any, output: int, fixed: dict[int, Any]) -> None:
        self._inputs = [var.type() for k, var in enumerate(node.inputs) if k not in fixed]
        free = iter(self._inputs)
        inputs = [
            var.type.make_constant(fixed[k]) if k in fixed else next(free)
            for k, var in enumerate(node.inputs)
        ]
        # Inside an OpFromGraph, PyMC 6 has frozen nodes, which cannot be cloned.
        self._output = Apply(node.op, inputs, [x.type() for x in node.outputs]).outputs[output]
        self._function: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_function": None}

    def __call__(self, *arrays: Array) -> Array:
        with _FUNCTION_LOCK:
            if self._function is None:
                # Only a loop over time repays its compilation.
                mode = None if isinstance(self._output.owner.op, Scan) else Mode("py", None)
                self._function = pytensor.function(
                    self._inputs, self._output, mode=mode, allow_input_downcast=True
                )
            batches = [kernels.batch_first(x) for x in kernels.broadcast_batch(*arrays)]
            batch = batches[0].shape[:3] if batches else (1, 1, 1)
            results = np.array(
                [self._function(*(x[entry] for x in batches)) for entry in np.ndindex(batch)]
            )
        return kernels.batch_last(results.reshape(*batch, *results.shape[1:]))
