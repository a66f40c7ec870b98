"""The `xpcluster` command. This module must import without the `cli` extra, to say that it is missing."""

import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

_REQUIRED = ("typer", "duckdb", "textalloc", "jinja2", "matplotlib", "python_calamine", "tqdm")
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if missing := [name for name in _REQUIRED if find_spec(name) is None]:
        return _fail(
            f'The command needs {", ".join(missing)}. In a clone of xpcluster, run: pip install ".[cli]"'
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every console can show every column name.
    with warnings.catch_warnings(), _termination_as_interrupt():
        warnings.simplefilter("default", UserWarning)
        warnings.simplefilter("default", RuntimeWarning)
        warnings.showwarning = _show_warning
        status = _run(list(sys.argv[1:] if arguments is None else arguments))
    return _fail("Interrupted.", status) if status == _INTERRUPTED else status


def _run(arguments: list[str]) -> int:
    try:
        from .commands import app

        app(arguments, prog_name="xpcluster", obj=arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (ValueError, TypeError, MemoryError, ImportError, RuntimeError, OverflowError) as error:
        return _fail(str(error) or type(error).__name__)
    return 0


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Let `kill` and `timeout` clean up as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _fail(message: str, status: int = 1) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status


def _show_warning(message: Warning | str, *_origin: object, **_more: object) -> None:
    print("Warning:", *str(message).split(), file=sys.stderr)
