"""Scales and ticks. ArviZ's backends share no nonlinear scale, so values are placed here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pp_bvd.arrays import Array
from pp_bvd.plots.style import shortened

_MOST_TICKS = 7
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    label: str = ""
    ticks: Any = None
    texts: Sequence[str] = ()
    limits: tuple[float, float] | None = None
    slanted: bool = False


def padded(values: Any, before: float = 0.05, after: float = 0.05) -> tuple[float, float]:
    """Limits around the finite values."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0, 1)
    span = (high - low) or abs(high) or 1
    return low - before * span, high + after * span


def listing(labels: Sequence[Any], shown: bool = True) -> tuple[Array, Axis]:
    """Rows from the top down."""
    places = np.arange(len(labels), 0, -1.0)
    texts = [shortened(each) if shown else " " for each in labels]
    return places, Axis("", places, texts, (0.4, len(labels) + 0.6))


def categories(labels: Sequence[Any], label: str, room: int = 70) -> tuple[Array, Axis]:
    """``room`` is the number of characters that fit along the axis."""
    places, texts = np.arange(len(labels), dtype=float), [shortened(each, 16) for each in labels]
    step = -(-len(labels) // 20)
    slanted = max(map(len, texts)) * len(texts[::step]) > room
    return places, Axis(label, places[::step], texts[::step], (-0.5, len(labels) - 0.5), slanted)


def _round_values(low: float, high: float, most: int) -> Array:
    """Powers of ten between positive bounds, with 3 or with 2 and 5 if there is room."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for factors in ([1, 2, 5], [1, 3], [1]):
        values = np.outer(decades, factors).ravel()
        values = values[(values >= low * 0.999) & (values <= high * 1.001)]
        if len(values) <= most:
            break
    return values[:: -(-len(values) // most)] if len(values) > 1 else np.unique([low, high])


def _brief(value: float) -> str:
    if 0.01 <= value < 1000:
        return f"{value:.3g}"
    factor, power = f"{value:.1e}".split("e")
    raised = "10" + str(int(power)).translate(_SUPERSCRIPTS)
    return raised if factor == "1.0" else f"{float(factor):g}·{raised}"


def logarithmic(values: Array, label: str, most: int = _MOST_TICKS) -> tuple[Array, Axis]:
    """Zero gets a place of its own, at the left."""
    positive = values[(values > 0) & np.isfinite(values)]
    low, high = (positive.min(), positive.max()) if positive.size else (1.0, 1.0)
    ticks = _round_values(low, high, most)
    zero = np.log10(low) - max(np.log10(high / low) / most, 0.3)
    places = np.where(values > 0, np.log10(np.maximum(values, low)), zero)
    marks = {float(np.log10(each)): _brief(each) for each in ticks if positive.size}
    marks = ({zero: "0"} if (values <= 0).any() else {}) | marks
    return places, Axis(label, list(marks), list(marks.values()))


def softened(top: float, knee: float, label: str) -> Axis:
    """Ticks for ``arcsinh(value / knee)``, which is linear up to the knee and then logarithmic."""
    ticks = np.r_[0, _round_values(0.4 * knee, max(top, knee), _MOST_TICKS)]
    return Axis(label, np.arcsinh(ticks / knee), [f"{each:.4g}" for each in ticks])


def covariate(values: Array, label: str) -> tuple[Array, Axis]:
    """Numbers as they are, dates by their time, and anything else as categories."""
    series = pd.Series(values).infer_objects()
    if pd.api.types.is_datetime64_any_dtype(series):
        days = ((series - series.min()) / pd.Timedelta(days=1)).to_numpy(float)
        ticks = np.linspace(0, np.nanmax(days), 5)
        dates = series.min() + pd.to_timedelta(ticks, "D")
        return days, Axis(
            label, ticks, list(dates.strftime("%Y-%m-%d" if ticks[-1] > 4 else "%d %H:%M"))
        )
    if pd.api.types.is_numeric_dtype(series):
        return series.to_numpy(float, na_value=np.nan), Axis(label)
    codes, labels = pd.factorize(series, sort=True)
    return np.where(codes < 0, np.nan, codes), categories(list(labels), label)[1]
