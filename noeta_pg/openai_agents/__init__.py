"""Runs an agent of the OpenAI Agents SDK as a task.

_agent is the handler. Every run that starts within its turn, at any depth, passes through _runner, and gets copies of
the user's agents from _copies. In those, _model, _tools and _callbacks make steps of whatever costs money, has an
effect or decides something. The SDK's own loop does the rest, and goes through the recorded steps again after a wait.
"""

import importlib.util

if not (importlib.util.find_spec("agents") and importlib.util.find_spec("openai")):
    raise ImportError("DurableAgent needs an extra: install noeta-pg[openai-agents]")

from noeta_pg.openai_agents._agent import DurableAgent
from noeta_pg.openai_agents._requests import ask_user

__all__ = ["DurableAgent", "ask_user"]
