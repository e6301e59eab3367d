"""Members held as arrays: a bagged estimator, a deep ensemble, a committee of experts."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_params import Recipe, from_params
from pp_bvd.ensembles.labels import Draws, positions
from pp_bvd.ensembles.observations import find_outcome, line_up
from pp_bvd.ensembles.stored import read_by_row
from pp_bvd.ensembles.traces import check_version, group, listed
from pp_bvd.expressions import Array

FORMAT_VERSION = 1
_ROW = "observation"


def from_predictions(
    y: Any, family: str | None = None, *, point: Any = None, classes: Any = None, **params: Any
) -> xr.DataTree:
    """Wrap any ensemble's predictions as a trace that ``decompose`` and ``log_pool`` take.

    Parameters
    ----------
    y : array_like or pandas object
        The observed outcomes: numbers, class labels, or a vector for each row.
    family : str, optional
        PyMC's name for the distribution that each member predicts.
    point : array_like, optional
        Members by observations: bare means or labels, for ``kind="squared"`` and
        ``kind="zero_one"``. Give this or ``family``.
    classes : array_like, optional
        The label of each class, in the order of the last axis of ``p`` (for Bernoulli, the
        failure and then the success). By default the sorted labels of ``y``, as in scikit-learn.
    **params
        The family's keywords. Each is members by observations, or one value for each observation,
        or a number; ``(members, 1)`` is one value for each member. Class probabilities and vectors
        have a further last axis. pandas and xarray objects are aligned with ``y`` by label.

    Returns
    -------
    xarray.DataTree

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> trace = bvd.from_predictions([0.0, 1.0], "Normal", mu=[[-1, 1], [1, 1]], sigma=1.0)
    >>> bvd.decompose(trace).pointwise["variance"].values
    array([0.5, 0. ])
    """
    if (family is None) == (point is None) or (point is not None and params):
        raise ValueError("Give either a family and its parameters, or `point=`.")
    recipe = None if family is None else Recipe(family)
    event_ndim = (recipe.event_ndim or 0) if recipe else 0
    labels = _labels_of(y)
    targets = np.asarray(y)
    if targets.ndim == 2 and targets.shape[1] == 1 and not event_ndim:
        targets = targets[:, 0]
    if targets.ndim != 1 + event_ndim:
        raise ValueError(
            f"`y` needs {1 + event_ndim} dimension(s), rows first, not {targets.shape}."
        )
    arrays = {
        name: _arranged(name, value, labels, len(targets), (recipe and recipe.core_ndim(name)) or 0)
        for name, value in (params if recipe else {"point": point}).items()
    }
    attrs = {"pp_bvd_predictions": FORMAT_VERSION, "family": recipe.name if recipe else "point"}
    if not recipe and not (_is_numeric(targets) and _is_numeric(arrays["point"].values)):
        if _is_numeric(targets) != _is_numeric(arrays["point"].values):
            raise ValueError("`y` and `point` must both be numbers, or both be labels.")
        classes = np.union1d(targets[~pd.isna(targets)].astype(str), arrays["point"].astype(str))
        arrays["point"] = arrays["point"].copy(data=_codes(arrays["point"].values, classes))
        targets, attrs["family"] = _codes(targets, classes), "label"
    elif recipe and (classes is not None or not _is_numeric(targets)):
        targets = _codes(targets, _class_labels(y, classes, recipe, arrays))
    members = {name: each.sizes["draw"] for name, each in arrays.items() if "draw" in each.dims}
    if len(set(members.values())) != 1:
        raise ValueError(
            f"Parameters must be members by observations, with one number of members; got {members}."
        )
    rows = {_ROW: np.arange(len(targets)) if labels is None else labels.to_flat_index().to_numpy()}
    draws = {"chain": [0], "draw": np.arange(next(iter(members.values())))}
    varying = {name: arrays[name].expand_dims("chain") for name in members}
    observed = xr.DataArray(targets.astype(float), rows, [_ROW, "component"][: targets.ndim])
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(varying, draws | rows, attrs),
            "constant_data": xr.Dataset(
                {k: v for k, v in arrays.items() if k not in members}, rows
            ),
            "observed_data": observed.to_dataset(name="y"),
        }
    )


def _labels_of(values: Any) -> pd.Index | None:
    if isinstance(values, xr.DataArray):
        return values.indexes.get(values.dims[0]) if values.ndim else None
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def _is_numeric(values: Array) -> bool:
    if values.dtype.kind == "O":
        return pd.api.types.infer_dtype(values.ravel()) not in ("string", "mixed", "mixed-integer")
    return values.dtype.kind in "biuf"


def _arranged(name: str, value: Any, labels: Any, n_rows: int, core_ndim: int) -> xr.DataArray:
    """A parameter with dims (draw, observation, ...), less those along which it is constant."""
    if isinstance(value, list | tuple) and all(isinstance(each, pd.Series) for each in value):
        value = pd.DataFrame(list(value))
    axes = list(getattr(value, "axes", ()))
    if isinstance(value, xr.DataArray):
        axes = [value.indexes.get(dim) for dim in value.dims]
    values = np.asarray(value)
    ndim = values.ndim - core_ndim
    if ndim == 2:
        named = [
            labels is not None and each is not None and set(each) == set(labels) for each in axes
        ]
        # A data frame usually has a row for each observation. Labels tell, or else lengths do.
        if axes and (
            named[:2] == [True, False]
            or (values.shape[1] not in (1, n_rows) and len(values) == n_rows)
        ):
            values, axes = values.swapaxes(0, 1), [axes[1], axes[0]]
    if not 0 <= ndim <= 2 or (ndim and values.shape[ndim - 1] not in (n_rows, *[1][: ndim - 1])):
        raise ValueError(
            f"{name!r} has shape {values.shape}, but there are {n_rows} observations. It must be "
            "members by observations; one value for each member has shape (members, 1)."
        )
    if (
        ndim
        and axes
        and labels is not None
        and axes[ndim - 1] is not None
        and values.shape[ndim - 1] == n_rows
    ):
        at = positions(labels, axes[ndim - 1], repr(name))
        if (at < 0).any():
            raise ValueError(
                f"{name!r} has no value for the observations {listed(labels[at < 0])}."
            )
        values = values.take(at, ndim - 1)
    dims = ["draw", _ROW][2 - ndim :] + [f"{name}_dim_{axis}" for axis in range(core_ndim)]
    array = xr.DataArray(
        values.astype(float) if values.dtype.kind in "Ob" and _is_numeric(values) else values,
        dims=dims,
    )
    return array.squeeze(_ROW) if array.sizes.get(_ROW, n_rows) != n_rows else array


def _class_labels(y: Any, classes: Any, recipe: Recipe, arrays: dict[str, xr.DataArray]) -> Any:
    if recipe.name not in ("Bernoulli", "Categorical", "OrderedLogistic", "OrderedProbit"):
        raise ValueError(f"`y` holds labels, but {recipe.name} is a distribution of numbers.")
    count = 2
    for name, array in arrays.items():
        if recipe.core_ndim(name):
            count = array.shape[-1] + (name == "cutpoints")
    if classes is None:
        categorical = pd.Categorical(y if np.ndim(y) == 1 else np.asarray(y)[:, 0])
        if recipe.name.startswith("Ordered") and not categorical.ordered:
            raise ValueError("Ordered labels need their order: pass `classes=`, lowest first.")
        classes = categorical.categories
    if len(classes) != count:
        raise ValueError(
            f"The predictions have {count} classes, and the labels are {listed(classes)}. "
            "Pass `classes=` with each class's label, in order."
        )
    return classes


def _codes(values: Array, classes: Any) -> Array:
    flat = values.ravel()
    codes = pd.Index(classes).astype(str).get_indexer(flat.astype(str)).astype(float)
    codes[pd.isna(flat)] = np.nan
    if (codes < 0).any():
        raise ValueError(f"{listed(set(flat[codes < 0].tolist()))} is not among `classes`.")
    return codes.reshape(values.shape)


def holds_predictions(tree: xr.DataTree) -> bool:
    return "pp_bvd_predictions" in group(tree, "posterior").attrs


def from_wrapped(tree: xr.DataTree, var_name: str | None, draws: Draws, seed: Any) -> Ensemble:
    """The ensemble in a trace that ``from_predictions`` made."""
    posterior = group(tree, "posterior")
    check_version(posterior.attrs["pp_bvd_predictions"], FORMAT_VERSION, "This set of predictions")
    if posterior.attrs["family"] not in ("point", "label"):
        names = [str(n) for n in (*posterior.data_vars, *group(tree, "constant_data").data_vars)]
        params = dict(zip(names, names, strict=True))
        return from_params(tree, var_name, draws, posterior.attrs["family"], params, seed)
    name, targets, _ = find_outcome(tree, var_name)
    assert targets is not None
    ensemble = line_up(name, targets, 0, draws, None)
    points = read_by_row(posterior["point"], draws, ensemble.rows)
    return replace(ensemble, points=points, labelled=posterior.attrs["family"] == "label")
