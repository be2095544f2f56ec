"""Where in a turn some code runs, in terms that come out the same in each run, whatever runs beside it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from noeta_pg import Conversation
from noeta_pg.pydantic_ai._engine import Json
from noeta_pg.pydantic_ai._turns._ledger import Ledger, Work

_current: ContextVar["Place | None"] = ContextVar("noeta_pg.place", default=None)


class NotOnRecord(Exception):
    """Code that is run again wants something done that it did not the first time."""

    def __str__(self) -> str:
        return "the turn has gone past this point without it"


@dataclass(eq=False)
class Place:
    """A run of an agent, a node of its graph, or a call."""

    ledger: Ledger
    path: str = ""
    #: Pydantic AI's, of the run that this is in.
    run_id: str | None = None
    #: What came of it is on record, so nothing new may happen here.
    is_past: bool = False
    #: Set once the tool that this is in has returned.
    over: asyncio.Event | None = None
    #: Of a run, the node that it is at. Nodes run in tasks that inherit no context from their hooks.
    inner: "Place | None" = None
    #: Of a call: the model's id for it, and the transcript's, which the places within it share.
    tool_call_id: str | None = None
    call_id: str | None = None
    #: What this run has come to here: a request, a step, and a step that is an effect.
    is_asked: bool = False
    has_step: bool = False
    has_effect: bool = False
    #: The attempt that made the reply here. A rewind to a reply leaves the model's own record, which came before it.
    replied_in: int | None = None
    #: Of a node, by the model's ids.
    calls: dict[str, "Place"] = field(default_factory=dict)

    _of_step: dict[ContextVar[Any], Any] = field(default_factory=dict)
    _uses: Counter[str] = field(default_factory=Counter)

    def key(self, name: str) -> str:
        """Return the key of the next thing of this name that happens here."""
        self._uses[name] += 1
        return f"{self.path}/{name} {self._uses[name]}"

    def child(self, name: str) -> "Place":
        return self.at(self.key(name))

    def at(self, path: str) -> "Place":
        return Place(self.ledger, path, self.run_id, self.is_past, self.over, call_id=self.call_id)

    def call(self, tool_call_id: str) -> "Place":
        if tool_call_id == self.tool_call_id:
            return self
        if tool_call_id not in self.calls:
            self.calls[tool_call_id] = self.child(f"call {tool_call_id}")
            self.calls[tool_call_id].tool_call_id = tool_call_id
        return self.calls[tool_call_id]

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextlib.contextmanager
    def as_past(self) -> Iterator[None]:
        was_past, self.is_past = self.is_past, True
        try:
            yield
        finally:
            self.is_past = was_past

    @contextlib.contextmanager
    def within_step(self, outside: Context) -> Iterator[None]:
        """Have the steps of this place nest in the running one, which was begun in the context `outside`.

        Pydantic AI reads a streamed reply in another task than that of its hooks.
        """
        self._of_step = {variable: it for variable, it in copy_context().items() if outside.get(variable) is not it}
        try:
            yield
        finally:
            self._of_step = {}

    async def step(self, key: str, work: Work, **options: Any) -> Any:
        self.has_step = True
        if self.is_past:
            return await self.ledger.step(key, _refuse, name=options["name"], effect=False)
        with contextlib.ExitStack() as stack:
            self.has_effect |= options["effect"]
            for variable, value in self._of_step.items():
                stack.callback(variable.reset, variable.set(value))
            return await self.ledger.step(key, work, **options)

    async def ask(self, key: str, detail: Json) -> Json:
        """Return the answer's `decision`, `data` and `value`. The request is as it was the first time."""
        ledger, of_answer = self.ledger, f"{key} answer"
        answer: Json | None = ledger.recall(of_answer)
        if self.is_past:
            return answer or {"decision": "deny", "data": None, "value": None}
        if answer and answer["attempt"] != ledger.turn.attempt_seq:  # Its call has another id by now.
            return answer

        detail = ledger.note(key, detail) | ({"call_id": self.call_id} if self.call_id else {})
        [given] = (await ledger.turn.ask({f"{ledger.origin}{key}": detail}, always="changed" not in detail)).values()
        answer = {"decision": "allow" if given.allowed else "deny", "data": given.data, "value": given.value}
        return dict(
            ledger.note(of_answer, answer | {"attempt": ledger.turn.attempt_seq, "is_standing": given.standing})
        )


def here() -> Place:
    place = around()
    assert place
    return place


def around() -> Place | None:
    """Return the caller's place, if it is in a turn."""
    place = _current.get()
    return place and (place.inner or place)


async def _refuse(conversation: Conversation) -> None:
    raise NotOnRecord
