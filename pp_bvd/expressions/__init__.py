"""Deferred NumPy computations over rows, candidate outcomes and members.

Every array here has its own *core* axes first, then three *batch* axes: row, node (a candidate
outcome) and member. A batch axis has length one where the value does not vary along it, so what
rows share is computed once. Members come last because every reduction runs over them.
"""

from pp_bvd.expressions.expression import (
    MEMBER,
    NODE,
    ROW,
    ROWS,
    Array,
    Expr,
    Index,
    apply,
    constant,
    elementwise,
    placeholder,
    select,
    walk,
)
from pp_bvd.expressions.program import Program, frontier, hoist, substitute

__all__ = [
    "MEMBER",
    "NODE",
    "ROW",
    "ROWS",
    "Array",
    "Expr",
    "Index",
    "Program",
    "apply",
    "constant",
    "elementwise",
    "frontier",
    "hoist",
    "placeholder",
    "select",
    "substitute",
    "walk",
]
