"""Progress bars. Long loops report to the bar of the public call that asked for one, if any."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from xpcluster._primitives import Backend
from xpcluster._runtime.arguments import check_flag

_DELAY_SECONDS = 0.5
_REFRESH_SECONDS = 0.1

_bar: ContextVar[Any] = ContextVar("progress_bar", default=None)


@contextlib.contextmanager
def _reporting_to(bar: Any) -> Iterator[None]:
    token = _bar.set(bar)
    try:
        yield
    finally:
        _bar.reset(token)


@contextlib.contextmanager
def showing(progress: bool) -> Iterator[None]:
    """Show one bar on standard error, once the work inside has taken half a second."""
    if not check_flag("progress", progress) or _bar.get() is not None:
        yield
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm. Run: pip install tqdm") from error
    with (
        tqdm(delay=_DELAY_SECONDS, mininterval=_REFRESH_SECONDS, leave=False, miniters=0) as bar,
        _reporting_to(bar),
    ):
        yield


def quiet() -> contextlib.AbstractContextManager[None]:
    """For the many small fits inside one counted loop."""
    return _reporting_to(None)


def report(backend: Backend, task: str, done: Callable[[], Any], total: int | None) -> None:
    """``done()`` is a number or a 0-d array. A loop that runs compiled, as on JAX, reports nothing."""
    if (bar := _bar.get()) is None:
        return
    count = done()
    if not isinstance(count, int) and (count := backend.read(count)) is None:
        return
    bar.set_description_str(task, refresh=False)
    bar.total = total
    bar.update(count - bar.n)
