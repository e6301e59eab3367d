"""Reduce a graph to what depends on its inputs, in double precision and with known shapes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor import sparse as pts
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import ARange, Join, MakeVector, Nonzero
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Unique
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from scipy import sparse

from pp_bvd.arrays import Array
from pp_bvd.graphs.evaluation import Evaluator, opened, perform
from pp_bvd.graphs.rewriting import (
    ShapeMismatchError,
    as_float,
    constant,
    core_op,
    is_dense,
    is_float,
    rebuild,
    rewritten,
)

_MISFITS = (TypeError, ValueError, IndexError, AssertionError)
_SPARSE_PRODUCTS = (pts.math.Dot, pts.StructuredDot)


def input_like(value: Array) -> Variable:
    """An input for arrays of this shape. Floats are float64."""
    return pt.tensor(dtype=constant(value).dtype, shape=np.shape(value))


def may_change_shape(node: Apply, varying: Callable[[Variable], bool]) -> bool:
    """Whether its inputs' values, and not only their shapes, may set the shape of a node."""
    op = core_op(node)
    if all(None not in getattr(var.type, "shape", ()) for var in node.outputs):
        return False
    if isinstance(op, Scan):
        return bool(op.info.as_while or varying(node.inputs[0]))
    moving = [var for var in node.inputs if varying(var)]
    if isinstance(op, ps.ScalarOp | DimShuffle | CAReduce | Join | MakeVector):
        return False
    if isinstance(op, (AdvancedSubtensor, AdvancedIncSubtensor)):
        indices = node.inputs[1 + isinstance(op, AdvancedIncSubtensor) :]
        return any(
            not is_dense(x) or x.dtype == "bool" or not x.ndim for x in indices if x in moving
        )
    return bool(moving) and (
        isinstance(op, Nonzero | Unique | ARange) or not all(map(is_float, moving))
    )


