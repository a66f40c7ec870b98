"""Why each outside test that does not pass is a deliberate difference, or not applicable."""

from typing import NamedTuple

# The versions whose tests these rows describe.
VERSIONS = {"scipy": "1.17", "scikit-learn": "1.9"}
DIFFERENT, NOT_APPLICABLE = "different", "not applicable"


class Row(NamedTuple):
    """`test` and `error` are patterns for a test's name and its failure. With no `error` it is not run.

    The first row that fits counts. The `reason` for a difference is a quote from docs/migration.md.
    """

    verdict: str
    reason: str
    test: str = ""
    error: str = ""


_OTHER_METRICS = (
    "braycurtis|dice|jensenshannon|mahalanobis|rogerstanimoto|russellrao|seuclidean|sokalsneath|yule"
)

# fmt: off
ROWS = [
    # What we do not claim.
    Row(NOT_APPLICABLE, "Metrics that we lack", f"test_distance::.*({_OTHER_METRICS}|gh_17703|gh_23109)"),
    Row(NOT_APPLICABLE, "Column weights in a metric",
        "non_negative_weights|test_bad_p|immutable_input|with_w$|TestChebyshev.*weight"),
    Row(NOT_APPLICABLE, "Uncentered correlation", "test_cosine_output_dtype"),
    Row(NOT_APPLICABLE, "pdist(out=...)", "test_pdist_out"),
    Row(NOT_APPLICABLE, "Optimal leaf order", "test_optimal_leaf_ordering"),
    Row(NOT_APPLICABLE, "Cuts by other criteria", "test_fcluster.*(inconsistent|monocrit)"),
    Row(NOT_APPLICABLE, "MiniBatchKMeans", "MiniBatch|minibatch"),
    Row(NOT_APPLICABLE, "Sparse input", "test_pca_sparse|test_sparse_pca"),
    Row(NOT_APPLICABLE, "Sparse input", error="Sparse data was passed|is sparse, which is not supported"),
    Row(NOT_APPLICABLE, "connectivity", error="connectivity is not supported"),
    Row(NOT_APPLICABLE, "A callable metric or init", error="A callable (metric|init) is not supported"),
    Row(NOT_APPLICABLE, "n_components='mle'", error="'mle' is not supported"),
    Row(NOT_APPLICABLE, "Non-metric MDS", error="Non-metric MDS .* is not supported"),
    Row(NOT_APPLICABLE, "ward_tree's own warning about n_clusters", "test_unstructured_linkage_tree"),
    Row(NOT_APPLICABLE, "Their private attributes",
        error="no attribute '(_init_centroids|_n_init|_fit_svd_solver)'"),
    Row(NOT_APPLICABLE, "Their private functions, mocked", "test_normalized_stress_auto"),

    # What we do otherwise.
    Row(DIFFERENT, "Messages are worded differently",
        "test_gh_22183|test_wrong_params|test_warning_n_init_precomputed_centers"
        "|test_relocating_with_duplicates|less_centers_than_unique_points|test_zero_cosine_linkage_tree"
        "|test_invalid_shape_precomputed|test_pca_validation"
        "|test_classical_mds_wrong_inputs|test_correct_labelsize|score_integer_precomputed|test_euclideans",
        "^Other wording"),
    Row(DIFFERENT, "Every method takes every metric", "test_euclidean_linkage_value_error", "DID NOT RAISE"),
    Row(DIFFERENT, "A `UserWarning`, not a `ClusterWarning`", "linkage_warning", "looks like a distance"),
    Row(DIFFERENT, "Groups are numbered from 0 by first appearance",
        "test_leaders_single|maxclust_gh_12651", "Mismatched elements: 3 / "),
    Row(DIFFERENT, "Integers are accepted", "test_is_valid_linkage_int_type", "ACTUAL: array.True"),
    Row(DIFFERENT, "Text and complex numbers are refused",
        "test_hamming_string_array|test_sqeuclidean_dtypes", "must hold real numbers"),
    Row(DIFFERENT, "A `ValueError`, not a `TypeError`", "test_Xdist_deprecated_args", "p=1 has no effect"),
    Row(DIFFERENT, "It need not be contiguous", "test_cdist_out", "DID NOT RAISE"),
    Row(DIFFERENT, "An empty cluster takes its rows one iteration later",
        "test_kmeans_relocated_clusters", "assert 4 == 3"),
    Row(DIFFERENT, "A progress bar, if tqdm is installed", "test_kmeans_verbose", "Initialization complete"),
    Row(DIFFERENT, "No warnings or limits that come from a solver",
        "elkan_1_cluster|test_pca_validation.(arpack|randomized)|dist_threshold_invalid_parameters",
        "DID NOT (WARN|RAISE)"),
    Row(DIFFERENT, "with no `FutureWarning`", "test_future_warning_init_and_metric", "DID NOT WARN"),
    Row(DIFFERENT, "What rounding leaves on the diagonal counts as 0",
        "test_silhouette_nonzero_diag", "DID NOT RAISE"),
]
# fmt: on
