"""One entry of `compare`, and the way in which its kind of ensemble is held out."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.held_out.exact import Refitter
from pp_bvd.held_out.loss import Loss
from pp_bvd.held_out.posteriors import Posterior
from pp_bvd.held_out.refits import on_fresh_rows
from pp_bvd.held_out.units import groups_of
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.from_arrays import holds_predictions
from pp_bvd.sources.load import load_ensemble
from pp_bvd.sources.record import Record, has_own_data
from pp_bvd.sources.request import NewData, Request, Truth
from pp_bvd.workers import Workers


@dataclass(frozen=True)
class Entry:
    """A trace, with a request and an ensemble for each outcome that is scored."""

    tree: xr.DataTree
    requests: Sequence[Request]
    ensembles: Sequence[Ensemble]

    @classmethod
    def of(cls, tree: xr.DataTree, request: Request, var_names: Sequence[str | None]) -> Entry:
        if holds_predictions(tree):
            raise ValueError(
                "Arrays of predictions do not say whether they are held out, or of what their "
                "members are a sample. Use `decompose` on each."
            )
        requests = [replace(request, var_name=name, joint=has_own_data(tree)) for name in var_names]
        return cls(tree, requests, [load_ensemble(tree, each) for each in requests])

    @property
    def record(self) -> Record | None:
        return self.ensembles[0].record

    @property
    def method(self) -> str:
        """All that must be equal for two entries to be compared."""
        return self.record.method if self.record else "posterior draws"

    @property
    def has_own_data(self) -> bool:
        return has_own_data(self.tree)

    def on_rows(self, orders: Sequence[Array]) -> Entry:
        return replace(
            self, ensembles=list(map(Ensemble.on_rows, self.ensembles, orders, strict=True))
        )

    def on_new_rows(self, new_data: NewData | None) -> list[Ensemble]:
        if new_data is None:
            return []
        found = [
            load_ensemble(self.tree, replace(x, new_data=new_data, joint=False))
            for x in self.requests
        ]
        if lacking := [each.var_name for each in found if each.targets is None]:
            raise ValueError(f"`new_data` has no outcomes of {listed(lacking)} to test on.")
        return found

    def posterior(self, groups: Array | None, refitter: Refitter | None) -> Posterior:
        """For the draws of one posterior."""
        request, scored = self.requests[0], {each.var_name for each in self.ensembles}
        names = (
            [name for name in request.view.outcomes if name not in scored] if request.view else []
        )
        others = (load_ensemble(self.tree, replace(request, var_name=name)) for name in names)
        count = self.ensembles[0].draws.count
        usable = [each for each in others if each.rows.grid.ndim and each.draws.count == count]
        return Posterior(self.ensembles, groups, usable, refitter)

    def loss(self, scoring: Scoring) -> Loss:
        """Of a posterior, or of refits to data of their own."""
        request, workers = self.requests[0], scoring.workers
        if self.has_own_data:
            return self._on_fresh_rows(scoring)
        refitter = Refitter(request.view, workers, request.seed) if request.view else None
        posterior = self.posterior(scoring.groups, refitter)
        return posterior.left_out(workers, self.on_new_rows(scoring.new_data))[0]

    def _on_fresh_rows(self, scoring: Scoring) -> Loss:
        from pp_bvd.sources.truth import stored_truth, true_likelihood

        truth, new_data = scoring.truth, scoring.new_data
        if (
            truth is None
            and new_data is None
            and (truth := stored_truth(self.ensembles[0])) is None
        ):
            raise ValueError(
                "These refits never saw the model's own outcomes, which may be placeholders. Pass "
                "what made the data sets as `truth=`, or outcomes to test on as `new_data=`."
            )
        if truth is None:
            tested = self.on_new_rows(new_data)
            return on_fresh_rows(tested, [None] * len(tested), scoring.workers)
        requests = [replace(each, new_data=new_data) for each in self.requests]
        ensembles = (
            self.ensembles if new_data is None else [load_ensemble(self.tree, x) for x in requests]
        )
        truths = [true_likelihood(truth, *each) for each in zip(ensembles, requests, strict=True)]
        return on_fresh_rows(ensembles, truths, scoring.workers)


@dataclass(frozen=True)
class Scoring:
    """What all entries of a comparison are scored on."""

    workers: Workers
    # The group of each row, in the entries' common order.
    groups: Array | None = None
    new_data: NewData | None = None
    truth: Truth | None = None

    @classmethod
    def of(
        cls,
        entries: Mapping[Hashable, Entry],
        groups: object,
        new_data: NewData | None,
        truth: Truth | None,
        workers: Workers,
    ) -> Scoring:
        first, *others = entries.values()
        if truth is not None and not first.has_own_data:
            raise ValueError("`truth` is for refits on simulated or supplied data sets.")
        if groups is not None and first.has_own_data:
            raise ValueError("Refits on simulated or supplied data sets leave out no `groups`.")
        if first.record and not all(
            _scored_alike(first.record, x.record, truth, new_data) for x in others
        ):
            raise ValueError(
                "The refits differ in their folds, groups or truth. Make all with the same "
                "arguments and `random_seed`."
            )
        return cls(workers, _groups(groups, list(entries.values())), new_data, truth)


def _scored_alike(
    first: Record, other: Record | None, truth: Truth | None, new_data: NewData | None
) -> bool:
    assert other
    if first.dataset.attrs["digest"] == other.dataset.attrs["digest"]:
        # Folds that are fitted to the same rows may still test different ones.
        return np.array_equal(first.dataset.get("tested", 0), other.dataset.get("tested", 0))
    if first.in_bag is None:
        if truth is not None or new_data is not None or first.truth is None or other.truth is None:
            return True
        return first.truth.equals(other.truth)
    mine, theirs = (each.dataset.get("cluster", xr.DataArray(0)).values for each in (first, other))
    return not first.has_folds and np.array_equal(mine, theirs)


def _groups(groups: object, entries: Sequence[Entry]) -> Array | None:
    """Only some models may have the index that is named, as a pooled one has not."""
    errors = []
    for entry in entries if isinstance(groups, str) else entries[:1]:
        try:
            return groups_of(groups, entry.ensembles, entry.requests[0].view)
        except ValueError as error:
            errors.append(error)
    raise errors[0]
