"""Measuring drawn text, for the tests of pictures."""

import itertools

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

AWKWARD = [
    "$5 and $6",
    r"$\frac{$",
    "back\\slash",
    "<b>&amp;</b>",
    '"quoted", it\'s',
    "_hidden",
    "Щедрин",
    "Żółć gęślą",
    "twin",
    "twin",
]


def drawn(ax):
    FigureCanvasAgg(ax.figure.figure)
    ax.figure.figure.draw_without_rendering()
    return ax


def shown_texts(ax):
    return [text for text in ax.texts if text.get_visible() and text.get_text()]


def corners(text):
    """Of the text's own rectangle on the page, which is slanted if the text is."""
    angle = text.get_rotation()
    if angle % 90 == 0:
        return text.get_window_extent().corners()[[0, 1, 3, 2]]
    text.set_rotation(0)
    level = corners(text)
    text.set_rotation(angle)
    anchor = text.get_transform().transform(text.get_position())
    return Affine2D().rotate_deg_around(*anchor, angle).transform(level)


def collisions(texts):
    paths = [Path(corners(text)[[0, 1, 2, 3, 0]]) for text in texts]
    return [
        (texts[i].get_text(), texts[j].get_text())
        for i, j in itertools.combinations(range(len(texts)), 2)
        if paths[i].intersects_path(paths[j])
    ]


def assert_readable(ax, texts=None):
    """No two texts overlap, and all are inside the figure."""
    drawn(ax)
    texts = texts or shown_texts(ax) + (ax.get_legend().get_texts() if ax.get_legend() else [])
    points = np.vstack([corners(text) for text in texts])
    assert (points >= 0).all()
    assert (points <= ax.figure.bbox.p1).all()
    assert collisions(texts) == []


def labelled(artists, label):
    (artist,) = (artist for artist in artists if artist.get_label() == label)
    return artist
