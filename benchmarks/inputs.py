"""Seeded data for the benchmarks."""

import functools
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from sklearn import datasets


@functools.lru_cache(maxsize=2)
def make(kind, n_rows, n_columns, dtype="float32"):
    """A "mixture" like real embeddings, "uniform" noise, or "separated" groups."""
    rng = np.random.default_rng(0)
    if kind == "uniform":
        return rng.random((n_rows, n_columns), dtype=dtype)
    centers = rng.standard_normal((100, n_columns), dtype=dtype) * (10 if kind == "separated" else 1)
    groups = rng.choice(100, n_rows, p=rng.dirichlet(np.full(100, 2.0)))
    x = rng.standard_normal((n_rows, n_columns), dtype=dtype) + centers[groups]
    if kind == "separated":
        return x
    rotation = np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    return x @ (np.arange(1, n_columns + 1)[:, None] ** -0.5 * rotation).astype(dtype)


def mixture(n_rows, n_columns, dtype="float32"):
    return make("mixture", n_rows, n_columns, dtype)


@functools.cache
def real(name):
    """scikit-learn's "digits", the "pixels" of its photograph, or embedded "sentences" of Python's help."""
    if name == "digits":
        return datasets.load_digits().data
    if name == "pixels":
        pytest.importorskip("PIL")
        return datasets.load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32)
    saved = Path(tempfile.gettempdir(), "xpcluster-sentence-embeddings.npy")
    if not saved.exists():
        library = pytest.importorskip("sentence_transformers")
        text = " ".join(" ".join(topics.values()).split())
        sentences = sorted({sentence for sentence in text.split(". ") if 20 < len(sentence) < 400})
        np.save(
            saved, library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(sentences)
        )
    return np.load(saved)


def load(spec):
    """Data from a line such as "uniform 5000 x 16 float64 fortran", or "digits"."""
    kind, *words = spec.split()
    if kind in ("digits", "pixels", "sentences"):
        x = real(kind)
        return x[:: len(x) // int(words[0])][: int(words[0])].copy() if words else x
    x = make(kind, int(words[0]), int(words[2]), "float64" if "float64" in words else "float32")
    if "read-only" in words:
        x = x.view()
        x.flags.writeable = False
    return (
        np.asfortranarray(x)
        if "fortran" in words
        else np.repeat(x, 2, axis=1)[:, ::2]
        if "strided" in words
        else x
    )
