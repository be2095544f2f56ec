"""The API's verbs that send tasks back."""

from dataclasses import asdict

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from noeta_pg._steps import stable_id
from noeta_pg.client import BatchResult
from noeta_pg.console._context import Console
from noeta_pg.console._paths import TaskId
from noeta_pg.console._sending import BOUNDED, Key, signed
from noeta_pg.console._shapes import Fork, ForkMany, Retried, Retry, RetryMany, Rewind, Rewound, Started

router = APIRouter()


@router.post("/tasks/{task_id}/retry", dependencies=BOUNDED)
async def retry(console: Console, task_id: TaskId, request: Request, body: Retry | None = None) -> Retried:
    """Make a failed or cancelled root task go on, from the step that failed or the one named, or run a turn again."""
    return Retried(seq=await console.sender.retry(task_id, **await signed(console, request, body or Retry())))


@router.post("/tasks/{task_id}/rewind", dependencies=BOUNDED)
async def rewind(console: Console, task_id: TaskId, body: Rewind, request: Request) -> Rewound:
    """Make a conversation forget an entry and all after it. Then `say` is an edit, and `retry` a regeneration."""
    return Rewound(seq=await console.sender.rewind(task_id, **await signed(console, request, body)))


@router.post("/tasks/{task_id}/fork", dependencies=BOUNDED)
async def fork(console: Console, task_id: TaskId, body: Fork, request: Request, idempotency_key: Key = None) -> Started:
    """Start a task whose past is this one's log before a seq. With no new id, the idempotency key decides it."""
    if body.new_task_id is None and idempotency_key:
        body.new_task_id = stable_id(idempotency_key, f"fork {task_id}")
    return Started(task_id=await console.sender.fork(task_id, **await signed(console, request, body)))


# These two have no time limit, which would leave the caller not knowing which batches had been committed.
@router.post("/retry_many", response_model=list[BatchResult])
async def retry_many(console: Console, body: RetryMany, request: Request) -> JSONResponse:
    """Retry the tasks named, or the root tasks that match the filters: by default, those that failed."""
    return JSONResponse(list(map(asdict, await console.sender.retry_many(**await signed(console, request, body)))))


@router.post("/fork_many", response_model=list[BatchResult])
async def fork_many(console: Console, body: ForkMany, request: Request) -> JSONResponse:
    """Fork workflows just before a step. They are chosen as for `retry_many`."""
    return JSONResponse(list(map(asdict, await console.sender.fork_many(**await signed(console, request, body)))))
