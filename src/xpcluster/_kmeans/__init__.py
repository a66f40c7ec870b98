"""k-means: seeding, Lloyd's iterations and the result."""

from xpcluster._kmeans.fit import KMeansResult, kmeans

__all__ = ["KMeansResult", "kmeans"]
