"""Runs an existing Pydantic AI agent as a workflow.

_agent is the handler. For each run it adds three capabilities to the user's agent, which is never changed: _steps
makes its model and tool calls steps, _requests makes its deferred calls requests, and _approvals holds an approved call
to what was shown, or to what a person made of that in _edits.
"""

import importlib.util

if not importlib.util.find_spec("pydantic_ai"):
    raise ImportError("DurableAgent needs an extra: install noeta-pg[agent]")

from noeta_pg.pydantic_ai._agent import DurableAgent

__all__ = ["DurableAgent"]
