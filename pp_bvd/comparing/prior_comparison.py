"""The result of ``compare_priors`` and ``shrinkage_path``, and how it is stored."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.comparing.table import ranking
from pp_bvd.io.frames import as_dataset, as_frame
from pp_bvd.io.portable import storable
from pp_bvd.io.report import SCORED_ON, Report, number
from pp_bvd.io.traces import TraceLike, check_version, group, read_if_it_has

GROUP = "prior_comparison"
FORMAT_VERSION = 1
_DESCRIPTION = ("variables", "var_name", "ensemble", "evaluate", "notes")
_MOST_COEFFICIENTS, _MOST_CANDIDATES = 12, 5
_CHOICES = ("best", "best_within_se", "least_penalised")


@dataclass(frozen=True, repr=False, eq=False)
class PriorComparison:
    """Candidates refit on the same data sets: their losses, and what they did to the estimates.

    Attributes
    ----------
    table : pandas.DataFrame
        The columns of `compare`, and ``shrinkage``: the share by which the length of ``variables``
        fell from the least penalised fit. With ``simulate_from``, also ``noise`` and ``bias``. It
        is indexed by name, best first, or by rising ``strength`` or ``value``.
    best : str or float
        The candidate with the lowest loss.
    best_within_se : str or float
        The strongest candidate whose loss is within one paired standard error of the best's.
    estimates : xarray.Dataset
        The full-data modes or posterior means, along the dimension ``prior``.
    coefficients : pandas.DataFrame
        A row for each candidate and parameter: its ``variable``, full-data ``estimate`` and
        ``shrinkage``; and over refits its ``mean``, ``sd``, the 5% and 95% points ``low`` and
        ``high``, and ``zero_share``. For a posterior these come from the jackknife. Given true
        values, also ``truth``, ``bias``, ``variance``
        and ``mse``.
    variables : tuple of str
        The variables whose priors differ.
    least_penalised : str or float
        The weakest strength, or the candidate that fits the training rows best.
    var_name, ensemble, evaluate : str
        What was scored, and how.
    notes : tuple of str
        What a reader of the numbers should know.
    """

    table: pd.DataFrame
    best: Hashable
    best_within_se: Hashable
    estimates: xr.Dataset
    coefficients: pd.DataFrame
    variables: tuple[str, ...]
    least_penalised: Hashable
    var_name: str
    ensemble: str
    evaluate: str
    notes: tuple[str, ...]

    @property
    def is_path(self) -> bool:
        return bool(self.table.index.name in ("strength", "value"))

    def to_datatree(self) -> xr.DataTree:
        """The whole result, which ``to_netcdf`` and ``to_zarr`` can save."""
        labels = self.table.index
        attrs = {name: json.dumps(getattr(self, name)) for name in _DESCRIPTION}
        attrs |= {
            "labels": json.dumps(labels.tolist(), default=str),
            "label_name": str(labels.name),
        }
        # No array can store labels of mixed types, so arrays refer to them by position.
        choices = {name: labels.tolist().index(getattr(self, name)) for name in _CHOICES}
        coefficients = self.coefficients.reset_index(names=["position", "parameter"])
        coefficients["position"] = labels.get_indexer(coefficients["position"])
        positions = labels.get_indexer(self.estimates.get_index("prior"))
        return xr.DataTree.from_dict(
            {
                GROUP: as_dataset(self.table, "line").assign_attrs(
                    attrs | choices, format_version=FORMAT_VERSION
                ),
                "estimates": storable(self.estimates.assign_coords(prior=positions)),
                "coefficients": as_dataset(coefficients, "line"),
            }
        )

    @classmethod
    def from_datatree(cls, tree: TraceLike) -> Self:
        """Read back what `to_datatree` made.

        Parameters
        ----------
        tree : DataTree or path
        """
        tree = read_if_it_has(GROUP, tree)
        attrs = group(tree, GROUP).attrs
        if not attrs:
            raise ValueError(f"This tree has no `{GROUP}` group. Make one with `to_datatree`.")
        check_version(attrs.get("format_version"), FORMAT_VERSION, "This comparison")
        names = json.loads(attrs["labels"])
        labels = pd.Index(names, name=attrs["label_name"], tupleize_cols=False)
        coefficients, estimates = as_frame(group(tree, "coefficients")), group(tree, "estimates")
        index = [labels[coefficients.pop("position")], coefficients.pop("parameter")]
        estimates = estimates.compute().drop_encoding()
        return cls(
            table=as_frame(group(tree, GROUP)).set_axis(labels),
            estimates=estimates.assign_coords(prior=labels[estimates["prior"].values].to_numpy()),
            coefficients=coefficients.set_index(index),
            **{name: names[attrs[name]] for name in _CHOICES},
            **{name: _hashable(json.loads(attrs[name])) for name in _DESCRIPTION},
        )

    def __repr__(self) -> str:
        return _report(self).text()

    def _repr_html_(self) -> str:
        return _report(self).html()


def _hashable(value: object) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{round(100 * share):d}%"


def _label(name: object) -> str:
    return f"{name:.4g}" if isinstance(name, float) else str(name)


def _report(result: PriorComparison) -> Report:
    variables = ", ".join(result.variables)
    title = (
        f"Shrinkage path of the prior on {variables or 'the effects'}"
        if result.is_path
        else "Comparison of priors"
    )
    table = ranking(result.table).drop(columns="rank")
    if "bias" in result.table:
        table = table.iloc[:, :2].assign(
            **{name: result.table[name].map(number) for name in ("noise", "bias")},
            variance=table["variance"],
        )
    elif result.is_path:
        table = table.iloc[:, [0, 1, 2, 4, *range(6, table.shape[1])]]
    table = table.assign(shrinkage=result.table["shrinkage"].map(_percent))
    table.index = table.index.map(_label)
    parts: list[str | pd.DataFrame] = [
        f"{title}, by the log loss of {result.var_name!r}\nEach from {result.ensemble}, "
        f"{SCORED_ON[result.evaluate]}, in nats.",
        table,
        f"Best: {_label(result.best)}. Strongest within one standard error of it: "
        f"{_label(result.best_within_se)}.",
        *(_coefficients(result) if result.variables else ()),
    ]
    return Report([*parts, "\n".join(result.notes)] if result.notes else parts)


def _coefficients(result: PriorComparison) -> list[str | pd.DataFrame]:
    """The clearest effects, under the candidates that matter."""
    rows = result.coefficients[result.coefficients["variable"].isin(result.variables)]
    reference = rows.loc[result.least_penalised]
    deciding = rows[rows.index.get_level_values(0).isin([result.least_penalised, result.best])]
    clarity = (deciding["estimate"].abs() / deciding["sd"]).groupby(level=1).max()
    clarity = clarity.reindex(reference.index).fillna(0)
    names = reference.index[reference.index.isin(clarity.nlargest(_MOST_COEFFICIENTS).index)]
    chosen = [result.least_penalised, result.best, result.best_within_se]
    chosen += [] if result.is_path else list(result.table.index)
    columns = {}
    for label in list(dict.fromkeys(chosen))[:_MOST_CANDIDATES]:
        own = rows[rows.index.get_level_values(0) == label].droplevel(0).reindex(names)
        shown = own["estimate"].map(lambda x: "-" if np.isnan(x) else f"{x:.3g}")
        if label != result.least_penalised:
            shown += own["shrinkage"].map(lambda x: "" if np.isnan(x) else f" ({_percent(x)})")
        columns[_label(label)] = shown
    some = f", for {len(names)} of {len(reference):,}" if len(names) < len(reference) else ""
    table = pd.DataFrame(columns).rename_axis(index=None, columns=result.table.index.name)
    return [f"Estimates, and their shrinkage from the first column{some}:", table]
