"""The `xpcluster` command. This module must import without the `cli` extra, to say that it is missing."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from .interrupts import INTERRUPTED, MESSAGE, abandonable, raising_interrupts

_REQUIRED = ("typer", "duckdb", "textalloc", "jinja2", "matplotlib", "python_calamine", "tqdm")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if missing := [name for name in _REQUIRED if find_spec(name) is None]:
        return _fail(
            f'The command needs {", ".join(missing)}. In a clone of xpcluster, run: pip install ".[cli]"'
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every console can show every column name.
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.simplefilter("default", RuntimeWarning)
        warnings.showwarning = _show_warning
        status = _run(list(sys.argv[1:] if arguments is None else arguments))
    return _fail(MESSAGE, status) if status == INTERRUPTED else status


def _run(arguments: list[str]) -> int:
    try:
        with raising_interrupts():
            with abandonable():
                from .commands import app
            app(arguments, prog_name="xpcluster", obj=arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError as error:
        return _fail(str(error) or "There is not enough memory.")
    except (ValueError, TypeError, ImportError, RuntimeError, OverflowError) as error:
        return _fail(str(error) or type(error).__name__)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status


def _show_warning(message: Warning | str, *_origin: object, **_more: object) -> None:
    print("Warning:", *str(message).split(), file=sys.stderr)
