"""Carries out, for one claim, whatever `next_action` says."""

import logging
from typing import TYPE_CHECKING

from noeta_pg._handler import Event
from noeta_pg.agent._calls import Calls
from noeta_pg.agent._deps import Deps
from noeta_pg.agent._execution import Execution, requests_of
from noeta_pg.agent._hooks import Hooks, PluginFailed
from noeta_pg.agent._next import (
    Action,
    AdvanceCall,
    CallModel,
    EndTask,
    EndTurn,
    RunHooks,
    TurnFailed,
    Wait,
    next_action,
)
from noeta_pg.agent._replies import INTERRUPTED, ContextOverflow, Replies
from noeta_pg.agent._results import result
from noeta_pg.agent._state import Call, Json, State
from noeta_pg.errors import ClaimLost, InvalidArgument, LimitExceeded, NeedsHuman, TaskCancelled
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

log = logging.getLogger("noeta_pg.agent")

_CODES = {
    NeedsHuman: "needs_human",
    PluginFailed: "plugin_error",
    InvalidArgument: "refused",
    LimitExceeded: "refused",
    ContextOverflow: "context_overflow",
}


class Loop:
    def __init__(self, agent: "Agent", claim: Claim) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._deps = Deps.of(agent, claim)
        self._hooks = Hooks(agent, claim)
        self._replies = Replies(agent, claim, self._hooks)
        self._execution = Execution(agent, claim)
        self._calls = Calls(agent, claim, self._hooks, self._execution)
        claim._reserve()

    async def step(self) -> None:
        if self._agent._deps and not await self._has_what_it_needs():
            return
        if self._deps.settled:
            await self._hooks.start()
        await self._execution.close_lost()
        action = next_action(self._state, self._agent._limits)
        try:
            await self._do(action)
        except (ClaimLost, TaskCancelled):
            raise
        except Exception as error:  # It costs the turn, not the conversation.
            if not self._state.turn:
                raise
            code = error.code if isinstance(error, TurnFailed) else _CODES.get(type(error), "unexpected_error")
            expected = isinstance(error, TurnFailed | NeedsHuman)
            log.warning("a turn of task %r fails: %s", self._claim.task_id, code, exc_info=not expected)
            described = (
                {"message": str(error)} if isinstance(error, TurnFailed) else self._deps.redaction.describe(error)
            )
            await self._end_turn("failed", {**described, "code": code})

    async def _has_what_it_needs(self) -> bool:
        """Make the deps if the next action needs them. Return False if the task now waits to try that again."""
        await self._execution.close_lost()
        action = next_action(self._state, self._agent._limits)
        if isinstance(action, CallModel) and self._deps.cost_a_turn:
            self._deps.try_again()
        if self._deps.settled or not self._runs_users_code(action):
            return True
        await self._deps.make(self._hooks.context(None))
        return self._deps.settled

    def _runs_users_code(self, action: Action) -> bool:
        """What does not must not wait for the deps: a stop, or the end of a call that a person has given up."""
        match action:
            case AdvanceCall(call):
                return call.choice is None or call.choice["action"] == "retry"
            case Wait():
                return bool(self._agent.plugins)
            case CallModel(joining):
                return not any(queued.stopped for queued in joining)
        return isinstance(action, RunHooks)

    async def _do(self, action: Action) -> None:
        match action:
            case RunHooks():
                await self._hooks.on_events()
            case CallModel(joining):
                await self._replies.call_model(joining)
            case AdvanceCall(call):
                if self._runs_users_code(action):
                    self._deps.get()
                await self._calls.advance(call)
            case EndTurn(outcome, error):
                await self._end_turn(outcome, error)
            case Wait(wait):
                await self._claim.append(wait=wait)
                self._deps.try_again()  # The claim may be kept.
            case EndTask(ending):
                await self._claim.append(end={**ending, "usage": self._state.usage})

    async def _end_turn(self, outcome: str, error: Json | None) -> None:
        """In one append: close whatever is open, so that every call has its result, and the turn its end."""
        turn = self._state.turn
        assert turn
        events, activities, usage = self._replies.cut_off(turn.usage)
        events += [result(call, "interrupted", _why_unfinished(call, error)) for call in turn.calls]
        if outcome == "interrupted":
            events.append(Event("MessageAdded", {"text": INTERRUPTED}))
        output = {"output": turn.output[0]} if turn.output and outcome == "answered" else {}
        events.append(Event("TurnEnded", {"outcome": outcome, "error": error, "usage": usage, **output}))

        self._deps.turn_ended()
        self._execution.withdraw_kept()
        waits = [call.wait for call in turn.calls if call.wait]
        children = [child for wait in waits if wait["on"] == "children" for child in wait["ids"]]
        cancel = {"type": "Cancel", "reason": "the call that waited for it was withdrawn"}
        await self._claim.append(
            *events,
            finish=activities + [call.call_id for call in turn.calls],
            withdraw=requests_of(turn.calls),
            deliver=[{"task_id": child, "item": cancel} for child in children if child in self._state.children] or None,
        )


def _why_unfinished(call: Call, error: Json | None) -> str:
    cause = f"The turn failed ({error['code']})" if error else "The user interrupted the turn"
    if call.unfinished:
        return f"{cause} while this call was running. It may or may not have taken effect."
    return f"{cause} while this call was waiting." if call.parked else f"{cause} before this call ran."
