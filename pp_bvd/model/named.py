"""Build a PyMC distribution from a family's name, or from a function that returns one."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pp_bvd.arrays import Array, Axes, Index, Seed
from pp_bvd.arrays.readers import Held, Reader
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.graphs.batched import CompileKwargs
from pp_bvd.graphs.rewriting import building
from pp_bvd.labels.alignment import in_order
from pp_bvd.model.distribution import Distribution, Scope

_MATRIX = dict.fromkeys(("scale", "Sigma", "cov", "chol", "tau"), 2)
# Keywords that are not scalar for one row. The first number is the outcome's own dimensions.
_CORE_NDIMS: dict[str, tuple[int, dict[str, int]]] = {
    "MvStudentT": (1, {"mu": 1, **_MATRIX}),
    "DirichletMultinomial": (1, {"a": 1}),
    "OrderedMultinomial": (1, {"cutpoints": 1}),
    "NormalMixture": (0, dict.fromkeys(("w", "mu", "sigma", "tau"), 1)),
}
_WRAPPERS = ("Censored", "Truncated", "Mixture", "CustomDist")


def find_class(name: str) -> type[pm.Distribution]:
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


def core_ndims(cls: type) -> tuple[int, dict[str, int]]:
    return _CORE_NDIMS.get(cls.__name__, (0, {}))


def likelihood_of(
    make: Callable[..., Variable],
    given: Mapping[str, Reader],
    scope: Scope,
    n_members: int,
    seed: Seed,
    compile_kwargs: CompileKwargs = None,
) -> Likelihood:
    """Of ``make(**given)``, where each parameter has a leading axis of rows."""
    keywords = list(inspect.signature(make).parameters.values())
    takes = [
        each.name for each in keywords if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    # PyMC's own `dist` passes any other keyword on, only for it to fail far away.
    open_ended = not inspect.ismethod(make) and any(k.kind == k.VAR_KEYWORD for k in keywords)
    if (unknown := set(given) - set(takes)) and not open_ended:
        raise ValueError(f"This family takes {', '.join(takes)}, not {', '.join(sorted(unknown))}.")
    parameters = {name: _ByRow(reader, scope.n_rows) for name, reader in given.items()}
    variables = {
        name: pt.tensor(name, dtype="float64", shape=each.shape)
        for name, each in parameters.items()
    }
    try:
        with building():
            rv = make(
                **{
                    k: pt.broadcast_to(x, (scope.n_rows, *x.type.shape[1:]))
                    for k, x in variables.items()
                }
            )
    except (TypeError, ValueError) as error:
        raise ValueError(f"PyMC cannot build this family from {sorted(given)}: {error}") from error
    if getattr(rv, "owner", None) is None:
        raise TypeError(
            f"`family` must return a PyMC distribution, such as pm.Weibull.dist(alpha, beta), not "
            f"{type(rv).__name__}."
        )
    inputs = {variables[name]: each for name, each in parameters.items()}
    example = {var: each.member(0, np.zeros(1, int)) for var, each in inputs.items()}
    distribution = Distribution(rv, example, {}, compile_kwargs)
    if inspect.ismethod(make):
        distribution.name = make.__self__.__name__  # type: ignore[attr-defined]
    return distribution.likelihood(scope, inputs, n_members, seed)


class _ByRow:
    """A parameter as the input of a graph. Its first axis has the rows, or length one."""

    def __init__(self, reader: Reader, n_rows: int) -> None:
        self._reader = reader
        self.shape = (n_rows if Axes.ROW in reader.varies else 1, *reader.shape)

    @cached_property
    def _all(self) -> Array:
        return self._read(np.arange(self.shape[0]))

    def _read(self, rows: Array) -> Array:
        return np.moveaxis(self._reader(rows)[..., 0, :], -2, 0)

    def whole(self) -> Array:
        return self._all

    def rows(self, index: Index) -> Reader:
        own = index[0] is not None and in_order(index[0], self.shape[0])
        return self._reader if own and all(x is None for x in index[1:]) else Held(self._all, index)

    def member(self, member: int, rows: Array | None = None) -> Array:
        some = rows is not None and self.shape[0] > 1
        values = self._read(rows) if rows is not None and some else self._all
        values = values[..., min(member, values.shape[-1] - 1)]
        if not some:
            return values
        filled = np.array(np.broadcast_to(values[0], self.shape))
        filled[rows] = values
        return filled
