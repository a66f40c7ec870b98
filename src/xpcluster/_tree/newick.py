"""Write a tree as Newick text."""

import re
from collections.abc import Iterable

import numpy as np

# An underscore is quoted too, as readers turn a bare one into a space.
_PLAIN_NAME = re.compile(r"[^\s()\[\]{}':;,_\"=\\]+")


def _quoted(name: object) -> str:
    text = str(name)
    return text if _PLAIN_NAME.fullmatch(text) else "'" + text.replace("'", "''") + "'"


def write_newick(merges: np.ndarray, heights: np.ndarray, names: Iterable[object]) -> str:
    leaves = [_quoted(name) for name in names]
    n_leaves = len(leaves)
    node_heights = np.concatenate([np.zeros(n_leaves, heights.dtype), heights])
    children, lengths = merges.tolist(), (heights[:, None] - node_heights[merges]).astype(str).tolist()
    text: list[str] = []
    pending: list[int | str] = [";", 2 * n_leaves - 2]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            text.append(item)
        elif item < n_leaves:
            text.append(leaves[item])
        else:
            (left, right), (to_left, to_right) = children[item - n_leaves], lengths[item - n_leaves]
            pending += (f":{to_right})", right, f":{to_left},", left, "(")
    return "".join(text)
