"""How results read, in a terminal and in a notebook."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pp_bvd.analysis.decomposition import Decomposition

LOSSES = {
    "log": "log loss",
    "linear": "log loss, around the linear pool",
    "reverse_kl": "reverse KL divergence",
    "squared": "squared error",
    "zero_one": "zero-one loss",
}
UNITS = {"squared": "squared units of the outcome", "zero_one": "misclassifications"}
EVALUATIONS = {
    "in_sample": "in-sample",
    "loo": "leave-one-out (PSIS)",
    "out_of_bag": "out of bag",
    "new_data": "on new data",
}
_MEANINGS = {
    "linear": "This is Wolpert's split. Its variance depends on the target, and is not -log Z.",
    "reverse_kl": "The error is the members' mean KL(member, truth), around their linear pool.",
    "squared": "The variance is that of the members' means, and bias_plus_noise is the squared "
    "error of their average.",
    "zero_one": "The variance is the share of members that differ from the majority vote (ties go "
    "to the lowest class). bias_plus_noise is the majority's share of the votes less the "
    "outcome's; it is not the error of the majority vote.",
}
_PARTS = ("noise", "bias", "variance_between", "variance_within")


@dataclass(frozen=True)
class Report:
    """Paragraphs and tables. Users' names stay text in the HTML."""

    parts: list[str | pd.DataFrame]

    def text(self) -> str:
        return "\n\n".join(
            "\n".join(textwrap.fill(line, 100) for line in part.splitlines())
            if isinstance(part, str)
            else part.to_string()
            for part in self.parts
        )

    def html(self) -> str:
        return "\n".join(
            f"<p>{escape(part).replace(chr(10), '<br>')}</p>"
            if isinstance(part, str)
            else part.to_html(border=0)
            for part in self.parts
        )


def number(value: float) -> str:
    """Two decimals like ArviZ, and more where a small value would otherwise show as zero."""
    if np.isnan(value):
        return "-"
    return f"{value:.2f}" if abs(value) >= 0.1 or value == 0 else f"{value:.2g}"


def of_decomposition(result: Decomposition) -> Report:
    table = result.to_frame().map(number).set_axis(["Estimate", "SE", "MCSE"], axis=1)
    table = table.rename(lambda term: f"  {term}" if term in _PARTS else term)
    count = result.n_observations
    family = f" ({result.family})" if result.family else ""
    parts: list[str | pd.DataFrame] = [
        f"Bias-variance decomposition of the {LOSSES[result.kind]} of {result.var_name!r}{family}\n"
        f"Computed from {result.ensemble} and {count:,} observation{'s' * (count > 1)}, "
        f"{EVALUATIONS[result.evaluate]}, in {UNITS.get(result.kind, 'nats')}.",
        table,
    ]
    if result.effective_parameters is not None:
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
