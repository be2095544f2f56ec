"""Live text and usage, from every call of a LangChain model that a graph makes."""

from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM

from noeta_pg import Conversation
from noeta_pg.langgraph._messages import thinking_of
from noeta_pg.turns import price

T = TypeVar("T")


@dataclass
class Outlet:
    """Where the model calls of one step report."""

    conversation: Conversation
    is_live: bool = False
    #: Of calls that run side by side, only one is shown.
    speaker: UUID | None = None


outlet: ContextVar[Outlet] = ContextVar("noeta_pg.langgraph.outlet")


class Listener(BaseCallbackHandler):
    run_inline = True  # In the context of the step, and in order.
    raise_error = True
    ignore_chain = True

    def __init__(self) -> None:
        self._calls: dict[UUID, dict[str, Any]] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        self._calls[run_id] = details.get("metadata") or {}
        here = outlet.get(None)
        if here and here.is_live and TAG_NOSTREAM not in (details.get("tags") or ()):
            here.speaker = here.speaker or run_id

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **details: Any) -> None:
        here = outlet.get(None)
        if here and here.speaker == run_id and (message := getattr(chunk, "message", None)):
            if thinking := thinking_of(message):
                here.conversation.stream(thinking, thinking=True)
            if message.text:
                here.conversation.stream(str(message.text))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        metadata, here = self._end(run_id), outlet.get(None)
        message = next((getattr(each, "message", None) for choices in response.generations for each in choices), None)
        usage = getattr(message, "usage_metadata", None) or {}
        if not (here and message) or usage.get("total_cost") == 0:  # That is how LangChain marks a hit in its cache.
            return
        cached = usage.get("input_token_details", {})
        tokens = {
            "input_tokens": usage.get("input_tokens") or 0,
            "output_tokens": usage.get("output_tokens") or 0,
            "cache_read_tokens": cached.get("cache_read") or 0,
            "cache_write_tokens": cached.get("cache_creation") or 0,
        }
        model = message.response_metadata.get("model_name") or metadata.get("ls_model_name") or "unknown"
        cost = (price(model, metadata.get("ls_provider"), **tokens) or price(model, None, **tokens)) if usage else None
        here.conversation.record_usage(model, **tokens, cost=cost)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id)

    def _end(self, run_id: UUID) -> dict[str, Any]:
        if (here := outlet.get(None)) and here.speaker == run_id:
            here.speaker = None
        return self._calls.pop(run_id, {})

    # A model streams, even under `invoke`, if one of its handlers has these two.

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output
