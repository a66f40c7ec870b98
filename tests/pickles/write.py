"""Pickle every result and estimator of release 0.2.0, and record what each of them answered.

    git worktree add ../released 6527d1b
    PYTHONPATH=../released/src:../released/backends python tests/pickles/write.py

The files stand for what users have saved: if tests/project/test_pickles.py fails, mend the code, not them.
"""

import dataclasses
import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import xpcluster as xc
import xpcluster.sklearn as xs

COMMIT = "6527d1b"
FOLDER = Path(__file__).parent / "0.2.0"

# Each is fitted twice: with `x` as an array, and as a data frame with row and column names.
FITS = {
    "kmeans": "xc.kmeans(x, 3)",
    "kmedoids": "xc.kmedoids(x, 3, metric='minkowski', p=3)",
    "linkage": "xc.linkage(x)",
    "pca": "xc.pca(x, 2)",
    "mds": "xc.mds(x)",
    "smacof": "xc.smacof(x)",
    "gap": "xc.gap_statistic(x, 4, n_refs=5)",
    "cluster-ward": "xc.cluster(x, max_clusters=4)",
    "cluster-kmeans": "xc.cluster(x, 3, method='kmeans', scale=True)",
    "cluster-kmedoids": "xc.cluster(x, 3, method='kmedoids', metric='manhattan')",
    "KMeans": "xs.KMeans(3, random_state=0).fit(x)",
    "KMedoids": "xs.KMedoids(3, random_state=0).fit(x)",
    "AgglomerativeClustering": "xs.AgglomerativeClustering(3, compute_distances=True).fit(x)",
    "PCA": "xs.PCA(2).fit(x)",
    "ClassicalMDS": "xs.ClassicalMDS().fit(x)",
    "MDS": "xs.MDS(random_state=0).fit(x)",
}
# Options that change what a fit holds.
VARIANTS = {
    "kmeans-cosine": "xc.kmeans(x, 3, metric='cosine')",
    "kmeans-float32": "xc.kmeans(x.astype('float32'), 3)",
    "kmedoids-precomputed": "xc.kmedoids(distances, 3, metric='precomputed')",
    "linkage-minkowski": "xc.linkage(x, 'average', metric='minkowski', p=3)",
    "from-scipy": "xc.Tree.from_scipy(xc.linkage(x, 'single').to_scipy())",
    "pca-whitened": "xc.pca(x, scale=True, whiten=True)",
    "pca-uncentered": "xc.pca(x, 2, center=False)",
    "pca-summary": "xc.pca(x).summary()",
    "mds-manhattan": "xc.mds(x, metric='manhattan')",
    "compare": "xc.compare([0, 0, 1, 1, 2, 2], [5, 5, 7, 7, 7, 9])",
    "compare-text": "xc.compare([0, 0, 1, 1, 2, 2], list('aabbbc'))",
    "cluster-diana": "xc.cluster(x, 3, method='diana')",
    "cluster-middle-out": "xc.cluster(x, 3, method='middle-out')",
    "cluster-precomputed": "xc.cluster(distances, 3, method='average', metric='precomputed')",
    "cluster-one": "xc.cluster(x, 1)",
    "KMedoids-precomputed": "xs.KMedoids(3, metric='precomputed', method='pam').fit(distances)",
    "KMedoids-mahalanobis": "xs.KMedoids(3, metric='mahalanobis', random_state=0).fit(x)",
    "AgglomerativeClustering-threshold": "xs.AgglomerativeClustering(None, distance_threshold=6).fit(x)",
    "PCA-whitened": "xs.PCA(0.9, whiten=True).fit(x)",
    "ClassicalMDS-minkowski": "xs.ClassicalMDS(metric='minkowski', metric_params={'p': 3}).fit(x)",
    "MDS-precomputed": "xs.MDS(metric='precomputed', init='classical_mds').fit(distances)",
}
# These keep what they compute on first use, so they are also pickled after answering.
CACHING = ["linkage", "pca", "mds", "mds-manhattan", "ClassicalMDS"]

