"""Members held as arrays: a bagged estimator, a deep ensemble, a committee of experts."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arguments import listed
from pp_bvd.io.portable import storable
from pp_bvd.io.traces import check_version, group
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.tables import Table
from pp_bvd.sources.ensemble import Ensemble, Points
from pp_bvd.sources.from_params import Recipe, from_params
from pp_bvd.sources.observations import find_outcome, line_up
from pp_bvd.sources.request import Request
from pp_bvd.sources.stored import read_by_row

FORMAT_VERSION = 1
_ROW = "observation"


def from_predictions(
    y: ArrayLike,
    family: str | None = None,
    *,
    point: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    **params: ArrayLike,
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
        failure and then the success). By default that axis's own labels, or else the sorted labels
        of ``y``, as in scikit-learn.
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
    target = Table.of("y", y)
    if target.values.shape[1:] == (1,) and not event_ndim:
        target = target.axes(0)
    if target.values.ndim != 1 + event_ndim:
        raise ValueError(
            f"`y` needs {1 + event_ndim} dimension(s), rows first, not {target.values.shape}."
        )
    given = [Table.of(*each) for each in (params if recipe else {"point": point}).items()]
    row_dim = target.dims[0] if any(target.dims[0] in each.dims for each in given) else None
    cores = {each.name: (recipe and recipe.core_ndim(each.name)) or 0 for each in given}
    tables = {each.name: _arranged(each, target, row_dim, cores[each.name]) for each in given}
    kind, parts = recipe.name if recipe else "point", target.labels[-1] if event_ndim else None
    if recipe and recipe.named and recipe.named.of_classes:
        vector = next((each for name, each in tables.items() if cores[name]), None)
        parts = _class_labels(y, target, classes, vector)
        target = target if parts is None else _coded(target, parts)
    elif recipe and not target.is_numeric:
        raise ValueError(f"`y` holds labels, but {kind} is a distribution of numbers.")
    elif target.is_numeric != tables.get("point", target).is_numeric:
        raise ValueError("`y` and `point` must both be numbers, or both be labels.")
    elif not target.is_numeric:
        seen = pd.Series([*target.values, *pd.unique(tables["point"].values.ravel())]).dropna()
        every = pd.Index(np.unique(seen) if classes is None else classes)
        kind, target, tables = (
            "label",
            _coded(target, every),
            {"point": _coded(tables["point"], every)},
        )
    arrays = {name: _labelled(each, target, cores[name], parts) for name, each in tables.items()}
    return _as_trace(target, arrays, kind)


def _as_trace(target: Table, arrays: dict[str, xr.DataArray], family: str) -> xr.DataTree:
    members = {name: each.sizes["draw"] for name, each in arrays.items() if "draw" in each.dims}
    if len(set(members.values())) != 1:
        raise ValueError(
            "Parameters must be members by observations, with one number of members; "
            f"got {members}."
        )
    labels = pd.RangeIndex(len(target.values)) if target.labels[0] is None else target.labels[0]
    if isinstance(labels, pd.MultiIndex):
        rows = xr.Coordinates.from_pandas_multiindex(labels, _ROW)
    else:
        rows = xr.Coordinates({_ROW: labels.rename(_ROW)})
    draws = {"chain": [0], "draw": np.arange(next(iter(members.values())))}
    attrs = {"pp_bvd_predictions": FORMAT_VERSION, "family": family}
    varying = {name: arrays[name].expand_dims("chain") for name in members}
    observed = ([_ROW, "component"][: target.values.ndim], target.numbers().astype(float))
    groups = {
        "posterior": xr.Dataset(varying, rows, attrs).assign_coords(draws),
        "constant_data": xr.Dataset({k: v for k, v in arrays.items() if k not in members}, rows),
        "observed_data": xr.Dataset({"y": observed}, rows),
    }
    return xr.DataTree.from_dict({name: storable(each) for name, each in groups.items()})


def _arranged(table: Table, target: Table, row_dim: Hashable, core_ndim: int) -> Table:
    """A parameter as members by observations, or by observations, or neither; then its own axes."""
    shape, n_rows = table.values.shape, len(target.values)
    if len(shape) == 3 and shape[2] == 1 and not core_ndim:
        table = table.axes(0, 1)
    ndim = table.values.ndim - core_ndim
    if ndim == 1 and row_dim and table.dims[0] not in (None, row_dim):
        labels, dims = ((None, None, *each[1:]) for each in (table.labels, table.dims))
        return Table(table.name, table.values[:, None], labels, dims)
    if ndim == 2 and _rows_come_first(table, target, row_dim):
        table = table.axes(1, 0, *range(2, table.values.ndim))
    lengths = (n_rows, 1) if ndim == 2 else (n_rows,)
    if not 0 <= ndim <= 2 or (ndim and table.values.shape[ndim - 1] not in lengths):
        raise ValueError(
            f"{table.name!r} has shape {shape}, but there are {n_rows} observations. It must be "
            "members by observations; one value for each member has shape (members, 1)."
        )
    if ndim and table.values.shape[ndim - 1] == n_rows:
        return table.at(ndim - 1, target.labels[0])
    return table


def _rows_come_first(table: Table, target: Table, row_dim: Hashable) -> bool:
    """A data frame usually has a row for each observation. Names tell, or labels, or lengths."""
    if row_dim and row_dim in table.dims[:2]:
        return bool(table.dims[0] == row_dim)
    if table.labels[0] is None and table.dims[0] is None:
        return False
    first, second = (table.has(axis, target.labels[0]) for axis in (0, 1))
    n_rows, shape = len(target.values), table.values.shape
    if first == second and shape[0] == shape[1] == n_rows > 1:
        raise ValueError(
            f"{table.name!r} is square, and its labels do not tell which axis holds the "
            "observations. Label that axis as `y` is, or pass an array of members by observations."
        )
    return first if first != second else shape[0] == n_rows and shape[1] != n_rows


def _labelled(table: Table, target: Table, core_ndim: int, parts: pd.Index | None) -> xr.DataArray:
    """With ``parts``, the labels of the classes or components, in their order."""
    ndim = table.values.ndim - core_ndim
    for axis in range(ndim, table.values.ndim):
        table = table.at(axis, parts) if table.has(axis, parts) else table
    own = [f"{table.name}_dim_{axis}" for axis in range(core_ndim)]
    array = xr.DataArray(table.numbers(), dims=["draw", _ROW][2 - ndim :] + own)
    return array.squeeze(_ROW) if array.sizes.get(_ROW) not in (None, len(target.values)) else array


def _class_labels(y: Any, target: Table, classes: Any, vector: Table | None) -> Any:
    """Each class's label, or None if ``y`` holds the classes' positions already."""
    count = vector.values.shape[-1] + (vector.name == "cutpoints") if vector else 2
    seen = pd.Index(target.values.tolist()).dropna().unique().sort_values()
    own = vector.labels[-1] if vector and vector.name != "cutpoints" else None
    if classes is None and own is not None and seen.isin(own).all():
        classes = own
    if classes is None and target.is_numeric and np.isin(seen.astype(float), range(count)).all():
        return None
    if classes is None:
        dtype, ordered = pd.DataFrame(y).dtypes.iloc[0], bool(vector and vector.name == "cutpoints")
        classes = getattr(dtype, "categories", seen)
        if ordered and not (target.is_numeric or getattr(dtype, "ordered", False)):
            raise ValueError("Ordered labels need their order: pass `classes=`, lowest first.")
        if not ordered and list(classes) != sorted(classes):
            raise ValueError(
                f"`y` orders its categories as {listed(classes)}, and scikit-learn would sort "
                "them. Pass `classes=` in the order of the predictions."
            )
    if len(classes) != count or len(set(classes)) != count:
        raise ValueError(
            f"The predictions have {count} classes, and the labels are {listed(classes)}. "
            "Pass `classes=` with each class's label, in order."
        )
    return pd.Index(list(classes))


def _coded(table: Table, classes: pd.Index) -> Table:
    flat = table.values.ravel()
    found, labels = pd.factorize(flat)
    position = {label: k for k, label in enumerate(classes)}
    if unknown := [label for label in labels.tolist() if label not in position]:
        raise ValueError(f"{listed(unknown)} is not among `classes`.")
    # A missing label is found at -1.
    codes = np.array([*(position[label] for label in labels), np.nan])[found]
    return replace(table, values=codes.reshape(table.values.shape))


def holds_predictions(tree: xr.DataTree) -> bool:
    return "pp_bvd_predictions" in group(tree, "posterior").attrs


def from_wrapped(tree: xr.DataTree, draws: Draws, request: Request) -> Ensemble:
    """The ensemble in a trace that ``from_predictions`` made."""
    posterior = group(tree, "posterior")
    check_version(posterior.attrs["pp_bvd_predictions"], FORMAT_VERSION, "This set of predictions")
    if posterior.attrs["family"] not in ("point", "label"):
        names = [str(n) for n in (*posterior.data_vars, *group(tree, "constant_data").data_vars)]
        params = dict(zip(names, names, strict=True))
        return from_params(
            tree, draws, replace(request, family=posterior.attrs["family"], params=params)
        )
    name, targets, _ = find_outcome(tree, request.var_name)
    assert targets is not None
    observations = line_up(name, targets, 0, draws, None)
    points = read_by_row(posterior["point"], draws, observations.rows)
    return observations.predicted_by(Points(points, posterior.attrs["family"] == "label"))
