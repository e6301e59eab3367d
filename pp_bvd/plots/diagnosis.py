"""What could be gained, and where?"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.diagnosing.diagnosis import Diagnosis
from pp_bvd.diagnosing.findings import nats
from pp_bvd.plots.axes import Axis, categories, covariate, listing, logarithmic, padded
from pp_bvd.plots.figure import Figure, between
from pp_bvd.plots.options import AesByVisuals, Options, Visuals
from pp_bvd.plots.style import COLORS, DOTTED, shortened

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection

_CAUSES = {"variance": "variance", "prior_bias": "prior's bias", "form_bias": "misfit"}
_Y_LABELS = {
    "mean": "shift, in predicted sd",
    "slope": "missing slope, in predicted sd",
    "spread": "log of actual over predicted sd",
}
_MOST_TERMS, _MOST_MISFITS = 6, 6
# The bars' axis spans this many nats at least, so that a small loss looks small.
_LEAST_SPAN = 20


@dataclass
class _Panel:
    """Each visual's strokes, as arrays of x and y."""

    name: str
    title: str
    x: Axis
    y: Axis
    strokes: dict[str, list[Sequence[Array]]] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)

    def add(self, visual: str, x: Any, y: Any) -> None:
        self.strokes.setdefault(visual, []).append(np.broadcast_arrays(*np.atleast_1d(x, y)))


