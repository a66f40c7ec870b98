"""What the algorithms are built from, and what a backend may override."""

from xpcluster._primitives.backend import Backend
from xpcluster._primitives.control import staged

__all__ = ["Backend", "staged"]
