"""What the client returns."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from noeta_pg._json import Json


@dataclass(frozen=True, slots=True)
class Task:
    """A row of `noeta.tasks`."""

    task_id: str
    kind: str
    queue: str
    status: str
    outcome: str | None
    input: Json
    result: Json
    error: Json
    wait: Json
    stopped: str | None
    notice: str | None
    cancelled: bool
    unattended: bool
    labels: dict[str, Json]
    parent_id: str | None
    root_id: str
    group_id: str | None
    depth: int
    holder: str | None
    epoch: int
    lease_until: datetime | None
    ready_at: datetime | None
    seq: int
    inbox_seq: int
    inbox_read_seq: int
    created_at: datetime
    ended_at: datetime | None
    priority: int
    concurrency_key: str | None
    in_doubt: Json = None
    unread: Json = None
    published: dict[str, Json] = field(default_factory=dict)
    tenant: str | None = None
    context: dict[str, Json] | None = None
    unique_key: str | None = None
    timeout_at: datetime | None = None
    active_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class TaskPage:
    """What `find` returns. Pass `next` as `after` for the following page. It is None on the last."""

    tasks: list[Task]
    next: str | None


@dataclass(frozen=True, slots=True)
class Request:
    """A row of `noeta.requests`: an open approval or question."""

    task_id: str
    root_id: str
    request_id: str
    kind: str
    detail: Json
    until: datetime | None
    opened_at: datetime


@dataclass(frozen=True, slots=True)
class LogEvent:
    """A row of `noeta.events`."""

    task_id: str
    seq: int
    type: str
    data: Json
    epoch: int
    at: datetime


@dataclass(frozen=True, slots=True)
class TranscriptEntry:
    """A row of `noeta.transcript`. One whose role is "live" has no seq or time."""

    seq: int | None
    role: str
    text: str | None
    data: Json
    at: datetime | None


TurnEventType = Literal[
    "message",
    "thinking",
    "text",
    "discard",
    "call",
    "result",
    "notice",
    "queued",
    "retry_wait",
    "rewind",
    "request",
    "stopped",
    "end",
]


@dataclass(frozen=True, slots=True)
class TurnEvent:
    """What `watch_turn` yields. To go on after the last one, pass its `seq` as `after_seq`."""

    type: TurnEventType
    text: str
    data: dict[str, Any]
    seq: int


@dataclass(frozen=True, slots=True)
class Answer:
    """The answer that settled a request. It is the caller's own if `won`, and otherwise one that came earlier."""

    won: bool
    seq: int
    decision: str | None
    always: bool
    data: Json
    on_behalf_of: str | None = None


@dataclass(frozen=True, slots=True)
class Delivery:
    """What came of one delivery. `seq` is None if nobody received it; `repeated` says that its key had been used."""

    task_id: str
    seq: int | None
    repeated: bool


@dataclass(frozen=True, slots=True)
class BatchResult:
    """What `retry_many` or `fork_many` did with one task. If it was refused, `error_code` is the SQLSTATE."""

    task_id: str
    new_task_id: str | None
    error_code: str | None
    error: str | None
