"""Line up the outcomes with the draws and the log-likelihood group."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pp_bvd.arguments import choose_outcome, listed
from pp_bvd.arrays import Array
from pp_bvd.io.traces import group
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.rows import Rows
from pp_bvd.sources.ensemble import Observations
from pp_bvd.sources.stored import loaded, own_dims, read, read_by_row, rounding


def line_up(
    name: str,
    targets: xr.DataArray,
    event_ndim: int,
    draws: Draws,
    log_likelihood: xr.DataArray | None,
    advice: str = "",
    given: Array | None = None,
) -> Observations:
    """The rows that have an outcome, and the draws and rows that groups share.

    ``given`` marks rows that the others are conditioned on, and that are not scored themselves.
    """
    if targets.dtype.kind not in "biuf":
        raise ValueError(f"The outcomes of {name!r} must be numbers, not {targets.dtype}.")
    targets = loaded(targets)
    rows, notes = Rows.of(targets, event_ndim), []
    missing = np.asarray(targets.isnull().values.reshape(rows.count, -1).any(1))
    if missing.all():
        raise ValueError(f"Every observation of {name!r} is missing.")
    if missing.any():
        notes.append(missing_note(rows, missing))
        rows = rows.keep(~missing)
    if given is not None and (given := given.ravel()[rows.cells]).any():
        names = rows.names(np.flatnonzero(given))
        notes.append(f"Taken as given, since the series starts in another family: {names}.")
        rows = rows.keep(~given)
    stored, digits = None, 0.0
    if log_likelihood is not None:
        shared = draws.shared_with(log_likelihood)
        if shared.count < draws.count:
            notes.append(f"Only the {shared.count:,} draws that `log_likelihood` has are used.")
        draws, dims = shared, own_dims(log_likelihood, shared)
        try:
            where = rows.locate(log_likelihood, dims, partial=True)
            if sum(log_likelihood.sizes[dim] > 1 for dim in dims) < sum(
                np.array(rows.grid.shape) > 1
            ):
                raise ValueError(f"It has dimensions {dims}, the outcomes {list(rows.grid.dims)}.")
            present = np.all([np.broadcast_to(at >= 0, rows.count) for at in where.values()], 0)
            if not present.any():
                raise ValueError("They share no label.")
        except ValueError as error:
            raise ValueError(
                f"The `log_likelihood` group does not fit the observations of {name!r}. {error} "
                f"{advice}"
            ) from None
        if not present.all():
            absent = rows.names(np.flatnonzero(~present))
            notes.append(f"Left out, because `log_likelihood` lacks them: {absent}.")
            rows = rows.keep(present)
        if (masked := _is_masked(log_likelihood, draws, rows)).any() and not masked.all():
            notes.append(
                "Left out as masked, because `log_likelihood` is exactly 0 in every draw: "
                f"{rows.names(np.flatnonzero(masked))}."
            )
            rows = rows.keep(~masked)
        stored = read(log_likelihood, draws, rows.locate(log_likelihood, dims), as_float=False)
        digits = rounding(log_likelihood)
    values = read_by_row(targets, draws, rows, event_ndim)
    return Observations(name, draws, rows, values, values.shape, stored, digits, tuple(notes))


def _is_masked(log_likelihood: xr.DataArray, draws: Draws, rows: Rows) -> Array:
    """NumPyro scores a masked row as 0. The first draw shows which rows can be such."""
    dims = own_dims(log_likelihood, draws)
    where = rows.locate(log_likelihood, dims)
    first = loaded(log_likelihood.variable.isel(dict.fromkeys(draws.dims, 0))).values
    masked = np.array(np.broadcast_to(first[tuple(where[dim] for dim in dims)] == 0, rows.count))
    if masked.any():
        values = read(log_likelihood, draws, rows.keep(masked).locate(log_likelihood, dims))
        masked[masked] = ~values(slice(None)).any((1, 2))
    return masked


def missing_note(rows: Rows, missing: Array) -> str:
    return f"Left out, because the outcome is missing: {rows.names(np.flatnonzero(missing))}."


def find_outcome(
    tree: xr.DataTree, var_name: str | None
) -> tuple[str, xr.DataArray | None, xr.DataArray | None]:
    """The name, observed values and log-likelihood of an outcome, from a trace alone."""
    observed, logs, asked = group(tree, "observed_data"), group(tree, "log_likelihood"), var_name
    # Stan's log_lik has no namesake, so it goes with the one outcome that has none either.
    lone_logs = [name for name in logs.data_vars if name not in observed]
    lone_outcomes = [name for name in observed.data_vars if name not in logs]
    if len(lone_logs) == 1 and len(lone_outcomes) > 1:
        sizes = list(logs[lone_logs[0]].shape)
        lone_outcomes = [
            n for n in lone_outcomes if set(observed[n].shape) & set(sizes[2:] or sizes)
        ]
    pairs = {str(name): name for name in logs.data_vars if name in observed}
    if len(lone_logs) == 1:
        pairs |= {str(name): lone_logs[0] for name in lone_outcomes}
    names = list(pairs) or [str(name) for name in observed.data_vars or logs.data_vars]
    if not names:
        raise ValueError(
            f"The trace has neither `observed_data` nor `log_likelihood` (its groups: "
            f"{listed(tree.children)}). Pass `model=`. A likelihood that is only a `pm.Potential` "
            "has no observations: write it as a `pm.CustomDist` with `observed=`."
        )
    if var_name in lone_logs and len(lone_outcomes) == 1:
        var_name = str(lone_outcomes[0])
        pairs[var_name] = asked
    if var_name is not None and f"{var_name}_observed" in (*observed.data_vars, *logs.data_vars):
        var_name = f"{var_name}_observed"
    everything = {*names, *map(str, observed.data_vars), *map(str, logs.data_vars)}
    name = choose_outcome(var_name, names if var_name is None else sorted(everything), "The trace")
    return name, observed.get(name), logs.get(pairs.get(name, name))


def under_original_name(observations: Observations, posterior: xr.Dataset) -> Observations:
    """PyMC flattens what is observed of a partly missing ``y`` into ``y_observed``."""
    name = observations.var_name.removesuffix("_observed")
    if name == observations.var_name or name not in posterior or observations.draws.count < 2:
        return observations
    first = {dim: slice(64) for dim in observations.draws.dims}
    whole = posterior[name].isel(first).compute()
    # Imputed cells change from draw to draw; observed ones do not.
    fixed = whole.max(observations.draws.dims) == whole.min(observations.draws.dims)
    if int(fixed.sum()) != observations.rows.grid.size:
        return observations
    return relabelled(observations, name, Rows.of(fixed), ~fixed.values.ravel())


def relabelled(observations: Observations, name: str, whole: Rows, missing: Array) -> Observations:
    rows = replace(whole.keep(~missing).keep(observations.rows.cells), packed=observations.rows)
    notes = (*observations.notes, missing_note(whole, missing))
    return replace(observations, var_name=name, rows=rows, notes=notes)
