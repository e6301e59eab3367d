"""The table that pairs held-out losses, and what it says in words."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from pp_bvd.arguments import listed
from pp_bvd.held_out.loss import Loss
from pp_bvd.io.report import Report, number

PARTS = ("loss", "from_bias_and_noise", "from_variance")
_COLUMNS = {"rank", *(part + end for part in PARTS for end in ("", "_diff", "_dse"))}


def ranked(losses: Mapping[Hashable, Loss]) -> pd.DataFrame:
    """Best first. The losses' rows must be in one order."""
    order = sorted(losses, key=lambda name: losses[name].loss.total)
    best = losses[order[0]]
    lines: list[dict[str, float]] = []
    for name in order:
        loss = losses[name]
        line = {"rank": len(lines), **dict(zip(PARTS, _totals(loss), strict=True)), **loss.known}
        errors = (0.0, 0.0, 0.0) if loss is best else loss.errors(best)
        for part, own, least, error in zip(
            PARTS, _totals(loss), _totals(best), errors, strict=True
        ):
            line |= {f"{part}_diff": 0.0 if loss is best else own - least, f"{part}_dse": error}
        lines.append(line)
    table = pd.DataFrame(lines, pd.Index(order, tupleize_cols=False))
    if any(each.unreliable for each in losses.values()):
        table["unreliable"] = [losses[name].unreliable for name in order]
    return table


def _totals(loss: Loss) -> tuple[float, float, float]:
    total, variance = loss.loss.total, loss.variance.total
    return total, total if np.isinf(total) else total - variance, variance


def verdict(table: pd.DataFrame, losses: Mapping[Hashable, Loss]) -> str:
    """Who wins, by how much and why, for a table that `ranked` made."""
    best, *others = table.index
    if not others:
        return ""
    rivals = table.iloc[1:]
    margins = (rivals["loss_diff"] - 2 * rivals["loss_dse"]).where(
        rivals["loss_diff"] < np.inf, np.inf
    )
    tied = rivals.index[~(margins > 0)]
    rival = tied[0] if len(tied) else others[0]
    line = table.loc[rival]
    lead = f"{number(line['loss_diff'])} nats (se {number(line['loss_dse'])})"
    if len(tied):
        over = f" over {rival!r}" * (len(tied) > 1)
        return f"The data cannot tell {best!r} from {listed(tied)}: its lead{over} is {lead}."
    for name in others:
        if (doubt := losses[best].doubt + losses[name].doubt) and not margins[name] > doubt:
            count = losses[best].unreliable + losses[name].unreliable
            return (
                f"No winner can be named: {count:,} losses with too high a Pareto k could overturn "
                f"the lead of {best!r} over {name!r}. Where `models` are given, those are refit."
            )
    # The reason is the larger part, unless only the other one stands clear of its error.
    parts = [
        (line[f"{part}_diff"] > 2 * line[f"{part}_dse"], line[f"{part}_diff"], word)
        for part, word in zip(PARTS[1:], ("bias", "variance"), strict=True)
    ]
    (_, gain, reason), (_, cost, other) = sorted(parts, reverse=True)
    side = f"{number(abs(cost))} {'less' if cost > 0 else 'more'} {other}"
    return (
        f"{best!r} wins, {lead} ahead of {rival!r}. It wins by {reason}: it has {number(gain)} "
        f"nats less of that, and {side}."
    )


class Comparison(pd.DataFrame):
    """The table of `compare`. It prints with its verdict; what is derived from it does not."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    def _report(self) -> Report | None:
        if (
            set(self.columns) - {"unreliable", "noise", "bias"} != _COLUMNS
            or "loss" not in self.attrs
        ):
            return None
        words = ["\n".join(self.attrs["notes"]), self.attrs["verdict"]]
        return Report([f"{self.attrs['loss']}.", ranking(self), *filter(None, words)])

    def __repr__(self) -> str:
        return report.text() if (report := self._report()) else super().__repr__()

    def _repr_html_(self) -> str | None:
        return report.html() if (report := self._report()) else super()._repr_html_()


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
    if "unreliable" in table:
        shown["high k"] = table["unreliable"]
    short = {"from_bias_and_noise": "bias + noise", "from_variance": "variance"}
    return shown.rename(
        columns=lambda name: "diff (se)" if name.endswith("_diff") else short.get(name, name)
    )
