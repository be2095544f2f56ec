"""The built-in plugins. Those in this folder use only what `noeta_pg.agent` exports."""

from typing import TYPE_CHECKING, Any

from noeta_pg.agent._budget import Budget
from noeta_pg.agent._rate_limit import RateLimit
from noeta_pg.agent.plugins._ask_user import AskUser
from noeta_pg.agent.plugins._compaction import Compaction
from noeta_pg.agent.plugins._schedule import Schedule
from noeta_pg.agent.plugins._shell import Shell
from noeta_pg.agent.plugins._subagents import Subagents
from noeta_pg.agent.plugins._switches import ModelSwitch, PermissionMode
from noeta_pg.agent.plugins._title import Title

if TYPE_CHECKING:
    from noeta_pg.agent.plugins._mcp import Mcp as Mcp

# Mcp needs an extra of its own, so it is imported only by name.
__all__ = [
    "AskUser",
    "Budget",
    "Compaction",
    "ModelSwitch",
    "PermissionMode",
    "RateLimit",
    "Schedule",
    "Shell",
    "Subagents",
    "Title",
]


def __getattr__(name: str) -> Any:
    if name != "Mcp":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from noeta_pg.agent.plugins._mcp import Mcp

    return Mcp
