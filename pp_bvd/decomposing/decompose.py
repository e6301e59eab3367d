"""The main job."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pp_bvd.arguments import one_name, one_of, repeatable, warn
from pp_bvd.arrays import Array
from pp_bvd.decomposing.decomposition import GROUP, TERMS, Decomposition
from pp_bvd.decomposing.left_out import leave_out
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.held_out.exact import Refitter
from pp_bvd.held_out.units import groups_of
from pp_bvd.io.traces import TraceLike, opened
from pp_bvd.labels.draws import SampleDims
from pp_bvd.labels.tables import codes_of
from pp_bvd.model.kinds import UserModel
from pp_bvd.scoring.estimate import Estimate, monte_carlo_error, standard_error
from pp_bvd.scoring.kinds import SPLITS, Split
from pp_bvd.scoring.plan import Plan
from pp_bvd.scoring.split import split_loss
from pp_bvd.sources.ensemble import Distributions, Ensemble, Points
from pp_bvd.sources.load import load_ensemble, view_of
from pp_bvd.sources.record import has_own_data
from pp_bvd.sources.request import FamilySpec, NewData, Request, Truth
from pp_bvd.workers import Workers

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView


def decompose(
    data: TraceLike,
    model: UserModel = None,
    *,
    var_name: str | None = None,
    family: FamilySpec | None = None,
    params: Mapping[str, object] | None = None,
    evaluate: str | None = None,
    groups: object = None,
    new_data: NewData | None = None,
    truth: Truth | None = None,
    kind: str = "log",
    extend_inferencedata: bool = False,
    sample_dims: SampleDims = None,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, object] | None = None,
) -> Decomposition:
    """Split an ensemble's loss into bias plus noise, and variance (Heskes 1998).

    Parameters
    ----------
    data : DataTree or path
        Posterior draws, the result of `refit`, or that of `from_predictions`.
    model : pymc.Model or bambi.Model, optional
        The model that made the draws; the enclosing ``with model:`` counts. It is not changed.
        Without a model or ``params``, the likelihood is read from the trace alone.
    var_name : str, optional
        The outcome, if there are several.
    family : str or callable, optional
        PyMC's name for the likelihood, or a function from ``params`` to a PyMC ``.dist()``.
    params : dict, optional
        The family's keywords. Each is a variable's name in the trace, a number, an array, or a
        function of the posterior Dataset.
    evaluate : {"in_sample", "loo", "out_of_bag"}, optional
        How each observation weights the members. Resampled refits default to ``"out_of_bag"``,
        and everything else to ``"in_sample"``. Given a model, ``"loo"`` refits it without the rows
        whose Pareto k is too high.
    groups : array_like or str, optional
        A label for each row, or the name of the model's index or of a coordinate. ``"loo"`` then
        leaves out whole groups, and standard errors count a group as one observation.
    new_data : dict or DataFrame, optional
        Other rows to score: values for ``pm.Data``, or a data frame for Bambi. Without outcomes,
        only the variance is returned.
    truth : dict or pymc.Model, optional
        The distribution that made the data: values of the free variables, or a model with nothing
        free. The error is then expected under it, and bias is parted from noise.
    kind : {"log", "linear", "squared", "zero_one", "reverse_kl"}, default "log"
        The loss and its split.
    extend_inferencedata : bool, default False
        Also store the result in ``data``, as the group ``bias_variance``.
    sample_dims : str or sequence of str, optional
        The dimensions that index the members. Defaults to ArviZ's ``data.sample_dims``.
    random_seed : int or Generator, optional
        For refits, and for vectors that are integrated by sampling. Runs repeat without one too.
    executor : concurrent.futures.Executor, optional
        Runs the blocks of rows. Defaults to a few threads.
    progressbar : bool, default True
        Show a bar if the run takes over a second.
    compile_kwargs : dict, optional
        For ``pytensor.function``, such as ``{"mode": "NUMBA"}``. By default no graph is compiled.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> result = bvd.decompose("centered_eight")
    >>> round(result.variance, 1)
    0.8
    >>> result.pointwise["variance"].dims
    ('school',)
    """
    kind = one_of("kind", kind, SPLITS)
    if kind == "reverse_kl" and truth is None:
        raise ValueError('kind="reverse_kl" compares distributions, so it needs `truth=`.')
    with opened(data) as tree:
        if extend_inferencedata and tree is not data:
            raise ValueError(
                "`extend_inferencedata` adds a group to a whole trace that is open. Open it "
                "first, and pass all of its groups."
            )
        request = Request(
            var_name=one_name(var_name),
            view=view_of(tree, model, family, compile_kwargs),
            family=family,
            params=params,
            new_data=new_data,
            sample_dims=sample_dims,
            seed=repeatable(random_seed),
            compile_kwargs=compile_kwargs,
            with_mean=kind == "squared",
            stored_is_enough=kind == "linear" and truth is None,
            joint=truth is not None or has_own_data(tree),
        )
        ensemble, true = _with_truth(load_ensemble(tree, request), request, truth, evaluate)
        _check_kind(kind, ensemble, true)
        plan = Plan.of(
            ensemble, evaluate, Workers(executor, progressbar), true, new_data is not None
        )
        codes = groups_of(groups, [plan.ensemble], None if new_data is not None else request.view)
        if plan.weighting.name == "loo":
            refitter = Refitter(request.view, plan.workers, request.seed) if request.view else None
            plan, split = leave_out(plan, kind, codes, refitter)
        else:
            split = split_loss(plan, kind)
        result = _labelled(split, plan, kind, _clusters(plan, codes))
        if request.view and new_data is None:
            result = _with_indices(result, plan.ensemble, request.view)
        if count := count_high_k(result):
            warn(
                f"Pareto k is above {result.good_k:.2f} for {count} observation(s) of "
                f"{result.var_name!r}, whose leave-one-out terms are unreliable."
                + (" With `model=`, they are refit." if request.view is None else "")
            )
        if extend_inferencedata:
            tree[GROUP] = result.to_dataset()
        return result


def _with_truth(
    ensemble: Ensemble, request: Request, truth: Truth | None, evaluate: str | None
) -> tuple[Ensemble, Likelihood | None]:
    """The model's own outcomes score refits to other data only if the call asks for that."""
    record = ensemble.record
    unasked = record and record.in_bag is None and evaluate is None and request.new_data is None
    if truth is None and not unasked:
        return ensemble, None
    from pp_bvd.sources.truth import stored_truth, true_likelihood

    if truth is None and (truth := stored_truth(ensemble)) is not None:
        ensemble = ensemble.noting("Scored under the truth that the data sets were simulated from.")
    if truth is not None:
        return ensemble, true_likelihood(truth, ensemble, request)
    note = (
        "The refits never saw the model's own outcomes, which may be placeholders. For an error, "
        'pass `truth=` or `new_data=`, or evaluate="in_sample" to score those outcomes.'
    )
    return replace(ensemble, targets=None).noting(note), None


