"""What each prior did to each coefficient."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.decomposing.parameters import errors_of
from pp_bvd.held_out.spread import Spread
from pp_bvd.integrate.tabulate import wrapped
from pp_bvd.labels.alignment import is_counting
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.parameters import CIRCULAR, entries_of, parameter_names, unwrapped
from pp_bvd.labels.tables import true_values
from pp_bvd.refitting.density import Density

_INTERVAL = (0.05, 0.95)


@dataclass(frozen=True)
class Coefficients:
    """One candidate's fit, and either its refits along ``refit`` or their standard deviations."""

    density: Density
    estimate: xr.Dataset
    refits: xr.Dataset | None
    spread: Mapping[Hashable, Array]

    @classmethod
    def of(
        cls,
        density: Density,
        fit: xr.Dataset | None,
        refits: xr.Dataset | None,
        spread: Spread | None,
    ) -> Coefficients:
        """Without a ``fit`` to the model's own rows, the estimate is the refits' mean."""
        if fit is None:
            assert refits is not None
            return cls(density, refits.mean("refit", keep_attrs=True), refits, {})
        fit, sds = unwrapped(fit, ["chain", "draw"]), {}
        draws = Draws.of(fit, ["chain", "draw"])
        for name, x in fit.data_vars.items() if spread else ():
            assert spread
            tables = (spread.of(str(name), *each) for each in entries_of(x, draws))
            sds[name] = np.concatenate([each["refit_sd"] for each in tables])
        return cls(density, fit.reduce(np.mean, ["chain", "draw"], keep_attrs=True), refits, sds)

    @property
    def names(self) -> list[str]:
        """The variables that may be coefficients."""
        problem = self.density.problem
        left_out = {*problem.auxiliary, *problem.view.angles, getattr(problem.held, "name", "")}
        return [str(name) for name in self.estimate.data_vars if name not in left_out]

    def rows(self, truth: Mapping[str, object]) -> pd.DataFrame:
        """One for each parameter."""
        columns: dict[str, list[Array]] = {}
        for name, estimate in self.estimate.data_vars.items():
            found = {
                "variable": np.full(estimate.size, name),
                "estimate": estimate.values.ravel(),
                "centre": np.broadcast_to(
                    self.density.problem.centres.get(str(name), 0), estimate.shape
                ).ravel(),
                **self._over_refits(name),
            }
            if estimate.attrs.get(CIRCULAR):
                found["centre"] = found["estimate"] - wrapped(found["estimate"] - found["centre"])
            if truth and self.refits is not None:
                found["truth"] = _truth_if_it_fits(estimate, truth.get(str(name), np.nan))
                found |= errors_of(self.refits[name], found["truth"])
            for key, column in found.items():
                columns.setdefault(key, []).append(column)
        return pd.DataFrame(
            {key: np.concatenate(x) for key, x in columns.items()}, parameter_names(self.estimate)
        )

    def _over_refits(self, name: Hashable) -> dict[str, Array]:
        if self.refits is None:
            mean, sd = self.estimate[name].values.ravel(), self.spread[name]
            (low, high), zeros = mean + sd * special.ndtri(_INTERVAL)[:, None], np.zeros(len(sd))
        else:
            values = self.refits[name].values.reshape(self.refits.sizes["refit"], -1)
            mean, sd, zeros = values.mean(0), values.std(0), (values == 0).mean(0)
            low, high = np.quantile(values, _INTERVAL, axis=0)
        return {"mean": mean, "sd": sd, "low": low, "high": high, "zero_share": zeros}


