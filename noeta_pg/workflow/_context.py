"""What a workflow function can do."""

import asyncio
import contextvars
import hashlib
import marshal
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from noeta_pg import _json
from noeta_pg._durations import When, checked, duration
from noeta_pg._handler import Handler
from noeta_pg._steps import stable_id
from noeta_pg.errors import ChildFailed, InvalidArgument, KernelError
from noeta_pg.workflow._digests import digest_of, objects_of
from noeta_pg.workflow._ops import Failed, Notice, Op, Spawn, Step, Wait, describe
from noeta_pg.workflow._replay import NOT_RECORDED, Replay, fresh

_ONE_SECOND = timedelta(seconds=1)


class Context:
    """The first argument of a workflow function. Each call is recorded, and gives the same outcome on every replay."""

    def __init__(self, replay: Replay, task_id: str) -> None:
        self.task_id = task_id
        self._replay = replay
        self._rules = replay.rules
        self._children: set[str] = set()

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retry_safe: bool = False,
        retries: int = 0,
        backoff: float | timedelta = 1,
        **kwargs: Any,
    ) -> Any:
        """Call `function(*args, **kwargs)`, sync or async, and record its result, which must be JSON data.

        If a crash leaves the outcome unknown, a `retry_safe` step runs again; any other stops the task for an
        operator. An exception is retried `retries` times, after waits that start at `backoff` and double.
        """
        digest = digest_of(args, kwargs, function) if self._rules > 1 else None
        if (recorded := self._replay.skip_over("step", name, digest)) is not NOT_RECORDED:
            return recorded
        step = _step("step", name, function, args, kwargs, retry_safe, retries, backoff, digest)
        return await self._outcome(self._replay.add(step))

    async def transaction(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retries: int = 0,
        backoff: float | timedelta = 1,
        **kwargs: Any,
    ) -> Any:
        """Call `function(connection, *args, **kwargs)`, and commit its writes with the step's record: exactly once.

        An async function gets a psycopg AsyncConnection, and any other a Connection.
        """
        digest = self._digest(args, kwargs, function)
        if (recorded := self._replay.skip_over("transaction", name, digest)) is not NOT_RECORDED:
            return recorded
        step = _step("transaction", name, function, args, kwargs, True, retries, backoff, digest)
        return await self._outcome(self._replay.add(step))

    async def approve(self, prompt: str, *, timeout: When | None = None) -> bool:
        """Wait for a person to allow or deny, and return whether they allowed."""
        prompt = _text("the prompt", prompt)
        answer = await self._wait("approval", prompt, timeout, detail={"prompt": prompt})
        return bool(answer["decision"] == "allow")

    async def ask(
        self, question: str, options: Sequence[str] | None = None, *, multi: bool = False, timeout: When | None = None
    ) -> Any:
        """Wait for a person's answer: one of `options`, or their own words. With `multi`, a list of those."""
        question = _text("the question", question)
        if isinstance(options, str):
            raise InvalidArgument("options must be a list of strings, not one string")
        labels = [{"label": _text("an option", option)} for option in options or ()]
        detail = {"questions": [{"id": "answer", "question": question, "options": labels, "multiSelect": multi}]}
        answer = (await self._wait("question", question, timeout, detail=detail))["answers"]["answer"]
        given = answer["selected"] + ([answer["other"]] if answer["other"] else [])
        return given if multi else given[0]

    async def request(
        self, kind: str, prompt: str, detail: Mapping[str, Any] | None = None, *, timeout: When | None = None
    ) -> dict[str, Any]:
        """Open an "approval" or a "question" with more in its detail than the prompt, and return the whole answer."""
        if kind not in ("approval", "question"):
            raise InvalidArgument(f'a request\'s kind is "approval" or "question", not {kind!r}')
        prompt = _text("the prompt", prompt)
        asked = {"questions": [{"id": "answer", "question": prompt, "options": []}]} if kind == "question" else {}
        detail = _json.stored({**asked, **(detail or {}), "prompt": prompt}, "a request's detail")
        return dict(await self._wait(kind, prompt, timeout, detail=detail))

    async def message(self, *, timeout: When | None = None) -> str:
        """Return the next message sent with `say`, waiting for it if need be."""
        return str(await self._wait("message", "", timeout))

    async def signal(self, name: str, *, timeout: When | None = None) -> Any:
        """Return the data of the next signal of this name, waiting for it if need be."""
        return await self._wait("signal", _text("a signal's name", name), timeout)

    async def sleep(self, duration: When) -> None:
        """Wait for a length of time, or until a moment, by the database's clock."""
        if duration is None:
            raise InvalidArgument("sleep needs a duration")
        await self._wait("timer", "", duration)

    def notify(self, text: str) -> Awaitable[None]:
        """Log a notice for people. Awaiting it is optional."""
        text = _text("a notice", text)
        notice = self._replay.add(Notice(text, len(text)))
        self._replay.resolve(notice)
        return notice.future

    async def spawn(
        self,
        kind: Handler[Any] | str,
        input: Any = None,
        *,
        task_id: str | None = None,
        queue: str | None = None,
        unattended: bool = False,
        priority: int | None = None,
        concurrency: Mapping[str, Any] | None = None,
    ) -> str:
        """Start a child task, and return its id. Children still alive when this task ends are cancelled.

        `priority` and `concurrency` are as among the options of `start`.
        """
        kind = _text("a child's kind", getattr(kind, "kind", kind))
        child = {
            "kind": kind,
            "input": _json.stored(input, "a child's input"),
            "queue": queue,
            "unattended": unattended,
        }
        if priority is not None or concurrency is not None:
            child |= _json.stored({"priority": priority, "concurrency": concurrency}, "a child's scheduling")
        chosen_id = None if task_id is None else _text("task_id", task_id)
        replay = self._replay
        if chosen_id in self._children and self._rules > 1:
            raise InvalidArgument(f'this task has a child with the id "{chosen_id}" already')
        await replay.winding.refuse(describe("spawn", kind))
        op = replay.add(Spawn(kind, child, self._digest((child["input"],), {}), len(marshal.dumps(child["input"]))))
        child["task_id"] = child_id = chosen_id or stable_id(self.task_id, op.number)
        self._children.add(child_id)
        if replay.first_refusal is None or op.number < replay.first_refusal:
            replay.resolve(op)
        try:
            await self._outcome(op)
        except KernelError:
            self._children.remove(child_id)
            raise
        return child_id

    async def join(self, children: str | Iterable[str], *, timeout: When | None = None) -> Any:
        """Wait for children to end, and return their results in the order given; for one id, its result.

        Once all have ended, the first that failed or was cancelled raises ChildFailed.
        """
        ids = [children] if isinstance(children, str) else list(children)
        for child in ids:
            if not isinstance(child, str) or child not in self._children:
                raise InvalidArgument(f"join takes the ids that `await ctx.spawn(...)` returned, not {child!r}")
        name = hashlib.sha256("\0".join(ids).encode()).hexdigest()[:8]
        await self._wait("children", name, timeout, children=dict.fromkeys(ids))

        ends = [fresh(self._replay.children_ended[child]) for child in ids]
        for end in ends:
            if end["status"] != "completed":
                raise ChildFailed(end["child_id"], end["status"], end.get("error"))
        results = [end.get("result") for end in ends]
        return results[0] if isinstance(children, str) else results

    async def _wait(
        self,
        on: str,
        name: str,
        timeout: When | None,
        detail: dict[str, Any] | None = None,
        children: dict[str, None] | None = None,
    ) -> Any:
        op = Wait(on, name, None if timeout is None else checked(timeout), detail, children or {})
        if detail and detail.keys() != {"prompt"}:
            op.digest = self._digest((detail,), {})
        if self._replay.winding.cancel and not self._replay.is_met(op):
            await self._replay.winding.refuse(str(op))
        return await self._outcome(self._replay.add(op))

    def _digest(self, args: tuple[Any, ...], kwargs: dict[str, Any], function: Any = None) -> str | None:
        return digest_of(args, kwargs, function) if self._rules > 1 else None

    async def _outcome(self, op: Op) -> Any:
        try:
            outcome = await op.future
        except asyncio.CancelledError:
            self._replay.open.close(op)
            raise
        if type(outcome) is Failed:
            raise outcome.error
        return outcome


def _step(
    on: str,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    retry_safe: bool,
    retries: int,
    backoff: float | timedelta,
    digest: str | None,
) -> Step:
    name = _text("a step's name", name)
    if not callable(function):
        raise InvalidArgument(f'step "{name}" needs a function, then its arguments, not {function!r}')
    if not isinstance(retries, int) or retries < 0:
        raise InvalidArgument(f'step "{name}" needs a whole number of retries, 0 or more, not {retries!r}')
    pause = _ONE_SECOND if type(backoff) is int and backoff == 1 else duration(backoff)
    objects = objects_of(args, kwargs, function) if digest else ()
    context = contextvars.copy_context()
    return Step(on, name, function, args, kwargs, retry_safe, retries, pause, context, digest, objects)


def _text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidArgument(f"{what} must be a non-empty string, not {value!r}")
    return _json.clean(value)
