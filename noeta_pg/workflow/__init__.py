"""Workflows: plain async functions, replayed from their log.

_context is what the function calls, and turns each call into an operation. _replay settles operations from the log,
one entry at a time, running the function on the private event loop of _loop in between. When the log runs out, _driver
does for real what is still open, logs it, and feeds that back: so a first run and a replay take the same path.
_winding decides what still runs once the function is cancelled or over. _open indexes the calls that it is blocked on,
_waits turns those into the kernel's wait, and _lingering spares one that waits for many things a replay at each.
"""

from noeta_pg.workflow._context import Context
from noeta_pg.workflow._workflow import Workflow

__all__ = ["Context", "Workflow"]
