"""Each term's share: the covariance of its part of the predictions with the whole.

For a linear model that is its block of the hat matrix's trace, mgcv's ``edf`` (Wood 2017).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.readers import Reader
from pp_bvd.scoring.block import Block

_RIDGE = 1e-10


@dataclass(frozen=True)
class Terms:
    """``values`` turns what the readers give into pieces, each (*core, rows, 1, draws)."""

    # The term that each piece belongs to.
    owners: Sequence[str]
    readers: Sequence[Reader]
    values: Callable[..., Sequence[Array]]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.owners))

    def __getstate__(self) -> dict[str, object]:
        # A worker is sent its own rows of the readers, and needs no others.
        return self.__dict__ | {"readers": ()}

    def shares(self, block: Block, loadings: Array, basis: Array) -> list[Array]:
        """A matrix over the basis for each term. ``loadings`` are (rows, directions, basis)."""
        pieces, owners, shape = [], [], (block.n_rows, basis.shape[1])
        for owner, value in zip(self.owners, self.values(*block.extra), strict=True):
            for entry in value.reshape(-1, *value.shape[-3:])[:, :, 0]:
                wide = np.broadcast_to(entry, (len(entry), len(basis)))
                pieces.append(np.broadcast_to(wide @ basis, shape))
                owners.append(owner)
        parts = np.nan_to_num(np.stack(pieces, 1), posinf=0, neginf=0)
        sizes = np.linalg.norm(parts, axis=2, keepdims=True)
        parts /= np.where(sizes > 0, sizes, 1)
        # A regression for each row finds how each piece enters, whatever the link or the family.
        gram = parts @ parts.mT + _RIDGE * np.eye(len(owners))
        effects = np.linalg.solve(gram, parts @ loadings.mT) @ loadings
        shares = dict.fromkeys(self.owners, np.zeros((shape[1], shape[1])))
        for k, owner in enumerate(owners):
            shares[owner] = shares[owner] + effects[:, k].T @ parts[:, k]
        return list(shares.values())
