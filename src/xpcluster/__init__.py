"""Exact, fast clustering and projection on NumPy, CuPy and JAX."""

from xpcluster._dispatch import asarray, show_backends
from xpcluster._distances import pairwise_distances, pdist
from xpcluster._kmeans import KMeansResult, kmeans
from xpcluster._linkage import linkage
from xpcluster._mds import MDSResult, mds
from xpcluster._memory import memory_budget
from xpcluster._pca import PCAResult, pca
from xpcluster._scale import scale
from xpcluster._tree import Tree

__version__ = "0.1.0"

__all__ = [
    "KMeansResult",
    "MDSResult",
    "PCAResult",
    "Tree",
    "asarray",
    "kmeans",
    "linkage",
    "mds",
    "memory_budget",
    "pairwise_distances",
    "pca",
    "pdist",
    "scale",
    "show_backends",
]
