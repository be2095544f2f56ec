"""Records what an agent's own code does with models: the agents that it runs, and its history processors.

Pydantic AI has no hook around either, so two of its public methods are wrapped, once in a process. Outside a turn, the
wrappers pass each call on as it came.
"""

import asyncio
import difflib
import functools
import json
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, ModelMessage, RunContext, UserError
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ProcessHistory
from pydantic_ai.durable_exec import BaseDurabilityCapability

from noeta_pg.pydantic_ai._steps import Options, Steps
from noeta_pg.pydantic_ai._turns import _capabilities
from noeta_pg.pydantic_ai._turns._ledger import digest
from noeta_pg.pydantic_ai._turns._places import Place, around

#: The options of the turn's DurableAgent, and the loop that the turn is on.
serving: ContextVar[tuple[Options, asyncio.AbstractEventLoop]] = ContextVar("noeta_pg.serving")


@functools.cache
def install() -> None:
    iter, process_history = Agent.iter, ProcessHistory.process_history

    @functools.wraps(iter)
    def recorded_iter(agent: Agent[Any, Any], /, *args: Any, **options: Any) -> Any:
        given = options.get("capabilities") or ()
        if (place := _place()) and not any(isinstance(each, Steps) for each in given):
            prompt = args[0] if args else options.get("user_prompt")
            options["infer_name"] = False  # A name that came only now would be missing from this run's key.
            options["capabilities"] = [*given, *_for_delegate(place, agent, prompt, options)]
        return iter(agent, *args, **options)

    @functools.wraps(process_history)
    async def recorded_history(self: Any, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        if (place := _place()) and place.run_id == ctx.run_id:
            return await _processed(place.child("history"), messages, lambda: process_history(self, ctx, messages))
        return await process_history(self, ctx, messages)

    Agent.iter = recorded_iter  # type: ignore[method-assign, assignment]
    ProcessHistory.process_history = recorded_history  # type: ignore[method-assign]


def _place() -> Place | None:
    """A thread inherits its place, and so does a task that outlives its tool, but neither can use the turn."""
    place = around()
    if place is None or (place.over and place.over.is_set()):
        return None
    try:
        return place if asyncio.get_running_loop() is serving.get()[1] else None
    except RuntimeError:
        return None


def _for_delegate(place: Place, agent: Agent[Any, Any], prompt: Any, given: dict[str, Any]) -> list[Any]:
    options = replace(serving.get()[0], kind=agent.name or "delegate")
    asks = not _has_deferred(given.get("output_type") or agent.output_type)  # If it has, its caller deals with them.
    try:
        if brought := [name for name in ("toolsets", "capabilities", "spec", "workspace") if given.get(name)]:
            raise UserError(f"its run was given {brought[0]}")
        if BaseDurabilityCapability.from_agent(agent):
            raise UserError("it has a durable engine of its own")
        Steps(None, options).for_agent(agent)
    except UserError as reason:
        return [_Unrecorded(reason)] if asks else []
    # Delegates that run side by side may start in any order, so each is known by its name and by what it is asked.
    history = [getattr(part, "content", None) for each in given.get("message_history") or () for part in each.parts]
    asked = json.dumps([agent.name, prompt, history], default=_identity)
    return _capabilities.for_run(place.child(f"agent {digest(asked)}"), options, asks=asks)


def _identity(content: Any) -> str:
    return str(getattr(content, "identifier", None) or getattr(content, "content", None) or type(content).__name__)


def _has_deferred(output_type: Any) -> bool:
    members = output_type if isinstance(output_type, Sequence) else getattr(output_type, "__args__", ())
    return output_type is DeferredToolRequests or any(map(_has_deferred, members))


class _Unrecorded(AbstractCapability[Any]):
    """For a delegate that cannot have steps. It runs as it would anywhere, but it cannot wait."""

    def __init__(self, reason: UserError) -> None:
        self._reason = reason

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: DeferredToolRequests) -> None:
        tool = [*requests.approvals, *requests.calls][0].tool_name
        raise UserError(f"a delegate cannot wait for a person to settle {tool}, as it is not recorded: {self._reason}")


async def _processed(
    place: Place, messages: list[ModelMessage], process: Callable[[], Awaitable[list[ModelMessage]]]
) -> list[ModelMessage]:
    """The note has the new messages, and `[start, stop]` for each stretch that the processor left alone."""
    ledger = place.ledger
    if (noted := ledger.recall(place.path)) and noted["of"] == len(messages):
        stretches = [
            messages[slice(*it)] if isinstance(it, list) else await ledger.files.load([it]) for it in noted["to"]
        ]
        return [message for stretch in stretches for message in stretch]

    before = list(map(json.dumps, await ledger.files.dump(messages)))
    with place.entered():
        processed = await process()
    after = await ledger.files.dump(processed)
    changes: list[Any] = []
    matcher = difflib.SequenceMatcher(None, before, list(map(json.dumps, after)), autojunk=False)
    for change, start, stop, new_start, new_stop in matcher.get_opcodes():
        changes += [[start, stop]] if change == "equal" else after[new_start:new_stop]
    ledger.note(place.path, {"of": len(before), "to": changes})
    return processed
