"""Progress bars for the command's own loops."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def wanted() -> bool:
    return sys.stderr.isatty()


def tracked(items: Iterable[Item], task: str, unit: str, total: int | None = None) -> Iterable[Item]:
    if not wanted():
        return items
    from tqdm import tqdm

    return tqdm(items, task, total, leave=False, unit=f" {unit}", delay=0.5)
