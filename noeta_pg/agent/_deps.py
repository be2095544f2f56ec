"""What an agent's code needs and the log must not have. It is made anew at each claim."""

import inspect
import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from noeta_pg._handler import Event
from noeta_pg._redaction import Redaction
from noeta_pg._retry import LASTING, backoff_after
from noeta_pg._steps import call
from noeta_pg.agent._changes import attempt
from noeta_pg.agent._next import TurnFailed, waits_of
from noeta_pg.agent._state import State
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent
    from noeta_pg.agent._context import PluginContext

log = logging.getLogger("noeta_pg.agent")


class Deps:
    def __init__(self, agent: "Agent", claim: Claim) -> None:
        self.redaction = Redaction(agent._redact)
        #: They have been made, or given up on.
        self.settled = agent._deps is None
        #: They could not be made, and a turn has ended since. The next one gets attempts of its own.
        self.cost_a_turn = False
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
        self._value, self._error = await attempt(call, agent._deps, ctx)
        if error := self._error:
            log.warning("the deps of task %r could not be made", ctx.task_id, exc_info=error)
            failure = {"error": {**self.redaction.describe(error), "traceback": ""}, "retry_at": None}
            failures = state.deps_failures % (agent._retries + 1)  # Once it has given up, it starts afresh.
            if not isinstance(error, LASTING) and failures < agent._retries:
                retry_at = (self._claim.now() + backoff_after(failures, agent._backoff)).isoformat()
                await self._wait(retry_at, Event("DepsFailed", {**failure, "retry_at": retry_at}))
                return
            if not isinstance(error, LASTING):
                await self._claim.append(Event("DepsFailed", failure))
        self.redaction.learn(self._value)
        self.settled = True

    def turn_ended(self) -> None:
        self.cost_a_turn = self._error is not None

    def try_again(self) -> None:
        if self._error is not None:
            self._error, self.settled, self.cost_a_turn = None, False, False

    async def _wait(self, until: str, *events: Event) -> None:
        # A wait withdraws the requests that it leaves out.
        asked = [wait for wait in waits_of(self._state) if wait["on"] in ("approval", "question")]
        # It is refused while a call is in doubt. The log still shows that call as unfinished, so it is not repeated.
        doubtful = [call.call_id for call in self._state.turn.calls if call.unfinished] if self._state.turn else []
        wait = {"on": "any", "of": [{"on": "timer", "until": until}, *asked]}
        await self._claim.append(*events, wait=wait, finish=doubtful)


async def resolved(option: Any, ctx: "PluginContext") -> Any:
    """Return an option that may be a function of the context, sync or async."""
    return await call(option, ctx) if callable(option) else option


def with_context(function: Callable[..., Any], arguments: list[Any], ctx: "PluginContext") -> Callable[[], Any]:
    """Return the call, with the context for a parameter named `ctx`. Such a function may take fewer arguments."""
    try:
        parameters = signature(function).parameters
    except ValueError:  # A built-in.
        return partial(function, *arguments)
    if "ctx" not in parameters:
        return partial(function, *arguments)
    by_place = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if "ctx" not in by_place[: len(arguments) + 1]:
        return partial(function, *arguments[: len(by_place)], ctx=ctx)
    place = by_place.index("ctx")
    return partial(function, *[*arguments[:place], ctx, *arguments[place:]][: len(by_place)])


def signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # It would evaluate annotations, even those that only a type checker can.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
