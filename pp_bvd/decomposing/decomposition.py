"""The result of ``decompose``, and how it is stored."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.held_out.units import labels_of
from pp_bvd.io.portable import storable
from pp_bvd.io.report import EVALUATIONS, LOSSES, UNITS, Report, number
from pp_bvd.io.traces import TraceLike, check_version, group, opened
from pp_bvd.labels.rows import Rows
from pp_bvd.labels.tables import codes_of
from pp_bvd.weights.psis import good_k

GROUP = "bias_variance"
FORMAT_VERSION = 2
TERMS = (
    "error",
    "bias_plus_noise",
    "noise",
    "bias",
    "variance",
    "variance_between",
    "variance_within",
)
_MEANINGS = {
    "linear": "This is Wolpert's split. Its variance depends on the target, and is not -log Z.",
    "reverse_kl": "The error is the members' mean KL(member, truth), around their linear pool.",
    "squared": "The variance is that of the members' means, and bias_plus_noise is the squared "
    "error of their average.",
    "zero_one": "The variance is the share of members that differ from the majority vote (ties go "
    "to the lowest class). bias_plus_noise is the majority's share of the votes less the "
    "outcome's; it is not the error of the majority vote.",
}
_INDENTED = ("noise", "bias", "variance_between", "variance_within")
_STORED = ("var_name", "family", "kind", "evaluate", "ensemble", "n_members")


@dataclass(frozen=True, repr=False, eq=False)
class Decomposition:
    """An ensemble's loss, split into terms that add up.

    Totals are sums over observations. A term that the call cannot give is None.

    Attributes
    ----------
    error : float or None
        The members' mean loss. None on new rows without outcomes.
    bias_plus_noise : float or None
        The loss of the average model. One observed outcome cannot part bias from noise.
    variance : float or None
        How far the members lie from the average model. For ``kind="log"`` it is -log Z. None out
        of bag if a single fold tests some row.
    noise, bias : float or None
        The parts of ``bias_plus_noise``, given a truth.
    variance_between, variance_within : float or None
        The parts of ``variance``, for draws inside refits.
    se, mcse : dict of str to float
        Each total's standard error over observations, and its Monte Carlo error.
    pointwise : xarray.Dataset
        Each term for each observation, and ``pareto_k`` for leave-one-out.
    var_name, family, kind, evaluate, ensemble : str
        What was decomposed, and how.
    n_members : int
        The size of the ensemble.
    notes : tuple of str
        What a reader of the numbers should know.
    members : str
        "posterior" for the draws of one, "refits", or "arrays", which may be either.
    """

    pointwise: xr.Dataset
    se: Mapping[str, float]
    mcse: Mapping[str, float]
    var_name: str
    family: str
    kind: str
    evaluate: str
    ensemble: str
    n_members: int
    notes: tuple[str, ...] = ()
    members: str = "arrays"

    def _total(self, term: str) -> float | None:
        return float(self.pointwise[term].sum()) if term in self.pointwise else None

    @property
    def error(self) -> float | None:
        return self._total("error")

    @property
    def bias_plus_noise(self) -> float | None:
        return self._total("bias_plus_noise")

    @property
    def variance(self) -> float | None:
        return self._total("variance")

    @property
    def noise(self) -> float | None:
        return self._total("noise")

    @property
    def bias(self) -> float | None:
        return self._total("bias")

    @property
    def variance_between(self) -> float | None:
        return self._total("variance_between")

    @property
    def variance_within(self) -> float | None:
        return self._total("variance_within")

    @property
    def n_observations(self) -> int:
        return int(self.pointwise[next(iter(self.se))].count())

    @property
    def effective_parameters(self) -> float | None:
        """Twice the variance of the log loss. In a flat-prior regression, the sum of hat values.

        None where that would mislead: for refits, on new rows, and where its
        Monte Carlo error is over half of it.
        """
        counts = self.members != "refits" and self.kind == "log" and self.evaluate != "new_data"
        variance = self.variance
        if not counts or variance is None or not self.mcse["variance"] <= variance / 2:
            return None
        return 2 * variance

    @property
    def pareto_k(self) -> xr.DataArray | None:
        """PSIS's diagnostic for each observation, with ``evaluate="loo"``."""
        return self.pointwise.get("pareto_k")

    @property
    def good_k(self) -> float | None:
        """The Pareto k above which an observation's leave-one-out terms are unreliable."""
        return None if self.pareto_k is None else good_k(self.n_members)

    def to_frame(self, by: object = None) -> pd.DataFrame:
        """The totals and their errors, a row for each term.

        Parameters
        ----------
        by : array_like or str, optional
            A label for each observation, or the name of the model's index or of a coordinate. The
            table then has a row for each group, with its number of observations and each term.
        """
        if by is not None:
            terms = [name for name in TERMS if name in self.pointwise]
            rows = Rows.of(self.pointwise[terms[0]])
            name = by if isinstance(by, str) else getattr(by, "name", None)
            labels = labels_of("by", by, rows, None, self.var_name)
            codes_of("by", labels)
            table = pd.DataFrame({term: self.pointwise[term].values.ravel() for term in terms})
            grouped = table.groupby(pd.Index(labels, name=name))
            return grouped.sum().assign(n_observations=grouped.count()[terms[0]])
        totals = {
            t: (self._total(t), self.se[t], self.mcse[t]) for t in TERMS if t in self.pointwise
        }
        return pd.DataFrame.from_dict(totals, "index", columns=["estimate", "se", "mcse"])

    def to_dataset(self) -> xr.Dataset:
        """The whole result, as the ``bias_variance`` group holds it."""
        dataset = storable(self.pointwise.copy(deep=True))
        dataset.attrs |= {name: getattr(self, name) for name in _STORED}
        dataset.attrs |= {n: json.dumps(getattr(self, n)) for n in ("se", "mcse", "notes")}
        return dataset.assign_attrs(format_version=FORMAT_VERSION, members=self.members)

    @classmethod
    def from_trace(cls, trace: TraceLike) -> Self:
        """Read back what ``decompose(..., extend_inferencedata=True)`` stored.

        Parameters
        ----------
        trace : DataTree or path
        """
        with opened(trace) as tree:
            stored = group(tree, GROUP).compute()
        if not stored.attrs:
            raise ValueError(
                f"The trace has no `{GROUP}` group. Add it with "
                "decompose(trace, extend_inferencedata=True)."
            )
        attrs = stored.attrs
        check_version(attrs.get("format_version"), FORMAT_VERSION, f"This `{GROUP}` group")
        pointwise = stored.copy(deep=True).drop_attrs().drop_encoding()
        se, mcse, notes = (json.loads(attrs[name]) for name in ("se", "mcse", "notes"))
        named = {name: np.asarray(attrs[name]).item() for name in _STORED}
        # Version 1 says it only in words.
        words = named["ensemble"]
        kind = "refits" if "refit" in words else "posterior" if "posterior" in words else "arrays"
        return cls(
            pointwise,
            se,
            mcse,
            notes=tuple(notes),
            members=str(attrs.get("members", kind)),
            **named,
        )

    def __repr__(self) -> str:
        return _report(self).text()

    def _repr_html_(self) -> str:
        return _report(self).html()


