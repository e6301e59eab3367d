"""What `LogPool` computes on one block of rows."""

from collections.abc import Iterator, Mapping

import numpy as np

from pp_bvd.arrays import Array, rows_first
from pp_bvd.arrays.averages import average, log_average, of_rows
from pp_bvd.families import ClosedForm
from pp_bvd.families.family import Family
from pp_bvd.families.sampled import Sampled
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.panels import Panels
from pp_bvd.integrate.tabulate import Tabulated, tabulate, tabulate_angles
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.plan import Columns, join_columns

_PANEL_FIELDS = ("row", "anchor", "sign", "near", "far")


def centres(block: Block) -> Columns:
    members, n_rows = block.members, block.n_rows
    family, params, weights = members.family, members.params, members.weights
    closed = isinstance(family, ClosedForm) and family.has_closed_form(params, weights)
    found = {"variance": rows_first(family.pool(params, weights).variance, n_rows)}
    found["closed"] = np.full(n_rows, closed)
    found["pareto_k"] = block.diagnostics.get("pareto_k", np.zeros(n_rows))
    if isinstance(family, ClosedForm):
        found |= {
            str(k): rows_first(x, n_rows) for k, x in enumerate(family.centre(params, weights))
        }
    return found


def _at_nodes(block: Block) -> Iterator[tuple[Array, Array]]:
    """Row by row, the members' log densities at the block's nodes, and their weights."""
    members, nodes = block.members, np.moveaxis(block.extra[0][..., 0, :], 0, -2)
    for row in range(members.n_rows):
        params = [of_rows(each, [row]) for each in members.params]
        logp = members.family.logp(params, of_rows(nodes, [row]))
        yield (
            np.broadcast_to(logp, (1, nodes.shape[-2], members.count)),
            of_rows(members.weights, [row]),
        )


def mean_logps(block: Block) -> Columns:
    return {"logp": np.array([average(*each)[0, :, 0] for each in _at_nodes(block)])}


def curves(n_members: int, block: Block) -> Columns:
    parts = []
    for logp, weights in _at_nodes(block):
        count = min(n_members, logp.shape[-1])
        shown = np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count)
        pools = {
            "logp": average(logp, weights)[..., 0],
            "linear": log_average(logp, weights)[..., 0],
        }
        parts.append(pools | {"members": logp[..., shown]})
    return join_columns(parts)


def moments_of(members: Members[Family]) -> Tabulated:
    return tabulate_angles(members) if members.family.circular else tabulate(members)


def tables(block: Block) -> Columns:
    found = moments_of(block.members)
    table = {name: getattr(found.panels, name) for name in _PANEL_FIELDS}
    table["row"] = block.rows[found.panels.row]
    table |= {
        "mean": found.mean,
        "spread": found.variance,
        "support": found.support,
        "cut": found.before_cut,
    }
    return table | {"mass": found.mass}


def joined(table: Mapping[str, Array], rows: Array, discrete: bool) -> Tabulated:
    """The pools that ``tables`` found for ``rows``, which are sorted."""
    row, *rest = (table[name] for name in _PANEL_FIELDS)
    moments = (table[name] for name in ("mean", "spread", "support", "cut"))
    return Tabulated(Panels(np.searchsorted(rows, row), *rest), table["mass"], discrete, *moments)


def importance_samples(block: Block) -> Columns:
    members, parts = block.members, []
    for row in range(members.n_rows):
        params, weights = (
            [of_rows(x, [row]) for x in members.params],
            of_rows(members.weights, [row]),
        )
        assert isinstance(members.family, Sampled)
        scores = members.family.score(params, members.count)
        logs = np.concatenate([(average(logp, weights) - q).ravel() for logp, q in scores])
        mass = np.exp(logs - logs.max())
        mass /= mass.sum()
        outcomes = params[-1][..., 0, 0, 0]
        mean = np.tensordot(mass, outcomes, 1)
        spread = np.tensordot(mass, np.square(outcomes - mean), 1)
        found = {"outcomes": outcomes, "mass": mass, "mean": mean, "spread": spread}
        parts.append({name: each[None] for name, each in found.items()})
    return join_columns(parts)
