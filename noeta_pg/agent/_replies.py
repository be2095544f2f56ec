"""One call of the model, from the messages that join the conversation to the record of what came back."""

from typing import TYPE_CHECKING

from pydantic_ai.exceptions import ModelContextWindowExceededError

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg.agent import _model
from noeta_pg.agent._hooks import Hooks, notice
from noeta_pg.agent._messages import from_response, to_request
from noeta_pg.agent._plugin import ModelCall
from noeta_pg.agent._retries import pause_before_retry
from noeta_pg.agent._state import CUT_OFF, Json, Queued, State, Usage, add_usage
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent


class ContextOverflow(Exception):
    """The conversation is too long for the model, and no plugin has made it shorter."""


def _is_overflow(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):  # From a FallbackModel.
        return any(map(_is_overflow, error.exceptions))
    return isinstance(error, ModelContextWindowExceededError)


class Replies:
    def __init__(self, agent: "Agent", claim: Claim, hooks: Hooks) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._hooks = hooks
        # The call in flight. It is still here after a stop.
        self._open: tuple[str, _model.Stream] | None = None

    def _added(self, joining: list[Queued]) -> list[Event]:
        """The text is in the log already, with its item, so this only says where it joins the conversation."""
        return [Event("MessageAdded", {"inbox_seq": queued.inbox_seq}) for queued in joining]

    async def call_model(self, joining: list[Queued]) -> None:
        agent, claim, state = self._agent, self._claim, self._state
        if joining and agent.plugins:  # Hooks are to see these messages, and a stop is to reach the hooks.
            await claim.append(*self._added(joining))
            return
        tools = [tool for tool, _ in (await self._hooks.tools()).values()]
        overflowed = bool(state.turn and state.turn.overflow)
        call = ModelCall(agent.model, agent.instructions, tools, {**(agent.model_settings or {})}, overflowed)
        await self._hooks.before_model(call)
        if state.turn and state.turn.overflow:
            raise ContextOverflow(state.turn.overflow)
        if state.for_hooks:  # An append whose reply was lost has taken input.
            return

        activity = f"model-{state.seq}"
        _, stream = self._open = activity, _model.Stream(lambda text: claim.stream(activity, text))
        await claim.append(
            *self._added(joining),
            Event("ModelCalled", {"model": _model.name_of(call.model)}),
            begin=[{"id": activity, "name": "a model call"}],
        )
        assert state.turn
        if state.turn.stopping:
            return

        try:
            response = await stream.read(call, to_request(state.messages, call.instructions, claim.task_id))
        except Exception as error:
            await self._failed(error, activity, stream)
            return
        reply = {**from_response(response, state.calls_made), "usage": stream.usage()}
        self._open = activity, _model.Stream(lambda _: None)  # From here on, its text is recorded whole or not at all.
        warning = [notice(f"Incomplete, because {CUT_OFF}.")] if reply.get("cut_off") else []
        await claim.append(Event("ModelReplied", reply), *warning, finish=[activity])
        self._open = None

    def cut_off(self, usage: Usage) -> tuple[list[Event], list[str], Usage]:
        """Return, for a turn that ends: the reply so far, the activity to finish, and the turn's usage with it."""
        if self._open is None:
            return [], [], usage
        (activity, stream), self._open = self._open, None
        spent = stream.usage()
        add_usage(usage := dict(usage), spent)
        if stream.text.strip():
            reply = {"parts": [{"type": "text", "text": stream.text}], "interrupted": True, "usage": spent}
            return [Event("ModelReplied", reply)], [activity], usage
        return [Event("UsageRecorded", {"usage": spent})] if spent else [], [activity], usage

    async def _failed(self, error: Exception, activity: str, stream: _model.Stream) -> None:
        assert self._state.turn
        pause = pause_before_retry(error, self._state.turn.failures, self._agent._retries, self._agent._backoff)
        retry_at = None if pause is None else (self._claim.now() + pause).isoformat()

        described = _failure.describe(error)
        if retry_at:
            del described["traceback"]
        self._open = None
        failure: Json = {"error": described, "retry_at": retry_at, "usage": stream.usage()}
        if not retry_at and _is_overflow(error):
            failure["overflow"] = True
        await self._claim.append(Event("ModelFailed", failure), finish=[activity])
