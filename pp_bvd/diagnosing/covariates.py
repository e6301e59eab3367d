"""The columns along which misfit is looked for, and the curves that each allows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy import interpolate, stats

from pp_bvd.arrays import Array
from pp_bvd.held_out.units import labels_of
from pp_bvd.io.traces import group
from pp_bvd.labels.alignment import is_counting
from pp_bvd.sources.ensemble import Ensemble

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView

type Covariates = pd.DataFrame | Mapping[str, object] | xr.Dataset
# A name, a value for each row, and whether the values are labels even if they look like numbers.
type Column = tuple[str, Array, bool]

_KNOTS = (4, 6, 10, 16)
_MOST_LEVELS, _FEWEST_IN_LEVEL, _ROWS_FOR_EACH = 100, 5, 15
_DATES = ("datetime64", "datetime", "date", "period")


@dataclass(frozen=True, eq=False)
class Covariate:
    """``values`` are NaN in gaps. Dates are days since 1970, and labels are their positions."""

    name: str
    values: Array
    # "number", "date" or "label".
    kind: str
    labels: Sequence[str] = ()

    @classmethod
    def of(cls, name: str, values: Array, are_labels: bool = False) -> "Covariate":
        series = pd.Series(values).infer_objects()
        kind = pd.api.types.infer_dtype(series)
        if kind in _DATES:
            dates = pd.to_datetime(series.dt.start_time if kind == "period" else series, utc=True)
            days = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
            return cls(name, days.to_numpy(float), "date")
        if kind.startswith("timedelta"):
            return cls(name, (series / pd.Timedelta(days=1)).to_numpy(float), "number")
        is_number = kind in ("integer", "floating", "mixed-integer-float", "decimal")
        if is_number and not are_labels:
            numbers = pd.to_numeric(series).to_numpy(float, na_value=np.nan)
            return cls(name, np.where(np.isfinite(numbers), numbers, np.nan), "number")
        # Numbers sort as numbers, so that site 10 follows site 9.
        keys = series if is_number else series.map(str).where(series.notna())
        codes, labels = pd.factorize(keys, sort=True)
        return cls(name, np.where(codes < 0, np.nan, codes), "label", list(map(str, labels)))

    def bases(self) -> Iterator[tuple[Array, bool]]:
        """Ever more flexible sets of columns, and whether each has one for each level."""
        known = ~np.isnan(self.values)
        x = self.values[known]
        distinct, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
        if len(distinct) < 2:
            return
        ordered = self.kind != "label"
        for columns in _smooth(x, distinct) if ordered else ():
            yield _with_gaps(columns, known), False
        # Whole numbers may be codes. Levels that are too rare to tell anything stay together.
        common = _common(counts)
        coded = len(distinct) > 3 and not (distinct % 1).any() and 2 * counts[common].sum() > len(x)
        if common.size and (coded or not ordered):
            yield _with_gaps(codes[:, None] == common[: len(distinct) - 1], known), True

    def common_levels(self) -> Array:
        distinct, counts = np.unique(self.values[~np.isnan(self.values)], return_counts=True)
        return distinct[_common(counts)]


def _common(counts: Array) -> Array:
    common = np.argsort(-counts, stable=True)[:_MOST_LEVELS]
    return common[counts[common] >= _FEWEST_IN_LEVEL]


def _smooth(x: Array, distinct: Array) -> Iterator[Array]:
    """A line, a parabola, and natural cubic splines with knots at quantiles."""
    line = (x - x.mean()) / x.std()
    yield line[:, None]
    if len(distinct) > 2:
        yield np.stack([line, line**2], 1)
    for count in _KNOTS:
        knots = np.unique(np.quantile(line, np.linspace(0, 1, count)).round(9))
        if 3 < len(knots) <= min(len(distinct), len(x) // _ROWS_FOR_EACH):
            yield interpolate.CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")(line)


def _with_gaps(columns: Array, known: Array) -> Array:
    """Centred, so that a row in a gap gets the average correction."""
    whole = np.zeros((len(known), columns.shape[1]))
    whole[known] = columns - columns.mean(0)
    return whole


def given_columns(
    covariates: Covariates | None, ensemble: Ensemble, view: "ModelView | None"
) -> list[Column]:
    """The user's own. Any that does not line up with the rows is an error."""
    if covariates is None:
        return []
    if not isinstance(covariates, pd.DataFrame | Mapping):
        raise TypeError(
            "`covariates` must be a data frame, or a dict from names to arrays, not "
            f"{type(covariates).__name__}."
        )
    return [
        (
            str(name),
            labels_of(f"covariates[{name!r}]", value, ensemble.rows, view, ensemble.var_name),
            isinstance(getattr(value, "dtype", None), pd.CategoricalDtype),
        )
        for name, value in covariates.items()
    ]


