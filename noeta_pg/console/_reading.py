"""The API's routes that read."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from noeta_pg.client import LogEvent, Request, Task, _reads
from noeta_pg.console import _queries
from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._paths import TaskId
from noeta_pg.console._shapes import TaskFilters, TaskList, TranscriptUpdate

router = APIRouter()

Limit = Annotated[int, Query(ge=1, le=1000)]
Seq = Annotated[int, Query(ge=0, lt=2**62)]


class _Filters(BaseModel):
    # A mistyped filter that was ignored would list everything.
    model_config = ConfigDict(extra="forbid")

    limit: Limit = 100


class _TaskFilters(_Filters, TaskFilters):
    labels: str | None = Field(None, description="A JSON object of labels that it has.", max_length=8192)
    cursor: str | None = None


class _RequestFilters(_Filters):
    task_id: str | None = None
    tree: str | None = Field(None, description="A task's id: that task and its descendants.")


@router.get("/tasks", response_model=TaskList)
async def tasks(console: Console, query: Annotated[_TaskFilters, Query()]) -> JsonText:
    """The tasks that match every filter given, newest first."""
    filters = query.model_dump(exclude={"cursor", "limit"})
    return JsonText(await console.store.read(_queries.tasks(filters, query.cursor, query.limit, "created_at")))


@router.get("/find", response_model=TaskList)
async def find(console: Console, query: Annotated[_TaskFilters, Query()]) -> JsonText:
    """The tasks that match every filter given, the most recently active first."""
    filters = query.model_dump(exclude={"cursor", "limit"})
    return JsonText(await console.store.read(_queries.tasks(filters, query.cursor, query.limit, "active_at")))


@router.get("/tasks/{task_id}", response_model=Task)
async def task(console: Console, task_id: TaskId) -> JsonText:
    """One task, with its input, wait and result."""
    return JsonText(await console.store.read(_queries.task(task_id)))


@router.get("/tasks/{task_id}/events", response_model=list[LogEvent])
async def events(console: Console, task_id: TaskId, after_seq: Seq = 0, limit: Limit = 100) -> JsonText:
    """A task's log, after a seq."""
    log = await console.store.read(_queries.log(task_id, after_seq, limit))
    return JsonText(f"[{','.join(json for _, json in log.events)}]")


@router.get("/tasks/{task_id}/transcript", response_model=TranscriptUpdate)
async def transcript(
    console: Console,
    task_id: TaskId,
    after_seq: Seq = 0,
    before_seq: Seq | None = None,
    limit: Limit | None = None,
    last: Limit | None = None,
    pending: bool = False,
) -> JsonText:
    """An agent's conversation between two seqs. `limit` takes the first entries, and `last` the last."""
    options = _reads.transcript_options(before_seq, limit, last, pending)
    return JsonText((await console.store.read(_queries.transcript(task_id, after_seq, options))).json)


@router.get("/requests", response_model=list[Request])
async def requests(console: Console, query: Annotated[_RequestFilters, Query()]) -> JsonText:
    """The open approvals and questions, oldest first."""
    return JsonText(await console.store.read(_queries.requests(query.task_id, query.tree, query.limit)))
