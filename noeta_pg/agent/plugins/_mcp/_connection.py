"""One connection to a server, which makes one call at a time, and can leave it hanging on a question."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import Client, MCPError, types


@dataclass
class Elicitation:
    params: types.ElicitRequestParams
    reply: asyncio.Future[types.ElicitResult]


class Connection:
    """The SDK's client must be opened and closed by one asyncio task, so it lives in one, behind two queues."""

    def __init__(
        self, name: str, transport: Any, timeout: float, start: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        self.busy = self.closed = False
        self._name, self._timeout = name, timeout
        self._scope = anyio.CancelScope()
        self._asked: asyncio.Queue[Callable[[Client], Awaitable[Any]]] = asyncio.Queue()
        self._came: asyncio.Queue[Any] = asyncio.Queue()
        start(self._live(transport))

    async def list_tools(self) -> list[types.Tool]:
        async def all_pages(client: Client) -> list[types.Tool]:
            page = await client.list_tools()
            tools = page.tools
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools = tools + page.tools
            return tools

        self._asked.put_nowait(all_pages)
        tools: list[types.Tool] = await self._next()
        return tools

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Return the result, or an Elicitation to `go_on` from."""
        self._asked.put_nowait(lambda client: client.call_tool(name, arguments))
        return await self._next()

    async def go_on(self, elicitation: Elicitation, reply: types.ElicitResult) -> Any:
        if not elicitation.reply.done():  # The server may have given up waiting.
            elicitation.reply.set_result(reply)
        return await self._next()

    def close(self) -> None:
        self.closed = True
        self._scope.cancel()

    async def _next(self) -> Any:
        self.busy = True
        try:
            async with asyncio.timeout(self._timeout):
                came = await self._came.get()
        except TimeoutError:
            self.close()
            raise TimeoutError(f"MCP server {self._name} did not answer in {self._timeout:g} s") from None
        except asyncio.CancelledError:
            self.close()
            raise
        self.busy = isinstance(came, Elicitation)
        if isinstance(came, Exception):
            raise came
        return came

    async def _live(self, transport: Any) -> None:
        """Keep asyncio's cancel from the SDK, whose ending of a process it would cut short. Anyio's does not."""
        serving = asyncio.create_task(self._serve(transport))
        try:
            await asyncio.wait([serving])
        finally:
            self.close()
            await asyncio.wait([serving])

    async def _serve(self, transport: Any) -> None:
        try:
            with self._scope:
                async with Client(transport, elicitation_callback=self._elicit) as client:
                    while True:
                        try:
                            self._came.put_nowait(await (await self._asked.get())(client))
                        except MCPError as error:
                            if error.code != types.INVALID_PARAMS:  # The model's slip must not cost the server's state.
                                raise
                            self._came.put_nowait(error)
        except Exception as error:  # Whatever went wrong, the next call gets a new connection.
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._came.put_nowait(ConnectionError(f"MCP server {self._name} failed: {str(cause) or repr(cause)}"))
        finally:
            self.closed = True

    async def _elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        if not self.busy:  # No call is there to carry the question.
            return types.ElicitResult(action="cancel")
        self._came.put_nowait(asked := Elicitation(params, asyncio.get_running_loop().create_future()))
        return await asked.reply
