"""The one memory budget that all blocking follows."""

import contextlib
import functools
import time
from collections.abc import Iterator
from contextvars import ContextVar

from xpcluster._system.limits import (
    free_host_memory,
    n_cores,
)

# By default no temporary block is larger than this: more would gain no speed.
_LARGEST_DEFAULT_BLOCK = 2**27

_budget: ContextVar[int | None] = ContextVar("memory_budget", default=None)


@functools.lru_cache(maxsize=1)
def _default_budgets(second: int) -> tuple[int, int]:
    """A quarter of the free memory; and a block, of which each thread holds one, within half of it."""
    free = 2**32 if (known := free_host_memory()) is None else known
    block = min(free // max(4, 2 * n_cores()), _LARGEST_DEFAULT_BLOCK)
    # Down to a power of two, so that they seldom change.
    return 1 << max(free // 4, 2**20).bit_length() - 1, 1 << max(block, 2**20).bit_length() - 1


def streaming_budget() -> int:
    return _budget.get() or _default_budgets(int(time.monotonic()))[0]


def has_chosen_budget() -> bool:
    """Whether a `memory_budget` is in force, which no backend may raise."""
    return _budget.get() is not None


def block_budget() -> int:
    return _budget.get() or _default_budgets(int(time.monotonic()))[1]


@contextlib.contextmanager
def memory_budget(n_bytes: int) -> Iterator[None]:
    """Set the memory that temporary blocks and streamed rows may take, inside the ``with`` block.

    Parameters
    ----------
    n_bytes : int
        By default up to a quarter of the free memory. A block is never smaller than one row.

    Examples
    --------
    >>> import numpy as np
    >>> import xpcluster as xc
    >>> x = np.random.default_rng(0).normal(size=(200, 4))
    >>> with xc.memory_budget(2**20):
    ...     distances = xc.pdist(x)
    >>> distances.shape
    (19900,)
    """
    if not hasattr(n_bytes, "__index__") or n_bytes < 1:
        raise ValueError(f"n_bytes must be a positive whole number of bytes, such as 2**30; got {n_bytes!r}.")
    token = _budget.set(int(n_bytes))
    try:
        yield
    finally:
        _budget.reset(token)
