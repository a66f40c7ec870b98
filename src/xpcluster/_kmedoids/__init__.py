"""k-medoids: starts, swaps and the result."""

from xpcluster._kmedoids.fit import KMedoidsResult, kmedoids

__all__ = ["KMedoidsResult", "kmedoids"]
