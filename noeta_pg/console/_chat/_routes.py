"""The routes for chat front ends."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from importlib import import_module
from typing import Annotated, Any, Protocol

import anyio
from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import JSONResponse
from sse_starlette import EventSourceResponse

from noeta_pg.console import _attachments
from noeta_pg.console._chat import _acting, _ui_messages
from noeta_pg.console._chat._reading import Chat, Update, follow
from noeta_pg.console._chat._shapes import AgUiPost, ChatMessage, ChatPost, ChatStop
from noeta_pg.console._chat._turns import Message, Turn
from noeta_pg.console._chat._visit import Visit, Visiting
from noeta_pg.console._paths import TaskId
from noeta_pg.console._sending import BOUNDED, Key
from noeta_pg.console._shapes import Delivered
from noeta_pg.errors import InvalidArgument, NoSuchTask

router = APIRouter()

_GRACE_SECONDS = 5
_STREAM: dict[int | str, Any] = {
    200: {"content": {"text/event-stream": {}}, "description": "One turn, until it ends or needs a person."}
}


class _Encoder(Protocol):
    headers: dict[str, str]

    def encode(self, update: Update) -> Iterator[str]: ...
    def close(self) -> Iterator[str]: ...


@functools.cache
def load_protocols() -> None:
    """They take a second to import, which a console that serves no front end is spared."""
    try:
        for name in ("_ai_sdk", "_ag_ui"):
            import_module(f"{__package__}.{name}")
    except ModuleNotFoundError as error:
        raise ImportError(f"Chat front ends need an extra: install noeta-pg[ui] ({error})") from None


async def _with_protocols(_: Visiting) -> None:
    try:
        await asyncio.to_thread(load_protocols)
    except ImportError as error:
        raise HTTPException(501, str(error)) from None


async def _visit(visitor: Visiting, task_id: TaskId) -> Visit:
    return Visit.of(visitor, task_id)


Visited = Annotated[Visit, Depends(_visit)]
_STREAMING: dict[str, Any] = {"dependencies": [Depends(_with_protocols), *BOUNDED], "response_class": Response}


@router.post("/chat/{kind}", responses=_STREAM, **_STREAMING)
async def chat(visitor: Visiting, body: ChatPost, idempotency_key: Key = None) -> Response:
    """Send, edit, regenerate or answer, and stream the turn as the AI SDK's UI message stream."""
    from noeta_pg.console._chat import _ai_sdk

    visit, intent = Visit.of(visitor, body.id), _ai_sdk.intent(body, idempotency_key)
    if not (intent.message or intent.turn or intent.answers):
        raise InvalidArgument("the last message must be a user's, or a reply whose requests have been answered")
    if (target := await _act(visit, intent)) is None:
        raise HTTPException(409, "This conversation has no turn to go on with.")
    read = await visit.console.store.read(Chat(visit.task_id).read(lambda chat: chat.has(target)))
    return _stream(visit, read, target, _ai_sdk.Encoder(visit.path, body))


@router.get("/chat/{kind}/{task_id}/stream", responses=_STREAM | {204: {"description": "No turn."}}, **_STREAMING)
async def resume_chat(visit: Visited) -> Response:
    """Stream the turn that is open, or else the last, from its start. It may have ended since the history was read."""
    from noeta_pg.console._chat import _ai_sdk

    try:
        await visit.console.store.read(visit.admit())
    except NoSuchTask:  # A page asks before its first message too.
        return Response(status_code=204)
    read = await visit.console.store.read(Chat(visit.task_id).read(Chat.current))
    if (target := read.current()) is None:
        return Response(status_code=204)
    return _stream(visit, read, target, _ai_sdk.Encoder(visit.path))


@router.get("/chat/{kind}/{task_id}", response_model=list[ChatMessage])
async def chat_history(visit: Visited) -> JSONResponse:
    """A conversation as the AI SDK's UIMessages, with the reply that is streaming and the messages that are queued."""
    await visit.console.store.read(visit.admit())
    return JSONResponse(_ui_messages.history(await visit.console.store.read(Chat(visit.task_id).read()), visit.path))


@router.post("/chat/{kind}/{task_id}/stop", dependencies=BOUNDED)
async def stop_chat(visit: Visited, body: ChatStop | None = None) -> Delivered:
    """Stop a turn, which closing its stream does not."""
    return Delivered(seq=await visit.console.sender.transact(_acting.stop(visit, body.message_id if body else None)))


@router.get("/chat/{kind}/{task_id}/files/{id}", **_attachments.DOWNLOAD)
async def chat_file(visit: Visited, id: str, name: _attachments.Name = None) -> Response:
    """Download a file of a conversation."""
    await visit.console.store.read(visit.admit())
    return await _attachments.attachment(visit.console, visit.task_id, id, name)


@router.post("/ag-ui/{kind}", responses=_STREAM, **_STREAMING)
async def ag_ui(visitor: Visiting, body: AgUiPost, idempotency_key: Key = None) -> Response:
    """One run of AG-UI. With nothing new in it, it sends the history, and follows the turn that is open."""
    from noeta_pg.console._chat import _ag_ui

    visit, intent = Visit.of(visitor, body.thread_id), _ag_ui.intent(body, idempotency_key)
    encoder = _ag_ui.Encoder(visit.path, body)
    try:
        target = await _act(visit, intent)
    except NoSuchTask:
        if body.messages or body.resume:
            raise
        return _stream(visit, None, None, encoder)  # A page connects before its first message too.
    read = await visit.console.store.read(Chat(visit.task_id).read())
    return _stream(visit, read, target, encoder)


async def _act(visit: Visit, intent: _acting.Intent) -> Message | Turn | None:
    options = await visit.options() if intent.may_start else {}
    return await visit.console.sender.transact(_acting.act(visit, intent, options))


def _stream(visit: Visit, read: Chat | None, target: Message | Turn | None, encoder: _Encoder) -> Response:
    closing = anyio.Event()

    async def messages() -> AsyncIterator[bytes]:
        async with contextlib.aclosing(follow(visit.console.store, read, target, closing)) as updates:
            async for update in updates:
                if data := _framed(encoder.encode(update)):
                    yield data
        yield _framed(encoder.close())

    return EventSourceResponse(
        messages(), headers=encoder.headers, sep="\n", shutdown_event=closing, shutdown_grace_period=_GRACE_SECONDS
    )


def _framed(events: Iterator[str]) -> bytes:
    return "".join(f"data: {event}\n\n" for event in events).encode()
