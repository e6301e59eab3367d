"""Read a PyMC distribution as a likelihood: a closed form if there is one, else its ``logp``."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.moments.means import mean as pymc_mean
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from scipy import special

from pp_bvd.expressions import NODE, ROW, Array, Expr, Index, constant, kernels, select, walk
from pp_bvd.expressions import placeholder as input_of
from pp_bvd.graphs.lowering import Lowering, ShapeMismatchError, Source
from pp_bvd.graphs.operations import rewritten
from pp_bvd.graphs.precision import widened
from pp_bvd.pooling.closed_forms import FAMILIES
from pp_bvd.pooling.closed_forms.categorical import OrderedLogistic
from pp_bvd.pooling.likelihood import Likelihood
from pp_bvd.pooling.sampled import Sampled, plan_draws
from pp_bvd.pooling.scored import Scored
from pp_bvd.pooling.support import on_its_support

# The op's parameters are not always the distribution's keywords. None marks one to skip.
_KEYWORDS: dict[str, tuple[str | None, ...]] = {
    "Normal": ("mu", "sigma"),
    "LogNormal": ("mu", "sigma"),
    "HalfNormal": (None, "sigma"),
    "MvNormal": ("mu", "cov"),
    "Exponential": ("scale",),
    "Gamma": ("alpha", "1/beta"),
    "InverseGamma": ("alpha", "beta"),
    "Beta": ("alpha", "beta"),
    "Dirichlet": ("a",),
    "Bernoulli": ("p",),
    "Binomial": ("n", "p"),
    "Categorical": ("p",),
    "Multinomial": ("n", "p"),
    "Poisson": ("mu",),
    "Geometric": ("p",),
    "NegativeBinomial": ("n", "p"),
    "Laplace": ("mu", "b"),
    "AsymmetricLaplace": ("b", "kappa", "mu"),
}
_NAMES = {getattr(pm, name).rv_type: name for name in _KEYWORDS}
_CLASSES = {
    op: name
    for name, cls in reversed(vars(pm.distributions).items())
    if isinstance(cls, type) and isinstance(op := getattr(cls, "rv_type", None), type)
} | _NAMES


@dataclass(frozen=True)
class Input:
    """How an input of the graph is read: by rows as an expression, or whole for one member."""

    source: Source
    of_member: Callable[[int], Array]

    @classmethod
    def fixed(cls, value: Array) -> "Input":
        return cls(lambda index: select(constant(value), index), lambda _: value)


class Distribution:
    """A random variable whose graph starts from ``inputs``."""

    def __init__(self, rv: Any, inputs: dict[Any, Input], n_members: int) -> None:
        self.rv, self.inputs, self.n_members = rv, inputs, n_members
        self._sources = {var: each.source for var, each in inputs.items()}
        self._lower = Lowering(self._sources)
        self.closed_form = _NAMES.get(type(rv.owner.op))
        self.name = _describe(rv)
        if self.closed_form:
            self.event_ndim = rv.owner.op.ndim_supp
        else:
            self._value = pt.tensor("value", dtype=rv.dtype, shape=(None,) * rv.ndim)
            logp = _log_density(rv, self._value, self.name)
            self._logp, self._wide = _stable(logp), widened(logp)
            self.event_ndim = rv.ndim - self._logp.ndim

    def row_shape(self, event_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The rows that the parameters span. An axis along which none varies has length one."""
        ones = (1,) * (self.rv.ndim - self.event_ndim)
        if self.closed_form:
            shapes = [self._lower(var).shape[: var.ndim - core] for _, var, core in self._params()]
            try:
                return np.broadcast_shapes(ones, *shapes)
            except ValueError as error:
                raise ShapeMismatchError(f"its parameters have shapes {shapes}") from error
        value = input_of((*ones, *event_shape), NODE)
        return Lowering(self._sources | {self._value: partial(select, value)})(self._logp).shape

    def likelihood(
        self, shape: tuple[int, ...], index: Index, random_seed: Any = None
    ) -> Likelihood:
        """For outcomes of ``shape``, at the rows that ``index`` picks along its leading axes."""
        row_shape, event_shape = shape[: len(index)], shape[len(index) :]
        spanned = self.row_shape(event_shape)
        if any(n not in (1, m) for n, m in zip(spanned, row_shape, strict=True)):
            raise ShapeMismatchError(f"its parameters have shape {spanned}, its rows {row_shape}")
        if self.closed_form:
            return self._closed_form(index)
        n_rows = max((len(each) for each in index if each is not None), default=1)
        logp, exact, y = self._scored(shape, index)
        mean = self._mean(y, shape, index)
        family = Scored(self.name, logp, y, is_discrete(self.rv), mean, exact)
        if not event_shape:
            if self.name == "CustomDist":
                family = on_its_support(family, logp, y, n_rows, self.n_members)
            return Likelihood(family, family.params)
        proposers, each = plan_draws(n_rows, self.n_members, int(np.prod(event_shape)))
        otherwise = 'use kind="linear": the other kinds integrate a vector outcome by sampling'
        outcomes = self.draw(proposers, (each, *row_shape), random_seed, otherwise)
        return Likelihood(
            Sampled(family, proposers), [*family.params, select(constant(outcomes), (None, *index))]
        )

    def draw(
        self, members: Array, size: tuple[int, ...], random_seed: Any, otherwise: str
    ) -> Array:
        """Outcomes from each of ``members``, joined along the first axis of ``size``.

        ``otherwise`` tells users how to do without them.
        """
        try:
            sample = compile_graph(
                list(self.inputs),
                with_own_generators([_resized(self.rv, size)])[0],
                random_seed=int(np.random.default_rng(random_seed).integers(2**63)),
                mode="FAST_COMPILE",
                on_unused_input="ignore",
                allow_input_downcast=True,
            )
            draws = [sample(*(i.of_member(m) for i in self.inputs.values())) for m in members]
        except NotImplementedError as error:
            raise ValueError(
                f"PyMC cannot draw from this {self.name}. Give it a `random` or `dist` function, "
                f"or {otherwise}."
            ) from error
        return np.concatenate(draws).astype(float)

    def _params(self) -> list[tuple[str, Any, int]]:
        assert self.closed_form
        node = self.rv.owner
        named = zip(
            _KEYWORDS[self.closed_form],
            node.op.dist_params(node),
            node.op.ndims_params,
            strict=True,
        )
        return [(name, var, core) for name, var, core in named if name]

    def _closed_form(self, index: Index) -> Likelihood:
        assert self.closed_form
        given = {}
        for name, var, core in self._params():
            expr = self._lower(var, index[len(index) - (var.ndim - core) :])
            if not var.dtype.startswith("float"):
                expr = expr * 1.0
            given[name.removeprefix("1/")] = np.reciprocal(expr) if "/" in name else expr
        if self.closed_form == "Categorical" and (margins := _ordered_margins(given["p"])):
            return Likelihood(OrderedLogistic(), OrderedLogistic().from_margins(margins))
        family = FAMILIES[self.closed_form]
        return Likelihood(family, family.parametrize(given))

    def _scored(self, shape: tuple[int, ...], index: Index) -> tuple[Expr, Expr | None, Expr]:
        """A row's log density, a more precise one if there is one, and its outcome."""
        y, whole = input_of(shape[len(index) :], NODE | ROW), input_of(shape, NODE)

        def outcome(asked: Index) -> Expr:
            own_row = all(
                mine is not None and (n == 1 or np.array_equal(mine, np.asarray(theirs)))
                for mine, theirs, n in zip(asked, index, shape, strict=False)
            )
            if own_row and all(each is None for each in asked[len(index) :]):
                return y
            return select(whole, asked)

        lower = Lowering(self._sources | {self._value: outcome})
        logp = lower(self._logp, index)
        if whole in walk([logp]):
            raise ValueError(
                f"The log density of this {self.name} reads more than one row's outcome to score "
                "a row, so the rows have no distributions of their own. Score them as one joint "
                'observation (sum the logp), or use kind="linear".'
            )
        return logp, None if self._wide is None else lower(_stable(self._wide), index), y

    def _mean(self, y: Expr, shape: tuple[int, ...], index: Index) -> Expr | None:
        """PyMC's formula for the mean, if it has one."""
        try:
            mean = pymc_mean(self.rv)
            known = self._lower(mean, index[len(shape) - mean.ndim :])
        except (NotImplementedError, UndefinedMomentException, ShapeMismatchError):
            return None
        return known if known.varies and known.shape == y.shape else None


