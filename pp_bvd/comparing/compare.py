"""Which model wins, and why."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from pp_bvd.arguments import listed, repeatable, several_names, warn
from pp_bvd.arrays import Array
from pp_bvd.comparing.entries import Entry, Scoring
from pp_bvd.comparing.table import Comparison, ranked, verdict
from pp_bvd.held_out.loss import Loss
from pp_bvd.io.report import SCORED_ON
from pp_bvd.io.traces import TraceLike, opened
from pp_bvd.labels.alignment import same_values
from pp_bvd.labels.draws import SampleDims
from pp_bvd.model.kinds import UserModel
from pp_bvd.refitting.errors import RoughError
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.load import view_of
from pp_bvd.sources.request import FamilySpec, NewData, Request, Truth
from pp_bvd.workers import Workers


def compare(
    compare_dict: Mapping[Hashable, TraceLike],
    models: UserModel = None,
    var_name: str | Sequence[str] | None = None,
    *,
    groups: object = None,
    new_data: NewData | None = None,
    truth: Truth | None = None,
    family: FamilySpec | None = None,
    params: Mapping[str, object] | None = None,
    sample_dims: SampleDims = None,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """Rank fits by held-out log loss, and split each loss into bias plus noise, and variance.

    Parameters
    ----------
    compare_dict : dict
        From names to traces, or to results of `refit`. All must be one kind of ensemble, on the
        same observations.
    models : dict or model, optional
        The model of each entry, or one for all. An entry without one is read from its trace alone.
    var_name : str or list of str, optional
        The outcome, if there are several; or a list of them, for one total.
    groups : array_like or str, optional
        A label for each row, or the name of the models' index. Whole groups are left out, and
        scored jointly. Refits keep the groups that they were made with.
    new_data : dict or DataFrame, optional
        Rows to test on instead, as in `decompose`.
    truth : dict or pymc.Model, optional
        For refits on simulated or supplied data sets: what made them, as in `decompose`. The loss
        is then expected under it. Refits keep the true values that they were simulated from.
    family, params
        As in `decompose`, for every entry that has no model.
    sample_dims, random_seed, executor, progressbar, compile_kwargs
        As in `decompose`.

    Returns
    -------
    pandas.DataFrame
        Best first, with ``rank`` and ``loss = from_bias_and_noise + from_variance``. Each of the
        three has a ``_diff`` from the best, and a ``_dse``: that difference's paired standard
        error, Monte Carlo error included. The loss is that of the fit to all rows but the one
        being scored, which for posteriors is ``-elpd_loo``, and the variance is that fit's over
        data sets. ``unreliable``, if present, counts the rows whose Pareto k stayed too high.
        It prints with a verdict, which is also in ``attrs["verdict"]``.

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> table = bvd.compare({name: name for name in ["centered_eight", "non_centered_eight"]})
    >>> table["loss"].round().tolist()
    [31.0, 31.0]
    """
    if not isinstance(compare_dict, Mapping) or not compare_dict:
        raise TypeError("`compare` takes a dict from names to traces, such as {'a': a, 'b': b}.")
    if not isinstance(models, Mapping):
        models = dict.fromkeys(compare_dict, models)
    if unknown := [name for name in models if name not in compare_dict]:
        raise ValueError(
            f"`models` has {listed(unknown)}, but the entries are {listed(compare_dict)}."
        )
    request = Request(
        family=family,
        params=params,
        sample_dims=sample_dims,
        seed=repeatable(random_seed),
        compile_kwargs=compile_kwargs,
    )
    models, workers = labelled_plainly(models), Workers(executor, progressbar)
    with ExitStack() as files:
        entries = _entries(compare_dict, models, several_names(var_name), request, files)
        _refuse_mixed({name: each.method for name, each in entries.items()})
        if new_data is None or not next(iter(entries.values())).has_own_data:
            entries = _in_one_order(entries)
        scoring, losses = Scoring.of(entries, groups, new_data, truth, workers), {}
        for name, entry in entries.items():
            with naming(name):
                losses[name] = _loss(entry, scoring)
    return _described(losses)


def _entries(
    traces: Mapping[Hashable, TraceLike],
    models: Mapping[Hashable, UserModel],
    var_names: Sequence[str | None],
    request: Request,
    files: ExitStack,
) -> dict[Hashable, Entry]:
    """``request`` has the family and the parameters of those that have no model."""
    traces = labelled_plainly(traces)
    is_named = request.family is not None or request.params is not None
    if is_named and all(models.get(name) is not None for name in traces):
        raise ValueError("Every entry has a model, so `family` and `params` are of no use.")
    entries, views = {}, {}
    for name, data in traces.items():
        with naming(name):
            tree, model = files.enter_context(opened(data)), models.get(name)
            if id(model) not in views:
                family = request.family if model is None else None
                views[id(model)] = view_of(tree, model, family, request.compile_kwargs)
            view = views[id(model)]
            own = replace(request, view=view, family=None, params=None) if view else request
            entries[name] = Entry.of(tree, own, var_names)
    return entries


def _loss(entry: Entry, scoring: Scoring) -> Loss:
    if entry.record is None or entry.has_own_data:
        return entry.loss(scoring)
    from pp_bvd.comparing.leaving_out import of_refits

    return of_refits(entry, scoring)


def _described(losses: Mapping[Hashable, Loss]) -> Comparison:
    table, first = Comparison(ranked(losses)), next(iter(losses.values()))
    notes = [f"{name}: {note}" for name, loss in losses.items() for note in loss.notes]
    table.attrs = {
        "loss": f"Log loss of {first.n_rows:,} observations, {SCORED_ON[first.evaluate]}, in nats",
        "notes": notes,
        "verdict": verdict(table, losses),
    }
    for name, loss in losses.items():
        if loss.unreliable:
            warn(
                f"Pareto k is too high for {loss.unreliable:,} losses of {name!r}, which are "
                "unreliable."
            )
    return table


def labelled_plainly[T](entries: Mapping[Hashable, T]) -> dict[Hashable, T]:
    """Names that are neither text nor numbers become text, which tables and files can hold."""
    return {name if isinstance(name, str | Real) else str(name): x for name, x in entries.items()}


@contextmanager
def naming(name: Hashable) -> Iterator[None]:
    """Say which entry an error is about."""
    try:
        yield
    except RoughError:
        raise
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In {name!r}: {error}") from None


def _refuse_mixed(kinds: Mapping[Hashable, str]) -> None:
    if len(set(kinds.values())) > 1:
        groups = [
            f"{listed(name for name in kinds if kinds[name] == kind)}: {kind}"
            for kind in dict.fromkeys(kinds.values())
        ]
        raise ValueError(
            f"Losses of different ensembles cannot be compared ({'; '.join(groups)}). Fit all in "
            "one way: pass the same `fit` and `resample` to `refit`, or use `compare_priors`."
        )


def _in_one_order(entries: Mapping[Hashable, Entry]) -> dict[Hashable, Entry]:
    """Each entry with its rows in the first one's order."""
    alike: dict[Hashable, dict[Hashable, Entry]] = {}
    for name, entry in entries.items():
        for leader, members in alike.items():
            pairs = zip(entries[leader].ensembles, entry.ensembles, strict=True)
            orders = [order for pair in pairs if (order := _order(*pair)) is not None]
            if len(orders) == len(entry.ensembles):
                members[name] = entry.on_rows(orders)
                break
        else:
            alike[name] = {name: entry}
    if len(alike) > 1:
        described = [
            f"{listed(members)}: {', '.join(map(_sketch, entries[leader].ensembles))}"
            for leader, members in alike.items()
        ]
        raise ValueError(
            f"The entries score different observations ({'; '.join(described)}). Fit all to the "
            "same rows, with the outcome on the same scale."
        )
    return next(iter(alike.values()))


def _sketch(ensemble: Ensemble) -> str:
    start = np.array2string(ensemble.outcomes().ravel()[:3], precision=4)
    return f"{ensemble.rows.count:,} of {ensemble.var_name!r}, starting {start}"


def _order(first: Ensemble, other: Ensemble) -> Array | None:
    mine, theirs = first.rows, other.rows
    if mine.count != theirs.count or first.event_shape != other.event_shape:
        return None
    order = np.arange(mine.count)
    if mine.grid.ndim and mine.grid.ndim == theirs.grid.ndim:
        # Labels may differ in kind, such as counts and names. Then the outcomes decide.
        with suppress(ValueError):
            where = mine.locate(theirs.grid, theirs.grid.dims)
            at = np.broadcast_arrays(*(where[dim] for dim in theirs.grid.dims), mine.cells)[:-1]
            order = pd.Index(theirs.cells).get_indexer(np.ravel_multi_index(at, theirs.grid.shape))
    same = (order >= 0).all() and same_values(first.outcomes(), other.outcomes()[order])
    return order if same else None
