"""A server's tools, as the agent's."""

import base64
import contextlib
import hashlib
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from mcp import types
from pydantic import SecretStr

from noeta_pg import Attachment, LimitExceeded
from noeta_pg.agent import Outcome, Plugin, PluginContext, Tool, ToolContext, ToolOutput, ask, read_answer
from noeta_pg.agent._deps import resolved, with_context
from noeta_pg.agent.plugins._mcp import _forms, _transports
from noeta_pg.agent.plugins._mcp._connection import Connection, Elicitation, SessionExpired

Input = dict[str, Any]

_MAX_LISTS = 1000


class Mcp(Plugin):
    """The tools of the MCP server at a URL, or started by a command, each named `mcp__<name>__<tool>`.

    `approval` is True, False, or a function of a tool's own name and its input. `retry_safe` lists, by their own names,
    the tools that a crash may repeat: a server's word for that is not taken. A command gets `env`, and of the worker's
    environment only such as PATH and HOME. `timeout`, in seconds, leaves out the time that a person takes to answer.

    `headers` may be a function of `ctx`, and `approval` may have a parameter of that name too.
    """

    def __init__(
        self,
        name: str,
        server: str | Sequence[str],
        *,
        approval: bool | Callable[..., Any] = True,
        retry_safe: Collection[str] = (),
        headers: Mapping[str, str] | Callable[[PluginContext], Any] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 300,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,30}", name):
            raise ValueError(f"an MCP server's name must be 1 to 30 ASCII letters, digits, _ and -, not {name!r}")
        if isinstance(retry_safe, str):
            raise ValueError("retry_safe must be a list of names, not one string")
        if not timeout > 0:
            raise ValueError(f"timeout must be more than 0, not {timeout}")
        self._name, self._approval, self._retry_safe, self._timeout = name, approval, retry_safe, timeout
        self._transport_with = partial(_transports.choose, server, env=env or {})
        self._transport_with({"Authorization": ""} if callable(headers) else headers or {})  # It checks the settings.
        self._headers = headers or {}
        #: By a digest of the headers, since a server may offer each tenant other tools.
        self._tools: dict[bytes, list[Tool]] = {}

    @property
    def name(self) -> str:
        return f"mcp__{self._name}"

    async def tools(self, ctx: PluginContext) -> Sequence[Tool]:
        """Listed once a process for each set of headers, so that a task that only talks starts no server."""
        if "transport" not in ctx.local:
            headers = await self._headers_for(ctx)
            ctx.local["transport"] = self._transport_with(headers)
            ctx.local["caller"] = hashlib.sha256(json.dumps(headers, sort_keys=True).encode()).digest()
        if (tools := self._tools.pop(ctx.local["caller"], None)) is None:
            try:
                listed = await self._connection(ctx).list_tools()
            except SessionExpired:
                listed = await self._new_connection(ctx).list_tools()
            tools = [_ServerTool(self, tool) for tool in sorted(listed, key=lambda tool: tool.name)]
        self._tools[ctx.local["caller"]] = tools
        if len(self._tools) > _MAX_LISTS:
            del self._tools[next(iter(self._tools))]
        return tools

    async def _headers_for(self, ctx: PluginContext) -> dict[str, str]:
        headers = await resolved(self._headers, ctx)
        if not isinstance(headers, Mapping):
            raise TypeError(f"the headers function must return a dict, not {type(headers).__name__}")
        if callable(self._headers):  # They are deps in all but name, and a server may repeat them in an error.
            ctx._deps.redaction.learn(dict(headers))
        return {name: v.get_secret_value() if isinstance(v, SecretStr) else v for name, v in headers.items()}

    def _connection(self, ctx: PluginContext) -> Connection:
        """Each claim has its own, so no server state passes between tasks, and each question has one possible asker."""
        connections = ctx.local["connections"] = [c for c in ctx.local.get("connections", ()) if not c.closed]
        return next((c for c in connections if not c.busy), None) or self._new_connection(ctx)

    def _new_connection(self, ctx: PluginContext) -> Connection:
        connection = Connection(self._name, ctx.local["transport"], self._timeout, partial(ctx.background, keep=False))
        ctx.local["connections"].append(connection)
        return connection


