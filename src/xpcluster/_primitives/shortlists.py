"""The few nearest candidates of each cluster, kept between rounds so that most searches are lookups.

A merge of reciprocal neighbours brings no cluster nearer than both of its parts were. So a cluster that
holds none of a list's members stays beyond that list's bound.
"""

from dataclasses import dataclass
from typing import Self

from xpcluster._primitives import search
from xpcluster._primitives.distances import Distances
from xpcluster._primitives.records import Pairs, Points, Shortlist
from xpcluster._system.typing import Array


@dataclass
class Shortlists:
    """A `Shortlist` for each slot. It changes in place, so it is not for backends that trace."""

    index: Array
    beyond: Array
    owner: Array
    """The live slot that holds each slot's cluster now."""

    @classmethod
    def empty(cls, backend: Distances, points: Points) -> Self:
        n_slots = points.groups.shape[0]
        index = backend.full((n_slots, backend.shortlist_length), 0, backend.index)
        return cls(index, backend.xp.zeros_like(points.spread), backend.arange(n_slots))

    @property
    def known(self) -> Array:
        """Which slots have a list that says anything."""
        return self.beyond > 0

    def of(self, backend: Distances, rows: Array) -> Shortlist:
        return Shortlist(self.owner[backend.xp.take(self.index, rows, axis=0)], self.beyond[rows])

    def record(self, backend: Distances, rows: Array, listed: Shortlist) -> None:
        self.index = backend.put(self.index, rows, listed.index)
        self.beyond = backend.put(self.beyond, rows, listed.beyond)

    def merge(self, backend: Distances, merged: Points, merges: Pairs) -> None:
        """Give each merged cluster the best of the lists of its parts."""
        xp, (keep, gone, _), length = backend.xp, merges, self.index.shape[1]
        owner = backend.put(self.owner, gone, keep)
        self.owner = owner[owner]
        first, second = self.of(backend, keep), self.of(backend, gone)
        both = xp.sort(xp.concat([first.index, second.index], axis=1), axis=1)
        # A repeat gives way to the cluster itself, which scores inf.
        repeated = both == xp.concat([both[:, :1] - 1, both[:, :-1]], axis=1)
        both = xp.where(repeated, keep[:, None], both)
        scores = search.listed_scores(backend, merged, keep, merged, both)
        rows, order = backend.arange(keep.shape[0])[:, None], xp.argsort(scores, axis=1)
        beyond = xp.minimum(xp.minimum(first.beyond, second.beyond), scores[rows[:, 0], order[:, length]])
        self.record(backend, keep, Shortlist(both[rows, order[:, :length]], beyond))

    def shrink(self, backend: Distances, kept: Array, renumbered: Array) -> Self:
        index, beyond = self.of(backend, kept)
        return type(self)(renumbered[index], beyond, backend.arange(kept.shape[0]))
