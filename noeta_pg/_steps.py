"""Run users' functions, sync or async, without blocking the worker's loop."""

import asyncio
import contextvars
import hashlib
import inspect
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from noeta_pg._orms import connections_released
from noeta_pg._threads import Starter

if TYPE_CHECKING:
    from noeta_pg._conversation import Conversation

_NAMESPACE = uuid.UUID("6f0c1f0e-5a43-4b56-9c7a-0e6e6f657461").bytes


@dataclass(frozen=True)
class StepInfo:
    """What a running step can pass to outside services."""

    # The attempt's draft is no field, so that this stays plain data to copy, pickle and print.
    __slots__ = ("__dict__", "__weakref__", "_draft")

    task_id: str
    name: str
    #: A UUID that is the same for every attempt at this step, on any worker, and for no other step.
    idempotency_key: str
    #: Larger for each later claim of the task, so a service can refuse a worker that has been replaced.
    epoch: int
    #: 1, and one more for each retry after an exception.
    attempt: int = 1

    @property
    def cancelled(self) -> bool:
        """Nobody waits for this attempt any more. A thread cannot be interrupted, so a long sync step should ask."""
        return "_given_up" in vars(self)

    @property
    def conversation(self) -> "Conversation":
        """Its entries are committed with the step's result, and its usage whether or not there is one."""
        if (draft := getattr(self, "_draft", None)) is None:
            raise RuntimeError("only a workflow's step or transaction has a conversation, and only in its own process")
        conversation: Conversation = draft.conversation()
        return conversation

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


running_step: contextvars.ContextVar[StepInfo] = contextvars.ContextVar("noeta_pg.step")


def current_step() -> StepInfo:
    """Return the step that is running. Call it from the step's function, or from anything that calls."""
    try:
        return running_step.get()
    except LookupError:
        raise RuntimeError("current_step() was called outside a step") from None


def give_up() -> None:
    """Tell the running step, if there is one, that it should stop."""
    if step := running_step.get(None):
        vars(step)["_given_up"] = True


def stable_id(task_id: str, place: object) -> str:
    """Return an id for one place in a task's history, which comes out the same on every replay."""
    # It is uuid.uuid5, in a third of the time.
    text = hashlib.sha1(_NAMESPACE + f"{place}:{task_id}".encode(), usedforsecurity=False).hexdigest()
    return f"{text[:8]}-{text[8:12]}-5{text[13:16]}-{'89ab'[int(text[16], 16) & 3]}{text[17:20]}-{text[20:32]}"


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run any other in a thread."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await in_thread(lambda: function(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError:
        give_up()
        raise


class StepThreads(Executor):
    """Runs each function in a new thread, with the caller's context variables. Its threads keep no process alive."""

    _starter = Starter()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def run() -> Any:
            with connections_released():
                return function(*args, **kwargs)

        step, context = running_step.get(None), contextvars.copy_context()
        return self._starter.submit(step.task_id if step else object(), lambda: context.run(run))


async def in_thread(function: Callable[[], Any]) -> Any:
    """Run a function in a thread of its own. If it has begun, a cancelled caller leaves it to finish unheard."""

    def outcome() -> tuple[Any, BaseException | None]:
        try:
            return function(), None
        except BaseException as error:  # As a value, since a future refuses some exceptions, and replaces others.
            return None, error

    result, error = await asyncio.wrap_future(StepThreads().submit(outcome))
    if error is not None:
        raise error
    return result
