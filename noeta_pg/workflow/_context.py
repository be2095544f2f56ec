"""What a workflow function can do."""

import functools
import logging
import marshal
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, Unpack, overload
from uuid import UUID, uuid4

from noeta_pg import _json, _types
from noeta_pg._conversation import Conversation
from noeta_pg._durations import When, checked
from noeta_pg._handler import Handler
from noeta_pg._retry import Retry
from noeta_pg._types import TaskId
from noeta_pg.client._throttles import limit
from noeta_pg.errors import InvalidArgument
from noeta_pg.workflow import _remarks, _throttling
from noeta_pg.workflow._children import ChildOptions, Children
from noeta_pg.workflow._digests import digest_of
from noeta_pg.workflow._logger import TaskLogger
from noeta_pg.workflow._ops import Close, Reply, Wait, checked_text
from noeta_pg.workflow._options import Options, doubling, run
from noeta_pg.workflow._replay import Replay, fresh
from noeta_pg.workflow._values import Values

if TYPE_CHECKING:
    from noeta_pg.workflow._workflow import Workflow

T = TypeVar("T")
R = TypeVar("R")


class Call(Generic[T]):
    """A signal whose sender waits for a reply, in `client.call`."""

    def __init__(self, replay: Replay, values: Values, name: str, seq: int, data: T) -> None:
        self.name = name
        self.data = data
        self._replay = replay
        self._values = values
        self._seq = seq
        self._has_reply = False

    async def reply(self, value: Any = None) -> None:
        """Give the caller this value, as part of the task's next append."""
        if self._has_reply:
            raise InvalidArgument(f'this call of "{self.name}" has had its reply')
        value = self._values.dump(value, "a reply")
        self._replay.resolve(self._replay.add(Reply(self.name, self._seq, value, len(marshal.dumps(value)))))
        self._has_reply = True


