"""Connects an MCP server that the application has not, for as long as any turn is using it."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator
from typing import Any

from agents.mcp import MCPServer

_connections: dict[int, "_Connection"] = {}


class _Connection:
    """It has a task of its own, since the MCP client must be closed by the task that opened it."""

    def __init__(self, server: MCPServer) -> None:
        self.users = 0
        self.is_open = asyncio.get_running_loop().create_future()
        self.unused = asyncio.Event()
        self.task = asyncio.create_task(self._hold(server), context=contextvars.Context())

    async def _hold(self, server: Any) -> None:
        try:
            await server.connect()
            self.is_open.set_result(None)
            await self.unused.wait()
        except Exception as error:
            self.is_open.set_exception(error)
        finally:
            self.is_open.cancel()
            try:
                await server.cleanup()
            finally:
                del _connections[id(server)]


@contextlib.asynccontextmanager
async def connected(server: MCPServer) -> AsyncIterator[None]:
    while (connection := _connections.get(id(server))) and not connection.users:
        await asyncio.wait([connection.task])
    if not connection and getattr(server, "session", True) is not None:
        yield
        return
    connection = _connections[id(server)] = connection or _Connection(server)
    connection.users += 1
    try:
        await asyncio.shield(connection.is_open)
        yield
    finally:
        connection.users -= 1
        if not connection.users:
            connection.unused.set()
            await asyncio.wait([connection.task])
