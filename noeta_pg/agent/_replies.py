"""One call of the model, from the messages that join the conversation to the record of what came back."""

from functools import partial
from typing import TYPE_CHECKING

from pydantic_ai.models import Model

from noeta_pg._conversation import add_usage
from noeta_pg._handler import Event
from noeta_pg.agent import _budget, _model, _output, _refusals
from noeta_pg.agent._deps import Deps, resolved
from noeta_pg.agent._files import Files
from noeta_pg.agent._fold import text_of
from noeta_pg.agent._hooks import Hooks, notice
from noeta_pg.agent._messages import from_response, to_request
from noeta_pg.agent._next import TurnFailed
from noeta_pg.agent._plugin import ModelCall
from noeta_pg.agent._rate_limit import Throttles
from noeta_pg.agent._retries import pause_before_retry
from noeta_pg.agent._state import CUT_OFF, Json, Queued, State, Turn, Usage
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

INTERRUPTED = "[Request interrupted by user]"
_AGAIN = "[The user has asked you to try again]"


class ContextOverflow(Exception):
    """The conversation is too long for the model, and no plugin has made it shorter."""


class Replies:
    def __init__(self, agent: "Agent", claim: Claim, hooks: Hooks) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._hooks = hooks
        self._deps = Deps.of(agent, claim)
        self._files = Files(claim)
        # The call in flight. It is still here after a stop.
        self._open: tuple[str, _model.Stream] | None = None

    async def call_model(self, joining: list[Queued]) -> None:
        agent, claim, state = self._agent, self._claim, self._state
        added = self._added(joining)
        # Users' code is to see these messages, a stop is to reach that code, and its failure needs a turn to fail.
        if added and (agent._runs_code_first or state.budgets or any(queued.stopped for queued in joining)):
            await claim.append(*added)
            return
        try:
            call, throttles = await self._prepare()
        except TurnFailed as error:  # An earlier message may be all that there is no room for.
            if error.code != "budget_exceeded" or not (state.turn and (withheld := _refusals.to_withhold(state))):
                raise
            await claim.append(*withheld)
            return
        if state.turn and state.turn.overflow:
            if not (withheld := _refusals.to_withhold(state)):
                raise ContextOverflow(state.turn.overflow)
            await claim.append(*withheld)
            return
        if state.for_hooks:  # An append whose reply was lost has taken input.
            return
        if delay := await throttles.delay(state.turn.delay if state.turn else None):
            await claim.append(Event("ModelDelayed", delay))
            return

        activity = f"model-{state.seq}"
        _, stream = self._open = activity, _model.Stream(partial(claim.stream, activity))
        called = Event("ModelCalled", {"model": _model.name_of(call.model)})
        await claim.append(*added, called, begin=[{"id": activity, "name": "a model call"}])
        assert state.turn
        if not state.turn.stopping:
            await self._read(call, state.turn, activity, stream, throttles)

    def _added(self, joining: list[Queued]) -> list[Event]:
        """The text is in the log already, with its item, so this only says where it joins the conversation."""
        joins = {queued.inbox_seq for queued in joining}
        passed = next((queued.inbox_seq for queued in self._state.queue if queued.inbox_seq not in joins), None)
        events = []
        for queued in joining:
            data: Json = {"inbox_seq": queued.inbox_seq}
            if passed is not None and passed < queued.inbox_seq:
                data["queued_from"] = passed
            events.append(Event("MessageAdded", data | {"stopped": True} if queued.stopped else data))
        if events:
            return events
        # A retried turn must not end on the model's own words, or on those that told it to stop.
        last = self._state.messages[-1]
        is_over = not last.get("paused") if last["role"] == "assistant" else last.get("text") == INTERRUPTED
        return [Event("MessageAdded", {"text": _AGAIN})] if is_over else []

    async def _prepare(self) -> tuple[ModelCall, Throttles]:
        agent, state, ctx = self._agent, self._state, self._hooks.context(None)
        self._deps.get()
        budgets = await _budget.budgets_of(agent.plugins, state, ctx)
        if agent.plugins:  # Their hooks may call models too.
            await _budget.require_room(budgets, self._claim)
        model, instructions = await resolved(agent.model, ctx), await resolved(agent.instructions, ctx) or ""
        if not isinstance(model, Model | str):
            raise TypeError(f"the agent's model function must return a Model or its name, not {type(model).__name__}")
        if not isinstance(instructions, str):
            raise TypeError(f"the agent's instructions must be a string, not {type(instructions).__name__}")
        tools = [tool for tool, _ in (await self._hooks.tools()).values()]
        overflowed = bool(state.turn and state.turn.overflow)
        call = ModelCall(model, instructions, tools, {**(agent.model_settings or {})}, overflowed)
        await self._hooks.before_model(call)
        if budgets:
            messages = _refusals.without(state.messages, state.turn.withheld) if state.turn else []
            await _budget.require_room(budgets, self._claim, _budget.least_tokens(call.instructions, messages))
            _budget.require_price(budgets, self._claim, await _model.by_name(call.model))
        return call, await Throttles.of(agent.plugins, ctx, call, state.messages)

    async def _read(
        self, call: ModelCall, turn: Turn, activity: str, stream: _model.Stream, throttles: Throttles
    ) -> None:
        claim, state, output = self._claim, self._state, self._agent._output
        messages = _refusals.without(state.messages, turn.withheld)
        files = await self._files.of(messages)
        try:
            request = to_request(messages, call.instructions, claim.task_id, files)
            response = await stream.read(call, request, output.definition if output else None)
        except Exception as error:
            await throttles.note(error)
            await self._failed(error, turn, activity, stream)
            return
        parallel = [tool.name for tool in call.tools if tool.parallel]
        reply = stream.spent() | from_response(response, state.calls_made, state.rewound_at, parallel)
        self._open = activity, _model.Stream()  # From here on, its text is recorded whole or not at all.
        events = self._replied(reply)
        if reply.get("cut_off"):
            events.append(notice(f"Incomplete, because {CUT_OFF}."))
        if output and not (response.tool_calls or reply.get("paused")):
            events += self._as_answer(reply, turn, output)
        await claim.append(*events, finish=[activity])
        self._open = None

    def _replied(self, reply: Json) -> list[Event]:
        """Any reply shows that the provider takes the conversation without what was withheld."""
        assert self._state.turn
        return [Event("ModelReplied", reply), *([notice(_refusals.NOTICE)] if self._state.turn.withheld else [])]

    def _as_answer(self, reply: Json, turn: Turn, output: _output.Output) -> list[Event]:
        """Give the reply the value that its text stands for, or else ask for a correction."""
        try:
            reply["output"] = output.parse((turn.paused or "") + text_of(reply["parts"]))
        except Exception as error:
            text = self._deps.redaction.scrub(f"[That is not an answer in the required form. Correct it. {error}]")
            return [Event("MessageAdded", {"text": text, "correction": True})]
        return []

    def cut_off(self, usage: Usage) -> tuple[list[Event], list[str], Usage]:
        """Return, for a turn that ends: the reply so far, the activity to finish, and the turn's usage with it."""
        self._files.forget()
        if self._open is None:
            return [], [], usage
        (activity, stream), self._open = self._open, None
        spent = stream.spent()
        add_usage(usage := dict(usage), spent["usage"])
        if stream.text.strip():
            reply = {"parts": [{"type": "text", "text": stream.text}], "interrupted": True, **spent}
            return self._replied(reply), [activity], usage
        return [Event("UsageRecorded", spent)] if spent["usage"] else [], [activity], usage

    async def _failed(self, error: Exception, turn: Turn, activity: str, stream: _model.Stream) -> None:
        pause = pause_before_retry(error, turn.failures, self._agent._retries, self._agent._backoff)
        retry_at = None if pause is None else (self._claim.now() + pause).isoformat()

        described = self._deps.redaction.describe(error)
        if retry_at:
            del described["traceback"]
        self._open = None
        failure: Json = {"error": described, "retry_at": retry_at, **stream.spent()}
        withheld = []
        if not retry_at and _refusals.is_overflow(error):
            failure["overflow"] = True
        elif not retry_at and _refusals.may_be_of_content(error):
            withheld = _refusals.to_withhold(self._state)
        await self._claim.append(Event("ModelFailed", failure), *withheld, finish=[activity])
