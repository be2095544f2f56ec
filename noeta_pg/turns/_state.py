"""What the log of a conversation comes to. It is all JSON data, so that a snapshot can hold it."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Queued:
    inbox_seq: int
    message: Json
    #: It starts no turn, and joins the next.
    quiet: bool = False
    stopped: bool = False


@dataclass
class Progress:
    """How far one turn has come. Steps go by their ids, and requests by the digests of what they ask."""

    began: int
    attempt: int
    #: The inbox seqs of its messages.
    names: list[int] = field(default_factory=list)
    #: How many of the state's messages were there when this attempt began.
    given: int = 0
    #: The seqs of those that this attempt leaves out.
    withheld: list[int] = field(default_factory=list)
    has_effects: bool = False
    stopping: bool = False
    usage: dict[str, int] = field(default_factory=dict)

    #: Each has a `result`, as JSON text, or an `error`.
    records: dict[str, Json] = field(default_factory=dict)
    #: The steps that have failed since one last began. If the turn fails, it is by them.
    last_failed: list[str] = field(default_factory=list)
    #: The effects that have begun and have no record. Each has its `name`, and a person's `choice` once there is one.
    effects: dict[str, Json] = field(default_factory=dict)
    #: Transient errors so far.
    setbacks: dict[str, int] = field(default_factory=dict)
    retry_at: str | None = None

    #: By their ids. Each has its `digest` and its `detail`.
    requests: dict[str, Json] = field(default_factory=dict)
    answers: dict[str, Json] = field(default_factory=dict)


@dataclass
class State:
    seq: int = 0
    input: Any = None
    parent_id: str | None = None
    queue: list[Queued] = field(default_factory=list)
    #: The entries since the last turn that was answered.
    messages: list[Json] = field(default_factory=list)
    #: The names of the calls that have no result, by their ids.
    open_calls: dict[str, str] = field(default_factory=dict)
    #: As _memory.py keeps it.
    memory: dict[str, Json] = field(default_factory=dict)
    #: The start of an event that was too large for one.
    parts: list[str] = field(default_factory=list)
    #: The decisions that stand for a tool.
    always: dict[str, str] = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=dict)

    turn: Progress | None = None
    #: The turn that a retry would go on with.
    unanswered: Progress | None = None
    #: The data of the last `TurnEnded`.
    last_turn: Json | None = None
    cancel: Json | None = None
    stopped: bool = False
    rewound_at: int = 0
    forgotten_through: int = 0

    @property
    def in_doubt(self) -> dict[str, str]:
        """The names of the effects that were cut off, and that nobody has settled."""
        effects = self.turn.effects if self.turn else {}
        return {id: effect["name"] for id, effect in effects.items() if "choice" not in effect}
