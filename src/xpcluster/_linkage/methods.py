"""The one table of linkage methods."""

from dataclasses import dataclass, replace

from xpcluster._checks import check_real, choose
from xpcluster._primitives import formulas
from xpcluster._primitives.formulas import Formula

DEFAULT_BETA = -0.25


@dataclass(frozen=True)
class Method:
    """A linkage method.

    Attributes
    ----------
    formula
        Its Lance-Williams formula. None for single linkage, which is a spanning tree.
    squared
        The formula applies to squared distances.
    in_rounds
        All reciprocal nearest neighbours may merge at once: no merge brings a cluster closer to
        another, and the order of merges does not change a distance.
    rising
        Heights never fall toward the root.
    from_means
        Metrics for which sizes and means give its distances, so that it needs no matrix.
    """

    name: str
    formula: Formula | None
    squared: bool = False
    in_rounds: bool = True
    rising: bool = True
    from_means: tuple[str, ...] = ()
    beta: float = 0.0


_WEIGHTED = Method("weighted", formulas.weighted)
_WARD = Method("ward", formulas.ward, squared=True, from_means=("euclidean",))

METHODS = {
    "single": Method("single", None),
    "complete": Method("complete", formulas.complete),
    "average": Method("average", formulas.average, from_means=("sqeuclidean", "cosine", "correlation")),
    "weighted": _WEIGHTED,
    "mcquitty": _WEIGHTED,
    "ward": _WARD,
    "ward.D2": _WARD,
    "ward.D": Method("ward.D", formulas.ward, from_means=("sqeuclidean", "cosine", "correlation")),
    "centroid": Method("centroid", formulas.centroid, squared=True, in_rounds=False, rising=False),
    "median": Method("median", formulas.median, squared=True, in_rounds=False, rising=False),
    "flexible": Method("flexible", formulas.flexible, in_rounds=False),
}


def find_method(name: str, beta: float) -> Method:
    method, beta = choose("method", name, METHODS), check_real("beta", beta, -1, 1)
    if name == "flexible":
        return replace(method, beta=beta)
    if beta != DEFAULT_BETA:
        raise ValueError(
            f"beta={beta:g} has no effect on method={name!r}. Use method='flexible', or leave beta out."
        )
    return method
