"""The result of ``compare_priors`` and ``shrinkage_path``, and how it is stored."""

import json
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import xarray as xr

from pp_bvd.analysis import report
from pp_bvd.ensembles.portable import storable
from pp_bvd.ensembles.traces import as_tree, check_version, group

GROUP = "prior_comparison"
FORMAT_VERSION = 1
_DESCRIPTION = ("variables", "var_name", "ensemble", "evaluate", "notes")
_CHOICES = ("best", "best_within_se", "least_penalised")


@dataclass(frozen=True, repr=False, eq=False)
class PriorComparison:
    """Candidates refit on the same data sets: their losses, and what they did to the estimates.

    Attributes
    ----------
    table : pandas.DataFrame
        The columns of `compare`, and ``shrinkage``: the share by which the length of ``variables``
        fell from the least penalised fit. With ``simulate_from``, also ``noise`` and ``bias``. It
        is indexed by name, best first, or by rising strength.
    best : str or float
        The candidate with the lowest loss.
    best_within_se : str or float
        The strongest candidate whose loss is within one paired standard error of the best's.
    estimates : xarray.Dataset
        The full-data modes or posterior means, along the dimension ``prior``.
    coefficients : pandas.DataFrame
        A row for each candidate and parameter: its ``variable``, full-data ``estimate`` and
        ``shrinkage``; and over refits its ``mean``, ``sd``, the 5% and 95% points ``low`` and
        ``high``, and ``zero_share``. Given true values, also ``truth``, ``bias``, ``variance``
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
    best: Any
    best_within_se: Any
    estimates: xr.Dataset
    coefficients: pd.DataFrame
    variables: tuple[str, ...]
    least_penalised: Any
    var_name: str
    ensemble: str
    evaluate: str
    notes: tuple[str, ...]

    @property
    def is_path(self) -> bool:
        return bool(self.table.index.name == "strength")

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
                GROUP: _stored(self.table).assign_attrs(
                    attrs | choices, format_version=FORMAT_VERSION
                ),
                "estimates": storable(self.estimates.assign_coords(prior=positions)),
                "coefficients": _stored(coefficients),
            }
        )

    @classmethod
    def from_datatree(cls, tree: Any) -> Self:
        """Read back what `to_datatree` made.

        Parameters
        ----------
        tree : DataTree or path
        """
        tree = as_tree(tree)
        attrs = group(tree, GROUP).attrs
        if not attrs:
            raise ValueError(f"This tree has no `{GROUP}` group. Make one with `to_datatree`.")
        check_version(attrs.get("format_version"), FORMAT_VERSION, "This comparison")
        names = json.loads(attrs["labels"])
        labels = pd.Index(names, name=attrs["label_name"], tupleize_cols=False)
        coefficients, estimates = _restored(group(tree, "coefficients")), group(tree, "estimates")
        index = [labels[coefficients.pop("position")], coefficients.pop("parameter")]
        estimates = estimates.compute().drop_encoding()
        return cls(
            table=_restored(group(tree, GROUP)).set_axis(labels),
            estimates=estimates.assign_coords(prior=labels[estimates["prior"].values].to_numpy()),
            coefficients=coefficients.set_index(index),
            **{name: names[attrs[name]] for name in _CHOICES},
            **{name: _hashable(json.loads(attrs[name])) for name in _DESCRIPTION},
        )

    def __repr__(self) -> str:
        return report.of_comparison(self).text()

    def _repr_html_(self) -> str:
        return report.of_comparison(self).html()


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _stored(frame: pd.DataFrame) -> xr.Dataset:
    columns = {name: ("line", column.to_numpy()) for name, column in frame.items()}
    return xr.Dataset(columns, attrs={"columns": json.dumps(list(frame))})


def _restored(dataset: xr.Dataset) -> pd.DataFrame:
    """Zarr does not keep the order of variables."""
    return pd.DataFrame(
        {name: dataset[name].values.tolist() for name in json.loads(dataset.attrs["columns"])}
    )
