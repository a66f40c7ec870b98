"""All the primitives, as the one class that a backend extends."""

from xpcluster._primitives.centers import Centers
from xpcluster._primitives.merging import Merging


class Backend(Centers, Merging):
    """Portable primitives for any Array API library. A subclass changes their speed, not their meaning."""
