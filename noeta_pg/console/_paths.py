"""A task's id as one segment of a path, whatever is in it."""

import re
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path
from starlette.types import ASGIApp, Receive, Scope, Send

_OURS = re.compile(rb".*/api/(?:tasks|chat|ag-ui)/(.*)", re.DOTALL)


class KeepSlashesInIds:
    """An ASGI server decodes %2F before any route is chosen, so the id `a/events` would read as the log of `a`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only our own part of the path: a host application may have rewritten what comes before it.
        rest = ours[1] if (ours := _OURS.fullmatch(scope.get("raw_path") or b"")) else b""
        if b"%" in rest and scope["path"].endswith(decoded := unquote(rest)):
            segments = (unquote(segment).replace("%", "%25").replace("/", "%2F") for segment in rest.split(b"/"))
            scope = {**scope, "path": scope["path"].removesuffix(decoded) + "/".join(segments)}
        await self._app(scope, receive, send)


async def _task_id(task_id: Annotated[str, Path(description="Percent-encoded, slashes too.")]) -> str:
    return unquote(task_id)


TaskId = Annotated[str, Depends(_task_id)]
