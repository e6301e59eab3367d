"""Label refits as an ordinary trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.graphs.rewriting import is_dense
from pp_bvd.io.portable import storable
from pp_bvd.model import bambi_models
from pp_bvd.model.variables import data_variables
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.fitters import Fits, Fitter
from pp_bvd.sources.record import REFITS_GROUP, REFITS_VERSION
from pp_bvd.workers import fast_arithmetic


def parameters(density: Density, theta: Array, coords: dict[str, Any]) -> xr.Dataset:
    """The model's variables at ``theta``, which is (parameters, *coords)."""
    problem, (names, constrain) = density.problem, density.reported
    with fast_arithmetic():
        values = constrain(theta.reshape(len(theta), -1), density.own_data())
    variables, coords = {}, dict(coords)
    lead = list(coords)
    for name, x in zip(names, values, strict=True):
        template = problem.view.labelled(name, x[..., 0])
        shaped = np.moveaxis(x, -1, 0).reshape(*theta.shape[1:], *template.shape)
        variables[name] = ([*lead, *template.dims], np.array(shaped, order="C"))
        coords |= {str(dim): template[dim].variable for dim in template.dims}
    dataset = xr.Dataset(variables, coords, {"inference_library": "pp_bvd"})
    if problem.view.bambi:
        dataset = bambi_models.shift_intercepts(dataset, problem.view.bambi, -1)
        dataset.attrs["modeling_interface"] = "bambi"
    return dataset


def layout_of(fit: str, fits: Fits) -> tuple[Array, dict[str, Any]]:
    """Modes are the draws of one chain. Posteriors are a chain each."""
    if fit == "map":
        return fits.theta.swapaxes(1, 2), {"chain": [0], "draw": fits.refits}
    return fits.theta, {"chain": fits.refits, "draw": np.arange(fits.theta.shape[2])}


def record_of(fitter: Fitter, fits: Fits, notes: Sequence[str]) -> xr.Dataset:
    datasets = fitter.datasets
    record = datasets.record.assign_coords(refit=np.arange(datasets.count))
    # An InferenceData drops a group that has no variable.
    diagnostics = {"failed": np.zeros(datasets.count, "i1")} | fits.diagnostics
    record = record.assign({name: ("refit", x) for name, x in diagnostics.items()})
    return record.assign_attrs(
        format_version=REFITS_VERSION,
        fit=fitter.fit,
        resample=datasets.kind,
        notes="\n".join([*notes, *fitter.density.problem.notes, *fits.notes]),
    )


def as_trace(fitter: Fitter, fits: Fits, notes: Sequence[str]) -> xr.DataTree:
    problem = fitter.density.problem
    graph = problem.graph
    observed = {each.rv.name: each.values for each in problem.outcomes.values()}
    constant = {
        name: np.array(var.get_value())
        for name, var in data_variables(graph).items()
        if is_dense(var)
    }
    groups = {
        "posterior": parameters(fitter.density, *layout_of(fitter.fit, fits)),
        REFITS_GROUP: record_of(fitter, fits, notes),
    }
    # The data go along, so that scoring can tell if the model's have changed since.
    for name, arrays in (("observed_data", observed), ("constant_data", constant)):
        if arrays:
            groups[name] = xr.Dataset(
                {k: problem.view.labelled(k, np.atleast_1d(x)) for k, x in arrays.items()}
            )
    return xr.DataTree.from_dict({name: storable(each) for name, each in groups.items()})
