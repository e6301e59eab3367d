"""Swap ops that PyTensor's Python linker runs slowly for NumPy calls that give the same values.

An op is swapped only where its types leave no doubt. All others stay PyTensor's.
"""

import pkgutil
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedIncSubtensor
from scipy import sparse, special

from pp_bvd.arrays import Array, Axes, choices, elementary, kernels
from pp_bvd.graphs.evaluation import opened, perform
from pp_bvd.graphs.linking import Linked
from pp_bvd.graphs.numpy_linking import NumPyOp, link
from pp_bvd.graphs.rewriting import (
    Variation,
    as_float,
    axes_of,
    constant,
    core_op,
    equals,
    is_dense,
    rebuild,
    size_of,
)

_KERNELS: dict[type, Callable[..., Array]] = {
    ps.Exp: elementary.exp,
    ps.Expm1: elementary.expm1,
    ps.Log: elementary.log,
    ps.Softplus: kernels.softplus,
    ps.Log1mexp: kernels.log1mexp,
    ps.Log1p: kernels.log1p,
    ps.Sigmoid: kernels.sigmoid,
    ps.TriGamma: partial(special.polygamma, 1),
}


def on_numpy(inputs: Sequence[Variable], outputs: Sequence[Variable], n_batch: int) -> Linked:
    """For a graph whose inputs have ``n_batch`` leading batch axes."""
    return link(inputs, rebuild(outputs, _Swap(inputs, n_batch)), n_batch)


