"""scikit-learn estimators over xpcluster's functions. Changing the import is the whole migration."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        'xpcluster.sklearn needs scikit-learn. In a clone of xpcluster, run: pip install ".[sklearn]"'
    ) from error

from xpcluster.sklearn._agglomerative import AgglomerativeClustering
from xpcluster.sklearn._kmeans import KMeans
from xpcluster.sklearn._kmedoids import KMedoids
from xpcluster.sklearn._mds import MDS, ClassicalMDS
from xpcluster.sklearn._pca import PCA

__all__ = ["MDS", "PCA", "AgglomerativeClustering", "ClassicalMDS", "KMeans", "KMedoids"]
