"""Redraw the gallery. From the root of a clone: python docs/gallery/make.py"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image

import xpcluster as xc
from xpcluster import plot

DOCS = Path(__file__).resolve().parents[1]


def run_examples():
    shutil.copytree(DOCS / "data", "docs/data")
    for code in re.findall(r"```python\n(.*?)```", (DOCS / "examples.md").read_text(encoding="utf-8"), re.S):
        exec(code, {})
        plt.close("all")


def draw_the_rest():
    wines = pd.read_csv(DOCS / "data" / "wine.csv", index_col="wine")
    cultivar = wines.pop("cultivar")
    result, pca = xc.cluster(wines, 3, scale=True), xc.pca(wines, scale=True)
    rng = np.random.default_rng(0)
    many = rng.normal(size=(5000, 8)) + rng.normal(size=(6, 8))[rng.integers(6, size=5000)]
    pictures = {
        "columns": plot.clusters(
            result, wines, columns=["proline", "color_intensity"], axis_scale="log", outline="ellipse"
        ),
        "individuals": plot.individuals(pca, labels=cultivar),
        "loadings": plot.loadings(pca),
        "scree": plot.scree(pca),
        "elbow": plot.elbow([xc.kmeans(xc.scale(wines), k) for k in range(1, 9)]),
        "folded": plot.dendrogram(xc.linkage(many), 6),
    }
    for name, ax in pictures.items():
        ax.figure.savefig(f"{name}.png")

    half, known = wines.iloc[::2], cultivar.iloc[::2]
    letters = known.map({"class_0": "A", "class_1": "B", "class_2": "C"})
    names = [f"{wine.removeprefix('wine_')} cultivar {letter}" for wine, letter in letters.items()]
    tree = xc.cluster(half, 3, method="average", metric="correlation", scale=True, names=names)
    plot.dendrogram(tree, layout="fan").figure.savefig("wine_tree.png", dpi=130)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_examples()
        draw_the_rest()
        for path in Path().glob("*.png"):
            with Image.open(path) as picture:  # A palette makes the files a third of the size.
                small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(DOCS / "gallery" / path.name, optimize=True)