class _Swap:
    def __init__(self, inputs: Sequence[Variable], n_batch: int) -> None:
        self._n_batch = n_batch
        self._varies = Variation(dict.fromkeys(inputs, Axes.MEMBER))

    def __call__(self, node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        op, output = core_op(node), node.outputs[0]
        if all(isinstance(each, Constant) for each in inputs) and all(map(is_dense, node.outputs)):
            return [constant(each) for each in perform(node, [x.data for x in inputs])]
        if isinstance(getattr(node.op, "scalar_op", None), ps.Second):
            return NumPyOp(choices.second, 0).like([output], *inputs)
        # What PyTensor builds to vectorize an op, such as a shape, has no batch axes.
        if getattr(output, "ndim", 0) < self._n_batch or "int" in getattr(output, "dtype", "int"):
            return None
        if isinstance(node.op, Elemwise):
            return self._elementwise(node, inputs)
        if isinstance(op, Softmax | LogSoftmax):
            axes = tuple(axis - self._n_batch for axis in axes_of(node))
            (log,) = self._call(partial(kernels.log_softmax, axis=axes), output, *inputs)
            return [log] if isinstance(op, LogSoftmax) else self._call(np.exp, output, log)
        if isinstance(op, OpFromGraph):
            return rebuild(opened(node, inputs), self, {each: each for each in inputs})
        if (
            isinstance(node.op, AdvancedIncSubtensor)
            and (matrix := _group_sums(node, inputs)) is not None
        ):
            return NumPyOp(partial(_add_by_group, matrix), 0).like([output], *inputs[:2])
        if output.dtype == "float64" and (fn := self._kernel(node, inputs)):
            used = [x for x in inputs if x.ndim]
            return self._call(fn, output, *map(as_float, used))
        return None

    def _call(self, fn: Callable[..., Array], like: Variable, *inputs: Variable) -> list[Variable]:
        return NumPyOp(fn, self._n_batch).like([like], *inputs)

    def _kernel(self, node: Apply, inputs: list[Variable]) -> Callable[..., Array] | None:
        op, n = core_op(node), self._n_batch
        if (
            isinstance(op, CAReduce)
            and isinstance(op.scalar_op, ps.Add | type(ps.maximum))
            and min(axes_of(node), default=0) >= n
        ):
            return partial(
                _nfunc(op.scalar_op).reduce, axis=tuple(axis - n for axis in axes_of(node))
            )
        if isinstance(node.op, Join) and axes_of(node)[0] >= n:
            return partial(_joined, axes_of(node)[0] - n)
        if not isinstance(node.op, Blockwise) or node.op.batch_ndim(node) != n:
            return None
        if isinstance(op, Dot):
            return kernels.dot
        if isinstance(op, SolveTriangular) and not op.unit_diagonal:
            return partial(kernels.solve_triangular, op.lower)
        return None

    def _elementwise(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        op, output = node.op.scalar_op, node.outputs[0]
        if isinstance(op, ScalarLoop):
            return NumPyOp(_WholeArrayLoop(op), self._n_batch).like(node.outputs, *inputs)
        if isinstance(op, ps.Cast):
            return self._call(partial(np.ndarray.astype, dtype=output.dtype), output, *inputs)
        if isinstance(op, ps.Identity):
            return inputs
        if isinstance(op, ps.AND | ps.OR) and [x.dtype for x in inputs] == ["bool"] * 2:
            return self._call(partial(choices.logical, _nfunc(op)), output, *inputs)
        if isinstance(op, ps.LogicalComparison | ps.AND | ps.OR) and len(inputs) == 2:
            return self._call(_nfunc(op), output, *inputs) if op.nfunc_spec else None
        if output.dtype != "float64" or len(node.outputs) > 1:
            return None
        if isinstance(op, ps.Switch):
            return self._call(choices.switch, output, inputs[0], *map(self._float, inputs[1:]))
        inputs = [self._float(each) for each in inputs]
        if isinstance(op, ps.Clip):
            return self._call(choices.clip, output, *inputs)
        if isinstance(op, ps.Add | ps.Mul):
            return [self._one_by_one(_nfunc(op), inputs)]
        if isinstance(op, ps.Pow) and equals(inputs[1], 2) and inputs[0].type == output.type:
            return self._call(np.square, output, inputs[0])
        if isinstance(op, ps.GammaLn) and (swapped := self._gammaln(output, *inputs)):
            return swapped
        if type(op) in _KERNELS:
            return self._call(_KERNELS[type(op)], output, *inputs)
        usable = getattr(op, "nfunc_spec", None) and op.nfunc_spec[1] == len(inputs)
        return self._call(_nfunc(op), output, *inputs) if usable else None

    def _float(self, x: Variable) -> Variable:
        wide = as_float(x)
        return wide if wide is x or wide.owner is None else self(wide.owner, [x])[0]  # type: ignore[index]

    def _one_by_one(self, ufunc: np.ufunc, inputs: list[Variable]) -> Variable:
        """The small terms are combined first, which saves passes over the large one."""
        result, *rest = sorted(inputs, key=lambda x: (-sum(x.type.broadcastable), size_of(x)))
        for each in rest:
            pairs = zip(result.type.shape, each.type.shape, strict=True)
            shape = tuple(b if a == 1 or (a is None and b != 1) else a for a, b in pairs)
            (result,) = self._call(ufunc, pt.tensor(dtype="float64", shape=shape), result, each)
        return result

    def _gammaln(self, like: Variable, x: Variable) -> list[Variable] | None:
        """Counts repeat. So for a shape that rows share, it is taken once for each count."""
        op = x.owner.op if x.owner else None
        if (
            self._n_batch != x.ndim
            or x.ndim != 3
            or getattr(op, "fn", None) not in (np.add, np.subtract)
        ):
            return None
        first, second = x.owner.inputs
        for y, shared in ((first, second), (second, first)):
            if y.type.broadcastable == (False, False, True) and shared.type.broadcastable[1]:
                step = partial(_gammaln_of, x.owner.op.fn, y is first)
                return self._call(partial(kernels.at_distinct, step), like, y, shared)
        return None


def _nfunc(op: ps.ScalarOp) -> np.ufunc:
    """The function that PyTensor itself names for an op."""
    name = op.nfunc_spec[0]
    return pkgutil.resolve_name(name if "." in name else f"numpy.{name}")


def _gammaln_of(combine: np.ufunc, outcome_first: bool, y: Array, shared: Array) -> Array:
    return special.gammaln(combine(y, shared) if outcome_first else combine(shared, y))


def _group_sums(node: Apply, inputs: list[Variable]) -> sparse.csr_array | None:
    """For ``x[index] += y``, the gradient of a group's effect: the matrix that adds up ``y``."""
    x, y, index, *others = inputs
    if others or node.op.set_instead_of_inc or node.op.ignore_duplicates:
        return None
    if tuple(node.op.idx_list) != (0,) or not isinstance(index, Constant):
        return None
    length, count = x.type.shape[0], index.type.shape[:1]
    if (
        index.ndim != 1
        or "int" not in index.dtype
        or not length
        or y.ndim != x.ndim
        or y.type.shape[:1] != count
    ):
        return None
    at = index.data.astype(int) % length
    return sparse.csr_array((np.ones(len(at)), (at, np.arange(len(at)))), (length, len(at)))


def _add_by_group(matrix: sparse.csr_array, x: Array, y: Array) -> Array:
    return x + (matrix @ y.reshape(len(y), -1)).reshape(-1, *y.shape[1:])


def _joined(axis: int, *parts: Array) -> Array:
    shape = list(parts[0].shape)
    shape[axis] = sum(each.shape[axis] for each in parts)
    return np.concatenate(parts, axis, out=np.empty(shape))


class _WholeArrayLoop:
    """A scalar loop, stepped for all entries at once.

    Such series give the gradients of the incomplete beta and gamma functions, which censored,
    truncated and hurdle likelihoods need.
    """

    def __init__(self, op: ScalarLoop) -> None:
        self._dtypes = [each.dtype for each in op.inputs]
        self._n_state, self._has_stop = len(op.outputs) - op.is_while, op.is_while
        vectors = {each: pt.vector(dtype=each.dtype) for each in op.inputs}

        def on_vectors(node: Apply, inputs: list[Variable]) -> list[Variable]:
            return list(Elemwise(node.op).make_node(*inputs).outputs)

        step = rebuild(op.outputs, on_vectors, dict(vectors))
        self._step = on_numpy(list(vectors.values()), [pt.atleast_1d(each) for each in step], 1)

    def __call__(self, *arrays: Array) -> list[Array] | Array:
        """Takes the number of steps and the loop's inputs, and gives its last outputs."""
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        left, *inputs = (np.broadcast_to(x, shape).ravel() for x in arrays)
        inputs = [x.astype(dtype) for x, dtype in zip(inputs, self._dtypes, strict=True)]
        results = [x.copy() for x in inputs[: self._n_state]] + [
            np.zeros(len(left), bool)
        ] * self._has_stop
        running, going = np.arange(len(left)), left > 0
        while going.any():
            if not going.all():
                running, left, inputs = running[going], left[going], [x[going] for x in inputs]
            outputs = [choices.spread(x, left.shape) for x in self._step(*inputs)]
            inputs[: self._n_state], left = outputs[: self._n_state], left - 1
            # A NaN never converges, and would hold all others up until the last step.
            going = (left > 0) & ~np.isnan(outputs[0])
            if self._has_stop:
                going &= ~outputs[-1]
            if len(done := np.flatnonzero(~going)):
                for result, x in zip(results, outputs, strict=True):
                    result[running[done]] = x[done]
        shaped = [x.reshape(shape) for x in results]
        return shaped if len(shaped) > 1 else shaped[0]
