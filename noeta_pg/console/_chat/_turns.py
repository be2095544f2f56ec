"""A transcript as a front end shows it: turns, each with its messages, and replies that have their calls' results."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Reference = dict[str, Any]

#: The ids of messages that no front end sent.
OUR_IDS = re.compile(r"noeta-(message|entry)-[0-9]+")
_OUTCOMES = {"failed": "failed", "interrupted": "interrupted", "cancelled": "interrupted"}


@dataclass(frozen=True)
class Message:
    """What a user said or, if `origin` is not "person", a timer or a task."""

    id: str
    text: str
    files: list[Reference]
    origin: str
    inbox_seq: int | None
    #: None while it is queued.
    seq: int | None


@dataclass(frozen=True)
class Notice:
    id: str
    text: str


@dataclass
class Call:
    #: Unique in the conversation, which `call_id` need not be.
    id: str
    call_id: str
    name: str
    arguments: str
    #: None until it has a result.
    outcome: str | None = None
    result: str = ""
    files: list[Reference] = field(default_factory=list)


@dataclass
class Step:
    """One reply, and what was added while its calls ran. One with no reply has only `asides`."""

    #: None while it is live.
    seq: int | None
    text: str = ""
    thinking: str = ""
    calls: list[Call] = field(default_factory=list)
    asides: list[Message | Notice] = field(default_factory=list)
    is_reply: bool = True


@dataclass(frozen=True)
class Request:
    #: What the front end calls it. Those of subagents need more than `request_id` to be unique.
    id: str
    task_id: str
    request_id: str
    kind: str
    detail: dict[str, Any]
    until: str | None
    call: Call | None

    @property
    def prompt(self) -> str | None:
        asked = [self.detail.get("prompt")]
        if self.kind == "question":
            asked += [question.get("question") for question in self.detail.get("questions", ())]
        return "\n".join(text for text in asked if isinstance(text, str)) or None


@dataclass
class Turn:
    id: str
    messages: list[Message] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    #: "answered", "failed" or "interrupted"; or "waiting" or "stopped" if it needs a person. None while it runs.
    outcome: str | None = None
    error: str | None = None
    output: Any = None
    requests: list[Request] = field(default_factory=list)

    @property
    def open_calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls if call.outcome is None]

    def said(self) -> Iterator[Message]:
        yield from self.messages
        yield from (aside for step in self.steps for aside in step.asides if isinstance(aside, Message))


def add_entry(turns: list[Turn], entry: dict[str, Any]) -> None:
    seq, role, text, data = entry["seq"], entry["role"], entry["text"] or "", entry["data"]
    if role == "user":
        _add_message(turns, entry)
    elif role == "assistant":
        calls = [_call(f"call-{seq}-{place}", call) for place, call in enumerate(data["calls"])]
        _open_turn(turns, seq).steps.append(Step(seq, text, data.get("thinking") or "", calls))
    elif not turns:
        return
    elif role == "tool":
        _add_result(turns[-1], text, data)
    elif role == "notice":
        _add_aside(turns[-1], seq, Notice(f"notice-{seq}", text))
    elif role == "retry" and turns[-1].outcome != "answered":
        turns[-1].outcome = turns[-1].error = None
    elif role in ("turn_end", "task_end") and turns[-1].outcome is None:
        turns[-1].outcome = _OUTCOMES.get(str(data.get("outcome")), "answered")
        turns[-1].error = (text or "The turn failed.") if turns[-1].outcome == "failed" else None
        turns[-1].output = data.get("output")


def _open_turn(turns: list[Turn], seq: int) -> Turn:
    if not turns or turns[-1].outcome:
        turns.append(Turn(f"reply-{seq}"))
    return turns[-1]


def _add_message(turns: list[Turn], entry: dict[str, Any]) -> None:
    seq, data = entry["seq"], entry["data"]
    if turns and turns[-1].outcome is None:
        # A turn that a rewind cut has no end. And a front end shows its own message below the reply, not in it.
        is_below = turns[-1].steps and not turns[-1].open_calls and not OUR_IDS.fullmatch(entry["id"])
        turns[-1].outcome = "interrupted" if entry["follows_rewind"] or is_below else None
    files = data.get("attachments", [])
    message = Message(entry["id"], entry["text"] or "", files, data["origin"], entry["inbox_seq"], seq)
    if (turn := _open_turn(turns, seq)).steps:
        if message.origin != "system" or message.inbox_seq is not None:  # Or else it is a loop's note to its model.
            _add_aside(turn, seq, message)
    else:
        turn.messages.append(message)


def _add_aside(turn: Turn, seq: int, aside: Message | Notice) -> None:
    if not turn.open_calls:
        turn.steps.append(Step(seq, is_reply=False))
    turn.steps[-1].asides.append(aside)


def _call(id: str, logged: dict[str, Any]) -> Call:
    return Call(id, str(logged.get("call_id")), str(logged.get("name")), as_text(logged.get("arguments")))


def _add_result(turn: Turn, text: str, data: dict[str, Any]) -> None:
    if call := next((call for call in turn.open_calls if call.call_id == str(data.get("call_id"))), None):
        call.outcome, call.result, call.files = str(data.get("outcome", "ok")), text, data.get("attachments", [])
        call.arguments = as_text(data.get("arguments", call.arguments))


def as_text(arguments: object) -> str:
    return (arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)) or "{}"
