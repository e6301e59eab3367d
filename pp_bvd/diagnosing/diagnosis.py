"""The result of ``diagnose``: how it reads, and how it is stored."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arguments import listed
from pp_bvd.diagnosing.findings import Finding, nats
from pp_bvd.diagnosing.form import MISFIT_COLUMNS, misfit_table
from pp_bvd.diagnosing.prior import Directions
from pp_bvd.io.frames import as_dataset, as_frame
from pp_bvd.io.report import SCORED_ON, Report, number
from pp_bvd.io.traces import TraceLike, check_version, read_if_it_has

GROUP, FORMAT_VERSION = "diagnosis", 1
PARTS = ("loss", "variance", "prior_bias", "form_bias", "remainder")
_PLAIN = ("var_name", "family", "ensemble", "evaluate", "n_rows", *PARTS[:-1])
_AS_JSON = ("se", "missing", "covariates", "notes")
_TEXT = ("aspect", "along", "pattern", "kind", "part", "label", "term", "parameter")
_TERMS_SHOWN = 8


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """A held-out log loss, split by its causes. All figures are totals over the rows, in nats.

    ``loss = variance + prior_bias + form_bias + remainder``. A part that cannot be estimated is
    NaN, is named in ``missing``, and stays in the remainder.

    Attributes
    ----------
    loss, variance : float
        The leave-one-out loss, and the fit's variance over data sets, as in `compare`.
    prior_bias : float
        What the prior's pull costs.
    form_bias : float
        The bias found in the model's form: the sum of the misfits' gains.
    remainder : float
        Noise, and any bias that was not found.
    se : dict of str to float
        The standard error of each of these.
    findings : list of str
        What to do, most valuable first. Each also has a ``code`` and its size in ``nats``.
    misfit : pandas.DataFrame
        ``aspect`` ("mean", "spread" or "shape"), ``along`` which covariate (None for all rows
        alike), and the ``gain`` from a correction. Largest first.
    terms : pandas.DataFrame
        Each term's ``effective_parameters``, ``variance`` and ``prior_bias``.
    parameters : pandas.DataFrame
        Each parameter's ``posterior_sd``, its ``refit_sd`` over data sets, and their ``ratio``.
    missing : dict of str to str
        What could not be estimated, and why.
    covariates : list of str
        Those along which misfit was looked for.
    notes : list of str
        What a reader of the numbers should know.
    """

    loss: float
    variance: float
    prior_bias: float
    form_bias: float
    se: Mapping[str, float]
    findings: Sequence[Finding]
    terms: pd.DataFrame
    parameters: pd.DataFrame
    missing: Mapping[str, str]
    covariates: Sequence[str]
    notes: Sequence[str]
    var_name: str
    family: str
    ensemble: str
    evaluate: str
    n_rows: int
    # The misfits with a word for each one's pattern and kind of axis, and the points of its plot.
    details: pd.DataFrame
    curves: pd.DataFrame
    directions: Directions | None

    @property
    def misfit(self) -> pd.DataFrame:
        return self.details[MISFIT_COLUMNS[:3]]

    @property
    def remainder(self) -> float:
        return self.loss - float(np.nansum([self.variance, self.prior_bias, self.form_bias]))

    def more_data(self, factors: ArrayLike = (2, 4, 10)) -> pd.Series:
        """Forecast the nats gained on today's rows, were there so many times the rows.

        The design stays the same. In a hierarchy that means more rows in the same groups, not
        more groups. More rows reduce the variance and the prior's bias, and no misfit.

        Parameters
        ----------
        factors : float or list of float
        """
        given = np.ravel(factors)
        if given.dtype.kind not in "iuf" or not (np.isfinite(given) & (given > 0)).all():
            raise ValueError(
                f"`factors` must be positive numbers, such as [2, 4], not {factors!r}."
            )
        gains = [self.directions.gain_from_rows(x) if self.directions else np.nan for x in given]
        return pd.Series(gains, pd.Index(given, name="factor"), float, "gain")

    def to_frame(self) -> pd.DataFrame:
        """The loss and its parts, with their standard errors."""
        lines = {name: (getattr(self, name), self.se[name]) for name in PARTS}
        return pd.DataFrame.from_dict(lines, "index", columns=["estimate", "se"])

    def to_datatree(self) -> xr.DataTree:
        """The whole result, which ``to_netcdf`` and ``to_zarr`` can save."""
        attrs = {name: getattr(self, name) for name in _PLAIN} | {"format_version": FORMAT_VERSION}
        attrs |= {name: json.dumps(getattr(self, name)) for name in _AS_JSON}
        attrs["findings"] = json.dumps([(x, x.code, x.nats) for x in self.findings])
        tables = {
            "terms": self.terms.reset_index(),
            "parameters": self.parameters.reset_index(),
            "misfit": self.details,
            "curves": self.curves,
            "directions": pd.DataFrame(asdict(self.directions) if self.directions else {}),
        }
        groups = {
            f"{GROUP}/{name}": as_dataset(_typed(table), f"{name}_row")
            for name, table in tables.items()
        }
        return xr.DataTree.from_dict({GROUP: xr.Dataset(attrs=attrs), **groups})

    @classmethod
    def from_datatree(cls, tree: TraceLike) -> Self:
        """Read back what `to_datatree` made.

        Parameters
        ----------
        tree : DataTree or path
        """
        tree = read_if_it_has(GROUP, tree)
        if GROUP not in tree.children:
            raise ValueError(f"This has no `{GROUP}` group. Pass what `to_datatree` returned.")
        stored = tree.children[GROUP]
        attrs = stored.attrs
        check_version(attrs.get("format_version"), FORMAT_VERSION, "This diagnosis")
        tables = {
            name: _typed(as_frame(each.to_dataset())) for name, each in stored.children.items()
        }
        lines = tables["misfit"].reindex(columns=MISFIT_COLUMNS).to_numpy(object).tolist()
        by_direction = {name: each.to_numpy() for name, each in tables["directions"].items()}
        fields: dict[str, Any] = {name: np.asarray(attrs[name]).item() for name in _PLAIN}
        fields |= {name: json.loads(attrs[name]) for name in _AS_JSON}
        return cls(
            findings=[Finding(*each) for each in json.loads(attrs["findings"])],
            terms=tables["terms"].set_index("term"),
            parameters=tables["parameters"].set_index("parameter"),
            details=misfit_table([(x[0], x[1] or None, *x[2:]) for x in lines]),
            curves=tables["curves"],
            directions=Directions(**by_direction) if by_direction else None,
            **fields,
        )

    def __repr__(self) -> str:
        return _report(self).text()

    def _repr_html_(self) -> str:
        return _report(self).html()


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    """Each column as text or as numbers, even if it has no rows. Absent text is empty."""
    texts = [name for name in table if name in _TEXT]
    table = table.astype({name: object if name in texts else float for name in table})
    return table.fillna(dict.fromkeys(texts, "")).astype(dict.fromkeys(texts, str))


def _report(result: Diagnosis) -> Report:
    table = result.to_frame().map(number).set_axis(["Estimate", "SE"], axis=1)
    table.loc[[name for name in PARTS if name in result.missing], "Estimate"] = "missing"
    family = f" ({result.family})" if result.family else ""
    numbered = len(result.findings) > 1
    parts: list[str | pd.DataFrame] = [
        f"Diagnosis of {result.var_name!r}{family}, from {result.ensemble}\n"
        f"Log loss of {result.n_rows:,} observations, {SCORED_ON[result.evaluate]}, in nats.",
        table.rename(lambda name: name if name == "loss" else f"  {name}"),
        "\n".join(f"{f'{k}. ' * numbered}{x}" for k, x in enumerate(result.findings, 1)),
    ]
    if len(result.terms):
        shown = result.terms.nlargest(_TERMS_SHOWN, "variance").round(2) + 0.0
        parts.append(shown.rename_axis(None).map("{:.2f}".format))
    notes = []
    if not math.isnan(gain := result.more_data(2).item()):
        notes.append(f"Twice the rows, in the same design and groups, would gain {nats(gain)}.")
    if "form_bias" not in result.missing:
        along = f"looking along {listed(result.covariates)}"
        along = along if result.covariates else "with no `covariates=` to look along"
        notes.append(
            f"form_bias is the bias found, {along}. More may hide in the remainder, which "
            "also holds the noise."
        )
    notes += [f"Missing: {name}, because {reason}." for name, reason in result.missing.items()]
    return Report([*parts, "\n".join([*notes, *result.notes])])
