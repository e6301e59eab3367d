"""What a model says about its rows: which outcomes share them, and which groups they are in."""

from collections.abc import Hashable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.rewriting import is_dense
from pp_bvd.labels.alignment import is_counting
from pp_bvd.labels.tables import Table, for_each_row
from pp_bvd.model import bambi_models
from pp_bvd.model.structure import parents
from pp_bvd.model.variables import evaluate, shape_of
from pp_bvd.model.view import ModelView, Outcome


def row_sets(view: ModelView, paired: bool | None) -> dict[str, int]:
    """For each outcome, the number of its set of rows. Sets are numbered by rising length."""
    outcomes = sorted(view.outcomes.values(), key=lambda each: each.n_rows)
    if paired and len({each.n_rows for each in outcomes}) > 1:
        lengths = {each.name: each.n_rows for each in outcomes}
        raise ValueError(f"paired=True needs outcomes with equally many rows, not {lengths}.")
    leader, unsettled = {each.name: each.name for each in outcomes}, []
    for first, second in combinations(outcomes, 2):
        together = _share_rows(view, first, second) if paired is None else paired
        if together:
            kept, merged = leader[first.name], leader[second.name]
            leader = {name: kept if each == merged else each for name, each in leader.items()}
        elif together is None:
            unsettled.append((first.name, second.name))
    for names in unsettled:
        if leader[names[0]] != leader[names[1]]:
            raise ValueError(
                f"{names[0]!r} and {names[1]!r} have equally many rows, and the model does not "
                "show whether those are the same subjects. Pass paired=True to leave out or "
                "resample them together, or paired=False to do so apart. Dims would show it too."
            )
    numbers = pd.factorize(np.array(list(leader.values()), object))[0]
    return dict(zip(leader, numbers.tolist(), strict=True))


def _share_rows(view: ModelView, first: Outcome, second: Outcome) -> bool | None:
    dims = [next(iter(view.dims(each.name)), None) for each in (first, second)]
    if first.n_rows != second.n_rows or all(dims):
        return first.n_rows == second.n_rows and dims[0] == dims[1]
    return bool(_row_arrays(view, first) & _row_arrays(view, second)) or None


def _row_arrays(view: ModelView, outcome: Outcome) -> set[Hashable]:
    """The data and variables behind an outcome that have an entry for each of its rows."""
    found: set[Hashable] = {outcome.values.astype(float).tobytes()}
    for var in ancestors([outcome.rv]):
        if var in view.graph.basic_RVs and outcome.n_rows in shape_of(var):
            found.add(var)
        elif isinstance(var, Constant | SharedVariable) and hasattr(var.type, "shape"):
            # One NumPy array that is used twice becomes two constants.
            value = Evaluator()(var)
            if (
                isinstance(value, np.ndarray)
                and outcome.n_rows in value.shape
                and np.ptp(1.0 * value)
            ):
                found.add(value.astype(float).tobytes())
    return found


def indices(view: ModelView, outcome: Outcome) -> dict[str, Array]:
    """The model's indices, each as a label for every row.

    An index has the name of its ``pm.Data`` or its Bambi column, and that of the dim that it picks.
    """
    if view.bambi:
        frame = view.bambi.data[bambi_models.fitted_rows(view.bambi)]
        return {name: frame[name].to_numpy() for name in bambi_models.grouping_columns(view.bambi)}
    found: dict[str, Array] = {}
    for picked, index, codes in _picks(view, outcome):
        found |= {
            var.name: codes
            for var in parents([index], view.data.values())
            if np.array_equal(var.get_value(), codes)
        }
        found |= _labels_of_codes(view, picked, codes)
    return found


def has_effects_within(view: ModelView, outcome: Outcome, groups: Array) -> bool:
    """Whether some effects rest on one of these groups alone, so a fit without it lacks them."""
    every = (
        list(indices(view, outcome).values())
        if view.bambi
        else [
            codes
            for picked, _, codes in _picks(view, outcome)
            if parents([picked], view.graph.free_RVs)
        ]
    )
    return any((pd.Series(groups).groupby(x).nunique() == 1).mean() > 0.5 for x in every)


def _picks(view: ModelView, outcome: Outcome) -> Iterator[tuple[Variable, Variable, Array]]:
    """Each array of which every row picks an entry, with the index and its values."""
    for node in toposort(outcome.rv.owner.inputs, blockers=view.graph.basic_RVs):
        if isinstance(node.op, AdvancedSubtensor):
            index = [x for x in node.inputs[1:] if is_dense(x) and x.ndim == 1 and "int" in x.dtype]
            if len(index) == 1 and not parents(index, view.graph.basic_RVs):
                codes = evaluate(index[0])
                if codes.shape == (outcome.n_rows,):
                    yield node.inputs[0], index[0], codes


def _labels_of_codes(view: ModelView, picked: Variable, codes: Array) -> dict[str, Array]:
    """If the effects that an index picks from have one dim that fits it, that dim's labels."""
    named = parents([picked], {*view.graph.free_RVs, *view.graph.deterministics})
    dims = {
        dim for var in named for dim in view.dims(var.name) if dim and view.graph.coords.get(dim)
    }
    fitting = [
        dim for dim in dims if len(view.graph.coords[dim]) == shape_of(picked)[0] > codes.max()
    ]
    if len(fitting) != 1:
        return {}
    return {
        fitting[0]: pd.Index(view.graph.coords[fitting[0]], tupleize_cols=False).to_numpy()[codes]
    }


def group_labels(view: ModelView, outcome: Outcome, groups: object, name: str = "groups") -> Array:
    """A label for each line along the outcome's first dimension."""
    bambi = view.bambi
    if isinstance(groups, str):
        named = {key: var.get_value() for key, var in view.data.items()}
        named |= indices(view, outcome) | (dict(bambi.data.items()) if bambi else {})
        dim = next(iter(view.dims(outcome.name)), None)
        named |= {dim: np.arange(outcome.n_rows)} if dim else {}
        if groups not in named:
            raise ValueError(
                f"{name}={groups!r} is not among the model's data: {listed(named, 30)}."
            )
        groups = named[groups]
    if bambi:
        kept = bambi_models.fitted_rows(bambi)
        whole = len(Table.of(name, groups).values) == len(kept)
        labels = for_each_row(
            name, groups, bambi.data.index if whole else bambi.data.index[kept], True
        )
        return labels[kept] if whole else labels
    rows = view.labelled(outcome.name, outcome.whole)
    index = rows.get_index(rows.dims[0])
    return for_each_row(name, groups, index, not is_counting(index))
