"""How results read, in a terminal and in a notebook."""

import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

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
SCORED_ON = EVALUATIONS | {
    "groups": "leaving out each group (PSIS)",
    "refits": "each row scored by the fit that left it out",
    "folds": "each row scored by the folds that test it",
    "truth": "expected under the truth",
    "in_sample": "on the model's own rows",
}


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
