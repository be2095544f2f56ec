"""What all pages read. The /ui routes are no part of the API, and change with the pages."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Request
from sse_starlette import EventSourceResponse

from noeta_pg.console._context import Console

router = APIRouter()


@router.get("/session")
async def session(console: Console, request: Request) -> dict[str, Any]:
    user = await console.user_of(request)
    return {
        "read_only": console.read_only,
        "names_user": bool(console.user),
        "user": user,
        "tenant": console.confined_to,
    }


@router.get("/changes")
async def changes(console: Console, task_id: str | None = None) -> EventSourceResponse:
    """A message whenever the page should read again."""

    async def messages() -> AsyncIterator[str]:
        async with contextlib.aclosing(console.store.changes(task_id, requests=True)) as hints:
            async for _ in hints:
                yield "read"

    return EventSourceResponse(messages())
