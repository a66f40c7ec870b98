"""Agglomerative clustering: the methods, where their distances live, and the three drivers."""

from xpcluster._linkage.fit import linkage
from xpcluster._linkage.methods import METHODS

__all__ = ["METHODS", "linkage"]
