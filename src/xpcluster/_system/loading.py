"""Load large packages so that neither Ctrl-C nor a fork leaves them half done."""

import importlib
import os
import signal
import threading
from typing import Any


def fork_between_uses(lock: Any) -> None:
    """Make a fork wait for a reentrant `lock`. Held by another thread, it would hang the child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


_importing = threading.RLock()
fork_between_uses(_importing)


def import_whole(name: str) -> Any:
    """Import a module while Ctrl-C and forks wait. A large package that is cut short never loads again."""
    held, handler = [], signal.getsignal(signal.SIGINT)
    holds = callable(handler) and threading.current_thread() is threading.main_thread()
    if holds:
        signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        with _importing:
            return importlib.import_module(name)
    finally:
        if holds:
            signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)
