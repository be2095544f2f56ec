"""Durable agents: a model, a gate, tools and plugins, on the public handler interface."""

import importlib.util

if not importlib.util.find_spec("pydantic_ai"):
    raise ImportError("Agents need an extra: install noeta-pg[agent]")

from noeta_pg.agent._agent import Agent
from noeta_pg.agent._background import BackgroundCall
from noeta_pg.agent._context import PluginContext, ToolContext
from noeta_pg.agent._parking import Outcome, Park, ToolOutput, ask, read_answer
from noeta_pg.agent._plugin import ModelCall, Plugin, Verdict
from noeta_pg.agent._tool import RUN_AGAIN, Tool, tool

__all__ = [
    "RUN_AGAIN",
    "Agent",
    "BackgroundCall",
    "ModelCall",
    "Outcome",
    "Park",
    "Plugin",
    "PluginContext",
    "Tool",
    "ToolContext",
    "ToolOutput",
    "Verdict",
    "ask",
    "read_answer",
    "tool",
]
