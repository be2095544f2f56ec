"""What to do next, as a pure function of the state. A task that resumes asks the same question as one that runs on."""

from collections.abc import Collection
from typing import NamedTuple

from noeta_pg.agent._state import CUT_OFF, Call, Json, Queued, State, Turn

_MAX_CORRECTIONS = 3


class TurnFailed(Exception):
    """Ends the turn with a code, and words that can be shown as they are."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Limits(NamedTuple):
    steps: int
    tokens: int | None
    one_shot: bool


class RunHooks(NamedTuple):
    pass


class CallModel(NamedTuple):
    joining: list[Queued]


class AdvanceCall(NamedTuple):
    call: Call


class EndTurn(NamedTuple):
    outcome: str
    error: Json | None = None


class Wait(NamedTuple):
    wait: Json


class EndTask(NamedTuple):
    ending: Json


Action = RunHooks | CallModel | AdvanceCall | EndTurn | Wait | EndTask


def next_action(state: State, limits: Limits) -> Action:
    turn = state.turn
    if turn and turn.stopping:
        return EndTurn("interrupted") if turn.answer is None else _answered(state, turn, limits)
    if state.cancel:
        reason = state.cancel["reason"] or "no reason given"
        return EndTask({"outcome": "cancelled", "error": {"code": "cancelled", "message": reason}})
    if state.for_hooks:
        return RunHooks()
    if turn is None:
        return _between_turns(state, limits)
    if turn.calls:
        if call := next_call(turn.calls):
            return AdvanceCall(call)
        waits = waits_of(state)
        return Wait(waits[0] if len(waits) == 1 else {"on": "any", "of": waits})

    # Nothing may come between a paused reply and the rest of it.
    joining = [queued for queued in state.queue if queued.now and turn.paused is None]
    over_limit = _over_limit(turn, limits)
    if turn.answer is not None and (over_limit or all(queued.quiet for queued in joining)):
        return _answered(state, turn, limits)
    if error := turn.error or over_limit:
        return EndTurn("failed", error)
    if turn.retry_at:
        return Wait({"on": "timer", "until": turn.retry_at})
    return CallModel(joining)


def _answered(state: State, turn: Turn, limits: Limits) -> EndTurn:
    """A person can ask for the rest of an answer that was cut off, but it must not become a task's result."""
    if turn.cut_off and (limits.one_shot or state.parent_id):
        return EndTurn("failed", {"code": "model_error", "message": CUT_OFF})
    return EndTurn("answered")


def _between_turns(state: State, limits: Limits) -> Action:
    first = next((queued for queued in state.queue if not queued.quiet), None)
    if first:
        return CallModel([queued for queued in state.queue if queued.now or queued.inbox_seq <= first.inbox_seq])

    last = state.last_turn
    if last is None or not (limits.one_shot or state.parent_id):
        return Wait({"on": "input"})
    if last["outcome"] == "answered":
        return EndTask({"outcome": "completed", "result": last["answer"], "if_drained": True})
    if last["outcome"] == "failed":
        return EndTask({"outcome": "failed", "error": last["error"], "if_drained": True})
    error = {"code": "cancelled", "message": "its turn was stopped"}
    return EndTask({"outcome": "cancelled", "error": error, "if_drained": True})


def next_call(calls: list[Call], running: Collection[str] = ()) -> Call | None:
    """Return the first that can go further. `running` has the ids of those that this worker is in the middle of."""
    held_up = together = False
    for call in calls:
        # What follows a call that is running, or has no answer yet, may depend on it.
        if held_up and not (together and call.parallel) and (call.status == "new" or running):
            return None
        if call.status not in ("asked", "parked") and call.call_id not in running:
            return call
        if call.status != "parked":
            together, held_up = call.parallel and (together or not held_up), True
    return None


def waits_of(state: State) -> list[Json]:
    calls = state.turn.calls if state.turn else []
    return [call.wait for call in calls if call.wait and call.status in ("asked", "parked")]


def _over_limit(turn: Turn, limits: Limits) -> Json | None:
    tokens = turn.usage.get("input_tokens", 0) + turn.usage.get("output_tokens", 0)
    if turn.corrections > _MAX_CORRECTIONS:
        return {"code": "invalid_output", "message": f"the model gave no valid answer in {turn.corrections} attempts"}
    if turn.steps >= limits.steps:
        return {"code": "step_limit", "message": f"the turn reached its limit of {limits.steps} model calls"}
    if limits.tokens is not None and tokens >= limits.tokens:
        return {"code": "token_limit", "message": f"the turn used {tokens} tokens, and its limit is {limits.tokens}"}
    return None
