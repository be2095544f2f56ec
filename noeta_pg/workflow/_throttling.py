"""The step by which a workflow asks for its turn under a shared limit."""

import asyncio
import random
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from psycopg.errors import LockNotAvailable

from noeta_pg.workflow._records import iso
from noeta_pg.workflow._stored import Stored

# The key is locked until the commit, so that must not wait for the disk. The step's record does, before the turn.
_ASK = """
select turn, turn <= asked + interval '100 ms' as is_final, date_part('epoch', turn - noeta._now()) as seconds
from (
  select asked, noeta.throttle(%s, %s::numeric, %s, %s::numeric, %s) as turn
  from noeta._now() asked, set_config('synchronous_commit', 'off', true) a, set_config('lock_timeout', '50ms', true) b
  offset 0
) reserved
"""
_NOW = "select noeta._now() as now"


async def ask(stored: Stored, limit: Sequence[Any], waited: bool) -> Any:
    """Return None once the turn has come, or else when to ask again."""
    assert stored.read
    try:
        (row,) = await stored.read(_ASK, (*limit, waited))
    except LockNotAvailable:  # Someone's transaction has used the key, and is still open.
        (row,) = await stored.read(_NOW, ())
        return {"at": iso(row["now"] + timedelta(seconds=random.uniform(0.5, 2))), "is_turn": False}
    if not row["is_final"]:
        return {"at": iso(row["turn"]), "is_turn": True}
    await asyncio.sleep(row["seconds"])
    return None
