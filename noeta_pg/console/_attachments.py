"""The API's routes for files. A file's bytes and its name come from users, so a browser may only save them."""

import asyncio
import re
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from noeta_pg._attachment import MAX_BYTES, Attachment
from noeta_pg.client import _attachments
from noeta_pg.console._context import Console
from noeta_pg.console._paths import TaskId
from noeta_pg.console._shapes import AttachmentReference
from noeta_pg.errors import LimitExceeded

router = APIRouter()

_PATIENCE_SECONDS = 60
# What curl and a form send by default. Neither is the type of a file.
_FORMS = ("", "application/x-www-form-urlencoded", "multipart/form-data")
_BYTES: dict[str, Any] = {"schema": {"type": "string", "format": "binary"}}
DOWNLOAD: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"application/octet-stream": _BYTES}, "description": "The file's bytes."}},
}

Name = Annotated[str | None, Query(description="The file's name.", max_length=1024)]


class LimitBodies:
    """Holds every body to a size, but for a file's. `attach` counts that itself, to refuse it as the kernel would."""

    def __init__(self, app: ASGIApp, most: int) -> None:
        self._app = app
        self._limited = RequestBodyLimitMiddleware(app, most)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_file = re.search(rb"/api/tasks/[^/]+/attach$", scope.get("raw_path") or scope.get("path", "").encode())
        await (self._app if is_file else self._limited)(scope, receive, send)


@router.post(
    "/tasks/{task_id}/attach",
    response_model=AttachmentReference,
    openapi_extra={"requestBody": {"required": True, "content": {"*/*": _BYTES}}},
)
async def attach(console: Console, task_id: TaskId, request: Request, name: Name = None) -> Any:
    """Store the body as a file of the task, of the type in `Content-Type`. Pass the reply to `say`."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type in _FORMS:
        raise HTTPException(415, "Send the file itself as the body, with its type, as in `Content-Type: image/png`.")
    file = Attachment(await _body(request), media_type, name or None)
    async with asyncio.timeout(_PATIENCE_SECONDS):
        return await console.sender.attach(task_id, file)


@router.get("/tasks/{task_id}/attachment", **DOWNLOAD)
async def attachment(console: Console, task_id: TaskId, id: str, name: Name = None) -> Response:
    """Download a task's file, by the `id` in its reference."""
    headers = {
        "Content-Disposition": _disposition(name or ""),
        "Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    data = await console.store.read(_attachments.attachment(task_id, id))
    return Response(data, headers=headers, media_type="application/octet-stream")


async def _body(request: Request) -> bytes:
    too_large = LimitExceeded("the file is over the limit of 64 MiB")
    if (declared := request.headers.get("content-length", "")).isdecimal() and int(declared) > MAX_BYTES:
        raise too_large
    pieces, size = [], 0
    try:
        async for piece in request.stream():
            if (size := size + len(piece)) > MAX_BYTES:
                raise too_large
            pieces.append(piece)
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut off.") from None
    return b"".join(pieces)


def _disposition(name: str) -> str:
    """The name loses its folders, and the characters that end a header or make one extension read as another."""
    shown = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1])).strip(". ") or "file"
    in_ascii = re.sub(r"[^A-Za-z0-9. -]", "_", shown)
    return f"attachment; filename=\"{in_ascii}\"; filename*=UTF-8''{quote(shown, safe='')}"
