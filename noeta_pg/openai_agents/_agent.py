"""The handler."""

import contextlib
import json
import logging
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any

from agents import (
    Agent,
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunHooks,
    Runner,
    RunResult,
    RunState,
)
from agents.run_error_handlers import RunErrorHandlers

from noeta_pg.openai_agents import _graph, _history, _requests, _runner
from noeta_pg.openai_agents._callbacks import called
from noeta_pg.openai_agents._copies import Team, config_for
from noeta_pg.openai_agents._files import Files
from noeta_pg.openai_agents._run import Run, Shared
from noeta_pg.openai_agents._state import State
from noeta_pg.openai_agents._transcript import Transcript, items_for, text_of
from noeta_pg.openai_agents._values import as_data
from noeta_pg.turns import Turn, TurnHandler

log = logging.getLogger("noeta_pg.openai_agents")


class DurableAgent(TurnHandler):
    """An agent of the OpenAI Agents SDK as a kind of task. With `chat`, each message is a turn.

    `deps(turn)` makes the run's context, and `state` names the fields of that which last as long as the conversation.
    `retry_safe` names the tools, handoffs and hosted MCP servers that may run again after a crash. `run_config`,
    `max_turns`, `hooks` and `error_handlers` are as for `Runner.run`. The rest are as for `TurnHandler`.
    """

    def __init__(
        self,
        agent: Agent[Any],
        *,
        kind: str | None = None,
        chat: bool = False,
        deps: Callable[[Turn], Any] | None = None,
        state: Sequence[str] | None = None,
        retry_safe: Collection[str] = (),
        run_config: RunConfig | None = None,
        max_turns: int | None = 10,
        hooks: RunHooks[Any] | None = None,
        error_handlers: RunErrorHandlers[Any] | None = None,
        stream: bool = True,
        redact: Callable[[BaseException], str] | None = None,
        retries: int = 5,
        backoff: float | timedelta = 1,
        description: str = "",
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"agent must be an Agent of the OpenAI Agents SDK, not a {type(agent).__name__}")
        if not isinstance(run_config, RunConfig | None):
            raise TypeError(f"run_config must be a RunConfig, not a {type(run_config).__name__}")
        for option, names in {"state": state or (), "retry_safe": retry_safe}.items():
            if isinstance(names, str) or not all(isinstance(name, str) for name in names):
                raise TypeError(f"{option} must be a list of names, not {names!r}")
        if state and deps is None:
            raise ValueError("state names fields of the context, so it needs deps to make one")
        _graph.check(agent, run_config)
        super().__init__(
            agent.name if kind is None else kind,
            chat=chat,
            deps=deps,
            redact=redact,
            retries=retries,
            backoff=backoff,
            description=description or agent.handoff_description or "",
        )
        self._agent = agent
        self._state, self._retry_safe, self._config, self._streams = state, frozenset(retry_safe), run_config, stream
        self._options: dict[str, Any] = {"max_turns": max_turns, "hooks": hooks}
        self._error_handlers = error_handlers

    async def run(self, turn: Turn) -> Any:
        _runner.install()
        async with contextlib.AsyncExitStack() as resources:
            state = State(turn, self._state)
            shared = Shared(turn, state, Files(turn), self._retry_safe, self._streams, resources)
            resources.push_async_callback(shared.close)
            resources.enter_context(state.applied())
            run = Run(shared, str(turn.attempt_seq), Transcript(shown=True))
            run.config = config_for(run, self._config)
            team = Team(run, self._agent).copies
            if state.agent and state.agent not in team:
                log.warning(
                    "task %r was with %s, which is gone, so it goes back to the first", turn.task_id, state.agent
                )
            with run.place.entered():
                result = await self._to_the_end(run, team.get(state.agent or "", team[self._agent.name]))
            return await self._answer(run, result)

    async def _to_the_end(self, run: Run, agent: Agent[Any]) -> RunResult:
        shared, turn = run.shared, run.shared.turn
        input: str | list[Any] | RunState[Any] = _input(turn)
        run.used_ids = {item["call_id"] for item in input if "call_id" in item} if isinstance(input, list) else set()
        handlers: Any = {error: _watched(run, handler) for error, handler in (self._error_handlers or {}).items()}
        while True:
            try:
                result = await Runner.run(agent, input, context=turn.deps, error_handlers=handlers, **self._options)
            except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered) as error:
                await _tripped(run, error)
                raise
            if refusal := shared.refusal or shared.state.objection(shared.state.unkept()):
                raise refusal
            outputs = [item.raw_item for item in result.new_items if isinstance(item.raw_item, dict)]
            run.transcript.settle(turn.conversation, outputs)
            if not result.interruptions:
                return result
            input = await _requests.answered(shared, result)

    async def _answer(self, run: Run, result: RunResult) -> Any:
        turn, transcript = run.shared.turn, run.transcript
        answer = as_data(result.final_output)
        if turn.chat:
            history = await run.shared.files.stored(transcript.with_notes(result.to_input_list()))
            turn.memory["history"] = _history.packed(json.loads(json.dumps(history, default=as_data)))
        turn.memory.pop("blocked", None)
        turn.memory.pop("ran", None)
        run.shared.state.changes()
        if not run.was_rescued:  # Or else no guardrail has seen what the model wrote.
            transcript.write_reply(turn.conversation, transcript.held)
        if (run.was_rescued or not transcript.has_answered) and answer not in (None, ""):  # It is not the model's.
            turn.conversation.add_reply(text_of(answer))
        return answer


def _input(turn: Turn) -> str | list[Any]:
    blocked = [seq for seq in turn.memory.get("blocked", ()) if seq < turn.first_seq]
    entries = [entry for entry in turn.messages if not (entry["role"] == "user" and entry["seq"] in blocked)]
    history = _history.unpacked(turn.memory.get("history", []))
    items: list[Any] = [*history, *items_for(entries, turn.memory.get("ran", {}))]
    # Guardrails are mostly written for a run that starts from a string.
    return items[0]["content"] if len(items) == 1 and isinstance(items[0].get("content"), str) else items


def _watched(run: Run, handler: Any) -> Any:
    async def handle(data: Any) -> Any:
        answer = await called(handler, data)
        run.was_rescued = answer is not None
        return answer

    return handler and handle


async def _tripped(run: Run, error: InputGuardrailTripwireTriggered | OutputGuardrailTripwireTriggered) -> None:
    """Name the guardrail in the turn's error. A message that was blocked must not reach the model with the next one."""
    turn = run.shared.turn
    error.args = (f"The guardrail {error.guardrail_result.guardrail.get_name()} was tripped.",)
    if isinstance(error, InputGuardrailTripwireTriggered):
        said = {entry["seq"] for entry in turn.messages if entry["role"] == "user" and entry["seq"] >= turn.first_seq}
        turn.memory["blocked"] = sorted({*turn.memory.get("blocked", ()), *said})
        await turn.commit()
