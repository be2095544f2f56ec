"""The API's bodies. Those of replies only describe it: Postgres writes most of them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from noeta_pg.client import TranscriptEntry

Status = Literal["ready", "running", "waiting", "ended"]
Outcome = Literal["completed", "failed", "cancelled"]
_OnBehalfOf = Annotated[str | None, Field(description="Ignored if the host application names its user.")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Start(_Body):
    kind: str
    input: Any = None
    task_id: str | None = None
    queue: str = "default"
    options: dict[str, Any] | None = Field(None, description="As for `noeta.start`.")
    history: list[dict[str, Any]] | None = Field(None, description="A conversation for an agent to go on from.")


class AttachmentReference(BaseModel):
    id: str = Field(description="The SHA-256 of the file's bytes, in hex.")
    media_type: str
    name: str | None = None
    size: int


class Say(_Body):
    message: str
    timing: Literal["next_turn", "now"] = "next_turn"
    wake: bool = True
    attachments: list[dict[str, Any]] | None = Field(None, description="What `attach` returned, for each file.")


class Signal(_Body):
    name: str
    data: Any = None
    wake: bool = True


class Answer(_Body):
    request_id: str
    decision: Literal["allow", "deny"] | None = None
    always: bool = False
    data: Any = None
    on_behalf_of: _OnBehalfOf = None


class Cancel(_Body):
    reason: str | None = None
    turn_only: bool = False
    on_behalf_of: _OnBehalfOf = None


class StopTurn(_Body):
    turn: int | None = Field(default=None, description="The `seq` that `say` returned. Without it, the open turn.")
    on_behalf_of: _OnBehalfOf = None


class Resume(_Body):
    action: Literal["retry", "result"] = "retry"
    data: Any = None
    activity: str | None = None
    after_seq: int | None = Field(default=None, description="The `seq` that you saw. A later stop is not settled.")
    on_behalf_of: _OnBehalfOf = None


class Call(_Body):
    name: str
    data: Any = None
    timeout: float = Field(default=30, ge=0, le=300, description="How many seconds to wait for the reply.")


class Labels(_Body):
    labels: dict[str, Any]


class Retry(_Body):
    from_step: str | None = None
    on_behalf_of: _OnBehalfOf = None


class Rewind(_Body):
    before_seq: int
    on_behalf_of: _OnBehalfOf = None


class Fork(_Body):
    before_seq: int
    new_task_id: str | None = None
    on_behalf_of: _OnBehalfOf = None


class TaskFilters(BaseModel):
    status: Status | None = None
    outcome: Outcome | None = None
    kind: str | None = None
    queue: str | None = None
    stopped: bool | None = None
    parent_id: str | None = None
    tree: str | None = Field(None, description="A task's id: that task and its descendants.")
    step: str | None = Field(None, description="The step in which it failed.")
    since: AwareDatetime | None = Field(
        None, strict=False, description="The earliest time at which it ended or, if it is alive, was started."
    )
    search: str | None = Field(None, description="Part of an id, a kind or a label.", max_length=512)
    tenant: str | None = None
    active_since: AwareDatetime | None = Field(None, strict=False, description="It was last active then or later.")
    active_before: AwareDatetime | None = Field(None, strict=False, description="It was last active before then.")


class _Many(_Body, TaskFilters):
    labels: dict[str, Any] | None = None
    task_ids: list[str] | None = Field(None, description="In place of the filters.")
    on_behalf_of: _OnBehalfOf = None


class RetryMany(_Many):
    from_step: str | None = None


class ForkMany(_Many):
    before_step: str


class PurgeMany(_Body):
    tenant: str | None = None
    labels: dict[str, Any] | None = None


class Prune(PurgeMany):
    older_than: float = Field(description="In seconds.")
    kind: str | None = None
    queue: str | None = None
    outcome: Outcome | None = None
    idle: bool = Field(False, description="Also delete conversations that have been idle for that long.")


class Deleted(BaseModel):
    deleted: int = Field(description="How many tasks.")


class Replied(BaseModel):
    value: Any


class Retried(BaseModel):
    seq: int = Field(description="That of the `TaskRetried` event.")


class Rewound(BaseModel):
    seq: int = Field(description="That of the `TaskRewound` event.")


class Started(BaseModel):
    task_id: str


class Delivered(BaseModel):
    seq: int | None = Field(description="The item's place in the inbox. Null if there was nothing left to stop.")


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
    tenant: str | None
    active_at: datetime


class TaskList(BaseModel):
    tasks: list[TaskSummary]
    next: str | None = Field(description="Pass it as `cursor` for older tasks. Null on the last page.")


class TranscriptUpdate(BaseModel):
    entries: list[TranscriptEntry] = Field(description="New entries, to append.")
    live: str = Field(description="All of the reply that is streaming now, in place of the last.")
    pending: dict[str, Any] | None = Field(
        None, description="If asked for: the thinking, queued messages, open requests and retry wait, as they are now."
    )


class Error(BaseModel):
    code: str = Field(description="The kernel's SQLSTATE, or else `http_` and the status.")
    message: str


class Refusal(BaseModel):
    error: Error
