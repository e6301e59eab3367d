"""PyMC checks a distribution's parameters for all rows at once. This gives each row its own."""

from collections.abc import Iterator, Sequence

import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All

from pp_bvd.arrays import Axes, Index
from pp_bvd.graphs.one_row import OneRow
from pp_bvd.graphs.rewriting import equals, made_by


def checks_by_row(
    conditions: Sequence[Variable], one_row: OneRow, index: Index, rows: tuple[int, ...]
) -> list[Variable]:
    """Flags that valid parameters pass, for those conditions in which members differ."""
    flags = []
    for each in dict.fromkeys(_elementwise(conditions)):
        if one_row.varies[each] == Axes.MEMBER and not _holds_by_link(each):
            own = one_row.if_by_row(each, each.type.shape, index, rows)
            flags.append(own.all() if own.ndim else own)
    return flags


def _elementwise(conditions: Sequence[Variable]) -> Iterator[Variable]:
    for each in conditions:
        if made_by(each, ScalarFromTensor | MakeVector | All):
            yield from _elementwise(each.owner.inputs)
        else:
            yield each


def _holds_by_link(condition: Variable) -> bool:
    """``exp(x) > 0`` and the like, which would cost a pass over all rows and members."""
    if not made_by(condition, ps.GT | ps.GE | ps.LE):
        return False
    value, bound = condition.owner.inputs
    if made_by(condition, ps.LE):
        return made_by(value, ps.Sigmoid) and equals(bound, 1)
    return made_by(value, ps.Exp | ps.Sigmoid | ps.Softplus) and equals(bound, 0)
