"""How results read, in a terminal and in a notebook."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pp_bvd.analysis.comparing.prior_comparison import PriorComparison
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
# Comparisons never score in sample: there, the model's own rows are in no refit's data.
SCORED_ON = EVALUATIONS | {
    "truth": "expected under the truth",
    "in_sample": "on the model's own rows",
}
PARTS = ("loss", "from_bias_and_noise", "from_variance")
_MEANINGS = {
    "linear": "This is Wolpert's split. Its variance depends on the target, and is not -log Z.",
    "reverse_kl": "The error is the members' mean KL(member, truth), around their linear pool.",
    "squared": "The variance is that of the members' means, and bias_plus_noise is the squared "
    "error of their average.",
    "zero_one": "The variance is the share of members that differ from the majority vote (ties go "
    "to the lowest class). bias_plus_noise is the majority's share of the votes less the "
    "outcome's; it is not the error of the majority vote.",
}
_MOST_COEFFICIENTS, _MOST_CANDIDATES = 12, 5
_INDENTED = ("noise", "bias", "variance_between", "variance_within")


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
    table = table.rename(lambda term: f"  {term}" if term in _INDENTED else term)
    count = result.n_observations
    family = f" ({result.family})" if result.family else ""
    parts: list[str | pd.DataFrame] = [
        f"Bias-variance decomposition of the {LOSSES[result.kind]} of {result.var_name!r}{family}\n"
        f"Computed from {result.ensemble}, for {count:,} observation{'s' * (count > 1)}, "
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


def ranking(table: pd.DataFrame) -> pd.DataFrame:
    """A comparison's table, narrow enough for a terminal."""
    shown = table[["rank"]].copy()
    for part in PARTS:
        pairs = zip(table[f"{part}_diff"], table[f"{part}_dse"], table["rank"], strict=True)
        shown[part] = table[part].map(number)
        shown[f"{part}_diff"] = [
            f"{'+' * (diff > 0)}{number(diff)} ({number(error)})" if rank else ""
            for diff, error, rank in pairs
        ]
    short = {"from_bias_and_noise": "bias + noise", "from_variance": "variance"}
    return shown.rename(
        columns=lambda name: "diff (se)" if name.endswith("_diff") else short.get(name, name)
    )


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{round(100 * share):d}%"


def _label(name: object) -> str:
    return f"{name:.4g}" if isinstance(name, float) else str(name)


def of_comparison(result: PriorComparison) -> Report:
    variables = ", ".join(result.variables)
    title = (
        f"Shrinkage path of the prior on {variables}" if result.is_path else "Comparison of priors"
    )
    table = ranking(result.table).drop(columns="rank")
    if "bias" in result.table:
        table = table.iloc[:, :2].assign(
            **{name: result.table[name].map(number) for name in ("noise", "bias")},
            variance=table["variance"],
        )
    elif result.is_path:
        table = table.iloc[:, [0, 1, 2, 4]]
    table = table.assign(shrinkage=result.table["shrinkage"].map(_percent))
    table.index = table.index.map(_label)
    parts: list[str | pd.DataFrame] = [
        f"{title}, by the log loss of {result.var_name!r}\nEach from {result.ensemble}, "
        f"{SCORED_ON[result.evaluate]}, in nats.",
        table,
        f"Best: {_label(result.best)}. Strongest within one standard error of it: "
        f"{_label(result.best_within_se)}.",
        *_coefficients(result),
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
    return [f"Full-data estimates, and their shrinkage from the first column{some}:", table]
