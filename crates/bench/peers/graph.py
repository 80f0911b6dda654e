"""The random graph of `gcn`, in the forms that the peers need."""

import numpy as np
from numpy.typing import NDArray

WIDTHS = (64, 64, 64, 16)
_EDGES_FOR_A_NODE = 10

# Where each row starts, then each entry's column, then its value.
Csr = tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32]]


def edges(nodes: int) -> NDArray[np.int64]:
    """Returns the sources and the targets, [2, edges]. They are uniform, so some repeat."""
    return np.random.default_rng(1).integers(nodes, size=(2, _EDGES_FOR_A_NODE * nodes))


def matrices(nodes: int) -> tuple[Csr, Csr]:
    """Returns the matrix that takes the sources' rows to the targets, and its transpose."""
    sources, targets = edges(nodes)
    weights = (np.bincount(sources)[sources] * np.bincount(targets)[targets]) ** -0.5

    def compressed(rows: NDArray[np.int64], columns: NDArray[np.int64]) -> Csr:
        places, entry = np.unique(rows * nodes + columns, return_inverse=True)
        starts = np.searchsorted(places, nodes * np.arange(nodes + 1))
        values = np.bincount(entry, weights).astype(np.float32)
        return starts.astype(np.int32), (places % nodes).astype(np.int32), values

    return compressed(targets, sources), compressed(sources, targets)
