"""What all rewrites share. None of them changes the graph that it is given."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import UnionType

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pp_bvd.arrays import Axes
from pp_bvd.graphs.precision import FINITE_TAILS

# From a node and its rewritten inputs, its new outputs. None keeps the op.
type Rule = Callable[[Apply, list[Variable]], Sequence[Variable] | None]

# PyTensor's configuration and Python's warning filters belong to the process. Threads that change
# and restore them out of turn would leave them changed.
_TURN = threading.RLock()


class ShapeMismatchError(ValueError):
    """The arrays that a graph was given do not fit each other."""


@contextmanager
def building(with_compiler: bool = False) -> Iterator[None]:
    """Build graphs in one thread at a time. Without a C compiler, constants are folded at once."""
    flags = pytensor.config.change_flags(
        traceback__limit=0, **({} if with_compiler else {"cxx": ""})
    )
    with _TURN, flags, warnings.catch_warnings(), np.errstate(all="ignore"):
        # PyMC would be warning of our calls, about which users can do nothing.
        warnings.simplefilter("ignore")
        yield


def rebuild(
    outputs: Sequence[Variable], rule: Rule, new: dict[Variable, Variable] | None = None
) -> list[Variable]:
    """Apply ``rule`` to each node, inputs first. ``new`` holds the replacements, and grows."""
    new = {} if new is None else new
    for node in toposort(outputs, blockers=new):
        inputs = [new.get(var, var) for var in node.inputs]
        made = rule(node, inputs) or with_inputs(node, inputs)
        for old, var in zip(node.outputs, made, strict=True):
            new.setdefault(old, var)
    return [new.get(var, var) for var in outputs]


def with_inputs(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of the same op on other inputs."""
    pairs = list(zip(node.inputs, inputs, strict=True))
    if all(old is var for old, var in pairs):
        return list(node.outputs)
    if all(old.type == var.type for old, var in pairs):
        return list(Apply(node.op, inputs, [each.type() for each in node.outputs]).outputs)
    return list(node.op.make_node(*inputs).outputs)


@building()
def rewritten(graphs: Sequence[Variable], *stages: str) -> list[Variable]:
    """Copies on the same inputs, after some of PyTensor's own stages."""
    last = FINITE_TAILS if "stabilize" in stages else None
    copies = clone_replace(list(graphs))
    return list(rewrite_graph(copies, include=stages, custom_rewrite=last))


def stabilised(graphs: Sequence[Variable]) -> list[Variable]:
    """PyMC's densities rely on these rewrites to stay finite in the tails."""
    return rewritten(graphs, "canonicalize", "stabilize")


def core_op(node: Apply) -> Op:
    """What an Elemwise or a Blockwise repeats, or else the op itself."""
    if isinstance(node.op, Elemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def made_by(var: Variable, kind: type | UnionType) -> bool:
    return var.owner is not None and isinstance(core_op(var.owner), kind)


def axes_of(node: Apply) -> list[int]:
    """The axes along which an op works."""
    ndim, axis = node.inputs[-1].ndim, node.op.axis
    return list(range(ndim)) if axis is None else [int(each) % ndim for each in np.ravel(axis)]


def is_float(var: Variable) -> bool:
    return str(getattr(var.type, "dtype", "")).startswith("float")


def is_dense(var: Variable) -> bool:
    return isinstance(var.type, pt.TensorType) and not hasattr(var.type, "format")


def size_of(var: Variable) -> int:
    """As far as its type tells."""
    return math.prod(n or 1 for n in getattr(var.type, "shape", ()))


def constant(value: ArrayLike) -> Constant:
    """Floats are float64. The array is not copied."""
    array = np.asarray(value)
    array = array.astype(float, copy=False) if array.dtype.kind == "f" else array
    return pt.TensorConstant(pt.TensorType(array.dtype.name, array.shape), array)


def as_float(var: Variable) -> Variable:
    if var.dtype == "float64":
        return var
    return constant(var.data.astype(float)) if isinstance(var, Constant) else var.astype("float64")


def equals(var: Variable, number: float) -> bool:
    return isinstance(var, Constant) and bool((var.data == number).all())


class Variation(dict[Variable, Axes]):
    """The batch axes along which each variable varies, given those of the graph's inputs."""

    def __missing__(self, var: Variable) -> Axes:
        for node in toposort([var], blockers=self):
            axes = Axes.NONE
            for each in node.inputs:
                axes |= self.get(each, Axes.NONE)
            self.update({each: axes for each in node.outputs if each not in self})
        return self.setdefault(var, Axes.NONE)


def frontier(outputs: Sequence[Variable], belongs: Callable[[Variable], bool]) -> list[Variable]:
    """The last variables behind ``outputs`` that satisfy ``belongs``."""

    def behind(var: Variable) -> Sequence[Variable]:
        return () if belongs(var) or var.owner is None else var.owner.inputs

    return [var for var in walk(outputs, behind) if belongs(var)]
