"""Writes the events that the kernel reads as a conversation. docs/conversations.md specifies them."""

import json
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from noeta_pg import _json
from noeta_pg._handler import Event
from noeta_pg.errors import InvalidArgument, LimitExceeded

if TYPE_CHECKING:
    from noeta_pg.worker import Claim

Json = dict[str, Any]

#: The types of the events that this module makes.
TYPES = frozenset(("MessageAdded", "ModelReplied", "ToolFinished", "TurnEnded", "UsageRecorded"))

USAGE_KEYS = ("requests", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

# The kernel's limit for an event, less room for the fields around its data.
_MAX_BYTES = 8 * 1024 * 1024 - 1024


class Conversation:
    """Adds to a task's transcript, to its live text, and to what it has spent on models.

    A workflow has one as `ctx.conversation`, and a step as `current_step().conversation`. A handler makes its own, and
    appends what `take_events` returns; to stream, it names its claim and an activity that it has begun.
    """

    def __init__(self, claim: "Claim | None" = None, activity: str | None = None) -> None:
        if (claim is None) != (activity is None):
            raise InvalidArgument("a Conversation takes both a claim and the id of an activity, or neither")
        self._claim = claim
        self._activity = activity
        self._events: list[Event] = []

    def add_message(self, text: str, *, origin: str = "person", attachments: Iterable[Mapping[str, Any]] = ()) -> None:
        """Add a user's message, which opens a turn if none is open. `attachments` are references to files."""
        origin = _one_of("origin", origin, "person", "task", "timer", "system")
        self._write("MessageAdded", {"text": _text("a message", text), "origin": origin, **_files(attachments)})

    def add_reply(
        self, text: str = "", *, calls: Iterable[Mapping[str, Any]] = (), thinking: str | None = None
    ) -> None:
        """Add an assistant's reply. Each of its `calls` has a `call_id`, a `name`, and its `arguments` if any."""
        texts = {"thinking": _text("thinking", "" if thinking is None else thinking), "text": _text("a reply", text)}
        parts = [{"type": type, "text": text} for type, text in texts.items() if text]
        self._write("ModelReplied", {"parts": parts + [_call(call) for call in _mappings("calls", calls)]})

    def add_result(
        self, call_id: str, name: str, text: str, *, outcome: str = "ok", attachments: Iterable[Mapping[str, Any]] = ()
    ) -> None:
        """Add the result of one of a reply's calls."""
        data = {
            "call_id": _name("call_id", call_id),
            "name": _name("a call's name", name),
            "content": _text("a result", text),
            "outcome": _one_of("a result's outcome", outcome, "ok", "failed", "denied", "interrupted", "unknown"),
        }
        self._write("ToolFinished", data | _files(attachments))

    def end_turn(self, outcome: str = "answered", *, error: str | None = None) -> None:
        """Tell readers that nothing more is coming for now. `error` says why there is no answer, in words for users."""
        outcome = _one_of("a turn's outcome", outcome, "answered", "failed", "interrupted")
        if error is not None and outcome == "answered":
            raise InvalidArgument('a turn that has an error needs the outcome "failed" or "interrupted"')
        described = None if error is None else {"message": _text("a turn's error", error)}
        self._write("TurnEnded", {"outcome": outcome, "error": described, "usage": {}})

    def record_usage(
        self,
        model: str | None,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        requests: int = 1,
        cost: float | Decimal | None = None,
    ) -> None:
        """Record a model call, for `model_calls`, `usage` and `spent`. Its `cost` is in US dollars."""
        usage = {
            "requests": requests,
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
        }
        data: Json = {
            "model": None if model is None else _name("model", model),
            "usage": {key: _count(key, value) for key, value in usage.items()},
        }
        self._write("UsageRecorded", data if cost is None else data | {"cost": _dollars(cost)})

    def stream(self, text: str, *, thinking: bool = False) -> None:
        """Add to the live text, which readers see until the step or activity is over. The log never has it."""
        self._stream(_text("live text", text), bool(thinking))

    def take_events(self) -> list[Event]:
        """For a handler: return the events to append, and forget them. Workflows and steps append their own."""
        events, self._events = self._events, []
        return events

    def _write(self, type: str, data: Json) -> None:
        # With spaces, as Postgres measures it. Left to the append, one that is too large would fail the task.
        size = len(json.dumps(data, ensure_ascii=False).encode(errors="surrogatepass"))
        if size > _MAX_BYTES:
            raise LimitExceeded(f"an entry of {size} bytes is over the limit of 8 MiB")
        self._add(Event(type, data), size)

    def _add(self, event: Event, size: int) -> None:
        self._events.append(event)

    def _stream(self, text: str, thinking: bool) -> None:
        if self._claim is None or self._activity is None:
            raise RuntimeError("live text belongs to an activity, so this needs Conversation(claim, activity)")
        self._claim.stream(self._activity, text, thinking=thinking)


def add_usage(total: dict[str, int], more: Any) -> None:
    """A child can be any handler, and report anything."""
    if isinstance(more, dict):
        for key in USAGE_KEYS:
            if type(more.get(key)) is int and more[key] >= 0:
                total[key] = total.get(key, 0) + more[key]


def _call(call: Mapping[str, Any]) -> Json:
    if unknown := sorted(map(str, call.keys() - {"call_id", "name", "arguments"})):
        raise InvalidArgument(f"a call has a call_id, a name and arguments, but no {', '.join(unknown)}")
    arguments = call.get("arguments", {})
    if not isinstance(arguments, str | Mapping):
        raise InvalidArgument(f"a call's arguments must be a dict or JSON text, not {type(arguments).__name__}")
    return {
        "type": "call",
        "call_id": _name("a call's call_id", call.get("call_id")),
        "name": _name("a call's name", call.get("name")),
        "arguments": arguments if isinstance(arguments, str) else _json.dumps(dict(arguments), "a call's arguments"),
    }


def _files(attachments: Iterable[Mapping[str, Any]]) -> Json:
    references = [
        {
            "id": _name("an attachment's id", each.get("id")),
            "media_type": _name("an attachment's media_type", each.get("media_type")),
            "name": None if each.get("name") is None else _text("an attachment's name", each["name"]),
            "size": _count("an attachment's size", each.get("size")),
        }
        for each in _mappings("attachments, which are the references that attach returns,", attachments)
    ]
    return {"attachments": references} if references else {}


def _mappings(what: str, values: object) -> list[Mapping[str, Any]]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InvalidArgument(f"{what} must be a list of dicts, not {type(values).__name__}")
    listed = list(values)
    for each in listed:
        if not isinstance(each, Mapping):
            raise InvalidArgument(f"{what} must be dicts, not {type(each).__name__}")
    return listed


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidArgument(f"{what} must be a string, not {type(value).__name__}")
    return value


def _name(what: str, value: object) -> str:
    if not (isinstance(value, str) and value):
        raise InvalidArgument(f"{what} must be a non-empty string, not {value!r}")
    return value


def _one_of(what: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise InvalidArgument(f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _count(what: str, value: object) -> int:
    if isinstance(value, bool) or not (isinstance(value, int) and 0 <= value < 2**63):
        raise InvalidArgument(f"{what} must be a whole number, 0 or more, not {value!r}")
    return value


def _dollars(cost: object) -> float:
    if isinstance(cost, bool) or not (isinstance(cost, int | float | Decimal) and math.isfinite(cost) and cost >= 0):
        raise InvalidArgument(f"cost must be a number of dollars, 0 or more, not {cost!r}")
    return float(cost)
