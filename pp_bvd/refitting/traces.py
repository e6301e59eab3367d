"""Label refits as an ordinary trace."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arguments import warn
from pp_bvd.arrays import Array
from pp_bvd.io.portable import storable
from pp_bvd.labels.parameters import CIRCULAR
from pp_bvd.model import bambi_models
from pp_bvd.model.view import ModelView
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.designs.design import Design
from pp_bvd.refitting.fitters import Fits, Fitter, succeeded
from pp_bvd.refitting.objective import with_strength
from pp_bvd.refitting.runs import Run
from pp_bvd.sources.record import REFITS_GROUP, REFITS_VERSION
from pp_bvd.sources.truth import as_one_draw
from pp_bvd.workers import fast_arithmetic


def parameters(
    density: Density, theta: Array, coords: Mapping[str, ArrayLike], strength: float = 1.0
) -> xr.Dataset:
    """The model's variables at ``theta``, which is (parameters, *coords)."""
    view, (names, constrain) = density.problem.view, density.reported
    with fast_arithmetic():
        values = constrain(
            theta.reshape(len(theta), -1), with_strength(density.own_data(), strength)
        )
    variables, labels = {}, dict(coords)
    for name, x in zip(names, values, strict=True):
        dims, own = view.dims_and_coords(name, x.shape[:-1])
        shaped = np.moveaxis(x, -1, 0).reshape(*theta.shape[1:], *x.shape[:-1])
        attrs = {CIRCULAR: 1} if name in view.angles else {}
        variables[name] = ([*coords, *dims], np.array(shaped, order="C"), attrs)
        labels |= own
    dataset = xr.Dataset(variables, labels, {"inference_library": "pp_bvd"})
    if view.bambi:
        dataset = bambi_models.shift_intercepts(dataset, view.bambi, -1)
        dataset.attrs["modeling_interface"] = "bambi"
    return dataset


def as_chains(
    density: Density, theta: Array, n_chains: int = 1, strength: float = 1.0
) -> xr.Dataset:
    """For (parameters, draws), with the chains end to end."""
    theta = theta.reshape(len(theta), n_chains, -1)
    coords = {"chain": np.arange(n_chains), "draw": np.arange(theta.shape[2])}
    return parameters(density, theta, coords, strength)


def as_trace(
    fitter: Fitter, design: Design, fits: Fits, notes: Sequence[str] = (), strength: float = 1.0
) -> dict[str, xr.Dataset]:
    """The groups ``posterior`` and ``refits``. Modes are one chain, and posteriors a chain each."""
    density = fitter.density
    if fitter.fit == "map":
        theta, coords = fits.theta.swapaxes(1, 2), {"chain": np.zeros(1, int), "draw": fits.refits}
    else:
        theta, coords = fits.theta, {"chain": fits.refits, "draw": np.arange(fits.theta.shape[2])}
    record = design.record.assign_coords(refit=np.arange(design.count))
    diagnostics = {"failed": np.zeros(design.count, "i1")} | fits.diagnostics
    record = record.assign({name: ("refit", x) for name, x in diagnostics.items()}).assign_attrs(
        format_version=REFITS_VERSION,
        fit=fitter.fit,
        resample=design.kind,
        notes="\n".join([*notes, *density.problem.notes, *fits.notes]),
    )
    return {"posterior": parameters(density, theta, coords, strength), REFITS_GROUP: record}


def data_groups(view: ModelView) -> dict[str, xr.Dataset]:
    """The data go along with refits, so that scoring can tell if the model's have changed since."""
    observed = {each.rv.name: each.values for each in view.outcomes.values()}
    values = {name: var.get_value() for name, var in view.data.items()}
    constant = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
    return {
        name: xr.Dataset({k: view.labelled(k, np.atleast_1d(x)) for k, x in arrays.items()})
        for name, arrays in (("observed_data", observed), ("constant_data", constant))
        if arrays
    }


def refit_to_trace(run: Run) -> xr.DataTree:
    """All that `refit` returns."""
    design, (fitter,), options = run.design, run.fitters, run.job.options
    view, notes = fitter.density.problem.view, [*run.notes(design), *design.out_of_bag_notes]
    run.claim(design)
    groups = data_groups(view)
    if not options.replaces_data:
        groups["full_fit"] = as_chains(fitter.density, fitter.reference(1.0)[0])
    elif isinstance(options.simulate_from, Mapping):
        groups["truth"] = as_one_draw(options.simulate_from, view)
    (fits,) = map(succeeded, run.refit(0, design))
    for note in fits.notes:
        warn(note)
    groups = as_trace(fitter, design, fits, notes) | groups
    return xr.DataTree.from_dict({name: storable(each) for name, each in groups.items()})