def columns_of_array(array: xr.DataArray, ensemble: Ensemble) -> Iterator[Column]:
    """An array along the rows, or each column of a matrix, under its label if that is text."""
    rows = ensemble.rows
    along = [dim for dim in array.dims if dim in rows.grid.dims]
    if not along and rows.grid.ndim == 1:
        along = [dim for dim in array.dims if array.sizes[dim] == rows.grid.size][:1]
    others = [dim for dim in array.dims if dim not in along]
    if not along or len(others) > 1:
        return
    try:
        where = rows.locate(array, along)
    except ValueError:
        return  # It is about other rows.
    values = array.transpose(*along, ...).values[tuple(where[dim] for dim in along)]
    if len(values) != rows.count:
        return
    if not others:
        yield str(array.name), values, False
    elif values.shape[1] != rows.grid.size:
        for label, column in zip(array.get_index(others[0]), values.T, strict=True):
            yield label if isinstance(label, str) else f"{array.name}[{label}]", column, False


def trace_columns(tree: xr.DataTree, ensemble: Ensemble, with_data: bool) -> Iterator[Column]:
    """The rows' coordinates, and the data that the trace records."""
    grid = ensemble.rows.grid
    for name, coord in grid.coords.items():
        is_index = name in grid.dims
        if not (is_index and grid.ndim == 1 and is_counting(grid.get_index(name))):
            yield from columns_of_array(coord.rename(name), ensemble)
    for array in group(tree, "constant_data").data_vars.values() if with_data else ():
        yield from columns_of_array(array, ensemble)


def usable(columns: Iterable[Column], leaks: Sequence[Array]) -> list[Covariate]:
    """Each under its first name. Copies of the outcome, or of other ``leaks``, are left out."""
    seen = {_order_of(sign * each.astype(float)) for each in leaks for sign in (1, -1)}
    found: dict[str, Covariate] = {}
    for column in columns:
        covariate = Covariate.of(*column)
        values = covariate.values
        # Labels have no order, so they are told apart by the groups that they form.
        own = _order_of(pd.factorize(values)[0] if covariate.kind == "label" else values)
        if covariate.name not in found and own not in seen and next(covariate.bases(), None):
            found[covariate.name] = covariate
            seen |= {own} if covariate.kind == "label" else {own, _order_of(-values)}
    return [each for each in found.values() if not _is_outcome(each, leaks[0])]


def _order_of(values: Array) -> bytes:
    """Equal for a column and its logarithm, or its standardised form."""
    return bytes(stats.rankdata(values, "dense", nan_policy="omit").astype(np.float32).tobytes())


def _is_outcome(covariate: Covariate, y: Array) -> bool:
    """Whether it is a rounded or a binned outcome, or a rank of it, such as a sorted table's id."""
    known = ~np.isnan(covariate.values)
    x, y = covariate.values[known], y[known].astype(float)
    if covariate.kind == "label":
        x = pd.Series(y).groupby(x).transform("mean").to_numpy()
    return _is_monotone(x, y) or (
        covariate.kind != "label" and np.ptp(y) > 0 and _is_monotone(y, x)
    )


def _is_monotone(values: Array, argument: Array) -> bool:
    order = np.argsort(argument)
    steps, ties = np.diff(values[order]), np.diff(argument[order]) == 0
    return bool(((steps >= 0).all() or (steps <= 0).all()) and not steps[ties].any())
