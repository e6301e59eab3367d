"""The average model."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arguments import one_name, repeatable, warn
from pp_bvd.arrays import Array, rows_first
from pp_bvd.arrays.averages import of_rows
from pp_bvd.arrays.readers import Held
from pp_bvd.families.base import Frozen
from pp_bvd.families.family import FOR_INTEGRALS, Family
from pp_bvd.families.sampled import Sampled
from pp_bvd.integrate.tabulate import Tabulated
from pp_bvd.io.report import EVALUATIONS
from pp_bvd.io.traces import TraceLike, opened
from pp_bvd.labels.alignment import positions
from pp_bvd.labels.draws import SampleDims
from pp_bvd.labels.tables import Table
from pp_bvd.model.kinds import UserModel
from pp_bvd.scoring import pools
from pp_bvd.scoring.plan import Plan
from pp_bvd.sources.ensemble import Distributions
from pp_bvd.sources.load import load_ensemble, view_of
from pp_bvd.sources.request import FamilySpec, NewData, Request
from pp_bvd.weights.psis import good_k
from pp_bvd.workers import Workers


def log_pool(
    data: TraceLike,
    model: UserModel = None,
    *,
    var_name: str | None = None,
    family: FamilySpec | None = None,
    params: Mapping[str, object] | None = None,
    evaluate: str | None = None,
    new_data: NewData | None = None,
    sample_dims: SampleDims = None,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, object] | None = None,
) -> LogPool:
    """The logarithmic opinion pool: the members' geometric mean, normalised, for each row.

    It takes the arguments of `decompose` that choose and weight the members.

    Returns
    -------
    LogPool

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> trace = bvd.from_predictions([0.0], "Normal", mu=[[0.0], [3.0]], sigma=[[1.0], [2.0]])
    >>> bvd.log_pool(trace).mean().values
    array([0.6])
    """
    with opened(data) as tree:
        request = Request(
            var_name=one_name(var_name),
            view=view_of(tree, model, family, compile_kwargs),
            family=family,
            params=params,
            new_data=new_data,
            sample_dims=sample_dims,
            seed=repeatable(random_seed),
            compile_kwargs=compile_kwargs,
        )
        ensemble = load_ensemble(tree, request)
        if not isinstance(ensemble.predictions, Distributions):
            raise ValueError(
                "Point predictions have no density to pool. Give `from_predictions` a family."
            )
        if ensemble.predictions.mirrored:
            raise ValueError(
                "The trace fixes each mean only up to a reflection about the outcome. That leaves "
                "the variance alone, but not the pool. Pass `model=`, or `family` and `params`, or "
                "add a `posterior_predictive` group."
            )
        return LogPool(
            Plan.of(ensemble, evaluate, Workers(executor, progressbar), None, new_data is not None)
        )


@dataclass(frozen=True)
class Curves:
    """Log densities of some rows at some outcomes, as (rows, outcomes) and (..., members)."""

    members: Array
    log_pool: Array
    linear_pool: Array


class LogPool:
    """The average predictive distribution of each observation. Made by `log_pool`.

    Results have the outcome's dims and coords. Where the members share no outcome there is no
    pool, and they are NaN.
    """

    def __init__(self, plan: Plan) -> None:
        assert plan.ensemble.family
        self._plan, self.rows = plan, plan.ensemble.rows
        self.event_shape = plan.ensemble.event_shape
        # An executor may be shut down by the time that a method is called.
        self._run = replace(plan, workers=Workers(None, plan.workers.progressbar)).columns
        self._family: Any = plan.ensemble.family
        self._event_dims = [
            f"{self.var_name}_component_{k}" for k in range(self._family.event_ndim)
        ]
        found = plan.columns(pools.centres)
        # -log Z, by the rows' positions.
        self.variances: Array = found.pop("variance")
        self._log_scale = np.where(np.isinf(self.variances), np.nan, self.variances)
        closed, pareto_k = found.pop("closed").all(), found.pop("pareto_k")
        if pareto_k.any() and (bad := pareto_k > good_k(plan.ensemble.draws.count)).any():
            warn(
                f"Pareto k is too high for {self.rows.names(np.flatnonzero(bad))}, whose "
                "leave-one-out pools are unreliable. `decompose` with `model=` refits such rows."
            )
        self._centre = (
            [np.moveaxis(x, 0, -1)[..., None, None] for x in found.values()] if closed else None
        )

    @property
    def var_name(self) -> str:
        return self._plan.ensemble.var_name

    @property
    def family(self) -> str:
        """The members' family."""
        return str(self._family.name)

    @property
    def traits(self) -> Family:
        """The family itself, for the plots."""
        return self._family

    @property
    def discrete(self) -> bool:
        return bool(self._family.discrete)

    @cached_property
    def observed(self) -> xr.DataArray | None:
        """The outcomes, unless the rows are new and have none."""
        ensemble = self._plan.ensemble
        if ensemble.targets is None:
            return None
        return self.rows.label(ensemble.outcomes(), self._event_dims)

    @property
    def params(self) -> xr.Dataset | None:
        """PyMC's keywords for the pool, or None if it is not a member of the family."""
        if self._centre is None:
            return None
        found = {}
        for name, values in self._family.keywords(self._centre).items():
            dims = [f"{name}_dim_{axis}" for axis in range(values.ndim - 3)]
            found[name] = self.rows.label(rows_first(values, self.rows.count), dims)
        return xr.Dataset(found)

    def logp(self, y: ArrayLike | xr.DataArray | None = None) -> xr.DataArray:
        """The log density, or the log mass at a count or an atom.

        Parameters
        ----------
        y : array_like, optional
            By default the observed outcomes. An array's last axes run over the observations, as in
            SciPy, so ``grid[:, None]`` scores a grid for every row. So does a DataArray with a
            dimension of its own.
        """
        y = self.observed if y is None else y
        if y is None:
            raise ValueError("These rows have no outcomes. Pass `y`.")
        values, extra = self._by_row(y)
        n_rows, event_shape = self.rows.count, self.event_shape
        nodes = values.reshape(n_rows, -1, *event_shape)
        if self._centre is None:
            found = self._run(pools.mean_logps, extra=[Held.by_row(nodes)])["logp"]
            result = found + self._log_scale[:, None]
        else:
            with np.errstate(all="ignore"):
                at = np.moveaxis(nodes, (0, 1), (-2, -1))[..., None]
                result = self._family.logp(self._centre, at)[..., 0]
        flat = nodes.reshape(*nodes.shape[:2], -1)
        if self.discrete:
            # PyMC's formulas are finite between the integers too.
            result = np.where((flat != np.floor(flat)).any(-1), -np.inf, result)
        result = np.where(np.isnan(flat).any(-1), np.nan, result)
        labelled = self.rows.label(result.reshape(n_rows, *extra.shape), extra.dims)
        return labelled.assign_coords(extra.coords).transpose(*extra.dims, ...)

    def _by_row(self, y: Any) -> tuple[Array, xr.DataArray]:
        """``y`` as (rows, *extra, *event), and the extra dimensions."""
        rows, event_shape = self.rows, self.event_shape
        template = rows.label(np.zeros(rows.count))
        if hasattr(y, "to_xarray") and template.ndim == 1 and y.ndim == 1:
            y = Table.of("y", y).at(0, template.get_index(template.dims[0])).values
        if not isinstance(y, xr.DataArray):
            y = np.asarray(y, dtype=float)
            lead = y.shape[: max(y.ndim - len(event_shape) - template.ndim, 0)]
            try:
                y = np.broadcast_to(y, (*lead, *template.shape, *event_shape))
            except ValueError:
                if y.ndim != 1 or event_shape:
                    raise ValueError(
                        f"`y` has shape {y.shape}, the rows {template.shape}."
                    ) from None
                y = xr.DataArray(y, {"outcome": y})
            else:
                dims = [
                    *(f"outcome_{k}" for k in range(len(lead))),
                    *template.dims,
                    *self._event_dims,
                ]
                y = xr.DataArray(y, dims=dims)
        event = y.dims[y.ndim - len(event_shape) :]
        for dim in set(template.dims) & set(y.dims):
            at = (
                positions(template.get_index(dim), y.get_index(dim), "y", dim)
                if dim in y.indexes
                else slice(None)
            )
            y = y.isel({dim: at}).drop_vars([name for name, x in y.coords.items() if dim in x.dims])
        y = y.broadcast_like(template).transpose(*template.dims, ..., *event)
        extra = y.isel(dict.fromkeys((*template.dims, *event), 0), drop=True)
        values = y.values.reshape(template.size, *y.shape[template.ndim :]).astype(float)
        return values if template.size == rows.count else values[rows.cells], extra

    @cached_property
    def _frozen(self) -> Frozen:
        return None if self._centre is None else self._family.frozen(self._centre)

    @cached_property
    def _table(self) -> dict[str, Array]:
        if isinstance(self._family, Sampled):
            return self._run(pools.importance_samples)
        return self._run(pools.tables, size=FOR_INTEGRALS)

    @cached_property
    def _tabulated(self) -> Tabulated:
        return pools.joined(self._table, np.arange(self.rows.count), self.discrete)

    def _tabulate(self, rows: Array) -> Tabulated:
        """Some rows alone, given sorted."""
        found = self._run(pools.tables, rows=rows, size=FOR_INTEGRALS)
        return pools.joined(found, rows, self.discrete)

    def mean(self) -> xr.DataArray:
        """The mean, or the mean direction of angles; NaN where the tails are too heavy for one."""
        if self._centre is None:
            return self.rows.label(self._table["mean"], self._event_dims)
        mean = rows_first(self._family.mean(self._centre), self.rows.count)
        return self.rows.label(np.array(mean), self._event_dims)

    def std(self) -> xr.DataArray:
        """The standard deviation; infinite where the tails are too heavy for one."""
        if self._frozen is None:
            variance = self._table["spread"]
        elif self._event_dims:
            covariances = (each.cov() if callable(each.cov) else each.cov for each in self._frozen)
            variance = np.array([each.diagonal() for each in covariances])
        else:
            variance = self._frozen.var()
        return self.rows.label(np.sqrt(variance), self._event_dims)

    def quantile(self, q: ArrayLike) -> xr.DataArray:
        """The smallest outcome at which the distribution function reaches ``q``.

        Angles are counted from half a turn before their mean direction, so they may pass pi.
        """
        q = np.asarray(q, dtype=float)
        if self._event_dims:
            raise ValueError("A vector outcome has no quantiles. Take those of `.sample(n)`.")
        if q.ndim > 1 or not ((q >= 0) & (q <= 1)).all():
            raise ValueError("`q` must be a probability, or a list of them.")
        found = self.rows.label(
            self._quantile(np.tile(q.ravel(), (self.rows.count, 1))), ["quantile"]
        )
        found = found.assign_coords(quantile=q.ravel()).transpose("quantile", ...)
        return found if q.ndim else found.squeeze("quantile")

    def _quantile(self, q: Array) -> Array:
        known = self._tabulated if self._frozen is None else self._frozen
        return _quantiles(known, q, self.discrete)

    def sample(
        self, n: int = 1, random_seed: int | np.random.Generator | None = None
    ) -> xr.DataArray:
        """``n`` independent draws for each observation, along the dimension ``sample``."""
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"`n` must be a positive whole number, not {n!r}.")
        rng = np.random.default_rng(random_seed)
        if self._frozen is not None and np.isfinite(self._log_scale).all():
            assert self._centre is not None
            values = self._family.draw(self._centre, n, rng)
        elif self._event_dims:
            pairs = zip(self._table["outcomes"], self._table["mass"], strict=True)
            values = np.array([rng.choice(outcomes, n, p=mass) for outcomes, mass in pairs])
        else:
            values = self._quantile(rng.random((self.rows.count, n)))
        return self.rows.label(values, ["sample", *self._event_dims]).transpose("sample", ...)

    def atoms(self, row: int) -> Array:
        """The outcomes of a continuous row, by position, that hold mass of their own."""
        if self._centre is not None or self.discrete:
            return np.empty(0)
        panels = self._tabulate(np.array([row])).panels
        return panels.anchor[panels.is_atom]

    def outline(self, rows: Array, q: Array) -> tuple[Array, Array]:
        """The means and the quantiles (rows, q) of some univariate rows, given by position."""
        rows, which = np.unique(rows, return_inverse=True)
        q = np.tile(np.asarray(q, dtype=float), (len(rows), 1))
        centre = self._centre and [of_rows(each, rows) for each in self._centre]
        known = self._family.frozen(centre) if centre else None
        if known is None:
            table = self._tabulate(rows)
            return table.mean[which], _quantiles(table, q, self.discrete)[which]
        mean = np.broadcast_to(known.mean(), rows.shape)
        return mean[which], _quantiles(known, q, self.discrete)[which]

    def curves(self, rows: Array, y: Array, n_members: int = 30) -> Curves:
        """Both pools and some members, for rows given by position, each at its line of ``y``."""
        lines = np.zeros(self.rows.count, int)
        lines[rows] = np.arange(len(rows))
        work = partial(pools.curves, n_members)
        found = self._run(work, rows=np.asarray(rows), extra=[Held(y[..., None], (lines,))])
        return Curves(
            found["members"], found["logp"] + self._log_scale[rows, None], found["linear"]
        )

    def __repr__(self) -> str:
        form = "in closed form" if self._centre is not None else "by integration"
        return (
            f"Logarithmic opinion pool of {self.var_name!r} ({self.family}), {form}\nFrom "
            f"{self._plan.ensemble.description}, for {self.rows.count:,} observations, "
            f"{EVALUATIONS[self._plan.weighting.name]}."
        )


def _quantiles(known: Tabulated | Frozen, q: Array, discrete: bool) -> Array:
    """Of tabulated pools, or of SciPy's distributions. ``q`` is (rows, points)."""
    if isinstance(known, Tabulated):
        with np.errstate(all="ignore"):
            return known.quantile(q)
    # For counts, SciPy puts the quantile at zero one step below the support.
    return np.asarray(known.ppf(q.T).T + (discrete & (q == 0)))
