"""The main job."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pp_bvd.analysis.decomposition import GROUP, TERMS, Decomposition
from pp_bvd.analysis.kinds import SPLITS
from pp_bvd.analysis.plan import Plan
from pp_bvd.analysis.scoring import Scorer
from pp_bvd.analysis.uncertainty import monte_carlo_error, standard_error
from pp_bvd.arguments import one_of
from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.sources import load_ensemble, resolve_model
from pp_bvd.ensembles.traces import as_tree, put_group
from pp_bvd.expressions import Array
from pp_bvd.pooling.family import Family
from pp_bvd.pooling.likelihood import Likelihood


def decompose(
    data: Any,
    *,
    var_name: str | None = None,
    model: Any = None,
    family: Any = None,
    params: Mapping[str, Any] | None = None,
    evaluate: str | None = None,
    new_data: Any = None,
    truth: Any = None,
    kind: str = "log",
    extend_inferencedata: bool = False,
    sample_dims: str | Sequence[Hashable] | None = None,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
) -> Decomposition:
    """Split an ensemble's loss into bias plus noise, and variance (Heskes 1998).

    Parameters
    ----------
    data : DataTree, InferenceData or path
        Posterior draws, the result of `refit`, or that of `from_predictions`.
    var_name : str, optional
        The outcome, if there are several.
    model : pymc.Model or bambi.Model, optional
        The model that made the draws; the enclosing ``with model:`` counts. It is not changed.
        Without a model or ``params``, the likelihood is read from the trace alone.
    family : str or callable, optional
        PyMC's name for the likelihood, or a function from ``params`` to a PyMC ``.dist()``.
    params : dict, optional
        The family's keywords. Each is a variable's name in the trace, a number, an array, or a
        function of the posterior Dataset.
    evaluate : {"in_sample", "loo", "out_of_bag"}, optional
        How each observation weights the members. Resampled refits default to ``"out_of_bag"``,
        and everything else to ``"in_sample"``.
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
        For multivariate families that are integrated by sampling. Runs repeat without one too.
    executor : concurrent.futures.Executor, optional
        Runs the blocks of rows. Defaults to a few threads.
    progressbar : bool, default True
        Show a bar if the run takes over a second.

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
    if extend_inferencedata and isinstance(data, str | os.PathLike | xr.Dataset):
        raise ValueError("`extend_inferencedata` adds a group to an open trace. Open it first.")
    if kind == "reverse_kl" and truth is None:
        raise ValueError('kind="reverse_kl" compares distributions, so it needs `truth=`.')
    tree = as_tree(data)
    model, seed = resolve_model(tree, model, family), 0 if random_seed is None else random_seed
    stored_is_enough = kind == "linear" and truth is None
    ensemble = load_ensemble(
        tree, var_name, model, family, params, new_data, sample_dims, seed, stored_is_enough
    )
    true = None
    if truth is not None:
        from pp_bvd.ensembles.truth import true_likelihood

        true = true_likelihood(truth, model, ensemble, new_data, seed)
    _check_kind(kind, ensemble, true)
    plan = Plan.of(tree, ensemble, evaluate, new_data is not None, true)
    result = score(plan, kind, executor, progressbar).result
    warn_of_high_k(result)
    if extend_inferencedata:
        put_group(data, GROUP, result.to_dataset())
    return result


@dataclass(frozen=True)
class Scores:
    """A result, with what a paired comparison needs too: flat rows, and the members' series."""

    result: Decomposition
    rows: dict[str, Array]
    series: dict[str, Array]
    # The squared error that integration by sampling adds.
    sampling: dict[str, Any]
    clusters: Array | None


def score(
    plan: Plan, kind: str, executor: Executor | None = None, progressbar: bool = False
) -> Scores:
    ensemble, record = plan.ensemble, plan.record
    nest = record.draws_each if record and record.nested else None
    true_family = plan.prepare.true_family
    integrates = true_family is not None and (kind != "log" or true_family.name != plan.pace.name)
    tally = plan.run(
        Scorer(plan.prepare, kind, nest), executor, progressbar, pace=Family if integrates else None
    )
    rows, series = tally.rows, tally.members
    sampling = {name: series.pop(f"{name}_sampling") for name in TERMS if name in series}
    with np.errstate(invalid="ignore"):
        if "error" in rows:
            series["bias_plus_noise"] = series["error"] - series["variance"]
            sampling["bias_plus_noise"] = sampling["error"] + sampling["variance"]
        if "noise" in rows:
            bias = rows["bias_plus_noise"] - rows["noise"]
            rows["bias"] = bias if kind == "zero_one" else np.maximum(bias, 0)
            series["bias"] = series["bias_plus_noise"]
            sampling["bias"] = sampling["bias_plus_noise"]
            series["noise"], sampling["noise"] = np.zeros(ensemble.draws.count), sampling["error"]
        if "variance_within" in rows:
            between = np.maximum(rows["variance"] - rows["variance_within"], 0)
            rows["variance_between"] = np.where(np.isinf(rows["variance"]), np.inf, between)
            series["variance_between"] = series["variance"] - series["variance_within"]
            sampling["variance_between"] = sampling["variance"]
    series = {name: _arranged(values, plan) for name, values in series.items()}
    clusters = record.clusters(ensemble.rows) if record and plan.evaluate != "new_data" else None
    terms = [name for name in TERMS if name in rows]
    pointwise = {name: ensemble.rows.label(rows[name]) for name in dict.fromkeys([*terms, *rows])}
    result = Decomposition(
        xr.Dataset(pointwise),
        {name: standard_error(rows[name], clusters) for name in terms},
        {n: float(np.hypot(monte_carlo_error(series[n]), np.sqrt(sampling[n]))) for n in terms},
        ensemble.var_name,
        ensemble.likelihood.family.name if ensemble.likelihood else "",
        kind,
        plan.evaluate,
        plan.description,
        ensemble.draws.count,
        (*ensemble.notes, *(record.notes if record else ())),
    )
    return Scores(result, rows, series, sampling, clusters)


def _arranged(series: Array, plan: Plan) -> Array:
    """As (chain, draw) if the members may be autocorrelated, and flat if they are independent."""
    if plan.record:
        return series.reshape(-1, plan.record.draws_each).mean(1)
    return series if plan.predictions else series.reshape(-1, plan.ensemble.draws.shape[-1])


def _check_kind(kind: str, ensemble: Ensemble, truth: Likelihood | None) -> None:
    if ensemble.points is not None and (kind not in ("squared", "zero_one") or truth):
        raise ValueError(
            'Point predictions have no density. Use kind="squared" or kind="zero_one" without a '
            "truth, or give `from_predictions` a family."
        )
    if kind == "squared" and ensemble.labelled:
        raise ValueError('Class labels have no squared error. Use kind="zero_one".')
    if kind == "linear" and ensemble.targets is None and truth is None:
        raise ValueError('The variance of kind="linear" depends on the outcomes, so give them too.')
    if truth and ensemble.likelihood:
        ours, theirs = ensemble.likelihood.family, truth.family
        if ensemble.mirrored:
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


def warn_of_high_k(result: Decomposition, name: str | None = None) -> None:
    if count := count_high_k(result):
        warnings.warn(
            f"Pareto k is above {result.good_k:.2f} for {count} observation(s) of "
            f"{name or result.var_name!r}, whose leave-one-out terms are unreliable. "
            "`refit` holds rows out without importance sampling.",
            stacklevel=3,
        )
