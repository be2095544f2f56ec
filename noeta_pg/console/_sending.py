"""The API's verbs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from noeta_pg import _json
from noeta_pg._steps import stable_id
from noeta_pg.client import Answer as Settled
from noeta_pg.console._context import Console
from noeta_pg.console._paths import TaskId
from noeta_pg.console._shapes import (
    Answer,
    Call,
    Cancel,
    Delivered,
    Labels,
    Refusal,
    Replied,
    Resume,
    Say,
    Signal,
    Start,
    Started,
    StopTurn,
)

_PATIENCE_SECONDS = 10
_TENANT = "select coalesce(noeta.current_tenant(), '')"


async def _bounded() -> AsyncIterator[None]:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        yield


router = APIRouter()

BOUNDED = [Depends(_bounded, scope="function")]

Key = Annotated[
    str | None, Header(min_length=1, max_length=512, description="A repeat changes nothing, and gets the same reply.")
]


@router.post("/tasks", dependencies=BOUNDED)
async def start(console: Console, body: Start, idempotency_key: Key = None) -> Started:
    """Start a task, unless one has this id. With no id, the idempotency key decides it."""
    if body.task_id is None and idempotency_key:
        # All tenants share the space of ids. The database is asked, since the console's role may be bound to one.
        tenant = await console.store.value(_TENANT) or (body.options or {}).get("tenant")
        body.task_id = stable_id(idempotency_key, _json.dumps([tenant, body.kind]) if tenant else f"start {body.kind}")
    return Started(task_id=await console.sender.start(**dict(body)))


@router.post("/tasks/{task_id}/say", dependencies=BOUNDED)
async def say(console: Console, task_id: TaskId, body: Say, idempotency_key: Key = None) -> Delivered:
    """Send a task a message."""
    return Delivered(seq=await console.sender.say(task_id, **dict(body), dedupe_key=idempotency_key))


@router.post("/tasks/{task_id}/signal", dependencies=BOUNDED)
async def signal(console: Console, task_id: TaskId, body: Signal, idempotency_key: Key = None) -> Delivered:
    """Send a task a named signal."""
    return Delivered(seq=await console.sender.signal(task_id, **dict(body), dedupe_key=idempotency_key))


@router.post("/tasks/{task_id}/cancel", dependencies=BOUNDED)
async def cancel(
    console: Console, task_id: TaskId, request: Request, body: Cancel | None = None, idempotency_key: Key = None
) -> Delivered:
    """Cancel a task and its descendants or, with `turn_only`, stop what it is doing now."""
    fields = await signed(console, request, body or Cancel())
    return Delivered(seq=await console.sender.cancel(task_id, **fields, dedupe_key=idempotency_key))


@router.post("/tasks/{task_id}/stop_turn", dependencies=BOUNDED)
async def stop_turn(console: Console, task_id: TaskId, request: Request, body: StopTurn | None = None) -> Delivered:
    """Stop an agent's turn. Name it, and a repeat cannot stop the next."""
    return Delivered(seq=await console.sender.stop_turn(task_id, **await signed(console, request, body or StopTurn())))


@router.post("/tasks/{task_id}/resume", dependencies=BOUNDED)
async def resume(
    console: Console, task_id: TaskId, request: Request, body: Resume | None = None, idempotency_key: Key = None
) -> Delivered:
    """Wake a stopped task: run what was interrupted again, or take `data` as its result."""
    fields = await signed(console, request, body or Resume())
    return Delivered(seq=await console.sender.resume(task_id, **fields, dedupe_key=idempotency_key))


@router.post("/tasks/{task_id}/answer", response_model=Settled, dependencies=BOUNDED)
async def answer(console: Console, task_id: TaskId, body: Answer, request: Request) -> JSONResponse:
    """Answer a request. The reply is the answer that stands, which is this one only if `won`."""
    settled = await console.sender.answer(task_id, **await signed(console, request, body))
    return JSONResponse(_json.stored({name: getattr(settled, name) for name in Settled.__slots__}))


@router.post("/tasks/{task_id}/label", dependencies=BOUNDED)
async def label(console: Console, task_id: TaskId, body: Labels) -> Labels:
    """Merge labels into those of a task, alive or ended. The reply has them all."""
    return Labels(labels=await console.sender.label(task_id, body.labels))


@router.post(
    "/tasks/{task_id}/call",
    response_model=Replied,
    responses={504: {"model": Refusal, "description": "The signal was sent, and has had no reply yet."}},
)
async def call(console: Console, task_id: TaskId, body: Call, idempotency_key: Key = None) -> JSONResponse:
    """Send a task a named signal, and wait for its reply."""
    async with asyncio.timeout(body.timeout + _PATIENCE_SECONDS):
        return JSONResponse({"value": await console.sender.call(task_id, **dict(body), dedupe_key=idempotency_key)})


async def signed(console: Console, request: Request, body: BaseModel) -> dict[str, Any]:
    """Return a body's fields. If the host application names its user, it is on their behalf, whatever it says."""
    return dict(body) | ({"on_behalf_of": await console.user_of(request)} if console.user else {})
