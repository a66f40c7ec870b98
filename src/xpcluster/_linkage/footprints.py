"""The memory that each kind of tree needs, and so which to offer when another cannot fit."""

from xpcluster._data.observations import Observations
from xpcluster._primitives import Backend
from xpcluster._system.budget import block_budget


def exact_tree_bytes(n_rows: int, n_columns: int, itemsize: int, means: bool) -> float:
    """The measured peak of a tree that needs no matrix: from `means`, or else by single linkage."""
    # A value is held as a copy, a float32 sketch and an offset from its mean, then half as much again.
    values = 1.5 * n_rows * n_columns * (itemsize * (1 + means) + 4)
    return 400 * n_rows + values + min(values, block_budget())


def middle_out_bytes(
    n_rows: int, n_columns: int, itemsize: int, leaf_size: int = 2048, streamed: bool = False
) -> float:
    """The tree, and the larger of a split's copies and a leaf's exact tree."""
    leaf = exact_tree_bytes(min(leaf_size, n_rows), n_columns, itemsize, means=True)
    return 200 * n_rows + max(0 if streamed else 2 * n_rows * n_columns * itemsize, leaf)


def other_trees(backend: Backend, data: Observations) -> dict[str, float]:
    """The trees of these observations that need no matrix, and the bytes that each does need."""
    if data.coordinates is None:
        return {}
    n_rows, n_columns = data.coordinates.rows.shape
    if n_rows <= 2 * n_columns:  # With so many columns, every linkage takes the matrix.
        return {}
    size = (n_rows, n_columns, backend.itemsize(data.dtype))
    means = "'ward' with metric='euclidean', or 'average' with 'cosine', 'correlation' or 'sqeuclidean'"
    return {
        "linkage with method='single'": exact_tree_bytes(*size, means=False),
        means: exact_tree_bytes(*size, means=True),
        "middle_out": middle_out_bytes(*size),
    }
