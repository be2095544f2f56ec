"""All that the loop knows of a task. Only the fold changes it."""

from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Usage = dict[str, int]

CUT_OFF = "the reply was cut off at the limit on its tokens: raise max_tokens in model_settings"


@dataclass
class Call:
    """A tool call that has no result yet.

    new --> asked --> allowed --> running --> parked --> woken --> running ...
                  \\-> denied

    One that is allowed, woken or running is asked about again if it has changed since a person saw it.
    """

    call_id: str
    name: str
    arguments: str
    #: The reply ran out of tokens, so these may not be all of them.
    cut_off: bool = False
    #: It may run beside the calls next to it that are parallel too.
    parallel: bool = False
    status: Literal["new", "asked", "allowed", "denied", "running", "parked", "woken"] = "new"
    #: How many requests it has opened, each under an id of its own.
    requests: int = 0
    #: What it is, or was last, asked or parked on, and the items that have come of that.
    wait: Json | None = None
    items: list[Json] = field(default_factory=list)
    timed_out: bool = False
    #: Whether it has parked, so that running it means `resume`; and what it left for that.
    parked: bool = False
    data: Any = None
    #: Its park depends on something in the process that parked it.
    kept: bool = False
    #: Whether the attempt that is running may be repeated.
    retry_safe: bool = False
    #: What a person chose, after a crash stopped the task: `retry`, `result`, or by merely typing, `unknown`.
    choice: Json | None = None
    #: The input that it was last asked about or parked with, in the form that people are shown.
    held_to: Json | None = None
    #: The `prompt` that a person has allowed, and the tool's `definition` then. While it is `asked`, those in question.
    approved: Json | None = None
    #: If it had begun when it was asked about: its `status`, `wait`, `items` and `timed_out` then.
    begun: Json | None = None
    #: The arguments that a person has allowed in place of its own, until they are validated; and whether any were.
    edit: Json | None = None
    edited: bool = False
    #: What the person said with their `allow`.
    note: str | None = None

    @property
    def unfinished(self) -> bool:
        """An attempt has started, and has come to no result or park."""
        return (self.begun["status"] if self.begun else self.status) == "running"

    @property
    def next_request_id(self) -> str:
        return f"{self.call_id}.{self.requests + 1}" if self.requests else self.call_id


@dataclass
class Turn:
    #: The inbox seqs of its messages, by which a stop can name it.
    names: list[int] = field(default_factory=list)
    #: The seq of its first message.
    began: int = 0
    calls: list[Call] = field(default_factory=list)
    steps: int = 0
    usage: Usage = field(default_factory=dict)
    #: The model's last word, if that asked for no tool and nothing has been said since.
    answer: str | None = None
    #: With an `output_type`: that answer's value, as the only element, and how many were not valid.
    output: list[Any] = field(default_factory=list)
    corrections: int = 0
    #: The last reply ran out of tokens.
    cut_off: bool = False
    #: The text so far of a reply that the provider has paused, and is to be asked to go on with.
    paused: str | None = None
    #: Failed model calls in a row, and when the next attempt is due.
    failures: int = 0
    retry_at: str | None = None
    #: The rate limit that the next call waits for.
    delay: Json | None = None
    #: The seqs of earlier messages that the next call goes without, to see whether the provider then takes the rest.
    withheld: list[int] = field(default_factory=list)
    #: The model's error that is not retried, and so fails the turn.
    error: Json | None = None
    #: The provider's words, if it has refused the conversation as too long and nothing has compacted it since.
    overflow: str | None = None
    stopping: bool = False
    #: Signals that no call has parked on yet.
    signals: list[Json] = field(default_factory=list)


@dataclass
class Queued:
    """A message that has been taken, and has not joined the conversation. The task's input has `inbox_seq` 0."""

    inbox_seq: int
    message: Json
    now: bool
    #: It was sent without `wake`, so it is worth no model call of its own.
    quiet: bool = False
    #: Its turn was stopped before it began.
    stopped: bool = False


@dataclass
class State:
    seq: int = 0
    parent_id: str | None = None
    messages: list[Json] = field(default_factory=list)
    queue: list[Queued] = field(default_factory=list)
    turn: Turn | None = None
    #: How the last turn ended, with its `answer`.
    last_turn: Json | None = None
    #: The last turn, if it had no answer. A retry takes it up again.
    unanswered: Turn | None = None
    calls_made: int = 0
    #: Of the last rewind: its seq, and the inbox seq up to which messages are forgotten.
    rewound_at: int = 0
    forgotten_through: int = 0
    #: Failures of the agent's `deps` since it last got further, and when the next attempt is due.
    deps_failures: int = 0
    deps_retry_at: str | None = None
    #: The task's own concurrency option, and the budgets that its parent has handed down.
    concurrency: Json | None = None
    budgets: list[Json] = field(default_factory=list)
    #: Decisions to remember, by tool.
    always: dict[str, str] = field(default_factory=dict)
    #: Live children's kinds, by id.
    children: dict[str, str] = field(default_factory=dict)
    timers: dict[str, Json] = field(default_factory=dict)
    #: The task's own, and that of the children that have ended.
    usage: Usage = field(default_factory=dict)
    stopped: bool = False
    cancel: Json | None = None
    #: Events that `on_event` has yet to see, as [type, data, seq].
    for_hooks: list[list[Any]] = field(default_factory=list)
    plugins: dict[str, Any] = field(default_factory=dict)
