"""What --transform does to each value."""

from collections.abc import Callable

import numpy as np

TRANSFORMS = {"sqrt": (np.sqrt, "of 0 or more"), "log": (np.log, "above 0")}


def transformed(
    values: np.ndarray, transform: str | None, names_of: Callable[[int, int], tuple[str, str]]
) -> np.ndarray:
    """`names_of` gives the names of a row and a column of `values`, for the error."""
    if transform is None:
        return values
    function, domain = TRANSFORMS[transform]
    with np.errstate(all="ignore"):
        result = function(values)
    finite = np.isfinite(result)
    if not finite.all():
        row, column = map(int, np.unravel_index(finite.argmin(), finite.shape))
        name, title = names_of(row, column)
        raise ValueError(
            f"--transform {transform} needs numbers {domain}, but row {name!r} "
            f"has {values[row, column]:g} in {title!r}."
        )
    return result
