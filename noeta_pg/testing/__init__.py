"""Test workflows and other handlers on a real database, with a clock that you move."""

from noeta_pg.testing._replay._check import assert_replays
from noeta_pg.testing._sandbox import Sandbox

__all__ = ["Sandbox", "assert_replays"]