def _report(result: Decomposition) -> Report:
    table = result.to_frame().map(number).set_axis(["Estimate", "SE", "MCSE"], axis=1)
    table = table.rename(lambda term: f"  {term}" if term in _INDENTED else term)
    count = result.n_observations
    family = f" ({result.family})" if result.family else ""
    parts: list[str | pd.DataFrame] = [
        f"Bias-variance decomposition of the {LOSSES[result.kind]} of {result.var_name!r}{family}\n"
        f"Computed from {result.ensemble}, for {count:,} observation{'s' * (count > 1)}, "
        f"{EVALUATIONS[result.evaluate]}, in {UNITS.get(result.kind, 'nats')}.",
        table,
    ]
    if result.effective_parameters is not None and result.members == "posterior":
        parts.append(
            f"Effective number of parameters (2 x variance): {number(result.effective_parameters)}"
        )
    if result.pareto_k is not None and result.good_k is not None:
        parts += [
            "Pareto k diagnostic values:",
            _pareto_table(result.pareto_k.values, result.good_k, count),
        ]
    notes = [_MEANINGS[result.kind]] if result.kind in _MEANINGS else []
    if notes := notes + list(result.notes):
        parts.append("\n".join(notes))
    return Report(parts)


def _pareto_table(pareto_k: np.ndarray, good: float, count: int) -> pd.DataFrame:
    bad, very_bad = int(((pareto_k > good) & (pareto_k <= 1)).sum()), int((pareto_k > 1).sum())
    counts = {
        f"(-Inf, {good:.2f}]  (good)": count - bad - very_bad,
        f"({good:.2f}, 1]  (bad)": bad,
        "(1, Inf)  (very bad)": very_bad,
    }
    rows = {label: (n, f"{n / count:.1%}") for label, n in counts.items()}
    return pd.DataFrame.from_dict(rows, "index", columns=["Count", "Pct."])