def plot_diagnosis(
    diagnosis: Diagnosis,
    *,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Show the loss that could be avoided, what more data would gain, and each misfit.

    A misfit along a covariate shows its fitted correction, over binned residuals with one
    standard error. One of all rows alike shows the quantiles of the held-out normal scores. The
    dotted line is where a sound model's would lie.

    Parameters
    ----------
    diagnosis : Diagnosis
        The result of `diagnose`.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``bar``, ``value``, ``forecast``, ``correction``,
        ``residual``, ``error_bar``, ``reference``, ``title``, ``xlabel``, ``ylabel`` and
        ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> collection = bvd.plot_diagnosis(bvd.diagnose("non_centered_eight"))
    """
    if not isinstance(diagnosis, Diagnosis):
        raise TypeError(f"Pass the result of `diagnose`, not {type(diagnosis).__name__}.")
    options = Options(
        diagnosis, None, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    span = max(_LEAST_SPAN, *np.nan_to_num([getattr(diagnosis, name) for name in _CAUSES]))
    panels = [_by_cause(diagnosis, span)]
    panels += [_by_term(diagnosis, options)] if len(diagnosis.terms) else []
    panels += [_forecast(diagnosis)] if diagnosis.directions else []
    panels += [_misfit(diagnosis, k, options) for k in range(len(diagnosis.misfit))[:_MOST_MISFITS]]
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    figure = Figure(
        xr.DataArray(np.zeros(len(panels)), {"panel": [x.name for x in panels]}, name="diagnosis"),
        options,
        ["bar", "forecast", "correction", "residual", "error_bar"],
        ["value", "reference"],
        (max(420 * columns, 520), 60 + 300 * -(-len(panels) // columns)),
        columns,
    )
    figure.lines("reference", *_stacked(panels, "reference"), "step", color="B2", linestyle=DOTTED)
    for cause, label in _CAUSES.items():
        x, y = _stacked(panels, cause)
        figure.band("bar", x, between(y - 0.3, y + 0.3), "step", color=COLORS[cause], label=label)
    figure.lines("error_bar", *_stacked(panels, "error_bar"), "step", color="B2", width=1)
    x, y = _stacked(panels, "value")
    texts = [[*each.texts, *[""] * (x.sizes["stroke"] - len(each.texts))] for each in panels]
    figure.notes("value", x, y, x.copy(data=np.array(texts, object)[..., None]))
    for name, color in (("forecast", "variance"), ("correction", "form_bias")):
        figure.lines(name, *_stacked(panels, name), "step", color=COLORS[color], width=2)
    figure.points("correction", *_stacked(panels, "level"), 9, color=COLORS["form_bias"])
    figure.points("residual", *_stacked(panels, "residual"), 4.5, color="B1")
    figure.shrink_ticks()
    return figure.finish(*([getattr(each, key) for each in panels] for key in ("title", "x", "y")))


def _stacked(panels: Sequence[_Panel], visual: str) -> tuple[xr.DataArray, xr.DataArray]:
    """As (panel, stroke, step), padded with NaN."""
    every = [each.strokes.get(visual, []) for each in panels]
    steps = max((len(x) for strokes in every for x, _ in strokes), default=1)
    values = np.full((2, len(panels), max(1, *map(len, every)), steps), np.nan)
    for k, strokes in enumerate(every):
        for j, (x, y) in enumerate(strokes):
            values[:, k, j, : len(x)] = x, y
    coords = {"panel": [each.name for each in panels], "stroke": np.arange(values.shape[2])}
    dims = ("panel", "stroke", "step")
    return xr.DataArray(values[0], coords, dims), xr.DataArray(values[1], coords, dims)


def _by_cause(result: Diagnosis, span: float) -> _Panel:
    places, y = listing(list(_CAUSES.values()))
    sound = result.findings[0].code == "sound"
    title = "Avoidable loss: nothing to mend" if sound else "Avoidable loss, by cause"
    if result.findings[0].code == "convergence":
        title = "The chains have not converged"
    panel, reach = _Panel("cause", title, Axis(), y), span
    for cause, place in zip(_CAUSES, places, strict=True):
        value, se = getattr(result, cause), np.nan_to_num(result.se[cause])
        end = value + se if value > 0 else 0
        if value > 0:
            panel.add(cause, [0, value], place)
            panel.add("error_bar", [max(value - se, 0), end], place)
        panel.add("value", end, place)
        nothing = "none found" if cause == "form_bias" and value == 0 else ""
        panel.texts.append("missing" if cause in result.missing else nothing or nats(value))
        reach = max(reach, end)
    return replace(panel, x=Axis("nats", limits=(0, 1.35 * reach)))


def _by_term(result: Diagnosis, options: Options) -> _Panel:
    parts = result.terms[["variance", "prior_bias"]].clip(lower=0).rename(options.name)
    parts = parts.iloc[np.argsort(-parts.sum(axis=1).to_numpy(), stable=True)]
    if len(parts) > _MOST_TERMS + 1:
        rest = parts[_MOST_TERMS:]
        parts = pd.concat([parts[:_MOST_TERMS], rest.sum().to_frame(f"{len(rest)} others").T])
    places, y = listing(list(parts.index))
    reach = max(_LEAST_SPAN, parts.sum(axis=1).max())
    panel = _Panel(
        "term", "Variance and prior's bias, by term", Axis("nats", None, (0, 1.35 * reach)), y
    )
    for (variance, bias), place in zip(parts.to_numpy(), places, strict=True):
        panel.add("variance", [0, variance], place)
        if bias > 0:
            panel.add("prior_bias", [variance, variance + bias], place)
        panel.add("value", variance + bias, place)
        panel.texts.append(nats(variance + bias))
    return panel


def _forecast(result: Diagnosis) -> _Panel:
    gains = result.more_data(np.geomspace(1, 10, 30))
    places, x = logarithmic(gains.index.to_numpy(), "times the rows, in the same design")
    y = Axis("nats gained on today's rows", limits=(0, 1.1 * max(_LEAST_SPAN, gains.max())))
    panel = _Panel("more_data", "What more data would gain", x, y)
    panel.add("forecast", places, gains)
    return panel


def _misfit(result: Diagnosis, k: int, options: Options) -> _Panel:
    found, points = result.details.iloc[k], result.curves[result.curves["misfit"] == k]
    x: Array = points["x"].to_numpy(float)
    is_bin, y, se = (points["part"] == "bin").to_numpy(), points["y"].to_numpy(float), points["se"]
    if found["along"] is None:
        title, x_axis = found["aspect"], Axis("normal score, if the model were right")
        y_label, ends, reference = "held-out normal score", y, [x.min(), x.max()]
    else:
        along = shortened(options.name(found["along"]))
        title, x_axis = f"{found['aspect']} along {along}", Axis(along)
        y_label = _Y_LABELS[found["aspect"]]
        if found["pattern"] in ("varies", "drifts"):
            title, y_label, along = f"slope of {along}", _Y_LABELS["slope"], "level"
        elif found["pattern"] == "follows":
            x_axis = Axis("shift that the earlier rows predict")
        if found["kind"] == "date":
            x, x_axis = covariate(pd.to_datetime(x, unit="D").to_numpy(), along)
        elif found["kind"] == "label":
            x_axis = categories(list(points["label"][is_bin]), along, 40, 13)[1]
        # A bin that says next to nothing must not set the scale.
        sure = is_bin & (se < 4 * se.median())
        ends, reference = np.r_[0, y[~is_bin], (y + se)[sure], (y - se)[sure]], [0, 0]
    title = f"{title[0].upper()}{title[1:]}: {nats(found['gain'])}"
    panel = _Panel(
        f"misfit_{k + 1}", title, x_axis, Axis(y_label, limits=padded([*ends, *reference]))
    )
    panel.add("reference", x_axis.limits or [x.min(), x.max()], reference)
    panel.add("level" if found["kind"] == "label" else "correction", x[~is_bin], y[~is_bin])
    panel.add("residual", x[is_bin], y[is_bin])
    for at, middle, error in zip(x[is_bin], y[is_bin], se[is_bin], strict=True):
        panel.add("error_bar", at, [middle - error, middle + error])
    return panel
