"""Server-sent events. A message's id is a seq of the log, so `Last-Event-ID` resumes with no gap or repeat."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Any

import psycopg
from fastapi import APIRouter, Depends, Header, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from noeta_pg.client import _reads
from noeta_pg.console import _queries
from noeta_pg.console._context import Console
from noeta_pg.console._paths import TaskId
from noeta_pg.console._reading import Seq
from noeta_pg.errors import NoSuchTask

router = APIRouter()

_PAGE = 100
_DESCRIBED: dict[str, Any] = {
    "response_class": Response,
    "responses": {
        200: {"content": {"text/event-stream": {}}, "description": "It ends with the task."},
        204: {"description": "The task has ended, and nothing follows that seq."},
    },
}


async def _start(after_seq: Seq = 0, last_event_id: Annotated[int | None, Header(ge=0, lt=2**62)] = None) -> int:
    return after_seq if last_event_id is None else last_event_id


Start = Annotated[int, Depends(_start)]


@router.get("/tasks/{task_id}/events/stream", **_DESCRIBED)
async def watch(console: Console, task_id: TaskId, start: Start) -> Response:
    """A task's log as it grows: a `LogEvent` in each message."""

    async def messages(seq: int) -> AsyncGenerator[ServerSentEvent, None]:
        async with contextlib.aclosing(console.store.changes(task_id)) as changes:
            async for _ in changes:
                with contextlib.suppress(psycopg.OperationalError):
                    while (log := await console.store.read(_queries.log(task_id, seq, _PAGE))).events or log.complete:
                        for event_seq, json in log.events:
                            seq = event_seq
                            yield ServerSentEvent(json, id=str(seq))
                        if log.complete:
                            return

    return await _unless_over(console, task_id, start, messages(start))


@router.get("/tasks/{task_id}/transcript/stream", **_DESCRIBED)
async def watch_transcript(console: Console, task_id: TaskId, start: Start, pending: bool = False) -> Response:
    """A conversation as it goes on: a `TranscriptUpdate` in each message."""

    async def messages(seq: int) -> AsyncGenerator[ServerSentEvent, None]:
        # A page has the live text only with `pending`.
        options, shown = _reads.transcript_options(None, _PAGE, None, pending=True), None
        async with contextlib.aclosing(console.store.changes(task_id)) as changes:
            async for _ in changes:
                with contextlib.suppress(psycopg.OperationalError):
                    behind = True
                    while behind:
                        update = await console.store.read(_queries.transcript(task_id, seq, options))
                        update = update if pending else update._replace(pending=None)
                        if behind := len(update.entries) >= _PAGE:
                            update = update._replace(live="")  # It belongs after entries that are still to come.
                        if update.entries or (update.live, update.pending) != shown:
                            seq = update.entries[-1][0] if update.entries else seq
                            shown = update.live, update.pending
                            yield ServerSentEvent(update.json, id=str(seq))
                    if (await console.store.read(_queries.log(task_id, seq, 0))).complete:
                        return

    return await _unless_over(console, task_id, start, messages(start))


async def _unless_over(
    console: Console, task_id: str, seq: int, messages: AsyncGenerator[ServerSentEvent, None]
) -> Response:
    """A 204 is how an EventSource is told not to connect again."""
    try:
        if (await console.store.read(_queries.log(task_id, seq, 0))).complete:
            return Response(status_code=204)
    except psycopg.OperationalError:
        if not seq:  # One that is resuming would give up for good on a 503.
            raise

    async def until_pruned() -> AsyncIterator[ServerSentEvent]:
        with contextlib.suppress(NoSuchTask):
            async with contextlib.aclosing(messages):
                async for message in messages:
                    yield message

    return EventSourceResponse(until_pruned())
