"""What a user's type checker must see in an installed xpcluster. Only mypy --strict reads this."""

from typing import assert_type

import xpcluster as xc

x = [[0.0], [1.0], [5.0]]
assert_type(xc.kmeans(x, 2), xc.KMeansResult)
assert_type(xc.linkage(x).to_newick(), str)
assert_type(xc.cluster(x).gap, xc.GapResult | None)
assert_type(xc.pca(x).names, tuple[str, ...] | None)
xc.pca(x).variables.cos2  # noqa: B018

# An ignore that is not needed is an error, so each of these mistakes must be caught.
xc.kmeans(x, "2")  # type: ignore[arg-type]
xc.linkage(x, metrik="cosine")  # type: ignore[call-arg]
xc.pca(x).transform(x, bakend="cupy")  # type: ignore[call-arg]
xc.mds(x).labels  # type: ignore[attr-defined]  # noqa: B018