class Simplifier:
    """Folds constants and shapes, opens composite ops, and drops checks.

    Afterwards a variable's type has its whole shape, unless that differs between draws.
    ``inputs`` maps the graph's inputs to new ones, and ``example`` gives those a value.
    With ``keep_checks``, parameters that fail PyMC's checks score ``-inf``. Otherwise their
    conditions are set aside in ``conditions``.
    """

    def __init__(
        self,
        inputs: Mapping[Variable, Variable],
        example: Mapping[Variable, Array],
        keep_checks: bool = False,
    ) -> None:
        self._new, self._keep_checks = dict(inputs), keep_checks
        self._example = dict(example)
        self.conditions: list[Variable] = []
        self._evaluate = Evaluator(example)
        self._random: dict[Variable, str] = {}

    def __call__(self, outputs: Sequence[Variable]) -> list[Variable]:
        simplified = self._simplified(outputs)
        for var in graph_inputs(simplified) if self._random else ():
            if var in self._random:
                raise ValueError(
                    f"The likelihood depends on the random variable {self._random[var]}, which is "
                    "not a variable of the model, so a draw does not determine it. Give it a "
                    "name, so that it is sampled."
                )
        return simplified

    def _simplified(self, outputs: Sequence[Variable]) -> list[Variable]:
        for var in graph_inputs(outputs, blockers=self._new):
            if var not in self._new and isinstance(var, Constant | SharedVariable):
                self._new[var] = _frozen(var, self._evaluate(var))
        return rebuild(outputs, self._rule, self._new)

    def _rule(self, node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        op = node.op
        if isinstance(op, CheckAndRaise) and self._keep_checks and is_float(inputs[0]):
            return [_checked(*inputs)]
        if isinstance(op, CheckParameterValue):
            self.conditions += inputs[1:]
        if isinstance(op, CheckAndRaise | SpecifyShape | ViewOp | DeepCopyOp):
            return inputs[:1]
        if isinstance(op, Shape | Shape_i) and None not in inputs[0].type.shape:
            shape = np.array(inputs[0].type.shape, dtype=int)
            return [constant(shape if isinstance(op, Shape) else shape[op.i])]
        if isinstance(op, MeasurableOp) and not isinstance(op, Elemwise):
            return [self._stand_in(var) if is_dense(var) else var for var in node.outputs]
        if isinstance(core_op(node), OpFromGraph) and not isinstance(op, Softmax | LogSoftmax):
            return self._simplified(opened(node, node.inputs))
        if isinstance(op, Elemwise):
            if (made := _elementwise(node, inputs)) is not None:
                return [made]
            if node.outputs[0].dtype in ("float16", "float32"):
                inputs = [as_float(var) for var in inputs]
        try:
            return self._settled(_applied(node, inputs))
        except _MISFITS as error:
            raise ShapeMismatchError(str(error).partition("\n")[0]) from error

    def _settled(self, node: Apply) -> Sequence[Variable]:
        """The node's outputs as constants if they are, and else with their shapes."""
        if all(isinstance(var, Constant) for var in node.inputs):
            values = perform(node, [var.data for var in node.inputs])
            return [_frozen(*pair) for pair in zip(node.outputs, values, strict=True)]
        if isinstance(node.op, AdvancedSubtensor) and all(
            isinstance(x, Constant) for x in node.inputs[1:]
        ):
            # An index that is out of bounds is best found now, and not in some block of rows.
            frame = np.broadcast_to(False, [n or 0 for n in node.inputs[0].type.shape])
            if None not in node.inputs[0].type.shape:
                perform(node, [frame, *(x.data for x in node.inputs[1:])])
        product = _sparse_product(*node.inputs) if isinstance(node.op, _SPARSE_PRODUCTS) else None
        if product is not None:
            return [product]
        unknown = any(None in getattr(var.type, "shape", ()) for var in node.inputs)
        if unknown or may_change_shape(node, lambda var: not isinstance(var, Constant)):
            return node.outputs
        shapes = [getattr(var.type, "shape", ()) for var in node.outputs]
        if not any(None in shape for shape in shapes):
            return node.outputs
        types = [var.type.clone(shape=self._evaluate(var).shape) for var in node.outputs]
        return Apply(node.op, node.inputs, [each() for each in types]).outputs

    def _stand_in(self, rv: Variable) -> Variable:
        """A component distribution, of which a log density may ask only the shape."""
        (shape,) = self._simplified(rewritten([rv.shape], "ShapeOpt", "canonicalize"))
        zeros = np.zeros(self._evaluate(shape), rv.dtype)
        var = input_like(zeros)
        self._random[var], self._example[var] = str(rv), zeros
        self._evaluate = Evaluator(self._example)
        return var


def _frozen(var: Variable, value: Array) -> Variable:
    if is_dense(var):
        return constant(value)
    if sparse.issparse(value):
        return pts.as_sparse_variable(value.astype(float, copy=False))
    return var if isinstance(value, np.random.Generator) else var.type.make_constant(value)


def _checked(value: Variable, *conditions: Variable) -> Variable:
    for each in conditions:
        if not (isinstance(each, Constant) and each.data):
            value = pt.switch(each, value, constant(-np.inf))
    return value


def _applied(node: Apply, inputs: list[Variable]) -> Apply:
    """The op on these inputs. If it insists on its own types, as an index does, it gets them."""
    op = Elemwise(node.op.scalar_op) if isinstance(node.op, MeasurableOp) else node.op
    try:
        return op.make_node(*inputs)
    except _MISFITS:
        pairs = zip(node.inputs, inputs, strict=True)
        return op.make_node(*(x.astype(old.dtype) if is_dense(x) else x for old, x in pairs))


def _elementwise(node: Apply, inputs: list[Variable]) -> Variable | None:
    """Ops that only pass a value on, and that NumPy has no function for."""
    op, last = node.op.scalar_op, inputs[-1]
    if isinstance(op, ps.Identity):
        return last
    if isinstance(op, ps.Cast) and is_float(node.outputs[0]):
        return as_float(last)
    if isinstance(op, ps.Cast) and isinstance(last, Constant):
        return constant(last.data.astype(node.outputs[0].dtype))
    if isinstance(op, ps.Second) and None not in (*inputs[0].type.shape, *last.type.shape):
        shape = np.broadcast_shapes(inputs[0].type.shape, last.type.shape)
        if isinstance(last, Constant):
            return constant(np.broadcast_to(last.data, shape))
        zeros = constant(np.broadcast_to(np.zeros((), last.dtype), shape))
        return last if shape == last.type.shape else pt.second(zeros, last)
    return None


def _sparse_product(a: Variable, b: Variable) -> Variable | None:
    """Any product with a fixed sparse matrix, as ``structured_dot(matrix, dense matrix)``."""
    if is_dense(a) and isinstance(b, Constant) and not is_dense(b):
        product = _sparse_product(pts.as_sparse_variable(b.data.T), a.T)
        return None if product is None else product.T
    if is_dense(a) or not isinstance(a, Constant) or not is_dense(b) or None in b.type.shape:
        return None
    if a.data.shape[1] != b.type.shape[0]:
        raise ValueError(f"shapes {a.data.shape} and {b.type.shape} cannot be multiplied")
    columns = as_float(b if b.ndim == 2 else b.dimshuffle(0, "x"))
    output = pt.tensor(dtype="float64", shape=(a.data.shape[0], columns.type.shape[1]))
    Apply(pts.StructuredDot(), [pts.as_sparse_variable(a.data.tocsr()), columns], [output])
    return output if b.ndim == 2 else output.dimshuffle(0)
