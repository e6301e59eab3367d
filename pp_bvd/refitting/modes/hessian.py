"""Hessians by central differences of the gradient.

Effects of different groups share no row, so one difference can move one effect of every group
(Curtis, Powell and Reid 1974). A hierarchy then costs a few gradients, however many groups it has.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from pp_bvd.arrays import Array
from pp_bvd.refitting.objective import Layout

# Half the change in the gradient across each column of steps.
type Change = Callable[[Array], Array]

MOST_DENSE = 5000
_MANY_GROUPS = 200


def dense_hessian(change: Change, steps: Array) -> Array:
    """It is NaN where a step leaves the support."""
    if len(steps) > MOST_DENSE:
        raise MemoryError(
            f"MAP refits of this model need a dense Hessian, which limits them to {MOST_DENSE:,} "
            f'parameters, and it has {len(steps):,}. Use fit="nuts".'
        )
    columns = change(np.diag(steps)) / steps
    return (columns + columns.T) / 2


def grouped_hessian(change: Change, steps: Array, layout: Layout) -> sparse.csc_array | None:
    """None unless most parameters fall into groups that do not interact."""
    lengths = {n for shape in layout.shapes for n in shape if n >= _MANY_GROUPS}
    if not lengths:
        return None
    members = max((_by_group(layout, n) for n in sorted(lengths)), key=np.size)
    shared, width = np.setdiff1d(np.arange(len(steps)), members), members.shape[1]
    if width + len(shared) > len(steps) / 4:
        return None
    moves = np.zeros((len(steps), width + len(shared) + 1))
    moves[members, np.arange(width)] = steps[members]
    moves[shared, width + np.arange(len(shared))] = steps[shared]
    moves[:, -1] = steps * np.random.default_rng(0).uniform(-1, 1, len(steps))
    changes = change(moves)
    within = changes[members, :width] / steps[members][:, None]
    across = changes[:, width:-1] / steps[shared]
    # Adding the transpose below gives each entry twice, except those between the two kinds.
    across[shared] /= 2
    entries = (
        np.broadcast_arrays(within / 2, members[:, :, None], members[:, None]),
        np.broadcast_arrays(across, np.arange(len(steps))[:, None], shared),
    )
    values, rows, columns = (np.concatenate(each, None) for each in zip(*entries, strict=True))
    half = sparse.csc_array((values, (rows, columns)), (len(steps), len(steps)))
    hessian = half + half.T
    # The last move is an arbitrary one, whose effect the Hessian has to foretell.
    missed = np.abs(hessian @ moves[:, -1] - changes[:, -1])
    return hessian.tocsc() if (missed <= 1e-4 * (abs(hessian) @ steps))[members].all() else None


def _by_group(layout: Layout, count: int) -> Array:
    """The coordinates of variables that have an axis of this length, as (groups, per group)."""
    parts = (x[..., 0] for x in layout.split(np.arange(len(layout.initial))[:, None]))
    grouped = (np.moveaxis(x, x.shape.index(count), 0) for x in parts if count in x.shape)
    return np.hstack([x.reshape(count, -1) for x in grouped])


def axes_of(block: Array, scale: Array, which: Array) -> Array:
    """Directions that are each a standard deviation long, from a scaled Hessian among ``which``."""
    values, vectors = np.linalg.eigh(block)
    axes = np.zeros((len(which), len(values)))
    axes[which] = vectors / np.sqrt(np.maximum(values, 1e-12)) / scale[which]
    return axes
