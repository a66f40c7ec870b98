"""`Backend.join_edges` by union-find, in scalar Python that also compiles under numba."""

import numpy as np


def join_edges(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n_rows = first.shape[0] + 1
    parents = np.arange(2 * n_rows - 1)
    sizes = np.ones(2 * n_rows - 1, np.intp)
    merges = np.empty((n_rows - 1, 2), np.intp)
    for time in range(n_rows - 1):
        a, b = np.intp(first[time]), np.intp(second[time])
        while parents[a] != a:
            parents[a] = parents[parents[a]]
            a = parents[a]
        while parents[b] != b:
            parents[b] = parents[parents[b]]
            b = parents[b]
        parents[a] = parents[b] = n_rows + time
        merges[time, 0], merges[time, 1] = min(a, b), max(a, b)
        sizes[n_rows + time] = sizes[a] + sizes[b]
    return merges, sizes[n_rows:]
