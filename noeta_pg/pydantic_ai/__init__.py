"""Runs an existing Pydantic AI agent as a task.

_agent is the handler. It leaves a task to _turns, or to _workflow if the task began as a workflow. For each run, both
add three capabilities to the user's agent, which is never changed: _steps makes its model and tool calls steps,
_requests makes its deferred calls requests, and _approvals holds an approved call to what was shown, or to what a
person made of that in _edits. These reach the task through _engine.
"""

import importlib.util

if not importlib.util.find_spec("pydantic_ai"):
    raise ImportError("DurableAgent needs an extra: install noeta-pg[pydantic-ai]")

from noeta_pg.pydantic_ai._agent import DurableAgent

__all__ = ["DurableAgent"]
