"""Guardrails, hooks and predicates as steps, so that each runs once, and a later run takes the same path."""

import copy
import dataclasses
import inspect
import json
from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any, TypeVar

from agents import GuardrailFunctionOutput, InputGuardrail, ToolGuardrailFunctionOutput, ToolOutputGuardrail
from agents.lifecycle import AgentHooksBase, RunHooksBase
from agents.tool_context import ToolContext

from noeta_pg import Conversation
from noeta_pg.openai_agents._run import here, step
from noeta_pg.openai_agents._values import as_data

T = TypeVar("T")


async def called(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


def decision(
    name: str, function: Any, dump: Callable[[Any], Any] = bool, of: Callable[..., object] | None = None
) -> Any:
    """Return a callback whose results are recorded. A setting that is no function is returned as it is."""
    if not callable(function):
        return function

    async def decide(*arguments: Any) -> Any:
        async def work(_: Conversation) -> Any:
            return dump(await called(function, *arguments))

        return await step(name, work, of=of(*arguments) if of else None)

    return decide


def as_edited(context: ToolContext[Any]) -> ToolContext[Any]:
    """Return a call's context, with the arguments that a person has put in the place of the model's."""
    answer = here.get().run.answers.get(context.tool_call_id)
    if answer and answer.arguments is not None:
        context.tool_arguments = json.dumps(answer.arguments, ensure_ascii=False)
    return context


@dataclasses.dataclass
class _Guard:
    """An input or output guardrail's function. An agent that it runs has steps of its own, within this one."""

    name: str
    function: Callable[..., Any]
    is_for_input: bool

    async def __call__(self, context: Any, agent: Any, checked: Any) -> GuardrailFunctionOutput:
        run, live = here.get().run, []

        async def work(_: Conversation) -> Any:
            given = checked
            if self.is_for_input:
                given = await run.shared.files.loaded(given, inline_text=True)
                given = _with_one_last_message(given) if run.transcript.shown else given
            live.append(await called(self.function, context, agent, given))
            return {"tripped": bool(live[-1].tripwire_triggered), "info": as_data(live[-1].output_info)}

        verdict = await step(self.name, work, of="guardrail")
        return live[-1] if live else GuardrailFunctionOutput(verdict["info"], verdict["tripped"])


def _with_one_last_message(input: Any) -> Any:
    """Many guardrails read only the last message, and the one before it may have been stopped before it was checked."""
    items = input if isinstance(input, list) else []
    said = [item["content"] for item in takewhile(lambda item: item.get("role") == "user", reversed(items))][::-1]
    if len(said) < 2:
        return input
    if all(isinstance(each, str) for each in said):
        content: Any = "\n\n".join(said)
    else:
        lists = ([{"type": "input_text", "text": each}] if isinstance(each, str) else each for each in said)
        content = [part for parts in lists for part in parts]
    return [*items[: -len(said)], {"role": "user", "content": content}]


def guardrails(given: list[Any] | None) -> list[Any]:
    copies = [copy.copy(each) for each in given or ()]
    for guardrail in copies:
        guardrail.name, is_for_input = guardrail.get_name(), isinstance(guardrail, InputGuardrail)
        if not isinstance(guardrail.guardrail_function, _Guard):  # A run may inherit the config of the one around it.
            guardrail.guardrail_function = _Guard(guardrail.name, guardrail.guardrail_function, is_for_input)
        if is_for_input:  # Beside the model, it would trip after text had been shown, and calls made.
            guardrail.run_in_parallel = False
    return copies


def tool_guardrail(guardrail: T) -> T:
    given: Any = guardrail

    async def check(data: Any) -> ToolGuardrailFunctionOutput:
        call_id, transcript = as_edited(data.context).tool_call_id, here.get().run.transcript

        async def work(conversation: Conversation) -> Any:
            verdict = await called(given.guardrail_function, data)
            if verdict.behavior["type"] == "reject_content":
                outcome = "failed" if isinstance(given, ToolOutputGuardrail) else "denied"
                transcript.write_result(conversation, call_id, verdict.behavior["message"], outcome)
            return {"behavior": verdict.behavior, "output_info": as_data(verdict.output_info)}

        return ToolGuardrailFunctionOutput(**await step(given.get_name(), work, of=["guardrail", call_id]))

    copied: Any = copy.copy(guardrail)
    copied.name, copied.guardrail_function = given.get_name(), check
    return copied  # type: ignore[no-any-return]


def hooks(given: Any) -> Any:
    """Return hooks that call each of the user's own in a step."""
    if given is None:
        return None
    base: Any = AgentHooksBase if isinstance(given, AgentHooksBase) else RunHooksBase
    stepped = base()
    for name in vars(base):
        if name.startswith("on_") and getattr(getattr(given, name), "__func__", None) is not getattr(base, name):
            setattr(stepped, name, _hook(name, getattr(given, name), base.__name__))
    return stepped


def _hook(name: str, method: Callable[..., Awaitable[None]], owner: str) -> Callable[..., Awaitable[None]]:
    async def hook(context: Any, *given: Any, **named: Any) -> None:
        async def work(_: Conversation) -> None:
            await method(as_edited(context) if is_for_call else context, *given, **named)

        is_for_call = name.startswith("on_tool") and isinstance(context, ToolContext)
        await step(name, work, of=[owner, context.tool_call_id if is_for_call else None])

    return hook
