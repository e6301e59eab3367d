"""Scales and ticks. ArviZ's backends share no nonlinear scale, so values are placed here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pp_bvd.arrays import Array
from pp_bvd.plots.style import shortened

_MOST_TICKS = 7
# From coarse to fine: pandas' steps, their length in days, and how a tick reads.
_DATE_STEPS = [
    *((f"{k}YS", 365 * k, "%Y") for k in (100, 50, 20, 10, 5, 2, 1)),
    *((f"{k}MS", 30 * k, "%b %Y") for k in (6, 3, 2, 1)),
    *((f"{k}D", k, "%d %b %Y") for k in (14, 7, 4, 2, 1)),
    *((f"{k}h", k / 24, "%d %b %H:%M") for k in (12, 6, 3, 1)),
    *((f"{k}min", k / 1440, "%H:%M") for k in (30, 10, 5, 2, 1)),
    *((f"{k}s", k / 86400, "%H:%M:%S") for k in (30, 10, 5, 2, 1)),
]
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    label: str = ""
    ticks: Mapping[float, str] | None = None
    limits: tuple[float, float] | None = None
    slanted: bool = False


def padded(values: ArrayLike, before: float = 0.05, after: float = 0.05) -> tuple[float, float]:
    """Limits around the finite values."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0, 1)
    span = (high - low) or abs(high) or 1
    return float(low - before * span), float(high + after * span)


def listing(labels: Sequence[object], label: str = "") -> tuple[Array, Axis]:
    """Rows from the top down."""
    places = np.arange(len(labels), 0, -1.0)
    ticks = dict(zip(places.tolist(), map(shortened, labels), strict=True))
    return places, Axis(label, ticks, (0.4, len(labels) + 0.6))


def shared(axis: Axis, count: int) -> list[Axis]:
    """For panels side by side, of which only the first needs the words."""
    blank = replace(axis, label="", ticks=dict.fromkeys(axis.ticks or (), " "))
    return [axis, *[blank] * (count - 1)]


def categories(
    labels: Sequence[object], label: str, room: int = 70, most: int = 20
) -> tuple[Array, Axis]:
    """``room`` is the number of characters that fit along the axis. ``most`` get a tick."""
    step = -(-len(labels) // most)
    ticks = {float(k): shortened(labels[k], 16) for k in range(0, len(labels), step)}
    slanted = max(map(len, ticks.values())) * len(ticks) > room
    return np.arange(len(labels), dtype=float), Axis(
        label, ticks, (-0.5, len(labels) - 0.5), slanted
    )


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


def logarithmic(
    values: Array, label: str, most: int = _MOST_TICKS, falling: bool = False
) -> tuple[Array, Axis]:
    """Zero gets a place of its own, at the low end."""
    positive = values[(values > 0) & np.isfinite(values)]
    low, high = (positive.min(), positive.max()) if positive.size else (1.0, 1.0)
    ticks = _round_values(low, high, most)
    zero = np.log10(low) - max(np.log10(high / low) / most, 0.3)
    places = np.where(values > 0, np.log10(np.maximum(values, low)), zero)
    marks = {float(np.log10(each)): _brief(each) for each in ticks if positive.size}
    marks = ({zero: "0"} if (values <= 0).any() else {}) | marks
    sign = -1 if falling else 1
    return sign * places, Axis(label, {sign * at: text for at, text in marks.items()})


def _dates(dates: pd.Series, label: str) -> tuple[Array, Axis]:
    """Days from the first, with at most five ticks on round dates."""
    first, day = dates.min(), pd.Timedelta(days=1)
    days = ((dates - first) / day).to_numpy(float)
    fitting = [each for each in _DATE_STEPS if np.nanmax(days) < 5 * each[1]] or _DATE_STEPS[:1]
    step, length, form = fitting[-1]
    start = first.floor(step) if length < 1 else first.normalize()
    start = start.replace(month=1, day=1) if length >= 30 else start
    marks = pd.date_range(start, dates.max(), freq=step)
    ticks = {(each - first) / day: each.strftime(form) for each in marks[marks >= first]}
    return days, Axis(label, ticks if ticks and np.nanmax(days) else {0: shortened(first)})


def covariate(values: Array, label: str) -> tuple[Array, Axis]:
    """Numbers as they are, dates by their time, and anything else as categories."""
    series = pd.Series(values).infer_objects()
    kind = pd.api.types.infer_dtype(series)
    if kind in ("datetime64", "datetime", "date", "period"):
        return _dates(series.dt.start_time if kind == "period" else pd.to_datetime(series), label)
    if pd.api.types.is_numeric_dtype(series):
        return series.to_numpy(float, na_value=np.nan), Axis(label)
    codes, labels = pd.factorize(series, sort=True)
    return np.where(codes < 0, np.nan, codes), categories(list(labels), label)[1]
