"""Runs a workflow function against its journal. Nothing here touches the database."""

import asyncio
import functools
import marshal
from collections.abc import Callable, Collection, Coroutine, Sequence
from datetime import datetime, timedelta
from typing import Any, NoReturn, TypeVar

from noeta_pg import _failure
from noeta_pg.errors import InvalidArgument, WaitTimeout, _refusal
from noeta_pg.workflow._digests import Swaps, are_alike
from noeta_pg.workflow._entries import Logged
from noeta_pg.workflow._inbox import Inbox
from noeta_pg.workflow._journal import RULES, Entry, first_record, records
from noeta_pg.workflow._loop import WorkflowLoop
from noeta_pg.workflow._open import OpenOps
from noeta_pg.workflow._ops import Close, Failed, Notice, Op, Spawn, Step, Wait, describe, is_timer
from noeta_pg.workflow._outbox import Outbox
from noeta_pg.workflow._past import Past
from noeta_pg.workflow._places import Places
from noeta_pg.workflow._setbacks import Setback, fault
from noeta_pg.workflow._winding import Winding

_O = TypeVar("_O", bound=Op)

# A long replay lets the worker's loop run this often, in entries, so that leases are renewed.
_YIELD_EVERY = 1000

NOT_RECORDED = object()
_MUTABLE = frozenset((dict, list))


class CodeChanged(Exception):
    """The function no longer does what the log says that it did."""


class Restart(BaseException):
    """Unwinds a function that is to begin again."""


