"""Keep a forked child, such as one of a step's `multiprocessing.Pool`, from acting on what is its parent's."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import psycopg

_T = TypeVar("_T")


class _HasFile(Protocol):
    def fileno(self) -> int: ...


#: The workers that are running. While there is one, a child does not share this process's signals.
serving = WeakSet[object]()

_in_child = WeakKeyDictionary[Any, Callable[[Any], None]]()
_forking = threading.local()


def in_child(owner: _T, action: Callable[[_T], None]) -> None:
    """Call `action(owner)` in every child that is forked while the owner lives."""
    _in_child[owner] = action


def withhold(socket: _HasFile) -> None:
    """Close a socket in every child. One that outlived a killed worker would hold its port, or its sessions' locks."""
    in_child(socket, _let_go)


def _let_go(socket: _HasFile) -> None:
    # The number stays taken, since its object may yet close it. One that is closed already raises.
    with contextlib.suppress(OSError, psycopg.OperationalError), Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), socket.fileno(), inheritable=False)


def _before() -> None:
    # A pool may signal its child before that has run a line.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()) if serving else None


def _unblock() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_in_child() -> None:
    if _forking.mask is not None:
        # Through this, asyncio would take each of the child's signals for the parent's.
        signal.set_wakeup_fd(-1)
        # Not SIGINT: Ctrl-C reaches the children too, and the steps that wait for them are to finish.
        if callable(signal.getsignal(signal.SIGTERM)):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        serving.clear()
    _unblock()
    for owner, action in list(_in_child.items()):
        action(owner)


os.register_at_fork(before=_before, after_in_parent=_unblock, after_in_child=_after_in_child)
