"""One connection to a server, which makes one call at a time, and can leave it hanging on a question."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, UrlElicitationRequiredError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from noeta_pg.agent.plugins._mcp._transports import Status


class SessionExpired(ConnectionError):
    """The server has forgotten the session, so it did not act on the request."""


@dataclass
class Elicitation:
    params: types.ElicitRequestParams
    reply: asyncio.Future[types.ElicitResult]


class Connection:
    """The SDK's client must be opened and closed by one asyncio task, so it lives in one, behind two queues."""

    def __init__(
        self,
        name: str,
        transport: Callable[[Status], Any],
        timeout: float,
        start: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self.busy = self.closed = False
        self._name, self._timeout = name, timeout
        self._scope = anyio.CancelScope()
        self._asked: asyncio.Queue[Callable[[Client], Awaitable[Any]]] = asyncio.Queue()
        self._came: asyncio.Queue[Any] = asyncio.Queue()
        self._status = Status()
        start(self._live(transport(self._status)))

    async def list_tools(self) -> list[types.Tool]:
        self._asked.put_nowait(_all_tools)
        tools: list[types.Tool] = await self._next()
        return tools

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Return the result, or an Elicitation to `go_on` from."""
        self._asked.put_nowait(lambda client: self._call(client, name, arguments))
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
                async with Client(transport, elicitation_callback=self._elicit, validate_tool_results=False) as client:
                    while True:
                        self._came.put_nowait(await self._outcome(client, await self._asked.get()))
        except Exception as error:  # Whatever went wrong, the next call gets a new connection.
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._came.put_nowait(self._failure(cause))
        finally:
            self.closed = True

    async def _outcome(self, client: Client, request: Callable[[Client], Awaitable[Any]]) -> Any:
        """Return the result, or an error that the session outlives: one failure must not cost the server's state."""
        self._status.code = 200
        try:
            return await request(client)
        except (ConnectionClosedError, SessionNotFoundError):
            raise
        except MCPError as error:
            in_session = client.protocol_version not in MODERN_PROTOCOL_VERSIONS
            if in_session and self._status.code == 400 and error.code != types.INVALID_PARAMS:
                raise  # Many servers answer so for a session that they do not know.
            return self._failure(error) if self._status.code > 400 else error
        except (RuntimeError, ValueError) as error:  # The SDK has found fault with a reply.
            return error

    def _failure(self, cause: BaseException) -> ConnectionError:
        status = f" ({self._status})" if self._status.code > 400 else ""
        kind = SessionExpired if isinstance(cause, SessionNotFoundError) else ConnectionError
        return kind(f"MCP server {self._name} failed: {str(cause) or repr(cause)}{status}")

    async def _call(self, client: Client, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        while True:
            try:
                result = await client.call_tool(name, arguments)
                break
            except MCPError as error:
                if not (visits := _visits_required(error)):
                    raise
                for visit in visits:
                    if (await self._elicit(None, visit)).action != "accept":
                        raise MCPError(error.code, f"{error}. The person declined to visit {visit.url}") from None
        if not result.is_error:
            # This may list the tools. The call has run by now, so an error there must not pass for the call's own.
            with contextlib.suppress(MCPError):
                await client.session.validate_tool_result(name, result)
        return result

    async def _elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        if not self.busy:  # No call is there to carry the question.
            return types.ElicitResult(action="cancel")
        self._came.put_nowait(asked := Elicitation(params, asyncio.get_running_loop().create_future()))
        return await asked.reply


async def _all_tools(client: Client) -> list[types.Tool]:
    """Any cursor, even an empty one, leads to another page. Some servers end with an empty one all the same."""
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    followed = set()
    while True:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and error.code == types.INVALID_PARAMS:
                break
            raise
        known = len(tools)
        tools |= {tool.name: tool for tool in page.tools}
        if (cursor := page.next_cursor) is None or (cursor in followed and len(tools) == known):
            break
        followed.add(cursor)
    return list(tools.values())


def _visits_required(error: MCPError) -> list[types.ElicitRequestURLParams]:
    """Return the pages that a person must visit before the server will take the call, if the error names any."""
    try:
        visits = UrlElicitationRequiredError.from_error(error.error).elicitations
    except (ValueError, TypeError, AttributeError):  # Another error, or this one with data of another shape.
        return []
    note = "Accept once you have finished at this address."
    return [visit.model_copy(update={"message": f"{visit.message}\n{note}"}) for visit in visits]
