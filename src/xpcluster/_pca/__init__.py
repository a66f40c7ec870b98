"""Principal component analysis: the solvers, the result and its diagnostics."""

from xpcluster._pca.fit import PCAResult, pca

__all__ = ["PCAResult", "pca"]
