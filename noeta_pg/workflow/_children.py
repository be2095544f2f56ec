"""A function's dealings with other tasks."""

import asyncio
import hashlib
import marshal
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, TypedDict

from noeta_pg import _json
from noeta_pg._durations import When, checked, duration
from noeta_pg._handler import Handler
from noeta_pg._steps import stable_id
from noeta_pg._types import Shape, TaskId
from noeta_pg.errors import ChildFailed, InvalidArgument, KernelError, TaskEnded
from noeta_pg.workflow._digests import digest_of
from noeta_pg.workflow._ops import Outgoing, Send, Spawn, Wait, checked_text, describe
from noeta_pg.workflow._replay import Replay, fresh
from noeta_pg.workflow._values import Values

# A map of no more than this is cheap enough to replay at each child's end.
_SHORT_MAP = 16


class ChildOptions(TypedDict, total=False):
    queue: str | None
    unattended: bool
    priority: int | None
    concurrency: Mapping[str, Any] | None
    labels: Mapping[str, Any] | None
    timeout: float | timedelta | None


class Children:
    def __init__(self, replay: Replay, values: Values, task_id: str) -> None:
        self._replay = replay
        self._values = values
        self._task_id = task_id
        #: By id, with the shapes of their results.
        self._shapes: dict[str, Shape | None] = {}
        self._detached: set[str] = set()

    def specify(self, kind: Handler[Any] | str, input: Any, options: ChildOptions) -> dict[str, Any]:
        if unknown := options.keys() - ChildOptions.__optional_keys__:
            raise InvalidArgument(f"a child has no option {min(unknown)!r}")
        given = {name: value for name, value in options.items() if value is not None}
        if (timeout := options.get("timeout")) is not None:
            given["timeout"] = duration(timeout, "timeout").total_seconds()
        return {
            "kind": checked_text("a child's kind", getattr(kind, "kind", kind)),
            "input": self._values.input_for(kind, input, "a child's input"),
            "queue": None,
            "unattended": False,
            **_json.stored(given, "a child's options"),
        }

    async def spawn(
        self, child: dict[str, Any], shape: Shape | None, task_id: str | None = None, detached: bool = False
    ) -> Any:
        replay = self._replay
        chosen_id = None if task_id is None else checked_text("task_id", task_id)
        if chosen_id in self._shapes and replay.rules > 1:
            raise InvalidArgument(f'this task has a child with the id "{chosen_id}" already')
        await replay.winding.refuse(describe("spawn", child["kind"]))
        op = replay.add(Spawn(child["kind"], child, self._digest(child["input"]), len(marshal.dumps(child["input"]))))
        inherited = replay.places and replay.places.inherited_child(op.number)
        child["task_id"] = child_id = inherited or chosen_id or stable_id(self._task_id, op.place or op.number)
        if detached:
            child["detached"] = True
            self._detached.add(child_id)
        else:
            self._shapes[child_id] = shape
            if op.place:  # One from before the task went back would never report to this run.
                child["must_be_new"] = True
        try:
            await self._carried_out(op)
        except KernelError:
            self._shapes.pop(child_id, None)
            raise
        return TaskId(child_id, shape) if shape else child_id

    async def join(self, children: str | Iterable[str], timeout: When | None) -> Any:
        replay = self._replay
        ids = [children] if isinstance(children, str) else list(children)
        for child in ids:
            if not isinstance(child, str) or child not in self._shapes:
                if isinstance(child, str) and child in self._detached:
                    raise InvalidArgument(f'"{child}" is detached, so it is no child, and cannot be joined')
                since = " since the task restarted" if replay.began > 1 else ""
                raise InvalidArgument(f"join takes the ids that `await ctx.spawn(...)` returned{since}, not {child!r}")
        name = hashlib.sha256("\0".join(ids).encode()).hexdigest()[:8]
        limit = None if timeout is None else checked(timeout)
        await replay.wait(Wait("children", name, limit, None, dict.fromkeys(ids)))

        ends = [fresh(replay.children_ended[child]) for child in ids]
        if failed := [end for end in ends if end["status"] != "completed"]:
            error = ChildFailed(failed[0]["child_id"], failed[0]["status"], failed[0].get("error"))
            replay.set_back(None, error, [end["child_id"] for end in failed])
            raise error
        results = [end.get("result") for end in ends]
        for place, child in enumerate(ids):
            if shape := self._shapes[child]:
                results[place] = await self._values.result(shape, results[place], f'the result of child "{child}"')
        return results[0] if isinstance(children, str) else results

    async def map(
        self, kind: Handler[Any] | str, inputs: Iterable[Any], window: int, options: ChildOptions
    ) -> list[Any]:
        if type(window) is not int or window < 1:
            raise InvalidArgument(f"window must be a whole number, 1 or more, not {window!r}")
        if not isinstance(inputs, Iterable) or isinstance(inputs, str | bytes | Mapping | set | frozenset):
            raise InvalidArgument(
                f"inputs must be a list, with one input for each child, not a {type(inputs).__name__}"
            )
        children = [self.specify(kind, input, options) for input in inputs]
        results: list[Any] = [None] * len(children)
        failures: list[Exception] = []
        to_start = iter(enumerate(children))

        async def one_after_another() -> None:
            while not failures and (upcoming := next(to_start, None)):
                try:
                    child = await self.spawn(upcoming[1], getattr(kind, "_result_shape", None))
                    results[upcoming[0]] = await self.join(child, None)
                except (ChildFailed, KernelError) as failure:
                    failures.append(failure)

        is_long = len(children) > _SHORT_MAP
        self._replay.long_maps += is_long
        try:
            await asyncio.gather(*(one_after_another() for _ in children[:window]))
        finally:
            self._replay.long_maps -= is_long
        if failures:
            raise failures[0]
        return results

    async def send(self, task_id: str, name: str, data: Any) -> None:
        task_id, name = checked_text("task_id", task_id), checked_text("a signal's name", name)
        item = {"type": "External", "name": name, "data": self._values.dump(data, "a signal's data")}
        await self._deliver("send", name, {"task_id": task_id, "item": item, "required": True})

    async def cancel(self, task_id: str, reason: str | None) -> None:
        task_id = checked_text("task_id", task_id)
        item = {"type": "Cancel", "reason": reason and checked_text("the reason", reason)}
        try:
            await self._deliver(
                "cancel", "", {"task_id": task_id, "item": item, "required": task_id not in self._shapes}
            )
        except TaskEnded:
            return

    async def _deliver(self, on: str, name: str, delivery: dict[str, Any]) -> None:
        size = len(marshal.dumps(delivery["item"]))
        await self._carried_out(self._replay.add(Send(on, name, delivery, self._digest(delivery), size)))

    async def _carried_out(self, op: Outgoing) -> None:
        replay = self._replay
        if replay.first_refusal is None or op.number < replay.first_refusal:
            replay.resolve(op)
        await replay.outcome(op)

    def _digest(self, value: Any) -> str | None:
        return digest_of((value,), {}) if self._replay.rules > 1 else None
