"""The two ways to reach a server. Their errors never show a header, a variable or the URL, which may be secret."""

import os
import re
import shlex
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

# A busy server does not notice that a killed worker has closed its input. The SDK gives it a process group of its own,
# which this kills once the worker, or the server itself, is gone.
_WATCHED = """
(while kill -0 $PPID && kill -0 $$; do command -p sleep 1; done; kill -s KILL -- -$$) <&- >/dev/null 2>&1 &
exec "$@"
"""


@dataclass
class Status:
    """The HTTP status of a connection's last request. The SDK's errors would not tell a stale token from an outage."""

    code: int = 200

    def __str__(self) -> str:
        return f"HTTP {self.code} {httpx2.codes.get_reason_phrase(self.code)}"


def choose(server: str | Sequence[str], headers: Mapping[str, str], env: Mapping[str, str]) -> Callable[[Status], Any]:
    """Check the settings, and return what makes a transport for each connection."""
    for name, value in headers.items():
        if not (isinstance(value, str) and re.fullmatch(r"[\t -~]*", value.strip())):
            raise ValueError(f"header {name} must be one line of ASCII text")
    for name, value in env.items():
        if not isinstance(value, str):
            raise ValueError(f"variable {name} must be text, not {type(value).__name__}")

    if isinstance(server, str) and (url := server.strip()).lower().startswith(("http://", "https://")):
        if not env:
            return lambda status: _http(url, {name: value.strip() for name, value in headers.items()}, status)
    elif not (command := shlex.split(server) if isinstance(server, str) else [str(word) for word in server]):
        raise ValueError("an MCP server is given as a URL or a command")
    elif not headers:
        return lambda _: _stdio(command, dict(env))
    raise ValueError("headers are for a URL, which starts with http:// or https://, and env is for a command")


@asynccontextmanager
async def _stdio(command: list[str], env: dict[str, str]) -> AsyncIterator[Any]:
    if not shutil.which(command[0], path=env.get("PATH", os.environ.get("PATH"))):
        raise FileNotFoundError(f"there is no program {command[0]}")
    watched = StdioServerParameters(command="/bin/sh", args=["-c", _WATCHED, "sh", *command], env=env)
    async with stdio_client(watched) as streams:
        yield streams


@asynccontextmanager
async def _http(url: str, headers: dict[str, str], status: Status) -> AsyncIterator[Any]:
    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status.code = response.status_code

    timeout = httpx2.Timeout(30, read=None)
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [note]}) as client,
        streamable_http_client(url, http_client=client) as streams,
    ):
        yield streams
