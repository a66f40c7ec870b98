"""Names as plain text: their size, and names along an axis."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from xpcluster.plot._fonts import families_for

FONT_SIZE = 9.0
LINE = 1.3
"""The room that a line of text needs, in font sizes."""
MOST_NAMED_ROWS = 100

_HINTING = 1.08  # Glyphs fitted to pixels can be this much wider than their outlines.
_SMALLEST_FONT = 6.0
_HALF_NAME = 24


def literal(*names: str) -> dict[str, Any]:
    """The style that draws names as written: with fonts for their letters, and ``$`` as no formula."""
    return {"parse_math": False, "usetex": False, "fontfamily": families_for("".join(names))}


def one_line(name: str) -> str:
    """Fonts have no glyphs for control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", name)


def wrapped(name: str) -> str:
    return textwrap.fill(one_line(name), 32, max_lines=4, placeholder="…")


def shortened(name: str) -> str:
    """Keeps both ends, since names that start alike often differ at the end."""
    return one_line(name if len(name) <= 2 * _HALF_NAME else f"{name[:_HALF_NAME]}…{name[1 - _HALF_NAME :]}")


def widest(lines: Sequence[str]) -> float:
    """The width of the longest line, in font sizes."""
    font = FontProperties(family=families_for("".join(lines)), size=1)
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines if line)
    return _HINTING * max(widths, default=0.0)


def name_ticks(
    axis: Axis, places: np.ndarray, names: Sequence[str], pitch: float, priority: np.ndarray, **style: Any
) -> None:
    """Name places that are `pitch` points apart: all if they fit, else those of highest `priority`."""
    size = float(np.clip(pitch / LINE, _SMALLEST_FONT, FONT_SIZE))
    reach, free, chosen = int(0.999 * LINE * size / pitch), np.ones(len(places), bool), []
    for i in np.argsort(-priority, kind="stable").tolist():
        if free[i]:
            free[max(i - reach, 0) : i + reach + 1] = False
            chosen.append(i)
    chosen.sort()
    axis.set_ticks(places[chosen], [names[i] for i in chosen], fontsize=size, **literal(*names), **style)
