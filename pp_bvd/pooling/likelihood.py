"""A family together with the expressions that give its parameters for any block of rows."""

from dataclasses import dataclass

from pp_bvd.expressions import Expr
from pp_bvd.pooling.family import Family


@dataclass(frozen=True)
class Likelihood:
    family: Family
    params: list[Expr]
