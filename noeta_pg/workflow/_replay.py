"""Runs a workflow function against its journal. Nothing here touches the database."""

import asyncio
import copy
from collections import defaultdict, deque
from collections.abc import Coroutine
from datetime import datetime, timedelta
from typing import Any, TypeVar

from noeta_pg import _failure
from noeta_pg.errors import WaitTimeout
from noeta_pg.workflow._loop import WorkflowLoop
from noeta_pg.workflow._ops import Op, Spawn, Step, Wait, describe

Entry = tuple[str, Any]
_O = TypeVar("_O", bound=Op)

# A long replay lets the worker's loop run this often, in entries, so that leases are renewed.
_YIELD_EVERY = 1000

NOT_RECORDED = object()
_OF_A_STEP = ("StepStarted", "StepFinished")


class CodeChanged(Exception):
    """The function no longer does what the log says that it did."""


class Replay:
    def __init__(self, journal: list[Entry]) -> None:
        self.loop = WorkflowLoop(self._start_timer)  # type: ignore[abstract]
        self.cancel: dict[str, Any] | None = None
        self.children_ended: dict[str, dict[str, Any]] = {}
        #: Operations other than steps that the log does not show yet.
        self.unlogged: dict[int, Op] = {}
        #: The ids of requests that the function has stopped waiting for.
        self.abandoned: list[str] = []

        self._journal = journal
        self._position = 1
        self._yield_at = _YIELD_EVERY
        self._may_skip = False
        self._ops: list[Op | None] = []
        self._open: dict[int, Op] = {}
        self._early: defaultdict[tuple[str, str], deque[Any]] = defaultdict(deque)
        self._listening: defaultdict[tuple[str, str], deque[Wait]] = defaultdict(deque)
        self._stopped_for: str | None = None
        self._dropped = False
        self._winding_up = False

    def input(self) -> Any:
        return _fresh(self._journal[0][1]["input"])

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.main: asyncio.Task[Any] = self.loop.create_task(coroutine)

    def drop(self) -> None:
        self._dropped = True
        self.loop.drop()

    async def catch_up(self) -> None:
        """Apply the journal's new entries in order, letting the function run as far as it can after each."""
        await self._settle()
        while self._position < len(self._journal):
            kind, data = self._journal[self._position]
            if self._is_held_up_before(data):
                await self.loop.poked()
                await self._settle()
                continue
            self._position += 1
            if apply := _APPLY.get(kind):
                apply(self, data)
            elif kind == "TimerFired":
                await self._timer_fired(data)
            elif kind == "Cancel":
                await self._cancel(data)
            if not self.loop.is_idle or self.main.done():
                await self._settle()
            if self._position >= self._yield_at:
                self._yield_at = self._position + _YIELD_EVERY
                await asyncio.sleep(0)

    def _is_held_up_before(self, data: Any) -> bool:
        """Whether the function has yet to make this entry's call since it awaits something that other tasks share.

        A limit on concurrent runs is such a thing. A task that has been cancelled does not wait for it.
        """
        if not isinstance(data, dict) or data.get("op") != len(self._ops) or self.main.done() or self.open_ops():
            return False
        return not any(kind == "Cancel" and not item["turn_only"] for kind, item in self._journal)

    async def _settle(self) -> None:
        """As in asyncio.run, branches that outlive the function are cancelled, but here only once no effect is cut."""
        self._may_skip = True
        await self.loop.settle()
        self._may_skip = False
        if self.main.done() and not self._winding_up and not any(map(_is_effect_in_flight, self._open.values())):
            self._winding_up = True
            await self.loop.cancel_branches(again=False)

    def open_ops(self) -> list[Op]:
        """The operations that the function is blocked on."""
        self._open = {number: op for number, op in self._open.items() if not op.future.done()}
        return list(self._open.values())

    def live_ops(self) -> list[Op]:
        """Those that are to be served: once the function is over, only steps in flight and then its clean-up."""
        if not self.main.done():
            return self.open_ops()
        return [op for op in self.open_ops() if isinstance(op, Step) and (op.started or self._winding_up)]

    # From the function

    def skip_over(self, on: str, name: str) -> Any:
        """Return a step's result at once, if that is next in the journal and no other branch can run before it.

        Suspending the function and waking it again would come to the same, and takes ten times as long.
        """
        position, number = self._position, len(self._ops)
        if not (self._may_skip and position < self._yield_at and self.loop.is_alone) or self.main.done():
            return NOT_RECORDED
        for kind, data in self._journal[position : position + 2]:
            position += 1
            if kind not in _OF_A_STEP or data["op"] != number or data["name"] != name or data["on"] != on:
                break
            if "result" in data:
                self._position = position
                self._ops.append(None)
                return _fresh(data["result"])
            if kind != "StepStarted":
                break
        return NOT_RECORDED

    def add(self, op: _O) -> _O:
        if asyncio._get_running_loop() is not self.loop and not self._dropped:
            raise RuntimeError("ctx works only in its workflow's own code, not inside a step")
        op.number, op.future = len(self._ops), self.loop.create_future()
        if self._dropped:  # A `finally` block, run as the function is dropped. It will wait on this in vain.
            return op

        self._ops.append(op)
        self._open[op.number] = op
        if not isinstance(op, Step):
            self.unlogged[op.number] = op
        if isinstance(op, Wait):
            self._listen(op)
        return op

    def resolve(self, op: Op, result: Any = None, error: BaseException | None = None) -> None:
        self._open.pop(op.number, None)
        if op.future.done():
            return
        if error is None:
            op.future.set_result(_fresh(result))
        else:
            op.future.set_exception(error)

    def _start_timer(self, seconds: float) -> asyncio.Future[Any]:
        return self.add(Wait(on="timer", name="", timeout=timedelta(seconds=seconds))).future

    def _listen(self, op: Wait) -> None:
        if op.on in ("signal", "message"):
            if early := self._early.get((op.on, op.name)):
                self.resolve(op, early.popleft())
            else:
                self._listening[op.on, op.name].append(op)
        elif op.on in ("approval", "question"):
            self._listening["answer", op.request_id].append(op)
            op.future.add_done_callback(lambda it: self.abandoned.append(op.request_id) if it.cancelled() else None)
        elif op.on == "children":
            op.children = {child: None for child in op.children if child not in self.children_ended}
            for child in op.children:
                self._listening["child", child].append(op)
            if not op.children:
                self.resolve(op)

    # From the log: the function's own records

    def _logged(self, data: dict[str, Any]) -> Op:
        number: int = data["op"]
        op = self._ops[number] if number < len(self._ops) else None
        if op and op.on == data["on"] and op.name == data["name"]:
            self.unlogged.pop(number, None)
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

    def _step_started(self, data: dict[str, Any]) -> None:
        step = self._logged(data)
        assert isinstance(step, Step)
        step.started, step.until = True, None
        step.retry_safe &= not data["effect"]

    def _step_finished(self, data: dict[str, Any]) -> None:
        step = self._logged(data)
        assert isinstance(step, Step)
        step.started = False
        if "retry_at" in data:
            step.attempt += 1
            step.until = datetime.fromisoformat(data["retry_at"])
        elif "error" in data:
            self.resolve(step, error=_failure.rebuild(_fresh(data["error"])))
        elif "result" in data:
            self.resolve(step, data["result"])
        elif not step.future.done():
            raise CodeChanged(f"the log has {step} cancelled, but the code now waits for it")

    def _wait_started(self, data: dict[str, Any]) -> None:
        self._logged(data).until = data["until"] and datetime.fromisoformat(data["until"])

    def _child_spawned(self, data: dict[str, Any]) -> None:
        spawn = self._logged(data)
        assert isinstance(spawn, Spawn)
        if (child_id := spawn.child["task_id"]) != data["child_id"]:
            raise CodeChanged(f'the log has {spawn} start "{data["child_id"]}", but the code now starts "{child_id}"')

    def _notice(self, data: dict[str, Any]) -> None:
        if "op" in data:
            self._logged({**data, "on": "notify", "name": ""})
        else:
            self._stopped_for = data.get("reason")

    # From the log: items

    def _offer(self, key: tuple[str, str], value: Any) -> None:
        listening = self._listening.get(key)
        while listening:
            if not (op := listening.popleft()).future.done():
                self.resolve(op, value)
                return
        self._early[key].append(value)

    def _signal(self, item: dict[str, Any]) -> None:
        self._offer(("signal", item["name"]), item["data"])

    def _answer(self, item: dict[str, Any]) -> None:
        self._offer(("answer", item["request_id"]), item)

    def _say(self, item: dict[str, Any]) -> None:
        choice = item.get("resume")
        if choice is None:
            self._offer(("message", ""), item["message"])
        elif self._stopped_for in ("effect_in_flight", "crash_loop"):
            interrupted = [op for op in self.open_ops() if isinstance(op, Step) and op.started]
            if choice["action"] == "retry":
                for step in interrupted:
                    step.started = False
            elif interrupted:
                self.resolve(min(interrupted, key=lambda step: step.retry_safe), choice.get("data"))

    def _child_ended(self, item: dict[str, Any]) -> None:
        child = item["child_id"]
        self.children_ended[child] = item
        for op in self._listening.pop(("child", child), ()):
            del op.children[child]
            if not op.children:
                self.resolve(op)

    async def _timer_fired(self, item: dict[str, Any]) -> None:
        fire_at = datetime.fromisoformat(item["fire_at"])
        due = [(op.until, op.number, op) for op in self.open_ops() if op.until and op.until <= fire_at]
        for _, _, op in sorted(due):
            op.until = None
            if isinstance(op, Wait):
                self.resolve(op, error=None if op.on == "timer" else WaitTimeout(f"{op} timed out"))
                await self.loop.settle()

    async def _cancel(self, item: dict[str, Any]) -> None:
        if item["turn_only"] or self.cancel:
            return
        self.cancel, self._winding_up = item, True
        ops = self.open_ops()
        await self.loop.cancel_branches(again=True)
        for op in ops:
            op.future.cancel()


_APPLY = {
    "StepStarted": Replay._step_started,
    "StepFinished": Replay._step_finished,
    "WaitStarted": Replay._wait_started,
    "ChildSpawned": Replay._child_spawned,
    "core/notice": Replay._notice,
    "External": Replay._signal,
    "Answer": Replay._answer,
    "Say": Replay._say,
    "ChildEnded": Replay._child_ended,
}


def _is_effect_in_flight(op: Op) -> bool:
    return isinstance(op, Step) and op.started and not op.retry_safe and not op.future.done()


def _fresh(value: Any) -> Any:
    """The function may change what it is given, and the journal may be replayed again in this process."""
    return copy.deepcopy(value) if isinstance(value, (dict, list)) else value
