"""Rewrite one row's log density so that its costly steps run on smaller arrays, or not at all."""

from functools import cache, reduce

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Max
from pytensor.tensor.special import LogSumExp

from pp_bvd.arrays import Axes
from pp_bvd.graphs.links import log_of
from pp_bvd.graphs.rewriting import Variation, as_float, constant, equals, made_by, size_of

_EVERY_CELL = Axes.NODE | Axes.MEMBER
_MODEST = 100.0
_FEW_COMPONENTS = [(2,), (3,)]
_SMALL_POWERS = range(1, 9)


class Cheaper:
    """A rule for `rebuild`. Only the steps that run for every candidate outcome change."""

    def __init__(self, varies: Variation) -> None:
        self._varies, self._log = varies, cache(self._log_of)
        # For each mixture that was rewritten, the maximum that its old form took.
        self._tops: dict[Variable, Variable] = {}

    def __call__(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        output = node.outputs[0]
        if not isinstance(node.op, Elemwise) or output.dtype != "float64":
            return None
        if not self._moves(output):
            return None
        made = self._mixture(node.op.scalar_op, inputs)
        made = self._rewritten(node.op.scalar_op, inputs) if made is None else made
        return None if made is None or made.type.shape != output.type.shape else [made]

    def _moves(self, var: Variable) -> bool:
        return Axes.NODE in self._varies[var]

    def _is_large(self, var: Variable) -> bool:
        return _EVERY_CELL in self._varies[var]

    def _mixture(self, op: ps.ScalarOp, inputs: list[Variable]) -> Variable | None:
        """A few components are scored one by one, which spares stacking them and two passes."""
        if isinstance(op, ps.Switch) and self._tops.get(inputs[2]) is inputs[1]:
            # PyTensor's guard against an infinite maximum, which the new sum does not need.
            return inputs[2] if made_by(inputs[0], ps.IsInf) else None
        top = _top_of_log_sum(op, inputs)
        logs = None if top is None else top.owner.inputs[0]
        if logs is None or logs.type.shape not in _FEW_COMPONENTS:
            return None
        try:
            total = reduce(_log_add, (self._entry(logs, k, {}) for k in range(size_of(logs))))
        except LookupError:
            return None
        self._tops[total] = top
        return total

    def _entry(self, x: Variable, k: int, known: dict[Variable, Variable]) -> Variable:
        """``x[k]``, computed without the other entries."""
        k = 0 if x.type.shape == (1,) else k
        if not self._moves(x):
            return constant(x.data[k]) if isinstance(x, Constant) else x[k]
        if x in known:
            return known[x]
        op, inputs = (x.owner.op, x.owner.inputs) if x.owner else (None, [])
        parts = [each for each in inputs if each.ndim]
        if isinstance(op, Elemwise) and len(x.owner.outputs) == 1:
            known[x] = Elemwise(op.scalar_op)(*(self._entry(each, k, known) for each in inputs))
        elif isinstance(op, DimShuffle) and not parts:
            known[x] = inputs[0]
        elif isinstance(op, Join) and all(each.type.shape == (1,) for each in parts):
            known[x] = as_float(self._entry(parts[k], 0, known))
        else:
            raise LookupError
        return known[x]

    def _rewritten(self, op: ps.ScalarOp, inputs: list[Variable]) -> Variable | None:
        if isinstance(op, ps.Log1mexp):
            return _complement(inputs[0])
        if not isinstance(op, ps.Add | ps.Mul | ps.TrueDiv | ps.Pow | ps.Log):
            return None
        first, *rest = inputs = [as_float(each) for each in inputs]
        if isinstance(op, ps.Add | ps.Mul):
            # The small terms are combined first, which saves passes over the large one.
            inputs.sort(key=lambda x: (len(self._varies[x]), self._moves(x), size_of(x)))
            return reduce(pt.add if isinstance(op, ps.Add) else self._times, inputs)
        if isinstance(op, ps.TrueDiv) and not self._moves(rest[0]):
            return self._times(pt.reciprocal(rest[0]), first)
        if isinstance(op, ps.Pow):
            return self._power(first, rest[0])
        return self._log(first) if isinstance(op, ps.Log) else None

    def _times(self, factor: Variable, x: Variable) -> Variable:
        if self._moves(factor) or not self._is_large(x):
            return factor * x
        inner = x.owner.inputs
        if made_by(x, ps.Mul) and len(inner) == 2 and not self._moves(inner[0]):
            return self._times(factor * inner[0], inner[1])
        if made_by(x, ps.Log1p):
            # A log density is added to others, so only its absolute error counts.
            return factor * pt.switch(abs(factor) < _MODEST, pt.log(_one_plus(inner[0])), x)
        if made_by(x, ps.Sqr) and made_by(inner[0], ps.Mul):
            scale, *scaled = inner[0].owner.inputs
            if len(scaled) == 1 and self._varies[scale] in Axes.MEMBER:
                return (factor * scale * scale) * pt.sqr(scaled[0])
        return factor * x

    def _power(self, base: Variable, exponent: Variable) -> Variable | None:
        if whole := next((n for n in _SMALL_POWERS if equals(exponent, n)), 0):
            return _whole_power(base, whole)
        if isinstance(exponent, Constant) or not self._is_large(base**exponent):
            return None
        usable = base > np.float64(0)
        if self._moves(base) and not self._moves(exponent):
            # A count of zero keeps the fast branch. A product is tested without being built.
            outcome, factor = self._factors(base) or (base, np.float64(1))
            usable = (outcome >= np.float64(0)) & (pt.neq(exponent, 0) & (factor > np.float64(0)))
        return pt.switch(usable, pt.exp(exponent * self._log(base)), base**exponent)

    def _factors(self, x: Variable) -> tuple[Variable, Variable] | None:
        """Of a large product: what comes from the outcome alone, and what from the members."""
        if made_by(x, ps.Mul) and self._is_large(x) and len(x.owner.inputs) == 2:
            outcome, factor = sorted(x.owner.inputs, key=lambda each: not self._moves(each))
            if Axes.MEMBER not in self._varies[outcome] and not self._moves(factor):
                return outcome, factor
        return None

    def _log_of(self, x: Variable) -> Variable:
        """The logarithm of a product is a sum of two that are much smaller."""
        if not (factors := self._factors(x)):
            return pt.log(x)
        outcome, factor = factors
        inverted = made_by(factor, ps.Reciprocal)
        log = -log_of(factor.owner.inputs[0]) if inverted else log_of(factor)
        return pt.switch(factor > np.float64(0), pt.log(outcome) + log, pt.log(x))


def _top_of_log_sum(op: ps.ScalarOp, inputs: list[Variable]) -> Variable | None:
    """``max(x)``, if this is PyTensor's stable ``log(sum(exp(x)))``: ``max(x) + log(...)``."""
    if not isinstance(op, ps.Add) or len(inputs) != 2:
        return None
    for top, rest in (inputs, inputs[::-1]):
        if made_by(top, Max) and made_by(rest, LogSumExp) and top in ancestors([rest]):
            return top
    return None


def _log_add(a: Variable, b: Variable) -> Variable:
    """``log(exp(a) + exp(b))``."""
    high = pt.maximum(a, b)
    # A slow exponential and a NaN are avoided where one, or each, is minus infinity.
    step = pt.maximum(pt.minimum(a, b) - pt.maximum(high, np.float64(-1e300)), np.float64(-50))
    return high + pt.log(pt.exp(step) + np.float64(1))


def _complement(x: Variable) -> Variable | None:
    """``log1mexp`` undoes itself. PyMC gets a censored tail from the distribution function so."""
    if made_by(x, ps.Log1mexp):
        # Where PyMC's underflows so must ours, or it would not match a stored log-likelihood.
        (tail,) = x.owner.inputs
        return pt.switch((tail > -700) & (tail <= 0), tail, pt.log1mexp(x))
    if made_by(x, ps.Switch):
        condition, yes, no = x.owner.inputs
        if (undone := _complement(no)) is not None:
            return pt.switch(condition, pt.log1mexp(as_float(yes)), undone)
    return None


def _one_plus(x: Variable) -> Variable:
    """``1 - y ** a`` keeps its digits near ``y = 1``, where a density may have a pole."""
    if made_by(x, ps.Neg) and made_by(x.owner.inputs[0], ps.Switch):
        condition, power, otherwise = x.owner.inputs[0].owner.inputs
        if made_by(power, ps.Exp) and made_by(otherwise, ps.Pow):
            # A node that two switches shared would run whichever branches are taken.
            plain = np.float64(1) - pt.pow(*otherwise.owner.inputs)
            return pt.switch(condition, -pt.expm1(power.owner.inputs[0]), plain)
    return x + np.float64(1)


def _whole_power(base: Variable, exponent: int) -> Variable:
    if exponent == 1:
        return base
    even = pt.sqr(_whole_power(base, exponent // 2))
    return even * base if exponent % 2 else even
