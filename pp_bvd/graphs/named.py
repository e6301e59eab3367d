"""Build a PyMC distribution from a family's name, or from a function that returns one."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pp_bvd.expressions import MEMBER, ROW, ROWS, Array, Expr, Index, Program, hoist, placeholder
from pp_bvd.graphs.distributions import Distribution, Input

_MATRIX = dict.fromkeys(("scale", "Sigma", "cov", "chol", "tau"), 2)
# Keywords that are not scalar for one row. The first number is the outcome's own dimensions.
_CORE_NDIMS: dict[str, tuple[int, dict[str, int]]] = {
    "MvStudentT": (1, {"mu": 1, **_MATRIX}),
    "DirichletMultinomial": (1, {"a": 1}),
    "OrderedMultinomial": (1, {"cutpoints": 1}),
    "NormalMixture": (0, dict.fromkeys(("w", "mu", "sigma", "tau"), 1)),
}
_WRAPPERS = ("Censored", "Truncated", "Mixture", "CustomDist")


def find_class(name: str) -> Any:
    classes = {
        key: value
        for key, value in vars(pm.distributions).items()
        if isinstance(value, type) and hasattr(value, "dist")
    }
    found = next((key for key in classes if key.lower() == name), None)
    if found is None:
        close = difflib.get_close_matches(name, {key.lower(): key for key in classes}, 3)
        hint = " or ".join(key for key in classes if key.lower() in close)
        raise ValueError(
            f"PyMC has no family {name!r}." + (f" Did you mean {hint}?" if hint else "")
        )
    if found in _WRAPPERS:
        raise ValueError(
            f"{found} is built from other distributions, so pass a function of the parameters: "
            "family=lambda mu, sigma: pm.Censored.dist(pm.Normal.dist(mu, sigma), lower=0)."
        )
    return classes[found]


def core_ndims(cls: Any) -> tuple[int, dict[str, int]]:
    return _CORE_NDIMS.get(cls.__name__, (0, {}))


def build(
    make: Callable[..., Any], given: Mapping[str, Expr], n_rows: int, n_members: int
) -> Distribution:
    """``make(**given)``, where each parameter has a leading axis of rows."""
    keywords = list(inspect.signature(make).parameters.values())
    takes = [
        each.name for each in keywords if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    # PyMC's own `dist` passes any other keyword on, only for it to fail far away.
    open_ended = not inspect.ismethod(make) and any(k.kind == k.VAR_KEYWORD for k in keywords)
    if (unknown := set(given) - set(takes)) and not open_ended:
        raise ValueError(f"This family takes {', '.join(takes)}, not {', '.join(sorted(unknown))}.")
    variables = {
        name: pt.TensorType("float64", (None, *expr.shape))(name) for name, expr in given.items()
    }
    try:
        rv = make(**variables)
    except (TypeError, ValueError) as error:
        raise ValueError(f"PyMC cannot build this family from {sorted(given)}: {error}") from error
    if getattr(rv, "owner", None) is None:
        raise TypeError(
            f"`family` must return a PyMC distribution, such as pm.Weibull.dist(alpha, beta), not "
            f"{type(rv).__name__}."
        )
    inputs = {variables[name]: _by_row(expr, n_rows, n_members) for name, expr in given.items()}
    return Distribution(rv, inputs, n_members)


def _by_row(expr: Expr, n_rows: int, n_members: int) -> Input:
    whole = placeholder((n_rows, *expr.shape), ROW | MEMBER)

    def source(index: Index) -> Expr:
        if index[0] is None:
            return whole
        if any(each is not None for each in index[1:]):
            raise ValueError("This family mixes rows, so it needs `model=`.")
        return expr

    values: list[Array] = []

    def of_member(member: int) -> Array:
        if not values:
            values.extend(
                Program([ROWS], hoist([expr], n_members))(np.arange(n_rows)[:, None, None])
            )
        chosen = values[0][..., 0, min(member, values[0].shape[-1] - 1)]
        return np.broadcast_to(np.moveaxis(chosen, -1, 0), whole.shape)

    return Input(source, of_member)
