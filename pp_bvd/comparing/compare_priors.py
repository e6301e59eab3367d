"""The public entries to prior comparisons. They import PyMC only when they are called."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from pp_bvd.arguments import several_names
from pp_bvd.comparing.compare import labelled_plainly
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.model.kinds import UserModel, enclosing_model
from pp_bvd.refitting.options import Options
from pp_bvd.sources.request import NewData, Truth


def compare_priors(
    model: UserModel,
    candidates: Mapping[Hashable, object] | None = None,
    n: int | None = None,
    *,
    var_name: str | Sequence[str] | None = None,
    new_data: NewData | None = None,
    truth: Truth | None = None,
    **options: Any,
) -> PriorComparison:
    """Fit a model under several priors, and compare them by leaving out each row or group.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        It is not changed. If every candidate is a whole model, it may be left out.
    candidates : dict
        From names to candidates. Each is a dict from free variables to ``.dist()`` priors of the
        same support (``{}`` keeps the model's own), or a whole model of the same observations.
    n : int, optional
        The number of refits that give the spread of modes, or of data sets to simulate.
    var_name, new_data, truth
        As in `compare`. With ``datasets``, one of the last two is needed.
    **options
        Those of `refit`. If one candidate needs NUTS, all get it, and each is sampled once. A
        truth given as parameter values refers to ``model``.

    Returns
    -------
    PriorComparison

    Examples
    --------
    >>> import numpy as np, pymc as pm, pp_bvd as bvd
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(60, 20))
    >>> with pm.Model() as model:
    ...     beta = pm.Flat("beta", shape=20)
    ...     _ = pm.Normal("y", x @ beta, 1, observed=rng.normal(2 * x[:, 0]))
    >>> priors = {"flat": {}, "lasso": {"beta": pm.Laplace.dist(0, 0.1)}}
    >>> bvd.compare_priors(model, priors, random_seed=1).best
    'lasso'
    """
    if candidates is None and isinstance(model, Mapping):
        model, candidates = None, model
    if not isinstance(candidates, Mapping) or not candidates:
        raise TypeError(
            "`candidates` must be a dict such as {'ridge': {'beta': pm.Normal.dist(0, 1)}}."
        )
    checked = Options.of(n, options)
    from pp_bvd.comparing.candidates import compare_candidates
    from pp_bvd.comparing.scorer import TestedOn

    model = enclosing_model() if model is None else model
    return compare_candidates(
        model,
        labelled_plainly(candidates),
        TestedOn(several_names(var_name), new_data, truth),
        checked,
    )


def shrinkage_path(
    model: UserModel,
    variables: str | Sequence[str],
    strengths: ArrayLike | None = None,
    n: int | None = None,
    *,
    values: ArrayLike | None = None,
    var_name: str | Sequence[str] | None = None,
    new_data: NewData | None = None,
    truth: Truth | None = None,
    **options: Any,
) -> PriorComparison:
    """Refit a model with the log prior of some variables multiplied by each of some strengths.

    With a Normal prior this is the ridge path, and with a Laplace prior the lasso path. Strength
    1 is the model as written, and 0 makes those priors flat. All other priors stay as they are.
    A scale that is learned would undo any strength, so it is held at each of some values instead.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        It is not changed.
    variables : str or list of str
        Free variables; or a learned scale, or the effects that it scales.
    strengths : array_like, optional
        By default 0, then a range from almost no shrinkage to almost total. Those too weak to
        give every refit a mode are left out, and the result says so.
    n : int, optional
        As in `compare_priors`.
    values : array_like, optional
        Where to hold the scale. By default a range from almost no shrinkage to almost total.
    var_name, new_data, truth
        As in `compare`. With ``datasets``, one of the last two is needed.
    **options
        Those of `refit`.

    Returns
    -------
    PriorComparison

    Examples
    --------
    >>> import numpy as np, pymc as pm, pp_bvd as bvd
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.5, 0.0, 2.0])
    >>> path = bvd.shrinkage_path(model, "mu", [0, 4, 12], random_seed=1)
    >>> path.estimates["mu"].values.round(2)
    array([1.  , 0.5 , 0.25])
    """
    checked = Options.of(n, options)
    from pp_bvd.comparing.paths import follow_path
    from pp_bvd.comparing.scorer import TestedOn

    names = [variables] if isinstance(variables, str) or hasattr(variables, "owner") else variables
    model = enclosing_model() if model is None else model
    return follow_path(
        model,
        list(names),
        strengths,
        values,
        TestedOn(several_names(var_name), new_data, truth),
        checked,
    )
