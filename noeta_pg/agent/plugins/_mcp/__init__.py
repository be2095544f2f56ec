"""Gives the model the tools of an MCP server."""

import importlib.util

if not importlib.util.find_spec("mcp"):
    raise ImportError("The Mcp plugin needs an extra: install noeta-pg[mcp]")

from noeta_pg.agent.plugins._mcp._plugin import Mcp

__all__ = ["Mcp"]
