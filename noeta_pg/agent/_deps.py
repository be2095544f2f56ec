"""What an agent's code needs and the log must not have. It is made anew at each claim."""

import inspect
import logging
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from noeta_pg._handler import Event
from noeta_pg._steps import call
from noeta_pg.agent._next import TurnFailed, waits_of
from noeta_pg.agent._redaction import Redaction
from noeta_pg.agent._retries import backoff_after
from noeta_pg.agent._state import State
from noeta_pg.errors import NonRetryable
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent
    from noeta_pg.agent._context import PluginContext

log = logging.getLogger("noeta_pg.agent")

#: Errors that come of the task's context, or of a bug, and so will not pass.
_LASTING = (NonRetryable, LookupError, TypeError, ValueError, AttributeError)


class Deps:
    def __init__(self, agent: "Agent", claim: Claim) -> None:
        self.redaction = Redaction(agent._redact)
        #: They have been made, or given up on.
        self.settled = agent._deps is None
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._value: Any = None
        self._error: BaseException | None = None

    @staticmethod
    def of(agent: "Agent", claim: Claim) -> "Deps":
        if Deps not in claim.local:
            claim.local[Deps] = Deps(agent, claim)
        deps: Deps = claim.local[Deps]
        return deps

    def get(self) -> Any:
        if self._error:
            raise TurnFailed("deps_error", f"The deps could not be made: {self.redaction.named(self._error)}")
        return self._value

    async def make(self, ctx: "PluginContext") -> None:
        """Settle them, or else hand the task back until the next attempt."""
        agent, state = self._agent, self._state
        assert agent._deps
        if state.deps_retry_at:  # Something else has woken the task, which must not use up its attempts.
            await self._wait(state.deps_retry_at)
            return
        try:
            self._value = await call(agent._deps, ctx)
        except Exception as error:
            log.warning("the deps of task %r could not be made", ctx.task_id, exc_info=error)
            if not isinstance(error, _LASTING) and state.deps_failures < agent._retries:
                retry_at = (self._claim.now() + backoff_after(state.deps_failures, agent._backoff)).isoformat()
                failure = {"error": {**self.redaction.describe(error), "traceback": ""}, "retry_at": retry_at}
                await self._wait(retry_at, Event("DepsFailed", failure))
                return
            self._error = error
        self.redaction.learn(self._value)
        self.settled = True

    def try_again(self) -> None:
        """A failure costs one turn."""
        if self._error:
            self._error, self.settled = None, False

    async def _wait(self, until: str, *events: Event) -> None:
        # A wait withdraws the requests that it leaves out.
        asked = [wait for wait in waits_of(self._state) if wait["on"] in ("approval", "question")]
        await self._claim.append(*events, wait={"on": "any", "of": [{"on": "timer", "until": until}, *asked]})


async def resolved(option: Any, ctx: "PluginContext") -> Any:
    """Return an option that may be a function of the context, sync or async."""
    return await call(option, ctx) if callable(option) else option


def with_context(function: Callable[..., Any], arguments: list[Any], ctx: "PluginContext") -> list[Any]:
    """Return the arguments, with the context in the place of a parameter named `ctx`. It may take fewer of them."""
    try:
        names = list(signature(function).parameters)
    except ValueError:  # A built-in.
        return arguments
    if "ctx" not in names:
        return arguments
    others = iter(arguments)
    return [ctx if name == "ctx" else next(others) for name in names[: len(arguments) + 1]]


def signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # It would evaluate annotations, even those that only a type checker can.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
