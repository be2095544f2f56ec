"""How a tool waits without a worker, and asks a person something."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from noeta_pg._durations import When, deadline
from noeta_pg.agent._state import Json
from noeta_pg.errors import InvalidArgument
from noeta_pg.worker import KeptClaim


@dataclass(frozen=True)
class Park:
    """What a call waits for.

    | `on` | `keys` | Woken by |
    |---|---|---|
    | `question`, `approval` | none; `detail` is the request | its answer |
    | `children` | their ids | the end of the last |
    | `signal` | their names | any one of them |
    | `timer` | none | `timeout` |

    `data` is JSON that `resume` gets back, since it may run on another worker.
    """

    on: str
    keys: Sequence[str] = ()
    detail: Json | None = None
    timeout: When | None = None
    data: Any = None

    def __post_init__(self) -> None:
        if self.on not in ("question", "approval", "children", "signal", "timer"):
            raise InvalidArgument(f"a call parks on question, approval, children, signal or timer, not {self.on!r}")
        are_names = isinstance(self.keys, Collection) and all(key and isinstance(key, str) for key in self.keys)
        if isinstance(self.keys, str) or not are_names or (self.on in ("children", "signal") and not self.keys):
            raise InvalidArgument(f"a park on {self.on} needs a list of keys")
        if self.on == "timer" and self.timeout is None:
            raise InvalidArgument("a park on timer needs a timeout")


@dataclass(frozen=True)
class ToolOutput:
    """What a tool returns when a plain value will not do: a result that is an `error`, or a `park` instead of one.

    A park that depends on something in this process comes with the claim that is `kept` for it. That is let go when
    the call resumes. If the call is withdrawn or the claim lost, its `on_lost` is called, and `resume` never is.
    """

    content: Any = None
    error: bool = False
    park: Park | None = None
    kept: KeptClaim | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.park, Park | None):
            raise InvalidArgument(f"park must be a Park, not {self.park!r}")


@dataclass(frozen=True)
class Outcome:
    """What woke a parked call: the inbox `items`, children's in the order of the keys, or else its timeout."""

    on: str
    items: list[Json]
    timed_out: bool
    data: Any


def ask(
    question: str | Sequence[Mapping[str, Any]],
    options: Sequence[str | Mapping[str, str]] = (),
    *,
    multi: bool = False,
    timeout: When | None = None,
    data: Any = None,
) -> Park:
    """Return a park on one question, or on several, each a dict of `question`, `options`, `multiSelect` and `id`.

    An option is a label, or a dict of `label` and `description`. Ids default to q1, q2 and so on.
    """
    given = (
        [{"question": question, "options": options, "multiSelect": multi}] if isinstance(question, str) else question
    )
    questions = [
        {"id": f"q{number}", **one, "options": _options(one.get("options") or ())}
        for number, one in enumerate(given, 1)
    ]
    # The kernel checks these too, but only at the wait, where its refusal would fail the turn and not just this call.
    if not questions or len({one["id"] for one in questions}) < len(questions):
        raise InvalidArgument("ask needs at least one question, each with its own id")
    for one in questions:
        if not all(isinstance(text, str) for text in [one.get("question"), *(o.get("label") for o in one["options"])]):
            raise InvalidArgument(f"a question and its options' labels must be text, unlike {one!r}")
    return Park("question", detail={"questions": questions}, timeout=timeout, data=data)


def read_answer(outcome: Outcome) -> dict[str, Json] | None:
    """Return `{"selected": [labels], "other": text or None}` for each question, by id; None after a timeout."""
    return None if outcome.timed_out else outcome.items[0]["answers"]


def wait_for(park: Park, request_id: str, now: datetime) -> Json:
    """Return the park as the kernel's wait."""
    wait: Json = {"on": park.on}
    if park.on in ("question", "approval"):
        wait |= {"ids": [request_id], "detail": {request_id: park.detail}}
    elif park.on != "timer":
        wait["ids"] = list(dict.fromkeys(park.keys))
    if park.timeout is not None:
        wait["until"] = deadline(park.timeout, now).isoformat()
    return wait


def _options(options: Sequence[str | Mapping[str, str]]) -> list[Json]:
    if isinstance(options, str):
        raise InvalidArgument("options must be a list, not one string")
    return [{"label": option} if isinstance(option, str) else dict(option) for option in options]