class Replay:
    #: The input with which the function has asked to begin again.
    next_input: tuple[Any] | None = None
    #: The calls of `close_inbox` that the log does not show yet.
    closing: tuple[Op, ...] = ()
    #: How many are under way of the maps that would cost too much to replay at each child's end.
    long_maps = 0
    outbox: Outbox | None = None
    #: It is only to see whether the code fits.
    is_rehearsal = False

    _misfit: str | None = None
    _was_over = False
    _position = 1
    _yield_at = _YIELD_EVERY
    _may_skip = False
    _swaps: Swaps | None = None
    _stopped_for: str | None = None
    _dropped = False

    def __init__(self, journal: list[Entry], now: Callable[[], str], inbox: Inbox) -> None:
        self.now = now
        #: What the task's first record must say, for as long as it has none.
        self.preamble: dict[str, Any] = {}
        if not (first := first_record(journal)):
            first = self.preamble = {"rules": RULES, "began": now()}
        #: The seq of the event that has the input.
        self.began: int = journal[0][1].get("seq", 1)
        self.past = Past(journal)
        self.places = Places(journal) if self.past.has_gone_back else None
        self._setbacks: list[Setback] = []
        self.rules: int = first.get("rules", 1)
        self.loop = WorkflowLoop(self._start_timer, first.get("began"))  # type: ignore[abstract]
        self.winding = Winding(self.loop, self.rules > 1)
        self.inbox = inbox
        self.open = OpenOps()
        self.children_ended: dict[str, dict[str, Any]] = {}
        #: By the id of a child that has not ended: the joins that wait for it.
        self.joins: dict[str, list[Wait]] = {}
        #: Operations other than steps that the log does not show yet.
        self.unlogged: dict[int, Op] = {}
        #: The ids of requests that the function has stopped waiting for.
        self.abandoned: list[str] = []

        self._journal = journal
        self._ops: list[Op | None] = []
        #: By the number of a call that is yet to be made: earlier calls that now have its recorded arguments.
        self._suspects: dict[int, list[Op]] = {}

    @functools.cached_property
    def first_refusal(self) -> int | None:
        """A spawn or a send is taken to succeed, and the function runs on. From the first that did not, each awaits its
        record.
        """
        return next((data["op"] for kind, data in self._journal if kind == "Refused"), None)

    @functools.cached_property
    def entries(self) -> Logged:
        return Logged(self._journal)

    @functools.cached_property
    def _handled(self) -> dict[int, BaseException]:
        return {}

    @property
    def calls(self) -> int:
        """How many the function has made, which is the number of its next."""
        return len(self._ops)

    @property
    def position(self) -> int:
        """How many of the journal's entries have been applied."""
        return self._position

    def input(self) -> Any:
        return self.started_with("input")

    def started_with(self, option: str) -> Any:
        return fresh(self._journal[0][1].get(option))

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.main: asyncio.Task[Any] = self.loop.create_task(coroutine)

    def drop(self) -> None:
        self._dropped = True
        self.loop.drop()
        self._setbacks.clear()

    async def catch_up(self) -> None:
        """Apply the journal's new entries in order, letting the function run as far as it can after each."""
        if not self.loop.is_idle:
            await self._settle()
        while self._position < len(self._journal):
            kind, data = self._journal[self._position]
            if not self.open.all and self._is_held_up_before(data):
                await self.loop.poked()
                await self._settle()
                continue
            self._position += 1
            if apply := _APPLY.get(kind):
                apply(self, data)
            elif kind == "Time":
                self.loop.logged_time = data
            elif kind == "TimerFired":
                await self._timer_fired(data)
            elif kind == "InboxClosed":
                await self._inbox_closed(data)
            elif kind == "Cancel":
                if not data["turn_only"]:
                    self.set_back(None, None)
                await self.winding.cancelled(data, self.open_ops())
            if not self.loop.is_idle or self.inbox.ripe or self.main.done() or self.winding.is_held_back:
                await self._settle()
            if self._position >= self._yield_at:
                self._yield_at = self._position + _YIELD_EVERY
                await asyncio.sleep(0)
        if self._swaps:
            for op in (*self.open_ops(), *self.unlogged.values()):
                if op.digest and not op.logged:
                    self._refuse_swap(op, self._swaps.displaced(op.on, op.name, op.digest))

    def _is_held_up_before(self, data: Any) -> bool:
        """Whether the function has yet to make this entry's call since it awaits something that other tasks share.

        A limit on concurrent runs is such a thing. A task that has been cancelled does not wait for it.
        """
        if not isinstance(data, dict) or data.get("op") != len(self._ops) or self.main.done():
            return False
        return not any(kind == "Cancel" and not item["turn_only"] for kind, item in self._journal)

    async def _settle(self) -> None:
        """Run the function until it is blocked. Only then does it get an item, the oldest that it waits for."""
        while True:
            self._may_skip = True
            if not self.loop.run():
                await self.loop.settle()
            self._may_skip = False
            if self._misfit:
                raise CodeChanged(self._misfit)
            winding, is_over = self.winding, self.main.done()
            if is_over and not (self.open.all or winding.is_held_back) and self.loop.is_simple:
                winding.has_begun = True
                return
            if is_over and not self._was_over:
                self._was_over = True
                self.set_back(None, None)
            if (is_over or winding.is_held_back) and await winding.go_on(self.main, self.open_ops()):
                continue
            if not self.inbox.ripe or (is_over and not winding.has_begun):
                return
            if match := self.inbox.next_match():
                self.resolve(*match)
            elif self.inbox.ripe:
                await self.inbox.read_on()
            else:
                return

    def open_ops(self) -> Collection[Op]:
        """The operations that the function is blocked on."""
        return self.open.all.values()

    def step(self, number: int) -> Step:
        step = self._ops[number]
        assert isinstance(step, Step)
        return step

    def unlogged_steps(self) -> list[Step]:
        return [op for op in self._ops if isinstance(op, Step) and not op.logged]

    def is_live(self) -> bool:
        """Whether the code that is running has, as far as the log shows, not run before."""
        return self._position > self.past.reached and not (self._dropped or self.is_rehearsal)

    def fault(self, error: BaseException | None) -> dict[str, Any]:
        return fault(self._setbacks, error, self._ops, self.open_ops())

    # From the function

    def skip_over(self, on: str, name: str, digest: str | None) -> Any:
        """Return a step's result at once, if that is next in the journal and no other branch can run before it.

        Suspending the function and waking it again would come to the same, and takes ten times as long.
        """
        position = self._position
        if not self._may_skip or position >= self._yield_at:
            return NOT_RECORDED
        journal, number = self._journal, len(self._ops)
        if position >= len(journal):
            return NOT_RECORDED
        kind, data = journal[position]
        if kind not in ("StepStarted", "StepFinished") or data["op"] != number:
            return NOT_RECORDED
        if data["name"] != name or data["on"] != on or data.get("digest", digest) != digest:
            return NOT_RECORDED
        if kind == "StepStarted" and (position := position + 1) < len(journal):
            kind, data = journal[position]
        if kind != "StepFinished" or data["op"] != number or "result" not in data:
            return NOT_RECORDED
        if self.main.done() or self.inbox.ripe or self.winding.cancel or self._suspects:
            return NOT_RECORDED
        if not self.loop.is_undisturbed():
            return NOT_RECORDED
        self._position = position + 1
        self._ops.append(None)
        self.loop.logged_time = data.get("at")
        result = data["result"]
        return fresh(result) if type(result) in _MUTABLE else result

    def add(self, op: _O) -> _O:
        self.require_own_code()
        while len(self._ops) in self.past.notices:  # The code no longer has it.
            self.pass_over_notice()
        op.number, op.future = len(self._ops), asyncio.Future(loop=self.loop)
        if self._dropped:  # A `finally` block, run as the function is dropped. It will wait on this in vain.
            return op

        self._ops.append(op)
        if self.places:
            op.place = self.places.of(op.number, op.on, op.name, op.digest)
        if handled := self.loop.handled():
            self._note_handled(op, handled)
        self.open.add(op)
        if isinstance(op, Step):
            return op
        if isinstance(op, Close):
            self.closing += (op,)
            return op
        self.unlogged[op.number] = op
        if isinstance(op, Wait):
            self._listen(op)
        return op

    async def outcome(self, op: Op) -> Any:
        try:
            outcome = await op.future
        except asyncio.CancelledError as cancel:
            self.open.close(op)
            if op.future.cancelled():
                self.set_back(op, cancel)
            raise
        if type(outcome) is Failed:
            raise outcome.error
        return outcome

    async def wait(self, op: Wait) -> Any:
        if self.inbox.is_closed and op.on in ("signal", "message") and not self._is_met(op):
            raise InvalidArgument(f"the inbox is closed, so {op} would never come")
        if self.winding.cancel and not self._is_met(op):
            await self.winding.refuse(str(op))
        return await self.outcome(self.add(op))

    def pass_over_notice(self) -> None:
        self._ops.append(None)

    async def restart(self, input: Any) -> NoReturn:
        self.require_own_code()
        if self.inbox.is_closed:
            raise InvalidArgument("a task cannot restart with its inbox closed")
        await self.winding.refuse("restart")
        is_branch = asyncio.current_task() is not self.main
        if is_branch and not self.next_input:
            self.main.cancel()  # It may never await this branch.
        self.next_input = (input,)
        self.inbox.stop_listening()  # The input is settled, so what another branch read now would be lost.
        # From Python 3.13 on, a TaskGroup whose member fails repeats that cancel, which would cut `finally` short.
        raise asyncio.CancelledError if is_branch else Restart

    async def does_not_fit(self, reason: str) -> None:
        """Never returns."""
        self._misfit = reason
        await self.loop.create_future()

    def resolve(self, op: Op, result: Any = None, error: BaseException | None = None) -> None:
        self.open.close(op)
        if not op.future.done():
            op.future.set_result(fresh(result) if error is None else Failed(error))
            if error is not None:
                self.set_back(op, error)

    def set_back(self, op: Op | None, error: BaseException | None, children: Sequence[str] = ()) -> None:
        self._setbacks.append(Setback(self._position, len(self._ops), op, error, children))

    def _note_handled(self, op: Op, handled: Sequence[BaseException]) -> None:
        op.is_in_handler = True
        self.winding.note(op, handled)
        for error in handled:
            if id(error) not in self._handled and not isinstance(error, Restart):
                self._handled[id(error)] = error
                self._setbacks.append(Setback(self._position, op.number, None, error))

    def require_own_code(self) -> None:
        if asyncio._get_running_loop() is not self.loop and not self._dropped:
            raise RuntimeError("ctx works only in its workflow's own code, not inside a step")

    def _is_met(self, op: Wait) -> bool:
        """Whether a call needs nothing more from outside the task."""
        if op.on == "children":
            return op.children.keys() <= self.children_ended.keys()
        return is_timer(op) or any(self.inbox.has((op.on, name)) for name in op.signals or (op.name,))

    def _start_timer(self, seconds: float, is_sleep: bool) -> asyncio.Future[Any]:
        timer = self.add(Wait("timer", "", timedelta(seconds=seconds), None, {}, is_timeout=not is_sleep))
        timer.future.add_done_callback(lambda _: self._timer_over(timer))
        return timer.future

    def _timer_over(self, timer: Wait) -> None:
        self.open.close(timer)
        if timer.is_timeout:
            self.set_back(timer, None)

    def _note_abandoned(self, request_id: str, future: asyncio.Future[Any]) -> None:
        if future.cancelled():
            self.abandoned.append(request_id)

    def _listen(self, op: Wait) -> None:
        if op.on in ("signal", "message"):
            if self.next_input and not op.is_in_handler and asyncio.current_task() is not self.main:
                return
            for name in op.signals or ("",):
                self.inbox.listen((op.on, name), op)
        elif op.on in ("approval", "question"):
            self.inbox.listen(("answer", op.request_id), op)
            op.future.add_done_callback(functools.partial(self._note_abandoned, op.request_id))
        elif op.on == "children":
            ended = [self.children_ended[child]["seq"] for child in op.children if child in self.children_ended]
            op.children = {child: None for child in op.children if child not in self.children_ended}
            for child in op.children:
                self.joins.setdefault(child, []).append(op)
            self.inbox.listen(_join_key(op), op)
            if not op.children:
                self.inbox.put(_join_key(op), max(ended, default=0), None)
        self._match_at_once()

    def _match_at_once(self) -> None:
        while self.rules == 1 and (match := self.inbox.next_match()):
            self.resolve(*match)

    # From the log: the function's own records

    def _logged(self, data: dict[str, Any]) -> Op:
        number: int = data["op"]
        op = self._ops[number] if number < len(self._ops) else None
        if op and op.on == data["on"] and data["name"] in (op.name, op.alias):
            self.unlogged.pop(number, None)
            op.logged = True
            for suspect in self._suspects.pop(number, ()):
                self._refuse_swap(suspect, number)
            if op.digest and data.get("digest", op.digest) != op.digest:
                self._swaps = self._swaps or Swaps(record for record in records(self._journal) if "digest" in record)
                self._refuse_swap(op, self._swaps.changed(data, op.digest))
            return op

        if op:
            instead = f"the code now has {op}"
        elif not self.main.done():
            instead = "the code now waits for something else first"
        elif self.main.cancelled() or not (error := self.main.exception()):
            instead = "the code now ends before that"
        else:
            instead = f"the code now raises {error!r} before that"
        raise CodeChanged(f"operation {number} in the log is {describe(data['on'], data['name'])}, but {instead}")

    def _refuse_swap(self, op: Op, number: int | None) -> None:
        if number is None:
            return
        if number >= len(self._ops):
            self._suspects.setdefault(number, []).append(op)
        elif not ((other := self._ops[number]) and are_alike(op.objects, other.objects)):
            raise CodeChanged(
                f"operations {op.number} and {number} are both {op}, and one now has the arguments that the log has "
                "for the other, as when the order of a list or a set has changed"
            )

    def _step_started(self, data: dict[str, Any]) -> None:
        step = self._logged(data)
        assert isinstance(step, Step)
        step.started = True
        if step.until:
            self.open.schedule(step, None)
        step.retry_safe &= not data["effect"]

    def _step_finished(self, data: dict[str, Any]) -> None:
        step = self._logged(data)
        assert isinstance(step, Step)
        step.started = False
        self.loop.logged_time = data.get("at")
        if "retry_at" in data:
            step.attempt += 1
            self.open.schedule(step, datetime.fromisoformat(data["retry_at"]))
        elif "error" in data:
            self.resolve(step, error=_failure.rebuild({**fresh(data["error"]), "step": step.name}))
        elif "result" in data:
            step.has_result = True
            self.resolve(step, data["result"])
        elif not step.future.done():
            raise CodeChanged(f"the log has {step} cancelled, but the code now waits for it")

    def _wait_started(self, data: dict[str, Any]) -> None:
        op = self._logged(data)
        if data["until"] or op.until:
            self.open.schedule(op, data["until"] and datetime.fromisoformat(data["until"]))

    def _child_spawned(self, data: dict[str, Any]) -> None:
        spawn = self._logged(data)
        assert isinstance(spawn, Spawn)
        if (child_id := spawn.child["task_id"]) != data["child_id"]:
            raise CodeChanged(f'the log has {spawn} start "{data["child_id"]}", but the code now starts "{child_id}"')
        spawn.child.pop("input", None)  # It may be large, and will not be sent again.
        self.resolve(spawn)

    def _sent(self, data: dict[str, Any]) -> None:
        self.resolve(self._logged(data))

    def _refused(self, data: dict[str, Any]) -> None:
        op = self._logged(data)
        op.is_refused = True
        self.resolve(op, error=_refusal(data["code"], data["message"]))

    async def _inbox_closed(self, data: dict[str, Any]) -> None:
        op = self._logged(data)
        self.closing = tuple(each for each in self.closing if each is not op)
        self.inbox.is_closed = True
        if not op.future.done():
            await self.inbox.read_all()
            self.resolve(op, self.inbox.close())

    def _notice(self, data: dict[str, Any]) -> None:
        if "op" in data:
            if isinstance(self.unlogged.get(data["op"]), Notice):
                del self.unlogged[data["op"]]
        else:
            self._stopped_for = data.get("reason")

    # From the log: items

    def _offer(self, key: tuple[str, str], item: dict[str, Any], value: Any) -> None:
        self.inbox.put(key, item["seq"], value)
        self._match_at_once()

    def _signal(self, item: dict[str, Any]) -> None:
        self.inbox.receive(item)
        self._match_at_once()

    def _answer(self, item: dict[str, Any]) -> None:
        self._offer(("answer", item["request_id"]), item, item)

    def _say(self, item: dict[str, Any]) -> None:
        choice = item.get("resume")
        if choice is None:
            self._signal(item)
            return
        steps = [op for op in self.open_ops() if isinstance(op, Step) and op.started]
        if "settles" in choice:
            steps = [step for step in steps if str(step.number) in choice["settles"]]
        elif self._stopped_for not in ("effect_in_flight", "crash_loop"):
            return
        if choice["action"] == "retry":
            for step in steps:
                step.started = False
        elif steps:  # There are several only if the kernel had none in doubt, as for a worker of 0.1.0.
            self.resolve(min(steps, key=lambda step: step.retry_safe), choice.get("data"))

    def _child_ended(self, item: dict[str, Any]) -> None:
        child = item["child_id"]
        self.children_ended[child] = item
        for op in self.joins.pop(child, ()):
            del op.children[child]
            if not op.children:
                self._offer(_join_key(op), item, None)

    async def _timer_fired(self, item: dict[str, Any]) -> None:
        for op in self.open.due(datetime.fromisoformat(item["fire_at"])):
            self.open.schedule(op, None)
            if isinstance(op, Wait):
                self.resolve(op, error=None if is_timer(op) else WaitTimeout(f"{op} timed out"))
                await self.loop.settle()


_APPLY = {
    "StepStarted": Replay._step_started,
    "StepFinished": Replay._step_finished,
    "WaitStarted": Replay._wait_started,
    "ChildSpawned": Replay._child_spawned,
    "Sent": Replay._sent,
    "Replied": Replay._sent,
    "Refused": Replay._refused,
    "core/notice": Replay._notice,
    "External": Replay._signal,
    "Answer": Replay._answer,
    "Say": Replay._say,
    "ChildEnded": Replay._child_ended,
}


def _join_key(op: Wait) -> tuple[str, str]:
    return "join", f"{op.number:012}"  # Joins that one child's end meets go on in the order in which they began.


def fresh(value: Any) -> Any:
    """The function may change what it is given, and the journal may be replayed again in this process."""
    return marshal.loads(marshal.dumps(value)) if type(value) in _MUTABLE else value