def _clusters(plan: Plan, groups: Array | None) -> Array | None:
    """What the standard errors count as one observation."""
    record, name = plan.ensemble.record, plan.weighting.name
    own = record.clusters(plan.ensemble.rows) if record and name != "new_data" else None
    if (
        groups is not None
        and name == "out_of_bag"
        and (own is None or (codes_of("groups", own) != groups).any())
    ):
        raise ValueError("These refits did not hold out those groups. Pass `groups=` to `refit`.")
    return own if groups is None else groups


def _with_indices(result: Decomposition, ensemble: Ensemble, view: "ModelView") -> Decomposition:
    """The model's indices become coordinates, so that `by=` can name them."""
    from pp_bvd.model.rows import indices

    pointwise, grid = result.pointwise, ensemble.rows.grid
    found = indices(view, view.outcome(ensemble.var_name)) if grid.ndim else {}
    lines = ensemble.rows.index[0] if grid.ndim == 1 else slice(None)
    coords = {
        name: (grid.dims[0], x[lines])
        for name, x in found.items()
        if name not in {*pointwise.variables, *pointwise.dims}
    }
    return replace(result, pointwise=pointwise.assign_coords(coords)) if coords else result


def _labelled(split: Split, plan: Plan, kind: str, clusters: Array | None) -> Decomposition:
    ensemble, record, evaluate = plan.ensemble, plan.ensemble.record, plan.weighting.name
    terms = {name: split.terms[name] for name in TERMS if name in split.terms}
    if record and record.has_folds and np.any(split.extras.get("n_members") == record.draws_each):
        terms = {
            name: x for name, x in terms.items() if name not in ("variance", "variance_between")
        }
        ensemble = ensemble.noting(
            "A row that one fold tests has no variance out of bag, so its loss holds that too. "
            "`compare` estimates it."
        )
    columns = {name: each.pointwise for name, each in terms.items()} | split.extras

    def mcse(term: Estimate) -> float:
        of_members = monte_carlo_error(ensemble.as_series(term.influence))
        return float(np.hypot(of_members, np.sqrt(term.sampling_variance)))

    return Decomposition(
        pointwise=_dataset({name: ensemble.rows.label(x) for name, x in columns.items()}),
        se={name: standard_error(each.pointwise, clusters) for name, each in terms.items()},
        mcse={name: mcse(each) for name, each in terms.items()},
        var_name=ensemble.var_name,
        family=ensemble.family.name if ensemble.family else "",
        kind=kind,
        evaluate=evaluate,
        ensemble=ensemble.description,
        n_members=ensemble.draws.count,
        members="refits" if record else "arrays" if ensemble.origin is None else "posterior",
        notes=(*ensemble.notes, *(record.notes if record else ())),
    )


def _dataset(columns: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """A dim or coordinate that has a term's name, such as ``error``, becomes ``error_``."""
    first = next(iter(columns.values()))
    clashes = {name: f"{name}_" for name in {*first.dims, *first.coords} & {*TERMS, *columns}}
    return xr.Dataset({name: x.rename(clashes) if clashes else x for name, x in columns.items()})


def _check_kind(kind: str, ensemble: Ensemble, truth: Likelihood | None) -> None:
    predictions = ensemble.predictions
    if isinstance(predictions, Points):
        if kind not in ("squared", "zero_one") or truth:
            raise ValueError(
                'Point predictions have no density. Use kind="squared" or kind="zero_one" without '
                "a truth, or give `from_predictions` a family."
            )
        if kind == "squared" and predictions.are_labels:
            raise ValueError('Class labels have no squared error. Use kind="zero_one".')
    if kind == "linear" and ensemble.targets is None and truth is None:
        raise ValueError('The variance of kind="linear" depends on the outcomes, so give them too.')
    if truth and isinstance(predictions, Distributions):
        ours, theirs = predictions.likelihood.family, truth.family
        if predictions.mirrored:
            raise ValueError("The trace does not settle the members' means. Pass `model=` too.")
        if kind != "squared" and ours.discrete != theirs.discrete:
            raise ValueError(
                f"One of {ours.name} and the true {theirs.name} is discrete and the other is not, "
                'so no log loss compares them. kind="squared" does.'
            )
        if ours.event_ndim and kind in ("reverse_kl", "squared"):
            raise ValueError(f"With a truth, kind={kind!r} needs a univariate outcome.")


def count_high_k(result: Decomposition) -> int:
    k, good = result.pareto_k, result.good_k
    return 0 if k is None or good is None else int((k > good).sum())
