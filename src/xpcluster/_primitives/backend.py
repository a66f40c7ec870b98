"""All the primitives, as the one class that a backend extends."""

from xpcluster._primitives.centers import Centers
from xpcluster._primitives.medoids import Swaps
from xpcluster._primitives.rounds import Rounds
from xpcluster._primitives.splitting import Splitting


class Backend(Centers, Rounds, Swaps, Splitting):
    """Portable primitives for any Array API library. A subclass changes their speed, not their meaning."""
