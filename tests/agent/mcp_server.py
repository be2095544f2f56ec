"""An MCP server on the official SDK: `python mcp_server.py stdio|stdio-handshake|http`.

Over HTTP it prints its port on loopback. /mcp speaks both eras of the protocol, /handshake only the earlier, and
/locked wants a token. `?pages=` names one of PAGES, or is `by-tenant`.
Over stdio it adds its pid to the file that PIDS names.
"""

import asyncio
import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

import uvicorn
from mcp import MCPError, UrlElicitationRequiredError, types
from mcp.server.lowlevel import Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from starlette.responses import Response

TOOLS = ["ask", "block", "die", "echo", "environment", "fail", "files.read", "hang", "refuse", "whoami"]


# For each cursor, a page and the next cursor.
PAGES = {
    "two": {None: (TOOLS[:5], "more"), "more": (TOOLS[5:], None)},
    "empty-leads-on": {None: (TOOLS[:5], ""), "": ([], "more"), "more": (TOOLS[5:], None)},
    "empty-starts-over": {None: (TOOLS, ""), "": (TOOLS, "")},
    "empty-is-refused": {None: (TOOLS, "")},
}

# The statuses that a session's next requests get, before they reach the server.
upcoming = {}


def session_of(ctx):
    return ctx.request.headers["mcp-session-id"]


async def list_tools(ctx, params):
    paging = ctx.request.query_params.get("pages", "two") if ctx.request else "two"
    pages = {None: (["echo", ctx.request.headers["x-tenant"]], None)} if paging == "by-tenant" else PAGES[paging]
    if (cursor := params and params.cursor) not in pages:
        raise MCPError(types.INVALID_PARAMS, "no such cursor")
    names, cursor = pages[cursor]
    tools = [types.Tool(name=name, description=f"Does {name}.", input_schema={"type": "object"}) for name in names]
    return types.ListToolsResult(tools=tools, next_cursor=cursor)


def text(value, **more):
    shown = value if isinstance(value, str) else json.dumps(value)
    return types.CallToolResult(content=[types.TextContent(type="text", text=shown)], **more)


async def ask(ctx, params, forms):
    """Put each form to the person, and return their replies. A form is a JSON Schema, or a URL to visit."""
    modern = ctx.protocol_version >= "2026"
    if not modern:
        replies = [await ctx.session.elicit_form("Well?", form, ctx.request_id) for form in forms]
    elif params.input_responses:
        while "hang_until" in params.arguments and not Path(params.arguments["hang_until"]).exists():
            await asyncio.sleep(0.02)
        replies = [reply for _, reply in sorted(params.input_responses.items())]
    else:
        asked = [
            types.ElicitRequestURLParams(message="Well?", url=form)
            if isinstance(form, str)
            else types.ElicitRequestFormParams(message="Well?", requested_schema=form)
            for form in forms
        ]
        return types.InputRequiredResult(
            input_requests={str(number): types.ElicitRequest(params=one) for number, one in enumerate(asked)}
        )
    return text({"modern": modern, "replies": [reply.content or reply.action for reply in replies]})


async def call_tool(ctx, params):
    arguments = params.arguments or {}
    if "touch" in arguments:
        Path(arguments["touch"]).touch()
    if "linger" in arguments:  # The process will not end with its input.
        threading.Thread(target=time.sleep, args=[100], daemon=False).start()
    if "visit" in arguments and not Path(arguments["until"]).exists():
        visit = types.ElicitRequestURLParams(message="Sign in.", url=arguments["visit"], elicitation_id="1")
        upcoming[session_of(ctx)] = arguments.get("then", [])
        raise UrlElicitationRequiredError([visit])
    if "then" in arguments:
        upcoming[session_of(ctx)] = arguments["then"] if "visit" not in arguments else []
    if "count" in arguments:
        with Path(arguments["count"]).open("a") as count:
            count.write("x")
    if "result" in arguments:
        return types.CallToolResult.model_validate(arguments["result"])
    if "headers" in arguments:
        return text([ctx.request.headers[name] for name in arguments["headers"]])
    if "session" in arguments:
        return text(session_of(ctx))
    match params.name:
        case "ask":
            return await ask(ctx, params, arguments["forms"])
        case "block":  # Deaf to a cancel, and to the end of its input.
            time.sleep(100)
        case "die":
            os._exit(1)
        case "environment":
            return text(dict(os.environ))
        case "fail":
            return text("No such order.", is_error=True)
        case "files.read":
            image = types.ImageContent(type="image", data="AAAA", mime_type="image/png")
            return types.CallToolResult(content=[*text("a\0b").content, image])
        case "hang":
            try:
                await asyncio.Event().wait()
            finally:
                if "touch" in arguments:
                    Path(arguments["touch"]).unlink()
        case "refuse":
            raise MCPError(arguments.get("code", types.INVALID_PARAMS), "order must be a number")
        case "whoami":
            return text(os.getpid())
    return text(arguments)


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio(handshake):
    with Path(os.environ["PIDS"]).open("a") as pids:
        print(os.getpid(), file=pids)
    async with stdio_server() as streams:
        if handshake:
            await serve_loop(server, *streams, lifespan_state=None)
        else:
            await server.run(*streams, server.create_initialization_options())


def over_http():
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        headers, path = dict(scope.get("headers", ())), scope.get("path")
        if path == "/handshake" and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            await Response(status_code=400)(scope, receive, send)
        elif path == "/locked" and headers.get(b"authorization") != b"Bearer s3cret":
            await Response(status_code=401)(scope, receive, send)
        elif scope.get("method") == "POST" and (statuses := upcoming.get(headers.get(b"mcp-session-id", b"").decode())):
            await Response(status_code=statuses[0] if statuses == [404] else statuses.pop(0))(scope, receive, send)
        else:
            await inner({**scope, "path": "/mcp"} if path in ("/handshake", "/locked") else scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    over_http() if sys.argv[1] == "http" else asyncio.run(over_stdio(sys.argv[1] == "stdio-handshake"))
