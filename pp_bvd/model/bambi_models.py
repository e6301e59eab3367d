"""All that is assumed of Bambi's internals."""

import copy
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.model.kinds import UserModel

_NEEDED = ("model", "distributional_components", "constant_components")


def built(model: UserModel) -> Any:
    """The model with its PyMC graph, which is built on a copy if it has none yet."""
    if not model.built:
        model = copy.copy(model)
        model.build()
    if not all(hasattr(model.backend, name) for name in _NEEDED):
        raise ValueError(
            f"pp_bvd does not know the backend of Bambi {version('bambi')}, and would misread its "
            "intercepts. Use Bambi 0.21, or pass `family` and `params` in place of the "
            "model."
        )
    return model


def as_distribution(prior: Any) -> Any:
    """PyMC's distribution for a ``bambi.Prior`` that names one. Anything else is left as it is."""
    if not _is_prior(prior):
        return prior
    family: Any = prior.dist or getattr(pm, prior.name, None)
    if not hasattr(family, "dist"):
        return prior
    return family.dist(**{key: as_distribution(value) for key, value in prior.args.items()})


def of_scale(entry: tuple[Any, Any]) -> tuple[Any, Any]:
    """Bambi's prior for a term such as ``1|site`` is one for its scale, ``1|site_sigma``."""
    name, prior = entry
    if "|" in str(name) and _is_prior(prior) and prior.name == "Normal":
        sigma = prior.args.get("sigma")
        if _is_prior(sigma) and np.array_equal(prior.args.get("mu", 0), 0):
            return f"{name}_sigma", sigma
    return entry


def _is_prior(value: object) -> bool:
    return type(value).__module__.startswith("bambi.priors")


def shift_intercepts(posterior: xr.Dataset, model: UserModel, sign: int) -> xr.Dataset:
    """Bambi's graph has intercepts at the predictors' means (+1), and its traces at zero (-1)."""
    posterior = posterior.copy()
    for part in model.backend.distributional_components.values():
        intercept, design = part.component.intercept_term, part.design_matrix_without_intercept
        if design is None:
            continue
        name, means = intercept.alias or intercept.name, iter(design.mean(0))
        shift = 0
        for term in part.component.common_terms.values():
            key = term.alias or term.name
            if key not in posterior or name not in posterior:
                raise ValueError(f"The trace lacks {name!r} or {key!r}. Is it this model's?")
            dims = [dim for dim in posterior[key].dims if dim not in posterior[name].dims]
            if not dims:
                shift = shift + posterior[key] * next(means)
                continue
            labels = list(model.backend.model.coords[dims[0]])
            centre = xr.DataArray([next(means) for _ in labels], {dims[0]: labels})
            shift = shift + xr.dot(posterior[key], centre, dim=dims[0])
        posterior[name] = posterior[name] + sign * shift
    return posterior


def parts(model: UserModel) -> dict[str, Any]:
    return dict(model.backend.constant_components | model.backend.distributional_components)


def terms(model: UserModel, kind: str) -> list[Any]:
    every = model.backend.distributional_components.values()
    return [term.term for part in every for term in getattr(part.component, kind).values()]


def columns_used(model: UserModel) -> list[str]:
    every = (model.response_term.term, *terms(model, "terms"))
    used = {name for each in every for name in each.var_names}
    return [name for name in model.data.columns if name in used]


def fitted_rows(model: UserModel) -> Array:
    """Which rows of its frame a model has. With ``dropna=True`` it leaves out incomplete ones."""
    return np.asarray(model.data[columns_used(model)].notna().all(axis=1))


def grouping_columns(model: UserModel) -> list[str]:
    """The columns of its frame by which a model's effects vary."""
    names = {
        name for term in terms(model, "group_specific_terms") for name in term.factor.var_names
    }
    return [name for name in model.data.columns if name in names]
