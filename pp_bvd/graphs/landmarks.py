"""Read off a log density's graph where it branches, and what it shifts the outcome by."""

from collections.abc import Iterator
from functools import reduce

import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle

from pp_bvd.arrays import Axes
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.rewriting import Variation, as_float, constant, core_op, equals, size_of

_COMPARISONS = ps.LT | ps.LE | ps.GT | ps.GE | ps.Clip | type(ps.maximum) | type(ps.minimum)
# A logarithm's argument reaches zero at the edge of the support, if anywhere.
_BREAK_AT_ZERO = ps.Abs | ps.Sign | ps.Log | ps.Sqrt
_UNDO = {
    ps.Neg: pt.neg,
    ps.Log: pt.exp,
    ps.Exp: pt.log,
    ps.Log1p: pt.expm1,
    ps.Expm1: pt.log1p,
    ps.Sqrt: pt.sqr,
    ps.Reciprocal: pt.reciprocal,
}
_ZERO = constant(0.0)


def landmarks_of(logp: Variable, varies: Variation, discrete: bool) -> dict[str, list[Variable]]:
    """The fields of `Landmarks`, as graphs that are free of the outcome."""
    found: dict[str, list[Variable]] = {"breaks": [], "centres": [], "atoms": []}
    shifted: set[Variable] = set()
    transformed = _transformed(logp)
    for node in toposort([logp]):
        output, op = node.outputs[0], core_op(node)
        moving = [each for each in node.inputs if Axes.NODE in varies[each]]
        is_shift = bool(moving) and isinstance(op, ps.Add | ps.Sub)
        if is_shift or shifted.intersection(moving):
            shifted.add(output)
        if len(moving) != 1:
            continue
        (x,), others = moving, [each for each in node.inputs if each is not moving[0]]
        if isinstance(op, _COMPARISONS):
            found["breaks"] += [root for bound in others for root in _solve(x, bound, varies)]
        elif isinstance(op, ps.EQ | ps.NEQ):
            found["breaks" if discrete else "atoms"] += _solve(x, others[0], varies)
        elif isinstance(op, _BREAK_AT_ZERO):
            found["breaks"] += _solve(x, _ZERO, varies)
        elif is_shift and not discrete and x not in shifted and output in transformed:
            found["centres"] += _solve(output, _ZERO, varies)
    return {kind: _distinct(roots, varies) for kind, roots in found.items()}


def _transformed(logp: Variable) -> set[Variable]:
    """All but the terms that are only added up. A constant added to those shifts no outcome."""
    found: set[Variable] = set()
    for node in reversed(list(toposort([logp]))):
        adds = isinstance(core_op(node), ps.Add | ps.Sub | ps.Switch)
        if not adds or node.outputs[0] in found:
            found.update(node.inputs)
    return found


def _distinct(roots: list[Variable], varies: Variation) -> list[Variable]:
    roots = [as_float(x if varies[x] else constant(Evaluator()(x))) for x in roots]
    return list({(x if varies[x] else x.data.tobytes()): x for x in roots}.values())


def _solve(var: Variable, value: Variable, varies: Variation) -> Iterator[Variable]:
    """The outcomes at which ``var`` equals ``value``, if it can be undone step by step."""
    if var.owner is None:
        yield value
        return
    op, inputs = core_op(var.owner), var.owner.inputs
    moving = [each for each in inputs if Axes.NODE in varies[each]]
    if len(moving) != 1:
        return
    (x,), value = moving, as_float(value)
    others, first, zero = (
        [each for each in inputs if each is not x],
        inputs[0] is x,
        equals(value, 0),
    )
    if type(op) in _UNDO:
        values = [value if zero and isinstance(op, ps.Neg | ps.Sqrt) else _UNDO[type(op)](value)]
    elif isinstance(op, ps.Add):
        values = [value - reduce(pt.add, others)]
    elif isinstance(op, ps.Sub):
        values = [others[0] if zero else value + others[0] if first else others[0] - value]
    elif isinstance(op, ps.Mul):
        values = [_ZERO if zero else value / reduce(pt.mul, others)]
    elif isinstance(op, ps.TrueDiv):
        values = [(_ZERO if zero else value * others[0]) if first else others[0] / value]
    elif isinstance(op, ps.Abs):
        values = [value] if zero else [value, -value]
    else:
        values = (
            [value]
            if isinstance(op, DimShuffle | Alloc | ps.Second | ps.Cast) and size_of(x) == 1
            else []
        )
    for each in values:
        yield from _solve(x, each, varies)
