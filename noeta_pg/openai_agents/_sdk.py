"""All that the adapter reads or writes of the SDK's private attributes, for want of public ones."""

import weakref
from typing import Any

from agents import Agent, FunctionTool, Handoff
from agents.tool_context import ToolContext

_TARGET = "_agent_ref"
_HANDLED = "_function_tool_default_failure_handled"


def delegate_of(tool: object) -> Agent[Any] | None:
    """The agent behind a tool that `as_tool` made."""
    return getattr(tool, "_agent_instance", None) if isinstance(tool, FunctionTool) else None


def target_of(handoff: Handoff[Any, Any]) -> Agent[Any] | None:
    """The agent that `handoff()` was given."""
    reference = getattr(handoff, _TARGET, None)
    return reference() if reference else None


def retarget(handoff: Handoff[Any, Any], agent: Agent[Any]) -> None:
    setattr(handoff, _TARGET, weakref.ref(agent))


def excuse_from_schema(context: ToolContext[Any]) -> None:
    """What this call returns is an error's text, which need not fit the tool's output schema."""
    setattr(context, _HANDLED, True)


def decision_of(event: object) -> Any:
    """What `Model.with_turn_decision` has said of a stream's last event, or None."""
    return getattr(event, "_agents_control", None)