class _ServerTool(Tool):
    def __init__(self, plugin: Mcp, listed: types.Tool) -> None:
        self._plugin, self._own_name = plugin, listed.name
        self.name = f"{plugin.name}__{listed.name}"
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            digest = hashlib.sha256(listed.name.encode(errors="replace")).hexdigest()[:6]
            self.name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', self.name)[:57]}_{digest}"
        self.description, self.schema = listed.description or "", listed.input_schema
        self.retry_safe = listed.name in plugin._retry_safe

    async def needs_approval(self, input: Input, ctx: Any = None) -> bool | str:
        needed: Any = self._plugin._approval
        if callable(needed):
            needed = with_context(needed, [self._own_name, input], ctx)()
        verdict: bool | str = await needed if inspect.isawaitable(needed) else needed
        return verdict

    async def run(self, input: Input, ctx: ToolContext) -> ToolOutput:
        connection = self._plugin._connection(ctx)
        return await self._reply(input, ctx, connection, connection.call(self._own_name, input))

    async def resume(self, input: Input, ctx: ToolContext, outcome: Outcome) -> ToolOutput:
        if ctx.call_id not in ctx.local:  # A retry, after the worker that had passed the answer on was lost.
            return await self.run(input, ctx)
        connection, elicitation = ctx.local.pop(ctx.call_id)
        try:
            reply = _forms.reply(elicitation.params, read_answer(outcome) or {})
        except ValueError as problem:
            return self._output(ctx, connection, elicitation, str(problem))
        return await self._reply(input, ctx, connection, connection.go_on(elicitation, reply))

    async def _reply(
        self, input: Input, ctx: ToolContext, connection: Connection, coming: Awaitable[Any]
    ) -> ToolOutput:
        try:
            came = await coming
        except SessionExpired:  # The call never ran, so it is safe to make in a new session.
            connection = self._plugin._new_connection(ctx)
            came = await connection.call(self._own_name, input)
        return self._output(ctx, connection, came)

    def _output(
        self, ctx: ToolContext, connection: Connection, came: types.CallToolResult | Elicitation, problem: str = ""
    ) -> ToolOutput:
        if isinstance(came, Elicitation):
            ctx.local[ctx.call_id] = connection, came
            park = ask(_forms.questions(self._plugin._name, came.params, problem))
            return ToolOutput(park=park, kept=ctx.keep(on_lost=connection.close))
        return ToolOutput(_content(came), error=came.is_error)


def _content(result: types.CallToolResult) -> Any:
    """The text, then the structured content unless the text has said it already, and then the files."""
    blocks, structured = list(map(_read, result.content)), result.structured_content
    texts = [block for block in blocks if isinstance(block, str)]
    files = [block for block in blocks if isinstance(block, Attachment)]
    if not (any(texts) or files):
        return structured
    if structured is not None and not _is_said(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return [*texts, *files] if files else "\n".join(texts)


def _is_said(structured: Any, texts: list[str]) -> bool:
    values: list[Any] = list(texts)
    for number, text in enumerate(texts):
        with contextlib.suppress(ValueError, RecursionError):
            values[number] = json.loads(text)
    # The SDK's servers put what is not an object under "result", and send a list as one block for each item.
    return any(structured in (said, {"result": said}) for said in (*texts, *values, texts, values))


def _read(block: types.ContentBlock) -> str | Attachment:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return json.dumps({"resource": block.uri, "name": block.name}, ensure_ascii=False)
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _file(block.data, block.mime_type, None)
    if isinstance(resource := block.resource, types.TextResourceContents):
        return resource.text
    return _file(resource.blob, resource.mime_type or "application/octet-stream", _last_name(resource.uri))


def _last_name(uri: str) -> str:
    """Without the query, which may be a signature."""
    return re.split(r"[?#]", uri)[0].rpartition("/")[2]


def _file(data: str, media_type: str, name: str | None) -> str | Attachment:
    """The call has run, so a bad file must not cost the rest of its result."""
    try:
        if not (content := base64.b64decode(data)):
            raise ValueError("it is empty")
        return Attachment(content, media_type, name or None)
    except (ValueError, LimitExceeded) as error:
        return f"[a file that cannot be shown: {error}]"
