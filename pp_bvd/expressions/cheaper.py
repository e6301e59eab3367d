"""Rewrite a log density so that its costly functions run on smaller arrays, or not at all."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import special

from pp_bvd.expressions import kernels
from pp_bvd.expressions.expression import MEMBER, NODE, ROW, Expr, elementwise, walk

_MODEST = 100.0


def cheaper(logp: Expr) -> Expr:
    """An equal expression. Only the steps that run for every outcome and member change."""
    new: dict[Expr, Expr] = {}
    log = cache(_log)
    for expr in walk([logp], stop=lambda e: not _is_large(e)):
        if expr.args and _is_large(expr):
            args = tuple(new.get(arg, arg) for arg in expr.args)
            new[expr] = _rewrite(expr.fn, args, log) or Expr(expr.shape, expr.varies, expr.fn, args)
    return new.get(logp, logp)


def _is_large(expr: Expr) -> bool:
    return bool(expr.varies & NODE and expr.varies & MEMBER)


def _rewrite(fn: Any, args: tuple[Expr, ...], log: Callable[[Expr], Expr]) -> Expr | None:
    if fn is np.log:
        return log(args[0])
    if fn is np.log1p:
        return elementwise(kernels.log1p, *args)
    if fn is np.multiply and args[1].fn is kernels.log1p and not args[0].varies & NODE:
        # A log density is added to others, so only its absolute error counts.
        factor, careful = args
        plain = np.log(careful.args[0] + 1.0)
        return factor * elementwise(kernels.where, abs(factor) < _MODEST, plain, careful)
    if fn is np.multiply and args[1].fn is np.square and not args[0].varies & NODE:
        factor, (scaled,) = args[0], args[1].args
        if scaled.fn is np.multiply and not scaled.args[0].varies & (NODE | ROW):
            return _scaled_square(factor, *scaled.args)
    if fn is np.power and args[1].varies:
        base, exponent = args
        by_logs = np.exp(exponent * log(base))
        return elementwise(kernels.where, base > 0.0, by_logs, np.power(base, exponent))
    if fn is special.gammaln and args[0].fn in (np.add, np.subtract) and (parts := _parts(args[0])):
        outcome, shared = parts
        if not shared.varies & ROW and not outcome.shape and not shared.shape:
            step = partial(_gammaln_of, args[0].fn, args[0].args[0] is outcome)
            return elementwise(partial(kernels.at_distinct, step), outcome, shared)
    return None


def _scaled_square(factor: Expr, scale: Expr, x: Expr) -> Expr:
    """``factor * (scale * x) ** 2``, with one pass fewer over ``x``."""
    return (factor * scale * scale) * elementwise(np.square, x)


def _gammaln_of(combine: Any, outcome_first: bool, outcome: Any, shared: Any) -> Any:
    return special.gammaln(combine(outcome, shared) if outcome_first else combine(shared, outcome))


def _parts(expr: Expr) -> tuple[Expr, Expr] | None:
    """The two arguments, if one is free of the members and the other of the outcome."""
    for outcome, member in (expr.args, expr.args[::-1]):
        if not outcome.varies & MEMBER and not member.varies & NODE:
            return outcome, member
    return None


def _log(x: Expr) -> Expr:
    """The logarithm of a product is a sum of two that are much smaller."""
    if x.fn is np.multiply and _is_large(x) and (parts := _parts(x)):
        outcome, factor = parts
        log_factor = -np.log(factor.args[0]) if factor.fn is np.reciprocal else np.log(factor)
        apart = np.log(outcome) + log_factor
        return elementwise(kernels.where, factor > 0.0, apart, np.log(x))
    return elementwise(np.log, x)
