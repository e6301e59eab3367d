"""Undo a link in the graph, which keeps the digits that its inverse would round away.

The float64 sigmoid of 40 is exactly 1, so its logit has to be read from the graph.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import Subtensor

from pp_bvd.graphs.evaluation import perform
from pp_bvd.graphs.rewriting import as_float, equals, made_by


def log_of(x: Variable) -> Variable:
    if made_by(x, ps.Sigmoid):
        return -pt.softplus(-x.owner.inputs[0])
    if made_by(x, ps.Switch):
        return _in_each_branch(log_of, x)
    rest, power = _without_exp(x)
    if power is None:
        return pt.log(as_float(x))
    return power if rest is None else pt.log(as_float(rest)) + power


def logit_of(p: Variable) -> Variable:
    if made_by(p, ps.Sigmoid):
        return p.owner.inputs[0]
    if made_by(p, ps.Switch):
        return _in_each_branch(logit_of, p)
    if made_by(p, ps.TrueDiv) and made_by(total := p.owner.inputs[1], ps.Add):
        part, terms = p.owner.inputs[0], total.owner.inputs
        others = [each for each in terms if not _same(each, part)]
        if len(terms) == 2 and len(others) == 1:
            return log_of(part) - log_of(others[0])
    return pt.log(p / (1 - as_float(p)))


def class_logs(p: Variable) -> dict[str, Variable]:
    """The keyword, and its value, that best keeps the probabilities of one row's classes."""
    if made_by(p, Softmax):
        return {"logit_p": p.owner.inputs[0]}
    if made_by(p, ps.Exp) and made_by(p.owner.inputs[0], LogSoftmax):
        return {"logit_p": p.owner.inputs[0].owner.inputs[0]}
    return {"p": p}


def ordered_margins(p: Variable) -> Variable | None:
    """PyMC writes an ordered logistic as differences of sigmoids, which lose the upper tail.

    For such probabilities of all rows, the cutpoints less the predictor.
    """
    if made_by(p, DimShuffle) and p.owner.op.new_order[-1] == p.owner.inputs[0].ndim - 1:
        margins = ordered_margins(p.owner.inputs[0])
        return None if margins is None else margins.dimshuffle(p.owner.op.new_order)
    if not made_by(p, ps.Sub) or not all(made_by(each, Subtensor) for each in p.owner.inputs):
        return None
    upper, lower = (each.owner for each in p.owner.inputs)
    cumulative = upper.inputs[0]
    if cumulative is not lower.inputs[0] or not made_by(cumulative, Join):
        return None
    parts = [each for each in cumulative.owner.inputs if each.ndim]
    if len(parts) != 3 or not (equals(parts[0], 0) and equals(parts[2], 1)):
        return None
    count = cumulative.type.shape[-1]
    if not made_by(parts[1], ps.Sigmoid) or parts[1].type.shape[-1] != count - 2:
        return None
    numbers = np.broadcast_to(np.arange(count), cumulative.type.shape)
    for node, expected in ((upper, numbers[..., 1:]), (lower, numbers[..., :-1])):
        if not all(isinstance(each, Constant) for each in node.inputs[1:]):
            return None
        (taken,) = perform(node, [numbers, *(each.data for each in node.inputs[1:])])
        if not np.array_equal(taken, expected):
            return None
    return parts[1].owner.inputs[0]


def _in_each_branch(inverse: Callable[[Variable], Variable], x: Variable) -> Variable:
    condition, *branches = x.owner.inputs
    return pt.switch(condition, *map(inverse, branches))


def _without_exp(x: Variable) -> tuple[Variable | None, Variable | None]:
    """``x`` as ``rest * exp(power)``. None stands for a rest of one, or a power of zero."""
    if made_by(x, ps.Exp):
        return None, x.owner.inputs[0]
    if not made_by(x, ps.Mul | ps.TrueDiv | ps.Reciprocal):
        return x, None
    parts = [_without_exp(each) for each in x.owner.inputs]
    if all(power is None for _, power in parts):
        return x, None
    if not made_by(x, ps.Mul):
        rest, power = parts[-1]
        parts[-1] = (
            None if rest is None else 1 / as_float(rest),
            None if power is None else -power,
        )
    rests, powers = (
        [each for each in side if each is not None] for side in zip(*parts, strict=True)
    )
    return reduce(pt.mul, rests) if rests else None, reduce(pt.add, powers)


def _same(a: Variable, b: Variable) -> bool:
    return a is b or (isinstance(b, Constant) and not b.ndim and equals(a, b.data))