class Context:
    """The first argument of a workflow function. Each call is recorded, and gives the same outcome on every replay."""

    def __init__(self, replay: Replay, task_id: str, values: Values, workflow: "Workflow | None") -> None:
        self.task_id = task_id
        self._replay = replay
        self._rules = replay.rules
        self._values = values
        self._workflow = workflow

    @functools.cached_property
    def _children(self) -> Children:
        return Children(self._replay, self._values, self.task_id)

    @functools.cached_property
    def _patches(self) -> _remarks.Patches:
        return _remarks.Patches(self._replay)

    @property
    def tenant(self) -> str | None:
        """Whose task this is. Its children, and what it does in a transaction, are confined to the same."""
        tenant: str | None = self._replay.started_with("tenant")
        return tenant

    @property
    def context(self) -> dict[str, Any]:
        """What the task, or the first of its ancestors, was started with as `context`."""
        return self._replay.started_with("context") or {}

    # Steps

    @overload
    async def step(self, name: str, function: Callable[..., Awaitable[R]], /, *args: Any, **kwargs: Any) -> R: ...
    @overload
    async def step(self, name: str, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R: ...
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
        """Call `function(*args, **kwargs)`, sync or async, and record its result: JSON data, unless the app is typed.

        If a crash leaves the outcome unknown, a `retry_safe` step runs again; any other stops the task for an
        operator. An exception is retried `retries` times, after waits that start at `backoff` and double.
        """
        retry = None if retries == 0 and backoff == 1 else doubling(name, retries, backoff)
        return await run(self._replay, self._values, "step", name, function, args, kwargs, (retry_safe, retry, None))

    @overload
    async def transaction(
        self, name: str, function: Callable[..., Awaitable[R]], /, *args: Any, **kwargs: Any
    ) -> R: ...
    @overload
    async def transaction(self, name: str, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R: ...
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
        terms = True, doubling(name, retries, backoff), None
        return await run(self._replay, self._values, "transaction", name, function, args, kwargs, terms)

    def options(
        self, retry: Retry | None = None, timeout: float | timedelta | None = None, retry_safe: bool = False
    ) -> Options:
        """Return an object whose `step` and `transaction` are run on these terms.

        An attempt that outlasts `timeout` raises StepTimeout. It may have taken effect, so a step is then tried again
        only if it is `retry_safe`.
        """
        return Options(self._replay, self._values, retry, timeout, retry_safe)

    async def throttle(self, key: str, rate: float, per: float | timedelta = 1, cost: float = 1) -> None:
        """Wait for a turn under a limit that all workers share: at most `rate`, in `cost`, in any span of `per`."""
        ask = functools.partial(_throttling.ask, self._values.stored, limit(key, rate, per, cost))
        waited = False
        while later := await self.step("throttle", ask, waited, retry_safe=True):
            await self.sleep(datetime.fromisoformat(later["at"]))
            waited = waited or later["is_turn"]

    # People

    async def approve(self, prompt: str, *, timeout: When | None = None, name: str | None = None) -> bool:
        """Wait for a person to allow or deny, and return whether they allowed.

        A request that has a `name` is known by that, so its wording may change under a live task.
        """
        prompt = checked_text("the prompt", prompt)
        answer = await self._request("approval", prompt, {"prompt": prompt}, timeout, name)
        return bool(answer["decision"] == "allow")

    async def ask(
        self,
        question: str,
        options: Sequence[str] | None = None,
        *,
        multi: bool = False,
        timeout: When | None = None,
        name: str | None = None,
    ) -> Any:
        """Wait for a person's answer: one of `options`, or their own words. With `multi`, a list of those."""
        question = checked_text("the question", question)
        if isinstance(options, str):
            raise InvalidArgument("options must be a list of strings, not one string")
        labels = [{"label": checked_text("an option", option)} for option in options or ()]
        detail = {"questions": [{"id": "answer", "question": question, "options": labels, "multiSelect": multi}]}
        answer = (await self._request("question", question, detail, timeout, name))["answers"]["answer"]
        given = answer["selected"] + ([answer["other"]] if answer["other"] else [])
        return given if multi else given[0]

    async def request(
        self,
        kind: str,
        prompt: str,
        detail: Mapping[str, Any] | None = None,
        *,
        timeout: When | None = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        """Open an "approval" or a "question" with more in its detail than the prompt, and return the whole answer."""
        if kind not in ("approval", "question"):
            raise InvalidArgument(f'a request\'s kind is "approval" or "question", not {kind!r}')
        prompt = checked_text("the prompt", prompt)
        asked = {"questions": [{"id": "answer", "question": prompt, "options": []}]} if kind == "question" else {}
        whole = self._values.dump({**asked, **(detail or {}), "prompt": prompt}, "a request's detail")
        return dict(await self._request(kind, prompt, whole, timeout, name))

    def notify(self, text: str) -> Awaitable[None]:
        """Log a notice for people. Awaiting it is optional."""
        return _remarks.notify(self._replay, checked_text("a notice", text))

    async def _request(
        self, on: str, prompt: str, detail: dict[str, Any], timeout: When | None, name: str | None
    ) -> Any:
        op = Wait(on, prompt if name is None else checked_text("a request's name", name), _limit(timeout), detail, {})
        if name is not None:
            op.alias = prompt
        if name is not None or ((self._rules > 1 or self._replay.places) and detail.keys() != {"prompt"}):
            op.digest = digest_of((detail,), {})
        return await self._replay.wait(op)

    # The inbox, and time

    @overload
    async def message(self, *, timeout: When | None = None, with_attachments: Literal[False] = False) -> str: ...
    @overload
    async def message(
        self, *, timeout: When | None = None, with_attachments: Literal[True]
    ) -> tuple[str, list[dict[str, Any]]]: ...
    async def message(self, *, timeout: When | None = None, with_attachments: bool = False) -> Any:
        """Return the next message sent with `say`, waiting for it if need be. It joins the task's transcript.

        `with_attachments`, return its text and the references to its files, whose bytes a step can read.
        """
        _, seq, item = await self._replay.wait(Wait("message", "", _limit(timeout), None, {}))
        text = self._read(seq, item)
        return (text, fresh(item.get("attachments") or [])) if with_attachments else text

    @overload
    async def signal(self, name: str, *, timeout: When | None = None, type: type[T]) -> T: ...
    @overload
    async def signal(self, name: str, *, timeout: When | None = None, type: Any = None) -> Any: ...
    async def signal(self, name: str, *, timeout: When | None = None, type: Any = None) -> Any:
        """Return the data of the next signal of this name, waiting for it if need be; with `type`, as one of those."""
        return (await self._signal((name,), timeout, type))[2]

    async def receive(self, *names: str, timeout: When | None = None) -> tuple[str, Any]:
        """Return the name and data of the oldest signal that has one of these names, waiting for it if need be."""
        if not names:
            raise InvalidArgument("receive needs the name of at least one signal")
        name, _, data = await self._signal(names, timeout, None)
        return name, data

    @overload
    async def next_call(self, name: str, *, timeout: When | None = None, type: type[T]) -> Call[T]: ...
    @overload
    async def next_call(self, name: str, *, timeout: When | None = None, type: Any = None) -> Call[Any]: ...
    async def next_call(self, name: str, *, timeout: When | None = None, type: Any = None) -> Call[Any]:
        """As `signal`, for one that was sent with `client.call`. It has the `data`, and takes the `reply`."""
        return Call(self._replay, self._values, *await self._signal((name,), timeout, type))

    async def close_inbox(self) -> list[tuple[str | None, Any]]:
        """Refuse messages and signals from now on, and return those that are unread, oldest first.

        Each is `(name, data)` or, for a message, `(None, text)`.
        """
        unread = await self._replay.outcome(self._replay.add(Close()))
        return [(name, self._read(seq, data) if name is None else fresh(data)) for name, seq, data in unread]

    async def sleep(self, duration: When) -> None:
        """Wait for a length of time, or until a moment, by the database's clock."""
        if duration is None:
            raise InvalidArgument("sleep needs a duration")
        await self._replay.wait(Wait("timer", "", checked(duration), None, {}))

    async def restart(self, input: Any = None) -> NoReturn:
        """Begin the function again with this input, under the same id, and with the signals and messages still unread.

        Replays start from there. `finally` blocks run first, as they would for an exception, and meanwhile other
        branches are given no more signals or messages.
        """
        await self._replay.restart(self._values.input_for(self._workflow, input, "the input"))

    def _read(self, seq: int, message: dict[str, Any]) -> str:
        _remarks.read_message(self._replay, seq)
        return str(message["message"])

    async def _signal(self, names: Sequence[str], timeout: When | None, annotation: Any) -> tuple[str, int, Any]:
        shape = None if annotation is None else _types.shape_of(annotation)
        listed = sorted({checked_text("a signal's name", name) for name in names})
        op = Wait("signal", " | ".join(listed), _limit(timeout), None, {})
        op.signals = listed
        name, seq, data = await self._replay.wait(op)
        return name, seq, await self._values.signal(shape, name, seq, data) if shape else fresh(data)

    # Other tasks

    @overload
    async def spawn(
        self,
        kind: "Workflow[T, R]",
        input: T | None = None,
        *,
        task_id: str | None = None,
        detached: bool = False,
        **options: Unpack[ChildOptions],
    ) -> TaskId[R]: ...
    @overload
    async def spawn(
        self,
        kind: Handler[Any] | str,
        input: Any = None,
        *,
        task_id: str | None = None,
        detached: bool = False,
        **options: Unpack[ChildOptions],
    ) -> str: ...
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
        labels: Mapping[str, Any] | None = None,
        timeout: float | timedelta | None = None,
        detached: bool = False,
    ) -> str:
        """Start a child task, and return its id. Children still alive when this task ends are cancelled.

        A `detached` task is no child: it is a root, and outlives this one. The other options are those of `start`.
        """
        options = ChildOptions(
            queue=queue,
            unattended=unattended,
            priority=priority,
            concurrency=concurrency,
            labels=labels,
            timeout=timeout,
        )
        child = self._children.specify(kind, input, options)
        started: str = await self._children.spawn(child, getattr(kind, "_result_shape", None), task_id, detached)
        return started

    @overload
    async def join(self, children: TaskId[R], *, timeout: When | None = None) -> R: ...  # type: ignore[overload-overlap]
    @overload
    async def join(self, children: Iterable[TaskId[R]], *, timeout: When | None = None) -> list[R]: ...
    @overload
    async def join(self, children: str | Iterable[str], *, timeout: When | None = None) -> Any: ...
    async def join(self, children: str | Iterable[str], *, timeout: When | None = None) -> Any:
        """Wait for children to end, and return their results in the order given; for one id, its result.

        Once all have ended, the first that failed or was cancelled raises ChildFailed.
        """
        return await self._children.join(children, timeout)

    @overload
    async def map(
        self, kind: "Workflow[T, R]", inputs: Iterable[T], *, window: int = 100, **options: Unpack[ChildOptions]
    ) -> list[R]: ...
    @overload
    async def map(
        self, kind: Handler[Any] | str, inputs: Iterable[Any], *, window: int = 100, **options: Unpack[ChildOptions]
    ) -> list[Any]: ...
    async def map(
        self, kind: Handler[Any] | str, inputs: Iterable[Any], *, window: int = 100, **options: Unpack[ChildOptions]
    ) -> list[Any]:
        """Run a child for each input, at most `window` at a time, and return their results in order.

        After a failure no more are started, and ChildFailed is raised once those that are alive have ended.
        """
        return await self._children.map(kind, inputs, window, options)

    async def send(self, task_id: str, name: str, data: Any = None) -> None:
        """Signal a task, exactly once. Raise NoSuchTask or TaskEnded if it cannot receive that."""
        await self._children.send(task_id, name, data)

    async def cancel(self, child_id: str, reason: str | None = None) -> None:
        """Cancel a child, or any other task, unless it has ended. To wait for its end, join it."""
        await self._children.cancel(child_id, reason)

    # Calls that never wait

    def publish(self, /, **values: Any) -> None:
        """Show these values, beside any earlier ones, in the task's `published`."""
        _remarks.publish(self._replay, self._values.dump(values, "what is published"))

    def label(self, /, **labels: Any) -> None:
        """Merge these into the task's labels."""
        _remarks.label(self._replay, _json.stored(_types.plain(labels, "the labels")))

    def now(self) -> datetime:
        """The time, by the database's clock, at which the function first came here."""
        return datetime.fromisoformat(_remarks.mark(self._replay, "now", self._replay.now))

    def uuid(self) -> UUID:
        """A random UUID, which is the same on every replay."""
        return UUID(_remarks.mark(self._replay, "uuid", lambda: str(uuid4())))

    def patched(self, name: str) -> bool:
        """Return False if the task came past here before the code had this call, and otherwise True.

        A branch that was told False is told so by other calls with this name too, until it comes to the first anew.
        """
        caller = sys._getframe(1)
        return self._patches.has(checked_text("a patch's name", name), (caller.f_code, caller.f_lasti))

    @functools.cached_property
    def conversation(self) -> Conversation:
        """Adds to the task's transcript and usage, exactly once, as part of its next append."""
        return _remarks.OwnConversation(self._replay)

    @functools.cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that names the task, and is silent while the function is replayed."""
        return TaskLogger(self.task_id, self._replay.is_live)


def _limit(timeout: When | None) -> timedelta | datetime | None:
    return None if timeout is None else checked(timeout)
