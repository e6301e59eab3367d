"""Find the scales that a model learns in non-centred form, however it is written.

In ``z * tau``, a change of ``tau`` can be undone by a change of ``z`` that depends on ``z``. The
likelihood is then flat along a curve, and the joint mode slides along it to where the prior likes
it best. So each step that is not known to be harmless is tested for that, by differences.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.sparse import StructuredDot
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from pp_bvd.arrays import Array, Axes
from pp_bvd.graphs.batched import Batched
from pp_bvd.graphs.rewriting import core_op, is_float, made_by, size_of

_ADDS = (
    ps.Add,
    ps.Sub,
    ps.Neg,
    ps.Cast,
    ps.Second,
    Sum,
    Join,
    MakeVector,
    IncSubtensor,
    AdvancedIncSubtensor,
)
_SUMS = (*_ADDS, DimShuffle, Subtensor, Reshape, Alloc, AdvancedSubtensor)
_PRODUCTS = (ps.Mul, Dot, StructuredDot)
# More effects than this are not tested, and so are not known to be sound.
_MOST_TESTED = 1500
_STEP = 1e-5

type Point = Mapping[Variable, Array]


class Shapes:
    """For a simplified graph: the inputs that move each variable, and which are linear in them."""

    def __init__(self, outputs: Sequence[Variable], inputs: Collection[Variable]) -> None:
        self.nodes = list(toposort(outputs))
        self.movers: dict[Variable, frozenset[Variable]] = {var: frozenset([var]) for var in inputs}
        self.linear = set(inputs)
        for node in self.nodes:
            moving = self.moving(node)
            for var in node.outputs:
                self.movers[var] = frozenset().union(*(self.movers[each] for each in moving))
            if self.linear.issuperset(moving) and _keeps_lines(node, moving):
                self.linear.update(node.outputs)

    def moving(self, node: Apply) -> list[Variable]:
        return [each for each in node.inputs if self.movers.get(each)]

    def is_linear_or_its_link(self, var: Variable) -> bool:
        while made_by(var, DimShuffle):
            var = var.owner.inputs[0]
        link = made_by(var, ps.Exp | ps.Sigmoid)
        return not self.movers.get(var) or (var.owner.inputs[0] if link else var) in self.linear


def _keeps_lines(node: Apply, moving: list[Variable]) -> bool:
    op = core_op(node)
    if isinstance(op, _SUMS):
        return all(map(is_float, moving))
    if isinstance(op, ps.TrueDiv):
        return moving == node.inputs[:1]
    if isinstance(op, ps.Switch):
        return node.inputs[0] not in moving
    return (
        op.mode == "add"
        if isinstance(op, CumOp)
        else isinstance(op, _PRODUCTS) and len(moving) == 1
    )


def non_centred_scales(
    shapes: Shapes, points: Callable[[], Sequence[Point]]
) -> dict[Variable, set[Variable]]:
    """Each input that is a scale, with its effects. ``points`` gives two arbitrary valid ones."""
    found: dict[Variable, set[Variable]] = {}
    for node in shapes.nodes:
        moving, output = shapes.moving(node), node.outputs[0]
        if len(moving) < 2 or output in shapes.linear or not is_float(output):
            continue
        for part in moving:
            rest = set().union(*(shapes.movers[each] for each in moving if each is not part))
            # A factor of exp(z) only shifts z.
            if (
                made_by(part, ps.Exp)
                and shapes.is_linear_or_its_link(part)
                and made_by(output, ps.Mul | ps.TrueDiv)
            ):
                continue
            for scale in sorted(rest - set(found), key=list(shapes.movers).index):
                effects = [x for x in shapes.movers[part] - {scale} if x not in found]
                if any(size_of(x) > 1 for x in effects) and (
                    scaled := _undone_by(output, scale, effects, points())
                ):
                    found[scale] = scaled
    return found


def _undone_by(
    output: Variable, scale: Variable, effects: list[Variable], points: Sequence[Point]
) -> set[Variable]:
    """The vectors among ``effects`` that undo a change of ``scale``, by how much they are."""
    vectors = {each for each in effects if size_of(each) > 1}
    if sum(map(size_of, effects)) > _MOST_TESTED:
        return vectors
    function = Batched(dict.fromkeys(points[0], Axes.MEMBER), [output])
    here = _undoing(function, scale, effects, points[0])
    if here is None:
        return set()
    there = _undoing(function, scale, effects, {**points[0], **{x: points[1][x] for x in vectors}})
    if there is None:
        return set()
    changes = np.split(np.abs(there - here), np.cumsum([size_of(each) for each in effects])[:-1])
    return {
        x
        for x, change in zip(effects, changes, strict=True)
        if x in vectors and change.max() > 1e-3 * np.abs(here).max()
    }


def _undoing(
    function: Batched, scale: Variable, effects: list[Variable], point: Point
) -> Array | None:
    """The change of the effects that matches one of the scale, if there is one."""
    count, rng = sum(map(size_of, effects)), np.random.default_rng(0)
    axes = np.split(np.eye(count, count + 1), np.cumsum([size_of(each) for each in effects])[:-1])
    steps = {x: each.reshape(*point[x].shape, -1) for x, each in zip(effects, axes, strict=True)}
    # The last change is the scale's. It keeps zeros, such as those of a triangular factor.
    steps[scale] = np.multiply.outer(
        point[scale] * rng.uniform(0.5, 1.5, point[scale].shape), np.eye(count + 1)[-1]
    )
    sides, kept = [], None
    for sign in (_STEP, -_STEP):
        columns = []
        for some in np.array_split(np.arange(count + 1), 1 + count * function.width // 2**22):
            given = (
                x[..., None] + sign * steps[var][..., some] if var in steps else x[..., None]
                for var, x in point.items()
            )
            values = function(*(x[..., None, None, :] for x in given))[0].reshape(-1, len(some))
            kept = rng.permutation(len(values))[: 50 + 20 * count] if kept is None else kept
            columns.append(values[kept])
        sides.append(np.hstack(columns))
    slopes = np.nan_to_num(sides[0] - sides[1], posinf=0, neginf=0)
    # Rows differ in size by many orders, as a process's spectrum does.
    slopes /= np.abs(slopes).max(1, keepdims=True) + 1e-300
    change = np.linalg.lstsq(slopes[:, :-1], slopes[:, -1], rcond=1e-7)[0]
    missed = np.linalg.norm(slopes[:, :-1] @ change - slopes[:, -1])
    return change if missed < 1e-4 * np.linalg.norm(slopes[:, -1]) else None
