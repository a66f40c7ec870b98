"""Results and estimators pickled by release 0.2.0 load whole, and work. pickles/write.py made them."""

import dataclasses
import json
import pickle
import pickletools
import pkgutil

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.base import clone

from pickles.write import FOLDER, inputs, plain

RELEASE, *_CASES = map(json.loads, (FOLDER / "answers.jsonl").read_text().splitlines())
CASES = {name: case for case in _CASES for name in case["files"]}
X, Y = (np.array(RELEASE["data"][name]) for name in "xy")

# Pickles find their classes by these private paths, which must therefore stay. The named tuples are
# rebuilt by position, so their fields must also keep their order, and a new one needs a default.
OUR_CLASSES = {
    "xpcluster._cluster.ClusterResult",
    "xpcluster._compare.Comparison",
    "xpcluster._gap.GapResult",
    "xpcluster._kmeans.fit.KMeansResult",
    "xpcluster._kmedoids.fit.KMedoidsResult",
    "xpcluster._mds.MDSResult",
    "xpcluster._pca.diagnostics.Importance",
    "xpcluster._pca.diagnostics.Individuals",
    "xpcluster._pca.diagnostics.Variables",
    "xpcluster._pca.fit.PCAResult",
    "xpcluster._primitives.records.Standardizer",
    "xpcluster._smacof.SmacofResult",
    "xpcluster._tree.Tree",
    "xpcluster.sklearn._agglomerative.AgglomerativeClustering",
    "xpcluster.sklearn._kmeans.KMeans",
    "xpcluster.sklearn._kmedoids.KMedoids",
    "xpcluster.sklearn._mds.ClassicalMDS",
    "xpcluster.sklearn._mds.MDS",
    "xpcluster.sklearn._metrics.Measure",
    "xpcluster.sklearn._pca.PCA",
}
# NumPy keeps these for the sake of old pickles. Nothing of scikit-learn or pandas is named.
NUMPY_NAMES = {
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy.dtype",
    "numpy.ndarray",
}


def content(name):
    return (FOLDER / f"{name}.pickle").read_bytes()


def load(name):
    return pickle.loads(content(name))


def assert_same(found, expected, where):
    """Floats may differ in their last digits, as processors round differently. All else is exact."""
    assert type(found) is type(expected), where
    if isinstance(expected, dict):
        assert list(found) == list(expected), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where}[{place}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9, nan_ok=True), where
    else:
        assert found == expected, where


def assert_answers(fit, case):
    names = {"fit": fit, **inputs(RELEASE["data"], case["call"], case["named"])}
    for question, expected in case["answers"].items():
        assert_same(plain(eval(question, names)), expected, question)


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_answers_as_it_did_in_its_release(name):
    fit = load(name)
    assert_answers(fit, CASES[name])
    assert_answers(pickle.loads(pickle.dumps(fit)), CASES[name])


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("sklearn")])
def test_a_result_has_every_field_of_its_class(name):
    """A field added since the release needs a default."""
    fit = load(name)
    fields = fit._fields if isinstance(fit, tuple) else [field.name for field in dataclasses.fields(fit)]
    assert [field for field in fields if not hasattr(fit, field)] == []


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("sklearn")])
def test_an_estimator_prints_clones_and_fits_again(name):
    estimator, case = load(name), CASES[name]
    assert repr(estimator).startswith(f"{type(estimator).__name__}(")
    assert clone(estimator).get_params() == estimator.get_params()
    names = inputs(RELEASE["data"], case["call"], case["named"])
    estimator.fit(names.get("distances", names["x"]))
    assert estimator.n_features_in_ == case["answers"]["fit.n_features_in_"]


def test_loaded_fits_agree_with_scipy_and_scikit_learn():
    tree, expected = load("linkage"), hierarchy.linkage(X, "ward")
    np.testing.assert_allclose(tree.to_scipy(), expected)
    np.testing.assert_allclose(tree.cophenetic(), hierarchy.cophenet(expected))
    assert np.array_equal(tree.cut(3), hierarchy.cut_tree(expected, 3)[:, 0])
    scores = decomposition.PCA(2).fit(X).transform(Y)
    for name in ("pca", "sklearn-pca"):
        np.testing.assert_allclose(load(name).transform(Y), scores)
    fit = load("kmeans")
    means = [X[fit.labels == label].mean(axis=0) for label in range(3)]
    assert np.array_equal(fit.predict(Y), cdist(Y, means).argmin(axis=1))


def test_every_public_class_of_the_release_has_a_pickle():
    assert len(RELEASE["classes"]) == 9 + 6  # Results and estimators.
    assert {path.stem for path in FOLDER.glob("*.pickle")} == set(CASES)
    pickled = {type(load(name)) for name in CASES}
    assert [name for name in RELEASE["classes"] if pkgutil.resolve_name(name) not in pickled] == []


def test_every_kind_of_fit_in_an_analysis_has_a_pickle_with_and_without_names():
    fits = [load(name).fit for name in CASES if name.startswith("cluster")]
    assert {(type(fit).__name__, fit.names is None) for fit in fits} == {
        (kind, bare) for kind in ("KMeansResult", "KMedoidsResult", "Tree") for bare in (True, False)
    }


def test_the_pickles_name_only_the_listed_classes():
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    for name in CASES:
        with (FOLDER / f"{name}.pickle").open("rb") as file:
            Recorder(file).load()
    assert named == OUR_CLASSES | NUMPY_NAMES


def test_the_pickles_hold_no_path_and_no_library_version():
    """scikit-learn warns on loading an estimator that records another of its versions."""
    texts = {text for name in CASES for _, text, _ in pickletools.genops(content(name)) if type(text) is str}
    assert [text for text in texts if "/" in text or "\\" in text or "version" in text] == []
