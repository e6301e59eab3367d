"""Cut a likelihood's graph into additive terms, and name them as the user did."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import xarray as xr
from pymc.logprob.abstract import MeasurableOp
from pytensor import scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pp_bvd.diagnosing.terms import Terms
from pp_bvd.graphs.rewriting import building, core_op, is_dense, is_float, made_by
from pp_bvd.model.distribution import Distribution, Scope
from pp_bvd.model.structure import parents
from pp_bvd.model.view import ModelView
from pp_bvd.sources.drawn import DrawnDistribution
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.from_bambi import as_in_graph

# Each row has a regression on this many numbers at most.
_MOST_PIECES = 256


@dataclass(frozen=True)
class Piece:
    name: str
    graph: Variable


def terms_of(view: ModelView, ensemble: Ensemble) -> Terms:
    """Raises a ValueError that says why, if the likelihood has no terms that can be told apart."""
    outcome, posterior = view.outcome(ensemble.var_name), ensemble.origin
    assert isinstance(posterior, xr.Dataset)
    posterior = as_in_graph(posterior, view, ensemble.draws) if view.bambi else posterior
    rv = outcome.steps.rv if outcome.steps else outcome.distribution
    drawn = DrawnDistribution(view, rv, posterior, ensemble.draws)
    rows = ensemble.rows if outcome.is_masked else ensemble.rows.packed or ensemble.rows
    scope = Scope(outcome.whole if outcome.is_masked else outcome.values, rows.index)
    named = {each.name for each in view.graph.deterministics}
    with building():
        pieces = _Cutter(drawn.distribution, named, len(scope.outcomes)).pieces()
    graphs = [each.graph for each in pieces]
    readers, values = drawn.distribution.by_row(graphs, scope, drawn.inputs, drawn.n_members)
    first = values(*(reader(slice(1)) for reader in readers))
    if not 0 < (count := sum(each[..., 0, 0, 0].size for each in first)) <= _MOST_PIECES:
        raise ValueError(f"each row's likelihood reads {count:,} separate numbers")
    return Terms([each.name for each in pieces], readers, values)


class _Cutter:
    """Walks down from the likelihood through links and sums.

    It stops at a product, a matrix product or an index. So ``(mu + tau * z)[group]`` is one term,
    as its centred form is, and so is a horseshoe's ``x @ (z * local * tau)``.
    """

    def __init__(self, distribution: Distribution, named: Collection[str], n_rows: int) -> None:
        self._distribution, self._n_rows = distribution, n_rows
        self._free = set(distribution.drawn)
        self._shape, self._cut = cache(distribution.shape_of), cache(self._cut_once)
        self._has_data = cache(self._reads_data)
        self._named = {x for x in ancestors([distribution.rv]) if x.name in named}
        # Deterministics that are made of parameters alone are coefficients, like free variables.
        self._coefficients = self._free | {
            x for x in self._named if self._is_drawn(x) and not self._has_data(x)
        }

    def pieces(self) -> list[Piece]:
        return self._below(self._distribution.rv)

    def _is_drawn(self, var: Variable) -> bool:
        return bool(parents([var], self._free))

    def _reads_data(self, var: Variable) -> bool:
        leaves = {x for x in ancestors([var]) if not x.owner and x not in self._free}
        arrays = [x for x in parents([var], leaves) if getattr(x.type, "ndim", 0)]
        return any(not is_dense(x) or self._n_rows in self._shape(x) for x in arrays)

    def _below(self, var: Variable) -> list[Piece]:
        drawn = filter(self._is_drawn, var.owner.inputs)
        return list(dict.fromkeys(piece for each in drawn for piece in self._cut(each)))

    def _cut_once(self, var: Variable) -> list[Piece]:
        if var in self._coefficients:
            return [Piece(var.name, var)]
        node, op = var.owner, core_op(var.owner)
        if isinstance(op, MeasurableOp):
            return self._below(var)
        if isinstance(op, DimShuffle) or self._picks_rows(var):
            return [self._moved(piece, var) for piece in self._below(var)]
        if var in self._named and (inner := self._below(var)) and len(inner) == 1:
            # A Deterministic such as a Gaussian process names a product that has no name.
            alone = len(parents([var], self._coefficients)) == 1
            return inner if alone else [replace(inner[0], name=var.name)]
        if isinstance(op, AdvancedSubtensor) or "Dot" in type(op).__name__:
            return self._by_block(var)
        if isinstance(op, ps.Mul) and self._is_one_product(var):
            return [self._whole(var)]
        pieces = self._below(var)
        several = len({each.name for each in pieces}) > 1 and self._has_data(var)
        return pieces if several or isinstance(node.op, Elemwise | ViewOp) else [self._whole(var)]

    def _picks_rows(self, var: Variable) -> bool:
        """Whether it takes some rows of a predictor, as PyMC does where outcomes are missing."""
        if not made_by(var, Subtensor) and not isinstance(var.owner.op, AdvancedSubtensor):
            return False
        source = var.owner.inputs[0]
        longer = self._shape(source)[:1] > self._shape(var)[:1] == (self._n_rows,)
        return longer and source not in self._coefficients and made_by(source, ps.ScalarOp)

    def _moved(self, piece: Piece, var: Variable) -> Piece:
        """With the rows where ``var`` has them."""
        source, *rest = var.owner.inputs
        own, whole = self._shape(piece.graph), self._shape(source)
        if len(own) != len(whole) or own[:1] != whole[:1] or not own:
            return piece
        if made_by(var, DimShuffle) and any(own[axis] != 1 for axis in var.owner.op.drop):
            return piece
        return replace(piece, graph=var.owner.op(piece.graph, *rest))

    def _is_one_product(self, var: Variable) -> bool:
        """``tau * z[group]`` is. A mean times a precision, as a Beta has, is not."""
        factors = list(filter(self._is_drawn, var.owner.inputs))
        if len(factors) < 2 or max(self._shape(var), default=1) == 1:
            return False
        behind = ancestors(factors, blockers=self._coefficients)
        steps = (x for x in behind if x.owner and isinstance(x.owner.op, Elemwise))
        curved = (x for x in steps if not made_by(x, ps.Mul | ps.Cast | ps.Identity))
        return not any(self._is_drawn(x) and self._has_data(x) for x in curved)

    def _by_block(self, var: Variable) -> list[Piece]:
        """Bambi joins the coefficients of several terms for one matrix product."""
        behind = ancestors(var.owner.inputs, blockers=self._coefficients)
        joins = (x for x in behind if made_by(x, Join | MakeVector) and x not in self._coefficients)
        for join in joins:
            blocks = list(filter(self._is_drawn, join.owner.inputs))
            names = [self._name(each) for each in blocks]
            if (
                len(set(names)) > 1
                and is_float(join)
                and "Dot" in type(core_op(var.owner)).__name__
            ):
                return [
                    Piece(name, _with_one_block(var, join, block, blocks))
                    for name, block in zip(names, blocks, strict=True)
                ]
        return [self._whole(var)]

    def _whole(self, var: Variable) -> Piece:
        return Piece(self._name(var), var)

    def _name(self, var: Variable) -> str:
        """That of its largest coefficient."""
        sizes = {x.name: np.prod(self._shape(x)) for x in parents([var], self._coefficients)}
        return " * ".join(sorted(name for name in sizes if sizes[name] == max(sizes.values())))


def _with_one_block(
    var: Variable, join: Variable, kept: Variable, blocks: Sequence[Variable]
) -> Variable:
    inputs = [x.zeros_like() if x in blocks and x is not kept else x for x in join.owner.inputs]
    return clone_replace(var, {join: join.owner.op(*inputs)}, rebuild_strict=False)
