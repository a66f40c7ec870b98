"""Tables that describe a PCA. Each has a column for each component."""

from typing import NamedTuple

from xpcluster._results.frames import numbered
from xpcluster._results.printing import grid
from xpcluster._system.typing import Array


class Importance(NamedTuple):
    """R's ``summary`` of a PCA: for each component, its `sdev` and its share of the variance."""

    sdev: Array
    proportion: Array
    cumulative: Array

    def __repr__(self) -> str:
        rows = ["Standard deviation", "Proportion of Variance", "Cumulative Proportion"]
        return grid("Importance of components", rows, numbered("PC", self.sdev.shape[0]), list(self))


class Variables(NamedTuple):
    """For each column: coordinates, squared correlations, percent of each axis, and correlations."""

    coord: Array
    cos2: Array
    contrib: Array
    cor: Array

    def __repr__(self) -> str:
        return _coordinates("Variables (coord; also cor, cos2, contrib)", self.coord)


class Individuals(NamedTuple):
    """For each row: coordinates, the share of its squared length on each axis, and percent of each axis."""

    coord: Array
    cos2: Array
    contrib: Array

    def __repr__(self) -> str:
        return _coordinates("Individuals (coord; also cos2, contrib)", self.coord)


def _coordinates(title: str, coord: Array) -> str:
    return grid(title, range(coord.shape[0]), numbered("PC", coord.shape[1]), coord)
