"""The one table of linkage methods."""

from dataclasses import dataclass, replace

from xpcluster._primitives import formulas
from xpcluster._primitives.formulas import Formula, Means, Rule
from xpcluster._runtime.arguments import check_real, choose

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
    same_for_copies
        A cluster of equal rows is as far from all others as one of those rows is.
    means, from_means
        How it merges means, and the metrics for which those give its distances with no matrix.
    """

    name: str
    formula: Formula | None
    squared: bool = False
    in_rounds: bool = True
    rising: bool = True
    same_for_copies: bool = True
    means: Means | None = None
    from_means: tuple[str, ...] = ()
    beta: float = 0.0

    @property
    def rule(self) -> Rule:
        assert self.formula is not None
        return Rule(self.formula, self.means, self.beta, self.rising)


_OF_SQUARES = ("sqeuclidean", "cosine", "correlation")
# Ward's is |a - b|^2 / (1 / 2 na + 1 / 2 nb). The average is |a - b|^2 plus the two variances.
_WARD_MEANS = Means(formulas.share_by_size, formulas.no_spread, formulas.half_over_size)
_AVERAGE_MEANS = Means(formulas.share_by_size, formulas.pooled_variance, formulas.one_half)


def _of_centers(name: str, formula: Formula, share: Formula) -> Method:
    means = Means(share, formulas.no_spread, formulas.one_half)
    return Method(
        name, formula, squared=True, in_rounds=False, rising=False, means=means, from_means=("euclidean",)
    )


_WEIGHTED = Method("weighted", formulas.weighted)
_WARD_D = Method("ward.D", formulas.ward, same_for_copies=False, means=_WARD_MEANS, from_means=_OF_SQUARES)
_WARD = replace(_WARD_D, name="ward", squared=True, from_means=("euclidean",))

METHODS = {
    "single": Method("single", None),
    "complete": Method("complete", formulas.complete),
    "average": Method("average", formulas.average, means=_AVERAGE_MEANS, from_means=_OF_SQUARES),
    "weighted": _WEIGHTED,
    "mcquitty": _WEIGHTED,
    "ward": _WARD,
    "ward.D2": _WARD,
    "ward.D": _WARD_D,
    "centroid": _of_centers("centroid", formulas.centroid, formulas.share_by_size),
    "median": _of_centers("median", formulas.median, formulas.one_half),
    "flexible": Method("flexible", formulas.flexible, in_rounds=False, same_for_copies=False),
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
