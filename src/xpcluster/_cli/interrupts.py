"""Ctrl-C and `kill`: clean up where Python is running, and leave anyway where it is not."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
MESSAGE = "Interrupted."
_PATIENCE_SECONDS = 1.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def raising_interrupts() -> Iterator[None]:
    """Let `kill` and `timeout` clean up as Ctrl-C does. A job in the background stays deaf to Ctrl-C."""
    earlier = {
        number: signal.signal(number, signal.default_int_handler)
        for number in _SIGNALS
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def abandonable() -> Iterator[None]:
    """For work that writes nothing: after an interrupt it ends, or else the process does.

    LAPACK and JAX's programs run no signal handler, and other libraries turn an interrupt into an error.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (reader, writer), interrupted, ended = socket.socketpair(), threading.Event(), threading.Event()
    writer.setblocking(False)

    def watch() -> None:
        while number := reader.recv(1):
            if number[0] in _SIGNALS:
                interrupted.set()
                if not ended.wait(_PATIENCE_SECONDS):
                    print("\n" * sys.stderr.isatty() + f"Error: {MESSAGE}", file=sys.stderr, flush=True)
                    os._exit(INTERRUPTED)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    earlier = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(earlier)
        writer.close()
        watcher.join()
        reader.close()
        if interrupted.is_set():
            raise KeyboardInterrupt
