"""Progress bars for the command's own loops, and a clock for work that counts nothing."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")

DELAY_SECONDS = 0.5


def wanted() -> bool:
    return sys.stderr.isatty()


def tracked(items: Iterable[Item], task: str, unit: str, total: int | None = None) -> Iterable[Item]:
    if not wanted():
        return items
    from tqdm import tqdm

    return tqdm(items, task, total, leave=False, unit=f" {unit}", delay=DELAY_SECONDS)


@contextmanager
def timed(task: str) -> Iterator[None]:
    """Show the task and the time it has taken so far."""
    if not wanted():
        yield
        return
    from tqdm import tqdm

    done = threading.Event()

    def tick() -> None:
        with tqdm(desc=task, bar_format="{desc} [{elapsed}]", leave=False, delay=DELAY_SECONDS) as bar:
            while not done.wait(DELAY_SECONDS):
                bar.update()

    clock = threading.Thread(target=tick, daemon=True)
    clock.start()
    try:
        yield
    finally:
        done.set()
        clock.join()
