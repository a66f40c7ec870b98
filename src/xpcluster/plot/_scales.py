"""Linear, square-root and log axes."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Locator, MaxNLocator, NullLocator


class Scale(NamedTuple):
    forward: Callable[[np.ndarray], np.ndarray]
    back: Callable[[np.ndarray], np.ndarray]


def _signed_sqrt(values: np.ndarray) -> np.ndarray:
    """Defined below 0, where margins and ellipses reach."""
    return np.sign(values) * np.sqrt(np.abs(values))


def _signed_square(values: np.ndarray) -> np.ndarray:
    return values * np.abs(values)


SCALES = {
    "linear": Scale(np.asarray, np.asarray),
    "sqrt": Scale(_signed_sqrt, _signed_square),
    "log": Scale(np.log, np.exp),
}


class _EvenTicks(Locator):
    """Round numbers evenly spread on the page. Matplotlib's leave the low end, or a short log axis, bare."""

    def __init__(self, scale: Scale) -> None:
        self.scale = scale

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        if high < 4 * low:  # So short a range is nearly linear.
            return [tick for tick in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high) if tick > 0]
        start, stop = self.scale.forward(np.array([low, high]))
        edges = self.scale.back(np.linspace(start, stop, 7)).tolist()
        return [_roundest(start, stop) for start, stop in pairwise(edges) if stop > max(start, 0)]


def _roundest(start: float, stop: float) -> float:
    """The roundest number in the first two thirds of a range, which keeps it clear of the next."""
    if start <= 0:
        return 0.0
    stop = start * (stop / start) ** (2 / 3)
    steps = 10 ** np.floor(np.log10(stop)) * np.outer(0.1 ** np.arange(16), [1, 0.5, 0.2]).ravel()
    numbers = np.ceil(start / steps) * steps
    return float(numbers[np.argmax(numbers <= stop)])


def set_scale(ax: Axes, name: str) -> None:
    if name == "linear":
        return
    for axis, set_axis_scale in ((ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale)):
        if name == "log":
            set_axis_scale("log")
        else:
            set_axis_scale("function", functions=SCALES[name])
        axis.set_major_locator(_EvenTicks(SCALES[name]))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:,.10g}")
