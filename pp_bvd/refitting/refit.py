"""The public entry to refitting. It imports PyMC only when it is called."""

import os
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from pp_bvd.model.kinds import UserModel, enclosing_model
from pp_bvd.refitting.options import Options
from pp_bvd.sources.request import NewData, Truth


def refit(
    model: UserModel = None,
    n: int | None = None,
    *,
    fit: str | None = None,
    resample: str | None = None,
    folds: object = None,
    groups: object = None,
    paired: bool | None = None,
    block_length: int | None = None,
    simulate_from: Truth | None = None,
    datasets: Iterable[NewData] | None = None,
    prior_potentials: Collection[str] = (),
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    store: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, object] | None = None,
) -> xr.DataTree:
    """Refit a model on many data sets, without changing it.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The model as it is written; the enclosing ``with model:`` counts.
    n : int, optional
        The number of refits. By default 200 modes, or 50 to 100 posteriors.
    fit : {"map", "nuts"}, optional
        A mode or a posterior for each data set. By default a mode where that is known to be sound:
        the model learns no prior scale, and has no kinks that keep its modes from being checked.
    resample : {"bootstrap", "halves"}, optional
        By default the bootstrap, unless the model learns a prior scale.
    folds : int, array_like or splitter, optional
        Refit on folds instead: their number, a label for each row, or a scikit-learn splitter.
    groups : array_like or str, optional
        A label for each row, or the name of the model's index or of a Bambi column. Whole groups
        are resampled, or held out.
    paired : bool, optional
        Whether several outcomes share their rows, where the model does not show it.
    block_length : int, optional
        Resample consecutive blocks of this many rows.
    simulate_from : dict or pymc.Model, optional
        Draw fresh outcomes instead: from these values of the free variables, or from a model with
        nothing free.
    datasets : iterable of dict, optional
        Your own data sets instead, each as values for ``pm.Data`` or for outcomes.
    prior_potentials : collection of str, optional
        The model's Potentials, to declare that they are part of the prior and hold no rows.
    sample_kwargs : dict, optional
        For ``nutpie.sample``. The defaults are ``draws=250, tune=400, chains=2``. Refits that
        start from the full fit's adaptation tune for 100 steps, unless ``tune`` is given.
    random_seed : int or Generator, optional
        One seed gives the same refits on any executor.
    executor : concurrent.futures.Executor, optional
        Runs the refits. Defaults to a few threads.
    store : path, optional
        A folder that keeps finished refits. Repeating the call resumes from it.
    progressbar : bool, default True
        Show a bar if the run takes over a second.
    compile_kwargs : dict, optional
        For ``pytensor.function``, where modes are sought. By default nothing is compiled for them.

    Returns
    -------
    DataTree
        The kind of trace that ``pm.sample`` returns. Its ``posterior`` holds the modes as the draws
        of one chain, or each posterior as a chain.
        Its ``refits`` group records the rows that each saw, and NUTS's diagnostics.
        ``full_fit`` holds the fit to all of the model's rows, and ``truth`` any true values.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pp_bvd as bvd
    >>> y = np.random.default_rng(0).normal(size=50)
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Flat("mu"), 1, observed=y)
    >>> refits = bvd.refit(model, 1000, random_seed=1)
    >>> bvd.decompose(refits, model=model).evaluate
    'out_of_bag'
    """
    options = Options(
        n=n,
        fit=fit,
        resample=resample,
        folds=folds,
        groups=groups,
        paired=paired,
        block_length=block_length,
        simulate_from=simulate_from,
        datasets=datasets,
        prior_potentials=prior_potentials,
        sample_kwargs=sample_kwargs,
        random_seed=random_seed,
        executor=executor,
        store=store,
        progressbar=progressbar,
    )
    if n is not None and folds is not None:
        raise ValueError("Give `n` or `folds`, not both: there is one refit for each fold.")
    from pp_bvd.model.view import ModelView
    from pp_bvd.refitting.problem import Problem
    from pp_bvd.refitting.runs import Job
    from pp_bvd.refitting.traces import refit_to_trace

    view = ModelView(enclosing_model() if model is None else model, compile_kwargs)
    return Job([Problem(view)], options).run(refit_to_trace)
