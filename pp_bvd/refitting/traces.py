"""Label refits as an ordinary trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pp_bvd.ensembles import from_bambi, resamples
from pp_bvd.ensembles.from_model import labelled
from pp_bvd.ensembles.portable import storable
from pp_bvd.ensembles.sources import is_bambi
from pp_bvd.expressions import Array
from pp_bvd.graphs import models
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.fitters import Fits, Fitter
from pp_bvd.workers import fast_arithmetic


def parameters(density: Density, theta: Array, coords: dict[str, Any]) -> xr.Dataset:
    """The model's variables at ``theta``, which is (parameters, *coords)."""
    problem, (names, constrain) = density.problem, density.reported
    with fast_arithmetic():
        values = constrain(theta.reshape(len(theta), -1), density.own_data())
    variables, coords = {}, dict(coords)
    lead = list(coords)
    for name, x in zip(names, values, strict=True):
        template = labelled(problem.graph, name, x[..., 0])
        shaped = np.moveaxis(x, -1, 0).reshape(*theta.shape[1:], *template.shape)
        variables[name] = ([*lead, *template.dims], np.array(shaped, order="C"))
        coords |= {str(dim): template[dim].variable for dim in template.dims}
    dataset = xr.Dataset(variables, coords, {"inference_library": "pp_bvd"})
    if is_bambi(problem.model):
        dataset = from_bambi.shift_intercepts(dataset, problem.model, -1)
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
        format_version=resamples.FORMAT_VERSION,
        fit=fitter.fit,
        resample=datasets.kind,
        notes="\n".join([*notes, *fitter.density.problem.notes, *fits.notes]),
    )


def as_trace(fitter: Fitter, fits: Fits, notes: Sequence[str]) -> xr.DataTree:
    problem = fitter.density.problem
    graph = problem.graph
    observed = {each.rv.name: each.values for each in problem.outcomes.values()}
    constant = {
        name: np.array(var.get_value()) for name, var in models.data_variables(graph).items()
    }
    groups = {
        "posterior": parameters(fitter.density, *layout_of(fitter.fit, fits)),
        resamples.GROUP: record_of(fitter, fits, notes),
    }
    # The data go along, so that scoring can tell if the model's have changed since.
    for name, arrays in (("observed_data", observed), ("constant_data", constant)):
        if arrays:
            groups[name] = xr.Dataset(
                {k: labelled(graph, k, np.atleast_1d(x)) for k, x in arrays.items()}
            )
    return xr.DataTree.from_dict({name: storable(each) for name, each in groups.items()})
