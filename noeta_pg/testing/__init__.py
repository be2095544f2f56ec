"""Test workflows and other handlers on a real database, with a clock that you move."""

from typing import TYPE_CHECKING, Any

from noeta_pg.testing._replay._check import assert_replays
from noeta_pg.testing._sandbox import Sandbox

if TYPE_CHECKING:
    from noeta_pg.testing._scripted import ScriptedModel as ScriptedModel

# ScriptedModel needs the `agent` extra, so it is imported only by name.
__all__ = ["Sandbox", "assert_replays"]


def __getattr__(name: str) -> Any:
    if name != "ScriptedModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from noeta_pg.testing._scripted import ScriptedModel

    return ScriptedModel
