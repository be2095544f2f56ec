"""The built-in plugins. Each uses only what `noeta_pg.agent` exports."""

from noeta_pg.agent.plugins._ask_user import AskUser
from noeta_pg.agent.plugins._schedule import Schedule
from noeta_pg.agent.plugins._subagents import Subagents
from noeta_pg.agent.plugins._switches import ModelSwitch, PermissionMode

__all__ = ["AskUser", "ModelSwitch", "PermissionMode", "Schedule", "Subagents"]
