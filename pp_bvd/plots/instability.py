"""How much would a prediction change with other data?"""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pp_bvd.decomposing import predictive
from pp_bvd.decomposing.log_pool import log_pool
from pp_bvd.io.traces import TraceLike, read_if_it_has
from pp_bvd.model.kinds import UserModel
from pp_bvd.plots import inputs, summaries
from pp_bvd.plots.axes import Axis
from pp_bvd.plots.figure import Figure, between
from pp_bvd.plots.inputs import ROW
from pp_bvd.plots.options import AesByVisuals, Coords, Options, Visuals
from pp_bvd.plots.style import COLORS, DASHED
from pp_bvd.sources.record import REFITS_GROUP
from pp_bvd.sources.request import NewData

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller
    from arviz_plots import PlotCollection

_FULL_FIT, _MOST_ROWS, _RANGE = "full_fit", 2000, np.array([0.025, 0.5, 0.975])


def plot_instability(
    refits: TraceLike,
    *,
    model: UserModel = None,
    var_name: str | None = None,
    new_data: NewData | None = None,
    coords: Coords = None,
    plot_collection: "PlotCollection | None" = None,
    backend: str | None = None,
    labeller: "BaseLabeller | None" = None,
    aes_by_visuals: AesByVisuals = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Show each row's range of predictions over refits, against the full fit's prediction.

    This is the instability plot of Riley and Collins (2023). A fit predicts the outcome's mean,
    an angle's mean direction, or each class's probability. All refits count, whether they saw the
    row or not. Without a ``full_fit`` group, the mean of the refits takes its place.

    Parameters
    ----------
    refits : DataTree or path
        The result of `refit`.
    model, var_name, new_data
        As in `decompose`.
    coords : dict, optional
        Selects observations. Of more than 2,000, a random 2,000 are drawn.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in ArviZ's plots.
    visuals : dict, optional
        Style keywords, or False, for any of ``range``, ``point``, ``reference``, ``title``,
        ``xlabel``, ``ylabel`` and ``legend``.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pymc as pm, pp_bvd as bvd
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("b") * [0, 1, 2, 3], 1, observed=[0.5, 1.5, 1.0, 3.5])
    >>> collection = bvd.plot_instability(bvd.refit(model, 50, random_seed=1), model=model)
    """
    options = Options(
        refits, coords, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    tree = read_if_it_has(REFITS_GROUP, refits)
    if REFITS_GROUP not in tree.children:
        raise ValueError("`plot_instability` takes the result of `refit`, not a single posterior.")
    pooled = partial(
        log_pool, model=model, var_name=var_name, new_data=new_data, evaluate="in_sample"
    )
    pool = pooled(tree)
    if pool.event_shape:
        raise ValueError("A vector outcome has no one prediction to draw.")
    chosen = inputs.selected(pool.rows, coords)
    some = np.sort(np.random.default_rng(0).permutation(chosen)[:_MOST_ROWS])
    found = predictive.fit_predictions(pool, some, _RANGE)
    if not np.isfinite(found).any():
        raise ValueError(f"{pool.var_name!r} has no mean to predict: its tails are too heavy.")
    x_label = "mean prediction of the refits"
    if _FULL_FIT in tree.children:
        data = {k: tree[k] for k in ("observed_data", "constant_data") if k in tree.children}
        full = pooled(xr.DataTree.from_dict(data | {"posterior": tree[_FULL_FIT]}))
        found[..., 0], x_label = (
            predictive.fit_predictions(full, some, _RANGE)[..., 0],
            "prediction of the full fit",
        )
    if pool.traits.circular:
        found[..., 1:] -= math.tau * np.round((found[..., 2:3] - found[..., :1]) / math.tau)
    classes, outcome = summaries.likeliest(found[..., 0]), options.name(pool.var_name)
    panels, titles = ["instability"], [f"Instability of {outcome}"]
    if len(classes) > 1:
        panels, titles = [f"class {k}" for k in classes], [f"P({outcome} = {k})" for k in classes]
    rows = inputs.on_rows(some, pool.rows, some).expand_dims(panel=panels).rename("prediction")
    x, low, median, high = (rows.copy(data=each) for each in found[:, classes].T)
    columns = min(len(panels), 3)
    size = (240 + 360 * columns, 200 + 320 * -(-len(panels) // columns))
    figure = Figure(x, options, ["range", "point"], ["reference"], size, columns)
    style = {
        "color": COLORS["variance"],
        "width": 1.2,
        "alpha": np.clip(8 / len(some) ** 0.5, 0.2, 0.8),
    }
    figure.lines(
        "range",
        x,
        between(low, high),
        "interval_end",
        label="95% of refits, with their median",
        **style,
    )
    figure.points(
        "point", x, median, 4 if len(some) < 300 else 2, color=COLORS["variance"], width=0
    )
    diagonal = between(x.min(ROW), x.max(ROW))
    figure.lines(
        "reference",
        diagonal,
        diagonal,
        "interval_end",
        color="B1",
        width=1.2,
        linestyle=DASHED,
        label="no change",
    )
    if len(some) < len(chosen):
        titles[0] += f"\n{len(some):,} of {len(chosen):,} observations"
    y_axes = [Axis("" if k % columns else "predictions of the refits") for k in range(len(panels))]
    return figure.finish(titles, Axis(x_label), y_axes)
