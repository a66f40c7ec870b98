"""Exact, fast clustering and projection on NumPy, CuPy and JAX."""

from xpcluster._cluster import ClusterResult, cluster
from xpcluster._compare import Comparison, compare
from xpcluster._diana import diana
from xpcluster._distances import pairwise_distances, pdist
from xpcluster._gap import GapResult, gap_statistic
from xpcluster._kmeans import KMeansResult, kmeans
from xpcluster._kmedoids import KMedoidsResult, kmedoids
from xpcluster._linkage import linkage
from xpcluster._mds import MDSResult, mds
from xpcluster._middle_out import middle_out
from xpcluster._pca import PCAResult, pca
from xpcluster._runtime.dispatch import asarray, show_backends
from xpcluster._scale import scale
from xpcluster._self_check import BackendCheck, check_backends
from xpcluster._silhouette import silhouette
from xpcluster._smacof import SmacofResult, smacof
from xpcluster._system.budget import memory_budget
from xpcluster._tree import Tree

__version__ = "0.2.0"

__all__ = [
    "BackendCheck",
    "ClusterResult",
    "Comparison",
    "GapResult",
    "KMeansResult",
    "KMedoidsResult",
    "MDSResult",
    "PCAResult",
    "SmacofResult",
    "Tree",
    "asarray",
    "check_backends",
    "cluster",
    "compare",
    "diana",
    "gap_statistic",
    "kmeans",
    "kmedoids",
    "linkage",
    "mds",
    "memory_budget",
    "middle_out",
    "pairwise_distances",
    "pca",
    "pdist",
    "scale",
    "show_backends",
    "silhouette",
    "smacof",
]