class Shrinkage:
    """Of each candidate from the least penalised one, which comes first in ``fits``."""

    def __init__(self, fits: Mapping[Hashable, Coefficients], variables: list[str]) -> None:
        self._fits, self._reference = fits, next(iter(fits.values()))
        self._is_held = self._reference.density.problem.held is not None
        self.variables = variables if variables or self._is_held else _likely_coefficients(fits)
        self._renamed = [
            k for k, fit in fits.items() if _has_other_names(fit, self._reference, self.variables)
        ]
        self._unmatched = [k for k, fit in fits.items() if not _entries_match(fit, self._reference)]

    def tables(self, truth: Mapping[str, object]) -> tuple[pd.DataFrame, pd.Series]:
        """A row for each candidate and parameter, and each candidate's shrinkage in all."""
        tables = {name: each.rows(truth) for name, each in self._fits.items()}
        reference, overall = next(iter(tables.values())), {}
        focus = reference.index[reference["variable"].isin(self.variables)]
        for name, table in tables.items():
            centre = table.pop("centre")
            whole = reference["estimate"].reindex(table.index) - centre
            whole = whole.where((whole != 0) & (name not in self._unmatched))
            table.insert(2, "shrinkage", 1 - (table["estimate"] - centre) / whole)
            # A coefficient that a smaller model lacks has been shrunk all the way.
            left = (table["estimate"] - centre).reindex(focus, fill_value=0)
            size = np.linalg.norm(
                reference["estimate"][focus] - centre.reindex(focus, fill_value=0)
            )
            known = size and name not in (*self._renamed, *self._unmatched)
            overall[name] = 1 - np.linalg.norm(left) / size if known else np.nan
        return pd.concat(tables), pd.Series(overall)

    def caveats(self) -> Iterator[str]:
        if self._renamed or (self._is_held and not self.variables):
            yield (
                f"No shrinkage is given for {listed(self._renamed) or 'the effects'}. Give the "
                "coefficients one name in all models, with `pm.Deterministic` if need be."
            )
        if self._unmatched:
            yield (
                f"No shrinkage is given for {listed(self._unmatched)}, whose entries are not the "
                "first of the least penalised model's. Coords would match them by name."
            )
        for name in self.variables if not self._unmatched else ():
            arrays = [x.estimate[name] for x in self._fits.values() if name in x.estimate]
            if any(map(_is_counted, arrays)) and len({x.shape for x in arrays}) > 1:
                yield f"The entries of {name!r} are matched by position. Coords would name them."


def _is_counted(array: xr.DataArray) -> bool:
    return any(is_counting(array.get_index(dim)) for dim in array.dims)


def _entries_match(first: Coefficients, second: Coefficients) -> bool:
    """Positions match entries only if one model is the other with its last entries at zero."""
    small, large = sorted((first, second), key=lambda each: len(each.density.layout.initial))
    ours, theirs = (
        dict(zip(x.density.layout.names, x.density.layout.shapes, strict=True))
        for x in (small, large)
    )
    differing = [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
    if not any(
        _is_counted(small.estimate[name]) or name in small.density.problem.auxiliary
        for name in differing
    ):
        return True
    theta = small.density.layout.initial + np.random.default_rng(0).uniform(
        -0.3, 0.3, len(small.density.layout.initial)
    )
    values = dict(zip(ours, small.density.layout.split(theta[:, None]), strict=True))
    padded = []
    for name, shape in theirs.items():
        own = values.get(name, np.zeros((*shape, 1)))
        if own.ndim != len(shape) + 1 or any(np.greater(own.shape[:-1], shape)):
            return False
        padded.append(
            np.pad(
                own, [*((0, n - m) for n, m in zip(shape, own.shape, strict=False)), (0, 0)]
            ).reshape(-1, 1)
        )
    pairs = ((small.density, theta[:, None]), (large.density, np.vstack(padded)))
    own, nested = (x.training_loss(at, x.own_data())[0] for x, at in pairs)
    return bool(np.isclose(own, nested, 1e-6))


def _truth_if_it_fits(estimate: xr.DataArray, value: object) -> Array:
    """Another model may give the same name to a variable of another shape."""
    try:
        return true_values(estimate, value).ravel()
    except ValueError:
        return np.full(estimate.size, np.nan)


def _likely_coefficients(fits: Mapping[Hashable, Coefficients]) -> list[str]:
    """Among whole models: the reference's variables that others have too, vectors if any."""
    reference, *others = fits.values()
    vectors = [name for name in reference.names if reference.estimate[name].ndim]
    names = vectors or reference.names
    return [name for name in names if any(name in each.names for each in others)] or names


def _has_other_names(fit: Coefficients, reference: Coefficients, variables: list[str]) -> bool:
    """A model that lacks a variable but has one of its own may only have renamed it."""
    lacks = any(name not in fit.estimate or name not in reference.estimate for name in variables)
    return lacks and any(name not in reference.estimate for name in fit.names)


def joined(estimates: Mapping[Hashable, xr.Dataset]) -> xr.Dataset:
    """Along ``prior``, with NaN for what a candidate lacks."""
    dims: dict[Hashable, tuple[Hashable, ...]] = {}
    parts = []
    for label, dataset in estimates.items():
        clashes = {
            name: f"{name} ({label})"
            for name, array in dataset.data_vars.items()
            if dims.setdefault(name, array.dims) != array.dims
        }
        parts.append(dataset.rename(clashes))
    index = pd.Index(list(estimates), name="prior", tupleize_cols=False)
    labels = xr.DataArray(np.asarray(index), dims="prior", name="prior")
    return xr.concat(parts, labels, data_vars="all", join="outer").drop_attrs()
