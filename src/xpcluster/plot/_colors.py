"""The colour of each cluster, and the few neutral colours."""

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from xpcluster._runtime.arguments import check_count

INK = "#333333"
GREY = "#777777"
FAINT = "#cccccc"

# Six of Okabe and Ito's colours, three of Paul Tol's and a brown. Their yellow is too pale for text.
_HUES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933")
_BASE = np.array([to_rgb(hue) for hue in (*_HUES, "#553311")])
_PALETTE = [to_hex(rgb) for rgb in (*_BASE, *(0.6 * _BASE), *(0.6 * _BASE + 0.4))]


def color_of(cluster: int) -> str:
    """Negative numbers stand for no cluster."""
    return GREY if cluster < 0 else _PALETTE[cluster % len(_PALETTE)]


def cluster_colors(n: int) -> list[str]:
    """Return the colours that clusters 0 to ``n - 1`` have in every picture.

    Parameters
    ----------
    n : int
        The number of clusters. A cluster's colour does not depend on it.

    Returns
    -------
    list of str
        Hex colours: ten hues chosen for colour-blind readers, then darker, then lighter, then repeated.
    """
    return [color_of(cluster) for cluster in range(check_count("n", n, 0))]
