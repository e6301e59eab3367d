"""Know a PyMC distribution by the type of its op, never by a name that a user can choose."""

from collections.abc import Callable

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op

from pp_bvd.graphs.links import class_logs, log_of, logit_of
from pp_bvd.graphs.rewriting import is_float

# For each closed form, its keywords from one row of the op's parameters, which are not the same.
KEYWORDS: dict[str, Callable[..., dict[str, Variable]]] = {
    "Normal": lambda mu, sigma: {"mu": mu, "sigma": sigma},
    "LogNormal": lambda mu, sigma: {"mu": mu, "sigma": sigma},
    "HalfNormal": lambda _, sigma: {"sigma": sigma},
    "MvNormal": lambda mu, cov: {"mu": mu, "cov": cov},
    "Exponential": lambda scale: {"log_lam": log_of(pt.reciprocal(scale))},
    "Gamma": lambda alpha, scale: {
        "alpha": alpha,
        "log_rate": log_of(pt.reciprocal(alpha * scale)),
    },
    "InverseGamma": lambda alpha, beta: {"alpha": alpha, "log_rate": log_of(beta / alpha)},
    "Beta": lambda alpha, beta: {"alpha": alpha, "beta": beta},
    "Dirichlet": lambda a: {"a": a},
    "Bernoulli": lambda p: {"logit_p": logit_of(p)},
    "Binomial": lambda n, p: {"n": n, "logit_p": logit_of(p)},
    "Categorical": class_logs,
    "Multinomial": lambda n, p: {"n": n, **class_logs(p)},
    "Poisson": lambda mu: {"log_mu": log_of(mu)},
    "Geometric": lambda p: {"logit_p": logit_of(p)},
    "NegativeBinomial": lambda n, p: {"n": n, "logit_p": logit_of(p)},
    "Laplace": lambda mu, b: {"mu": mu, "b": b},
    "AsymmetricLaplace": lambda b, kappa, mu: {"b": b, "kappa": kappa, "mu": mu},
}
_CLOSED_FORMS = {getattr(pm, name).rv_type: name for name in KEYWORDS}
_NAMES = {
    op: name
    for name, cls in reversed(vars(pm.distributions).items())
    if isinstance(cls, type) and isinstance(op := getattr(cls, "rv_type", None), type)
} | _CLOSED_FORMS


def closed_form_of(rv: Variable) -> str | None:
    return _CLOSED_FORMS.get(type(rv.owner.op))


def is_hand_written(rv: Variable) -> bool:
    return isinstance(rv.owner.op, CustomDistRV | CustomSymbolicDistRV)


def is_circular(rv: Variable) -> bool:
    """A mixture of angles is one too."""
    parts = components(rv) if isinstance(rv.owner.op, pm.Mixture.rv_type) else []
    op = getattr(rv.owner.op, "core_op", rv.owner.op)
    return all(map(is_circular, parts)) if parts else isinstance(op, pm.VonMises.rv_type)


def components(rv: Variable) -> list[Variable]:
    return [var for var in rv.owner.inputs if var.owner and isinstance(var.owner.op, MeasurableOp)]


def is_discrete(rv: Variable) -> bool:
    """Float bounds give a censored count a float dtype, so wrappers ask their components."""
    parts = components(rv) if isinstance(rv.owner.op, MeasurableOp) else []
    return all(map(is_discrete, parts)) if parts else not is_float(rv)


def describe(rv: Variable) -> str:
    """For users to read. Nothing is decided by it."""
    op = rv.owner.op
    if not isinstance(op, MeasurableOp):
        return "derived distribution"
    if isinstance(op, TruncatedRV):
        return f"Truncated({_name_of(op.base_rv_op)})"
    parts = [describe(each) for each in components(rv)]
    return f"{_name_of(op)}({', '.join(parts)})" if parts else _name_of(op)


def _name_of(op: Op) -> str:
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return "CustomDist"
    if isinstance(op, _HurdleRV | pm.Mixture.rv_type):
        return "Hurdle" if isinstance(op, _HurdleRV) else "Mixture"
    return _NAMES.get(type(op)) or type(op).__name__.removesuffix("RV").strip("_")