# Beyond its fields. `y` is new rows, or their distances to the fitted ones.
USES = {
    "KMeansResult": ["predict(y)"],
    "KMedoidsResult": ["predict(y)"],
    "Tree": [
        *("n_leaves", "order", "coefficient", "cut(3)", "cut([2, 4])", "cut(height=3.0)", "cophenetic()"),
        *("cophenetic_correlation(x, metric='euclidean')", "to_scipy()", "to_newick()"),
    ],
    "PCAResult": [
        *("explained_variance", "center", "scale", "summary()", "variables", "individuals"),
        *("transform(y)", "inverse_transform(fit.scores[:3])"),
    ],
    "MDSResult": ["spectrum", "gof"],
    "KMeans": ["predict(y)", "transform(y)", "score(y)", "get_feature_names_out()"],
    "KMedoids": ["predict(y)", "transform(y)", "get_feature_names_out()"],
    "PCA": [
        *("transform(y)", "inverse_transform(fit.transform(y))", "get_covariance()", "get_precision()"),
        *("score_samples(y)", "score(y)", "get_feature_names_out()"),
    ],
    "ClassicalMDS": ["dissimilarity_matrix_", "get_feature_names_out()"],
    "MDS": ["dissimilarity_matrix_", "get_feature_names_out()"],
}


def make_data():
    rng = np.random.default_rng(0)
    centers = np.array([[8.0, 1, 0], [0, 6, 1], [1, 0, 4]])
    rows = np.round(np.tile(centers, (4, 1)) + rng.normal(scale=0.6, size=(12, 3)), 3)
    return {"x": rows[:9].tolist(), "y": rows[9:].tolist()}


def inputs(data, call, named):
    """The names that calls and questions use."""
    x, y = np.array(data["x"]), np.array(data["y"])
    if "precomputed" in call:
        return {"x": x, "y": cdist(y, x), "distances": cdist(x, x)}
    if named:
        columns = ["width", "depth", "höhe"]
        x = pd.DataFrame(x, index=[f"row {i}" for i in range(len(x))], columns=columns)
        y = pd.DataFrame(y, columns=columns)
    return {"x": x, "y": y}


def plain(value):
    """As JSON holds it, so that the answers depend on no library's version."""
    if isinstance(value, pd.DataFrame):
        table = value.reset_index()
        return {name: plain(table[name].tolist()) for name in table}
    if isinstance(value, np.ndarray | np.generic):
        return {value.dtype.name: plain(value.tolist())}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return float(f"{value:.12g}") if isinstance(value, float) else value


def questions(fit, name="fit"):
    """Expressions that read every public part of `fit`."""
    if dataclasses.is_dataclass(fit):
        fields = [field.name for field in dataclasses.fields(fit) if not field.name.startswith("_")]
        uses = [f"to_frame({table!r}, library='pandas')" for table in fit._sheets()]
    elif isinstance(fit, tuple):
        fields, uses = fit._fields, []
    else:
        fields, uses = [field for field in vars(fit) if not field.startswith("_")], []
    yield f"type({name}).__name__"
    if not hasattr(fit, "get_params"):  # scikit-learn prints the estimators.
        yield f"str({name})"
    for part in [*fields, *uses, *USES.get(type(fit).__name__, [])]:
        if part in fields and dataclasses.is_dataclass(getattr(fit, part)):
            yield from questions(getattr(fit, part), f"{name}.{part}")
        else:
            yield f"{name}.{part}"


def write_case(name, call, named, data):
    names = inputs(data, call, named)
    fit = eval(call, {"xc": xc, "xs": xs, **names})
    # File systems may ignore case, and "pca" and "PCA" would then be one file.
    stem = ("sklearn-" if call.startswith("xs.") else "") + name.lower() + ("-named" if named else "")
    saved = {stem: pickle.dumps(fit, protocol=4)}
    answers = {question: plain(eval(question, {"fit": fit, **names})) for question in list(questions(fit))}
    if name in CACHING and not named:
        saved[f"{stem}-used"] = pickle.dumps(fit, protocol=4)
    for stem, content in saved.items():
        (FOLDER / f"{stem}.pickle").write_bytes(content)
    return {"files": list(saved), "call": call, "named": named, "answers": answers}


def main():
    git = ["git", "-C", str(Path(xc.__file__).parent), "describe", "--always", "--dirty", "--exclude=*"]
    found = subprocess.run(git, capture_output=True, text=True, check=False).stdout.strip()
    if not found.startswith(COMMIT) or found.endswith("dirty"):
        sys.exit(f"xpcluster must come from a clean checkout of {COMMIT}, not {xc.__file__}. Set PYTHONPATH.")
    FOLDER.mkdir(exist_ok=True)
    data = make_data()
    classes = [
        f"{module.__name__}.{name}"
        for module in (xc, xs)
        for name in module.__all__
        if inspect.isclass(getattr(module, name))
    ]
    cases = [write_case(name, call, named, data) for name, call in FITS.items() for named in (False, True)]
    cases += [write_case(name, call, False, data) for name, call in VARIANTS.items()]
    lines = [{"commit": COMMIT, "classes": classes, "data": data}, *cases]
    (FOLDER / "answers.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
