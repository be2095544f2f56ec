"""The API's bodies. Those of replies only describe it: Postgres writes most of them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from noeta_pg.client import TranscriptEntry

Status = Literal["ready", "running", "waiting", "ended"]
Outcome = Literal["completed", "failed", "cancelled"]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Start(_Body):
    kind: str
    input: Any = None
    task_id: str | None = None
    queue: str = "default"
    options: dict[str, Any] | None = Field(None, description="As for `noeta.start`.")


class Say(_Body):
    message: str
    timing: Literal["next_turn", "now"] = "next_turn"
    wake: bool = True


class Signal(_Body):
    name: str
    data: Any = None
    wake: bool = True


class Answer(_Body):
    request_id: str
    decision: Literal["allow", "deny"] | None = None
    always: bool = False
    data: Any = None
    on_behalf_of: str | None = Field(None, description="Ignored if the host application names its user.")


class Cancel(_Body):
    reason: str | None = None
    turn_only: bool = False


class Resume(_Body):
    action: Literal["retry", "result"] = "retry"
    data: Any = None
    activity: str | None = None


class Started(BaseModel):
    task_id: str


class Delivered(BaseModel):
    seq: int | None = Field(description="The item's place in the inbox. Null if a cancel found the task ended.")


class TaskSummary(BaseModel):
    task_id: str
    kind: str
    queue: str
    status: Status
    outcome: Outcome | None
    stopped: str | None
    notice: str | None
    cancelled: bool
    labels: dict[str, Any]
    parent_id: str | None
    root_id: str
    seq: int
    created_at: datetime
    ended_at: datetime | None


class TaskList(BaseModel):
    tasks: list[TaskSummary]
    next: str | None = Field(description="Pass it as `cursor` for older tasks. Null on the last page.")


class TranscriptUpdate(BaseModel):
    entries: list[TranscriptEntry] = Field(description="New entries, to append.")
    live: str = Field(description="All of the reply that is streaming now, in place of the last.")


class Error(BaseModel):
    code: str = Field(description="The kernel's SQLSTATE, or else `http_` and the status.")
    message: str


class Refusal(BaseModel):
    error: Error
