"""The public entries to prior comparisons. They import PyMC only when they are called."""

from collections.abc import Mapping
from typing import Any

from pp_bvd.comparing.compare import labelled_plainly
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.model.kinds import enclosing_model
from pp_bvd.refitting.options import Options


def compare_priors(
    model: Any,
    candidates: Mapping[Any, Any] | None = None,
    n: int | None = None,
    *,
    var_name: str | None = None,
    **options: Any,
) -> PriorComparison:
    """Refit a model under several priors, on the same data sets, and compare them.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        It is not changed. If every candidate is a whole model, it may be left out.
    candidates : dict
        From names to candidates. Each is a dict from free variables to ``.dist()`` priors of the
        same support (``{}`` keeps the model's own), or a whole model of the same observations.
    n : int, optional
        The number of refits of each candidate.
    var_name : str, optional
        The outcome to score, if there are several.
    **options
        Those of `refit`. If one candidate needs NUTS or half-samples, all get them. A truth given
        as parameter values refers to ``model``.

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

    model = enclosing_model() if model is None else model
    return compare_candidates(model, labelled_plainly(candidates), var_name, checked)


def shrinkage_path(
    model: Any,
    variables: Any,
    strengths: Any = None,
    n: int | None = None,
    *,
    var_name: str | None = None,
    **options: Any,
) -> PriorComparison:
    """Refit a model with the log prior of some variables multiplied by each of some strengths.

    With a Normal prior this is the ridge path, and with a Laplace prior the lasso path. Strength
    1 is the model as written, and 0 makes those priors flat. All other priors stay as they are.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        It is not changed.
    variables : str or list of str
        Free variables whose prior has a fixed scale.
    strengths : array_like, optional
        By default 0, then a range from almost no shrinkage to almost total. Those too weak to
        give every refit a mode are left out, and the result says so.
    n : int, optional
        The number of refits at each strength.
    var_name : str, optional
        The outcome to score, if there are several.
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
    from pp_bvd.comparing.candidates import follow_path

    names = [variables] if isinstance(variables, str) or hasattr(variables, "owner") else variables
    model = enclosing_model() if model is None else model
    return follow_path(model, list(names), strengths, var_name, checked)
