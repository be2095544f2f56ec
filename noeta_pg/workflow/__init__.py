"""Workflows: plain async functions, replayed from their log.

_context is what the function calls, and turns each call into an operation. _replay settles operations from the log,
one entry at a time, running the function on the private event loop of _loop in between. When the log runs out, _driver
does for real what is still open, logs it, and feeds that back: so a first run and a replay take the same path.
_winding decides what still runs once the function is cancelled or over. _open indexes the calls that it is blocked on,
_waits turns those into the kernel's wait, and _lingering spares one that waits for many things a replay at each.

Steps are set up in _options and run in _attempts. _children deals with other tasks, _inbox matches items with the calls
that wait for them, and _values gives data its types. What takes no operation is in _remarks, and waits in _outbox.
_entries has the function's part of the conversation logged once, and _drafts holds a step's until it has a result.

A task can go back. _setbacks finds where it went wrong, for its end to record; _journal drops what a retry or a restart
makes void; and _places decides which of the calls that follow keep their keys and ids.
"""

from noeta_pg.workflow._context import Call, Context
from noeta_pg.workflow._options import Options
from noeta_pg.workflow._workflow import Workflow

__all__ = ["Call", "Context", "Options", "Workflow"]
