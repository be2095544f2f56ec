"""One run of an adapter's code, from the start of its turn until that ends or must wait.

No exception tells the code to wait, since frameworks catch them. The call that cannot go on never returns, and the run
is cancelled once no step is at work. Only an effect that asks a person keeps the run, and so the claim, through a wait.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from noeta_pg._conversation import Conversation
from noeta_pg._handler import Event
from noeta_pg._redaction import Redaction
from noeta_pg.turns._fold import packed
from noeta_pg.turns._memory import Memory
from noeta_pg.turns._state import Json, State
from noeta_pg.worker import Claim, KeptClaim

#: The step whose work is running here.
current: ContextVar["Activity | None"] = ContextVar("noeta_pg.activity", default=None)


class Activity:
    """One attempt at a step."""

    def __init__(self, run: "Run", id: str, effect: bool) -> None:
        self.id = id
        self.effect = effect
        self.task = asyncio.current_task()
        self.outer = run.enclosing()
        #: A step within it cannot go on in this run.
        self.is_blocked = False
        #: How many calls within it wait for the run to be resumed.
        self.holds = 0
        self.entries: list[Event] = []
        self.text: list[str] = []
        self._run = run
        self._loop = asyncio.get_running_loop()

    def conversation(self) -> Conversation:
        return _Draft(self._add, self._stream)

    def _add(self, event: Event) -> None:
        (self._run.entries if event.type == "UsageRecorded" else self.entries).append(event)

    def _stream(self, text: str, thinking: bool) -> None:
        if not thinking:
            self.text.append(text)
        with contextlib.suppress(RuntimeError):  # A thread has outlived the worker.
            self._loop.call_soon_threadsafe(self._show, text, thinking)

    def _show(self, text: str, thinking: bool) -> None:
        if self in self._run.activities and not self._run.is_over:
            self._run.claim.stream(self.id, text, thinking=thinking)


class _Draft(Conversation):
    def __init__(self, add: Callable[[Event], None], stream: Callable[[str, bool], None] | None = None) -> None:
        super().__init__()
        self._added, self._streamed = add, stream

    def _add(self, event: Event, size: int) -> None:
        if event.type == "TurnEnded":
            raise RuntimeError("a turn ends when `run` returns or raises")
        self._added(event)

    def _stream(self, text: str, thinking: bool) -> None:
        if self._streamed is None:
            raise RuntimeError("only a step can stream")
        self._streamed(text, thinking)


class Run:
    def __init__(self, claim: Claim, redaction: Redaction) -> None:
        self.claim = claim
        self.state: State = claim.state
        self.redaction = redaction
        self.memory = Memory(self.state.memory, redaction.scrub_data)
        #: What goes into the next append.
        self.entries: list[Event] = []
        self.conversation: Conversation = _Draft(self.entries.append)
        #: The requests that are to open, by their digests.
        self.requests: dict[str, Json] = {}
        #: The arguments that people have given to calls, by the calls' ids.
        self.edits: dict[str, Json] = {}
        self.activities: list[Activity] = []
        self.is_over = False
        #: The code has given up on a step that was only postponed, as a timeout would. What follows is for a later run.
        self.is_misled = False
        #: As the state has them once the events that were taken are logged.
        self.open_calls = dict(self.state.open_calls)

        self._is_blocked = False
        self._fault: Exception | None = None
        self._changed = asyncio.Event()
        self._never = asyncio.get_running_loop().create_future()
        self._main: asyncio.Task[Any] | None = None
        self._kept: KeptClaim | None = None
        self._resumed = asyncio.get_running_loop().create_future()

    @property
    def is_kept(self) -> bool:
        """It has an effect that waits for a person, and goes on at the next `supervise`."""
        return bool(self._kept and self._kept.held)

    async def supervise(self, code: Callable[[], Awaitable[Any]]) -> list[Any]:
        """Return what the code returned, in a list, or an empty one if it must wait. Raise what it raised."""
        if self._main is None:
            self._main = asyncio.create_task(without_exit(code))
            self._main.add_done_callback(lambda _: self._changed.set())
        else:
            self._resume()
        main = self._main
        try:
            while not (self._fault or self._is_settled(main)):
                await self._changed.wait()
                self._changed.clear()
            if self._fault:
                raise self._fault
            if not main.done() and any(activity.holds for activity in self.activities):
                self._kept = self.claim.keep(on_lost=self._cancel)
            if not main.done() or (self.is_misled and (main.cancelled() or main.exception())):
                return []
            if main.cancelled():
                raise RuntimeError("the turn's code was cancelled from within")
            return [main.result()]
        finally:
            if not self.is_kept:
                await self.close()

    async def close(self) -> None:
        await asyncio.gather(*self._cancel(), return_exceptions=True)

    def _cancel(self) -> set[asyncio.Task[Any]]:
        self.is_over = True
        if self._kept:
            self._kept.let_go()
        self._never.cancel()
        self._resumed.cancel()
        tasks = set(filter(None, [self._main, *(activity.task for activity in self.activities)]))
        for task in tasks:
            task.cancel()
        return tasks

    def _resume(self) -> None:
        assert self._kept
        self._kept.let_go()
        for activity in self.activities:
            activity.holds = 0
        self._resumed.set_result(None)
        self._resumed = asyncio.get_running_loop().create_future()

    def _is_settled(self, main: asyncio.Task[Any]) -> bool:
        at_work = [activity for activity in self.activities if not (activity.is_blocked or activity.holds)]
        if main.done():  # An error is no reason to cut effects short, and leave their outcomes unknown.
            return not any(activity.effect for activity in at_work)
        return not at_work and bool(self._is_blocked or self.activities)

    def enclosing(self) -> list[Activity]:
        """The steps that the caller is in."""
        inner = current.get()
        return [each for each in [inner, *inner.outer] if each in self.activities] if inner else []

    @property
    def can_block(self) -> bool:
        """The task cannot be handed back in the middle of an effect."""
        return not any(activity.effect for activity in self.enclosing())

    async def block(self) -> NoReturn:
        self._is_blocked = True
        for activity in self.enclosing():
            activity.is_blocked = True
        self._changed.set()
        await asyncio.shield(self._never)
        raise AssertionError

    async def hold(self) -> None:
        """Wait in the middle of an effect, which could not be run again, until the requests are answered."""
        enclosing = self.enclosing()
        for activity in enclosing:
            activity.holds += 1
        self._changed.set()
        try:
            await asyncio.shield(self._resumed)
        except asyncio.CancelledError:
            for activity in enclosing:
                activity.holds = max(activity.holds - 1, 0)
            raise

    async def postpone(self) -> NoReturn:
        try:
            await self.block()
        finally:
            self.is_misled |= not self.is_over

    def leave(self, activity: Activity) -> None:
        if not self.is_over:  # If it is, the end of the turn needs their text.
            self.activities.remove(activity)
            self._changed.set()

    async def commit(self, *events: Event, **patch: Any) -> None:
        """Append, for the turn's code. That is not told of a refusal, which ends the run."""
        if self.is_kept:
            await asyncio.shield(self._resumed)
        if self.is_over:
            raise asyncio.CancelledError
        try:
            if events := (*self.take_events(), *events):
                await self.claim.append(*events, **patch)
        except Exception as error:
            self._fault = self._fault or error
            await self.block()

    def take_events(self, with_memory: bool = True) -> list[Event]:
        """Entries come first, so that a rewind to one forgets what was remembered with it."""
        events = []
        while self.entries:
            event = self.entries.pop(0)
            data = self.redaction.scrub_data(event.data)
            if event.type == "ModelReplied":
                self.open_calls |= {part["call_id"]: part["name"] for part in data["parts"] if part["type"] == "call"}
            elif event.type == "ToolFinished":
                if not self.open_calls.pop(data["call_id"], None):
                    continue
                if (edit := self.edits.pop(data["call_id"], None)) is not None:
                    data = {**data, "arguments": edit}
            events.append(Event(event.type, data))
        if with_memory and (changes := self.memory.take_changes()):
            events += packed("turn/remembered", changes)
        return events


async def without_exit(code: Callable[[], Awaitable[Any]]) -> Any:
    """In a task of its own, these would stop the worker's loop."""
    try:
        return await code()
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"the code raised {error!r}") from error
