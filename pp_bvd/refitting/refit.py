"""The public entry to refitting. It imports PyMC only when it is called."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from pp_bvd.io.traces import as_native
from pp_bvd.model.kinds import enclosing_model
from pp_bvd.refitting.options import Options


def refit(
    model: Any = None,
    n: int | None = None,
    *,
    fit: str | None = None,
    resample: str | None = None,
    groups: Any = None,
    block_length: int | None = None,
    simulate_from: Any = None,
    datasets: Iterable[Mapping[str, Any]] | None = None,
    prior_potentials: Collection[str] = (),
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    store: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, object] | None = None,
) -> Any:
    """Refit a model on many data sets, without changing it.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The model as it is written; the enclosing ``with model:`` counts.
    n : int, optional
        The number of refits. By default 200 modes, or 50 to 100 posteriors.
    fit : {"map", "nuts"}, optional
        A mode or a posterior for each data set. By default a mode, unless the model learns a
        prior scale or has kinks that keep its mode from being checked.
    resample : {"bootstrap", "halves"}, optional
        By default the bootstrap, unless the model learns a prior scale.
    groups : array_like or str, optional
        A label for each row, or the name of a ``pm.Data`` or Bambi column that holds them. Whole
        groups are resampled.
    block_length : int, optional
        Resample consecutive blocks of this many rows.
    simulate_from : dict or pymc.Model, optional
        Draw fresh outcomes instead: from these values of the free variables, or from a model with
        nothing free.
    datasets : iterable of dict, optional
        Your own data sets instead, each as values for ``pm.Data`` or for outcomes.
    prior_potentials : collection of str, optional
        Potentials that hold arrays, but are part of the prior.
    sample_kwargs : dict, optional
        For ``nutpie.sample``. The defaults are ``draws=250, tune=400, chains=2``.
    random_seed : int or Generator, optional
        One seed gives the same refits on any executor.
    executor : concurrent.futures.Executor, optional
        Runs the refits. Defaults to a few threads.
    store : path, optional
        A folder that keeps finished refits. Repeating the call resumes from it.
    progressbar : bool, default True
        Show a bar if the run takes over a second.

    Returns
    -------
    DataTree or InferenceData
        The kind of trace that ``pm.sample`` returns. Its ``posterior`` holds the modes as the draws
        of one chain, or each posterior as a chain.
        Its ``refits`` group records the rows that each saw, and NUTS's diagnostics.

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
        n, fit, resample, groups, block_length, simulate_from, datasets, prior_potentials,
        sample_kwargs, random_seed, executor, store, progressbar,
    )  # fmt: skip
    from pp_bvd.model.view import ModelView
    from pp_bvd.refitting.problem import Problem
    from pp_bvd.refitting.runs import Run
    from pp_bvd.refitting.traces import as_trace

    run = Run(
        [Problem(ModelView(enclosing_model() if model is None else model, compile_kwargs))], options
    )
    ((fits,),) = run.refit_all()
    if isinstance(fits, Exception):
        raise ValueError(str(fits))
    for note in fits.notes:
        warnings.warn(note, stacklevel=2)
    return as_native(as_trace(run.fitters[0], fits, run.notes))
