"""Installed fonts for the letters that Matplotlib's own setting lacks, such as Chinese."""

import functools

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font, weight_dict


def families_for(text: str) -> list[str]:
    """The user's font families, then any others that it takes to draw `text`."""
    families = list(rcParams["font.family"])
    missing = {ord(letter) for letter in text if not letter.isascii()}
    if missing:
        missing -= _letters_of(findfont(FontProperties()))
    for family, path in _installed().items() if missing else ():
        if found := missing & _letters_of(path):
            families.append(family)
            missing -= found
        if not missing:
            break
    return families


def _installed() -> dict[str, str]:
    """The plainest file of each family, the families without serifs first."""
    files: dict[str, str] = {}
    for font in sorted(
        fontManager.ttflist,
        key=lambda font: (
            font.style != "normal",
            abs(int(weight_dict.get(str(font.weight), font.weight)) - 400),
            "Sans" not in font.name,
            font.name,
        ),
    ):
        if not font.name.replace(" ", "").lstrip(".").startswith("LastResort"):  # It draws only boxes.
            files.setdefault(font.name, font.fname)
    return files


@functools.cache
def _letters_of(path: str) -> frozenset[int]:
    try:
        return frozenset(get_font(path).get_charmap())
    except (OSError, RuntimeError):  # Matplotlib's list of fonts outlives their files.
        return frozenset()