def _log_density(rv: Any, value: Any, name: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RandomVariables .* were found")
            logp = pm.logp(rv, value)
    except NotImplementedError as error:
        raise ValueError(f"PyMC has no log density for this {name}: {error}") from error
    return logp


def _stable(logp: Any) -> Any:
    """PyMC's densities rely on these rewrites to stay finite in the tails."""
    return rewritten(logp, "canonicalize", "stabilize")


def _resized(rv: Any, size: tuple[int, ...]) -> Any:
    """PyMC resizes a ``CustomDist(dist=...)`` onto the parameters that it was first built with."""
    current: dict[Any, Any] = {}
    for var in ancestors([rv]):
        op = var.owner and var.owner.op
        if isinstance(getattr(op, "base_rv_op", op), CustomSymbolicDistRV):
            first = change_dist_size(var, (1,), expand=True).owner.inputs
            pairs = zip(first[1:], var.owner.inputs[1:], strict=True)
            current |= dict(takewhile(lambda pair: hasattr(pair[0].type, "dtype"), pairs))
    resized = change_dist_size(rv, size)
    return clone_replace(resized, current, rebuild_strict=False) if current else resized


def with_own_generators(outputs: list[Any]) -> list[Any]:
    """Compiling with a seed resets a graph's generators, which the user's model would share."""
    fresh = {old: pytensor.shared(np.random.default_rng()) for old in find_rng_nodes(outputs)}
    return list(clone_replace(outputs, fresh))


def _components(rv: Any) -> list[Any]:
    return [var for var in rv.owner.inputs if var.owner and isinstance(var.owner.op, MeasurableOp)]


def is_discrete(rv: Any) -> bool:
    """Float bounds give a censored count a float dtype, so wrappers ask their components."""
    parts = _components(rv) if isinstance(rv.owner.op, MeasurableOp) else []
    return all(map(is_discrete, parts)) if parts else not rv.dtype.startswith("float")


def _name_of(op: Any) -> str:
    name = _CLASSES.get(type(op)) or type(op).__name__.removesuffix("RV").strip("_")
    return "CustomDist" if name.startswith("CustomDist") else name


def _describe(rv: Any) -> str:
    op = rv.owner.op
    name = _name_of(op)
    if not isinstance(op, MeasurableOp):
        return "derived distribution"
    if "Hurdle" in type(op).__name__ or "Mixture" in type(op).__name__:
        name = "Hurdle" if "Hurdle" in type(op).__name__ else "Mixture"
    parts = [_describe(each) for each in _components(rv)]
    if base := getattr(op, "base_rv_op", None):
        name, parts = "Truncated", [_name_of(base)]
    return f"{name}({', '.join(parts)})" if parts else name


def _ordered_margins(p: Expr) -> Expr | None:
    """PyMC writes an ordered logistic as differences of sigmoids, which lose the upper tail."""
    if p.fn is not np.subtract:
        return None
    moves = [getattr(arg.fn, "func", None) is kernels.rearrange for arg in p.args]
    if not all(moves) or p.args[0].args[0] is not p.args[1].args[0]:
        return None
    cumulative = p.args[0].args[0]
    if getattr(cumulative.fn, "func", None) is not kernels.concatenate or len(cumulative.args) != 3:
        return None
    zero, inner, one = cumulative.args
    if inner.fn is not special.expit or zero.varies or one.varies:
        return None
    steps = [arg.fn.args[0].tolist() for arg in p.args]  # type: ignore[union-attr]
    expected = [list(range(1, p.size + 1)), list(range(p.size))]
    ends = (zero.fixed.tolist(), one.fixed.tolist())
    return inner.args[0] if steps == expected and ends == ([0], [1]) else None
