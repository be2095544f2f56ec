"""The turn that runs an agent."""

import asyncio
import uuid
from typing import Any

from pydantic_ai import ModelAPIError, ModelMessage, ModelResponse, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_jsonable_python

from noeta_pg.pydantic_ai._inputs import has_prompt, prompt_in
from noeta_pg.pydantic_ai._steps import Options
from noeta_pg.pydantic_ai._turns import _capabilities, _nested
from noeta_pg.pydantic_ai._turns._ledger import Ledger
from noeta_pg.pydantic_ai._turns._places import Place
from noeta_pg.pydantic_ai._turns._transcript import Transcript, as_messages, content_of
from noeta_pg.turns import StepThreads, Turn, TurnHandler


class AgentTurns(TurnHandler):
    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        options: Options,
        usage_limits: UsageLimits | None,
        finds_secrets: bool,
        **settings: Any,
    ) -> None:
        super().__init__(options.kind, **settings)
        self._agent = agent
        self._options = options
        self._usage_limits = usage_limits
        self._finds_secrets = finds_secrets
        _nested.install()

    async def run(self, turn: Turn) -> Any:
        ledger = Ledger(turn)
        remembered = await ledger.files.load(turn.memory.get("history", []))
        prompt, since = await self._news(ledger)
        place, transcript = Place(ledger), Transcript(ledger)
        streams = turn.chat and _can_stream(self._agent.model)
        capabilities = _capabilities.for_run(place, self._options, transcript=transcript, streams=streams)
        if since and not remembered:  # Pydantic AI gives system prompts only to a run that has no history.
            capabilities.append(ReinjectSystemPrompt(id=None))

        _nested.serving.set((self._options, asyncio.get_running_loop()))
        with place.entered(), self._agent.using_thread_executor(StepThreads()):
            try:
                result = await self._agent.run(
                    prompt,
                    message_history=[*remembered, *since],
                    deps=turn.deps,
                    capabilities=capabilities,
                    usage_limits=self._usage_limits,
                    infer_name=False,
                    run_id=str(uuid.uuid5(uuid.NAMESPACE_URL, f"{turn.task_id} {ledger.origin}")),
                    conversation_id=turn.task_id,
                )
            except Exception as error:
                if prompt and not (transcript.has_reply or _is_a_providers(error)):
                    await _withhold_messages(turn)
                raise
        ledger.forget()
        if turn.chat:
            turn.memory.pop("withheld", None)
            turn.memory["history"] = await ledger.files.dump(result.all_messages())
        return to_jsonable_python(result.output, bytes_mode="base64", inf_nan_mode="null")

    async def _news(self, ledger: Ledger) -> tuple[Any, list[ModelMessage]]:
        """Return the prompt, and the messages that come between the remembered history and that."""
        turn = ledger.turn
        withheld = {seq for seq in turn.memory.get("withheld", ()) if seq < turn.first_seq}
        last = ledger.note("last message", turn.messages[-1]["seq"])
        entries = [entry for entry in turn.messages if entry["seq"] <= last and entry["seq"] not in withheld]
        for entry in entries:
            if entry.get("input") and (not turn.chat or has_prompt(turn.input)):
                entry["text"] = prompt_in(turn.input, self.kind)
        prompt = await content_of(entries.pop(), ledger.files) if entries[-1]["role"] == "user" else None
        messages = await as_messages(entries, ledger.files)
        while prompt is None and isinstance(messages[-1], ModelResponse):  # A reply that was cut off is written anew.
            messages.pop()
        return prompt, messages


def _is_a_providers(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):
        return any(map(_is_a_providers, error.exceptions))
    return isinstance(error, ModelAPIError | ConnectionError | TimeoutError)


async def _withhold_messages(turn: Turn) -> None:
    """The agent's own code has kept them from the model, as a guardrail does. A later turn must not bring them."""
    seqs = {entry["seq"] for entry in turn.messages if entry["role"] == "user" and entry["seq"] >= turn.first_seq}
    turn.memory["withheld"] = sorted(seqs.union(turn.memory.get("withheld", ())))
    await turn.commit()


def _can_stream(model: object) -> bool:
    if isinstance(model, WrapperModel):
        return _can_stream(model.wrapped)
    if isinstance(model, FallbackModel):
        return all(map(_can_stream, model.models))
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return not isinstance(model, Model) or type(model).request_stream is not Model.request_stream
