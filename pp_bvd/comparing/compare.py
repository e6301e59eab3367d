"""Which model wins, and why."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pp_bvd.arguments import listed, one_name
from pp_bvd.arrays import Array
from pp_bvd.comparing.losses import held_out_loss, ranked
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.io.report import SCORED_ON
from pp_bvd.io.traces import as_tree
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.from_arrays import holds_predictions
from pp_bvd.sources.load import load_ensemble, view_of
from pp_bvd.sources.request import Request, Truth
from pp_bvd.workers import Workers


def compare(
    compare_dict: Mapping[Any, Any],
    models: Any = None,
    var_name: str | None = None,
    *,
    truth: Any = None,
    family: Any = None,
    params: Mapping[str, Any] | None = None,
    sample_dims: str | Sequence[Hashable] | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Rank fits by held-out log loss, and split each loss into bias plus noise, and variance.

    Parameters
    ----------
    compare_dict : dict
        From names to traces, or to results of `refit`. All must be one kind of ensemble, on the
        same observations.
    models : dict or model, optional
        The model of each entry, or one for all. An entry without one is read from its trace alone.
    var_name : str, optional
        The outcome, if there are several.
    truth : dict or pymc.Model, optional
        For refits on simulated or supplied data sets: what made them, as in `decompose`. The loss
        is then expected under it, instead of taken on the model's own rows.
    family, params
        As in `decompose`, for every entry that has no model.
    sample_dims, executor, progressbar
        As in `decompose`.

    Returns
    -------
    pandas.DataFrame
        Best first, with ``rank`` and ``loss = from_bias_and_noise + from_variance``. Each of the
        three has a ``_diff`` from the best, and a ``_dse``: that difference's paired standard
        error, Monte Carlo error included. For posteriors the loss is ``-elpd_loo``.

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
    models = labelled_plainly(models)
    ensembles, truths = {}, {}
    for name, data in labelled_plainly(compare_dict).items():
        with naming(name):
            tree = as_tree(data)
            if holds_predictions(tree):
                raise ValueError(
                    "Arrays of predictions do not say whether they are held out, or of what their "
                    "members are a sample. Use `decompose` on each."
                )
            named = (family, params) if models.get(name) is None else (None, None)
            view = view_of(tree, models.get(name), named[0])
            request = Request(
                var_name=one_name(var_name),
                view=view,
                family=named[0],
                params=named[1],
                sample_dims=sample_dims,
            )
            ensembles[name] = load_ensemble(tree, request)
            truths[name] = _true(truth, ensembles[name], request)
    _refuse_mixed(
        {name: x.record.method if x.record else "posterior draws" for name, x in ensembles.items()}
    )
    orders = _common_order(ensembles)
    losses = {}
    for name, ensemble in ensembles.items():
        with naming(name):
            loss = held_out_loss(ensemble, truths[name], Workers(executor, progressbar))
        losses[name] = loss.reordered(orders[name])
    table, first = ranked(losses), next(iter(losses.values()))
    held_out = SCORED_ON[first.evaluate if truth is None else "truth"]
    table.attrs["loss"] = (
        f"Log loss of {first.ensemble.rows.count:,} observations, {held_out}, in nats"
    )
    return table


def _true(truth: Truth | None, ensemble: Ensemble, request: Request) -> Likelihood | None:
    if truth is None:
        return None
    if ensemble.record is None or ensemble.record.in_bag is not None:
        raise ValueError("`truth` is for refits on simulated or supplied data sets.")
    from pp_bvd.sources.truth import true_likelihood

    return true_likelihood(truth, ensemble, request)


def labelled_plainly(entries: Mapping[Any, Any]) -> dict[Any, Any]:
    """Names that are neither text nor numbers become text, which tables and files can hold."""
    return {name if isinstance(name, str | Real) else str(name): x for name, x in entries.items()}


@contextmanager
def naming(name: Any) -> Iterator[None]:
    """Say which entry an error is about."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In {name!r}: {error}") from None


def _refuse_mixed(kinds: Mapping[Any, str]) -> None:
    if len(set(kinds.values())) > 1:
        groups = [
            f"{listed(name for name in kinds if kinds[name] == kind)}: {kind}"
            for kind in dict.fromkeys(kinds.values())
        ]
        raise ValueError(
            f"Losses of different ensembles cannot be compared ({'; '.join(groups)}). Fit all in "
            "one way: pass the same `fit` and `resample` to `refit`, or use `compare_priors`."
        )


def _common_order(ensembles: Mapping[Any, Ensemble]) -> dict[Any, Array]:
    """For each entry, where it has the first entry's rows."""
    groups: dict[Any, dict[Any, Array]] = {}
    for name, ensemble in ensembles.items():
        for leader, members in groups.items():
            if (order := _order(ensembles[leader], ensemble)) is not None:
                members[name] = order
                break
        else:
            groups[name] = {name: np.arange(ensemble.rows.count)}
    if len(groups) > 1:
        described = [
            f"{listed(members)}: {_sketch(ensembles[leader])}" for leader, members in groups.items()
        ]
        raise ValueError(
            f"The entries score different observations ({'; '.join(described)}). Fit all to the "
            "same rows, with the outcome on the same scale."
        )
    return next(iter(groups.values()))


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
    same = (order >= 0).all() and np.allclose(first.outcomes(), other.outcomes()[order], 1e-5, 0)
    return order if same else None
