"""Pictures of results, drawn with Matplotlib.

Every function takes results from any backend, changes no global setting and returns its axes. Its `ax`
may be the axes to draw in, an empty figure to size and fill, or None for a new pyplot figure that fits.
"""

try:
    import matplotlib  # noqa: F401
    import textalloc  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"xpcluster.plot needs matplotlib and textalloc, which did not import ({error}). "
        'In a clone of xpcluster, run: pip install ".[plot]"'
    ) from error

from xpcluster.plot._choosing_k import elbow, gap, silhouette
from xpcluster.plot._clusters import clusters
from xpcluster.plot._colors import cluster_colors
from xpcluster.plot._dendrogram import dendrogram
from xpcluster.plot._heatmap import heatmap
from xpcluster.plot._pca import biplot, correlation_circle, individuals, loadings, scree

__all__ = [
    "biplot",
    "cluster_colors",
    "clusters",
    "correlation_circle",
    "dendrogram",
    "elbow",
    "gap",
    "heatmap",
    "individuals",
    "loadings",
    "scree",
    "silhouette",
]
