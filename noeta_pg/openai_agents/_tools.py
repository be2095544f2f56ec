"""Makes a step of each call of a tool that runs in this process."""

import copy
import dataclasses
import functools
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from agents import (
    ApplyPatchTool,
    CodeInterpreterTool,
    CustomTool,
    FileSearchTool,
    FunctionTool,
    HostedMCPTool,
    ImageGenerationTool,
    ProgrammaticToolCallingTool,
    ShellTool,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrail,
    ToolSearchTool,
    UserError,
    WebSearchTool,
)
from agents import tool as sdk_tool
from agents.tool_context import ToolContext

from noeta_pg import Conversation
from noeta_pg.openai_agents import _sdk
from noeta_pg.openai_agents._callbacks import as_edited, called, decision, tool_guardrail
from noeta_pg.openai_agents._requests import is_question
from noeta_pg.openai_agents._run import Place, here, step
from noeta_pg.openai_agents._transcript import text_of
from noeta_pg.openai_agents._values import frozen, thawed

_HOSTED = (
    CodeInterpreterTool,
    FileSearchTool,
    ImageGenerationTool,
    ProgrammaticToolCallingTool,
    ToolSearchTool,
    WebSearchTool,
)
_STEPPED = (FunctionTool, CustomTool, ShellTool, ApplyPatchTool, HostedMCPTool)
_MARK = "noeta_is_stepped"
_RULE = "noeta_needs_approval"


def check(tool: Any) -> None:
    if not isinstance(tool, _HOSTED + _STEPPED):
        raise UserError(
            f"the calls of a {type(tool).__name__} cannot be recorded: make it a function tool or a ShellTool"
        )
    if _sdk.delegate_of(tool) and tool.timeout_seconds is not None:  # type: ignore[union-attr]
        raise UserError(f"{tool.name} is an agent, which may wait for days, so it cannot have a timeout")


def is_stepped(tool: Any) -> bool:
    return _MARK in vars(tool)


def stepped(tool: Any) -> Any:
    """Return a copy of a tool, whose calls are steps."""
    check(tool)
    if isinstance(tool, _HOSTED):
        return tool
    copied = copy.copy(tool)
    vars(copied)[_MARK] = True
    vars(copied).pop(_RULE, None)
    if isinstance(tool, FunctionTool):
        _Function(tool).stand_in(copied)
    elif isinstance(tool, HostedMCPTool):
        copied.on_approval_request = decision(
            "on_approval_request", tool.on_approval_request, dict, lambda it: it.data.id
        )
    else:
        copied.needs_approval = _approval(tool.needs_approval)
        copied.on_approval = decision("on_approval", tool.on_approval, dict, lambda _, item: item.call_id)
    if isinstance(tool, CustomTool):
        copied.on_invoke_tool = _recorded(tool.name, tool.on_invoke_tool, lambda context, _: context.tool_call_id)
    elif isinstance(tool, ShellTool) and tool.executor:
        copied.executor = _recorded(tool.name, tool.executor, lambda request: request.data.call_id)
    elif isinstance(tool, ApplyPatchTool):
        copied.editor = _Editor(tool)
    return copied


def approvals_of(tools: list[Any], called: set[str]) -> dict[str, bool | None]:
    """Return whether each tool that a reply may have called needs approval, or None if a function decides."""
    return {
        name: None if callable(rule) else bool(rule)
        for name, tool, rule in _rules(tools)
        if tool.name in called or (called and not isinstance(tool, FunctionTool))
    }


def keep_approvals(tools: list[Any], gated: dict[str, bool | None]) -> None:
    """A call needs approval as it did when it was made, or a deploy could undo a denial, or ask for what has run."""
    for name, tool, rule in _rules(tools):
        if (was := gated.get(name, rule)) is None:
            was = rule if callable(rule) else _approval(lambda *_: True)  # The old function's decisions have records.
        tool.needs_approval = was


def _rules(tools: list[Any]) -> Iterator[tuple[str, Any, Any]]:
    for tool in tools:
        if hasattr(tool, "needs_approval"):
            yield getattr(tool, "qualified_name", tool.name), tool, vars(tool).setdefault(_RULE, tool.needs_approval)


def _approval(rule: Any) -> Any:
    return decision("needs_approval", rule, of=lambda context, arguments, call_id: call_id)


async def _effect(
    name: str, call_id: str, run_it: Callable[[], Awaitable[tuple[Any, str]]], *, is_final: bool = True
) -> tuple[Any, dict[str, Any]]:
    """Return the value that `run_it` returns with its outcome, and their record. `is_final`: no guardrail follows."""
    run = here.get().run
    live: list[Any] = []

    def note() -> None:
        if shown_as := call_id if run.transcript.shown else run.call_id:
            run.shared.note_effect(shown_as, name)

    def recorded(conversation: Conversation, record: dict[str, Any]) -> dict[str, Any]:
        if run.transcript.shown and is_final and not run.guards_results:
            run.transcript.write_result(conversation, call_id, record["shown"], record["outcome"])
        else:
            note()
        return record

    async def work(conversation: Conversation) -> Any:
        try:
            value, outcome = await run_it()
            live[:] = value, {**await frozen(value, run.shared.files), "outcome": outcome}
        except BaseException:
            note()
            raise
        return recorded(conversation, live[1])

    def supplied(conversation: Conversation, data: Any) -> Any:
        return recorded(conversation, {"shown": data if isinstance(data, str) else json.dumps(data), "outcome": "ok"})

    effect = name not in run.shared.retry_safe
    record = await step("tool", work, of=call_id, shown_as=name, effect=effect, supplied=supplied)
    # They differ if a secret has been taken out, which the model is not to see either.
    return live[0] if live and live[1] == record else await thawed(record, run.shared.files), record


def _recorded(name: str, function: Callable[..., Any], call_id: Callable[..., str]) -> Callable[..., Awaitable[Any]]:
    async def call(*arguments: Any) -> Any:
        async def run_it() -> tuple[Any, str]:
            return await called(function, *arguments), "ok"

        # The SDK shapes these tools' outputs, so the transcript takes them from the next request.
        return (await _effect(name, call_id(*arguments), run_it, is_final=False))[0]

    return call


class _Editor:
    def __init__(self, tool: ApplyPatchTool) -> None:
        for name in ("create_file", "update_file", "delete_file"):
            setattr(self, name, _recorded(tool.name, getattr(tool.editor, name), lambda operation: operation.call_id))


@dataclasses.dataclass
class _Function:
    tool: FunctionTool
    #: By call, the outcomes and texts of those whose results have yet to pass the tool's output guardrails.
    _unchecked: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def stand_in(self, copied: FunctionTool) -> None:
        tool = self.tool
        copied.on_invoke_tool = self._invoke
        copied.timeout_seconds = None  # It applies within the step, so that a timeout is a recorded result.
        copied.is_enabled = decision("is_enabled", tool.is_enabled, of=lambda *_: tool.qualified_name)
        if callable(tool.needs_approval):
            copied.needs_approval = _approval(self._needs_approval)
        copied.tool_input_guardrails = [*map(tool_guardrail, tool.tool_input_guardrails or ())]
        copied.tool_output_guardrails = [*map(tool_guardrail, tool.tool_output_guardrails or ())]
        if tool.tool_output_guardrails:
            copied.tool_output_guardrails.append(ToolOutputGuardrail(self._passed, "transcript"))

    async def _needs_approval(self, context: Any, arguments: dict[str, Any], call_id: str) -> Any:
        """The SDK asks a person if validation would change what a rule sees, but cannot tell that for a copy."""
        prepare = getattr(self.tool.on_invoke_tool, "prepare_arguments", None)
        prepared = prepare(json.dumps(arguments), self.tool.name) if prepare else None
        rule: Any = self.tool.needs_approval
        return (prepared and not prepared.unchanged) or await called(rule, context, arguments, call_id)

    async def _invoke(self, context: ToolContext[Any], _: str) -> Any:
        place, call_id = here.get(), as_edited(context).tool_call_id
        run, is_final = place.run, not self.tool.tool_output_guardrails
        if is_question(self.tool) and call_id in run.answers:
            answer = text_of(run.answers[call_id].value)
            run.transcript.write_result(run.shared.turn.conversation, call_id, answer)
            return answer
        if _sdk.delegate_of(self.tool):
            return await self._delegate(place, context)
        value, record = await _effect(self.tool.name, call_id, functools.partial(self._run, context), is_final=is_final)
        if not is_final:
            self._unchecked[call_id] = record
        if record["outcome"] == "failed":
            _sdk.excuse_from_schema(context)
        return value

    async def _run(self, context: ToolContext[Any]) -> tuple[Any, str]:
        inner, failures = self._watched()
        value = await sdk_tool.invoke_function_tool(
            function_tool=inner, context=context, arguments=context.tool_arguments
        )
        return value, "failed" if failures else "ok"

    async def _delegate(self, place: Place, context: ToolContext[Any]) -> Any:
        """An agent is not a step, since it may wait for a person. Its own model calls and tools are."""
        run, call_id = place.run, context.tool_call_id
        if call_id not in run.delegations:
            key = place.next_key(self.tool.name, call_id)
            run.delegations[call_id] = Place(run, key, place.call_id or call_id, place.is_in_step, is_delegation=True)
        inner, failures = self._watched()
        with run.delegations[call_id].entered():
            value = await inner.on_invoke_tool(context, context.tool_arguments)
        if value is not None:  # It is None while the agent waits for an approval.
            record = {**await frozen(value, run.shared.files), "outcome": "failed" if failures else "ok"}
            if self.tool.tool_output_guardrails:
                self._unchecked[call_id] = record
            elif not run.guards_results:
                run.transcript.write_result(run.shared.turn.conversation, call_id, record["shown"], record["outcome"])
        return value

    def _passed(self, data: Any) -> ToolGuardrailFunctionOutput:
        run, call_id = here.get().run, data.context.tool_call_id
        if (record := self._unchecked.pop(call_id, None)) and not run.guards_results:
            run.transcript.write_result(run.shared.turn.conversation, call_id, record["shown"], record["outcome"])
        return ToolGuardrailFunctionOutput.allow()

    def _watched(self) -> tuple[FunctionTool, list[Exception]]:
        """Return a copy that lists the errors which it turns into text for the model."""
        tool, inner, failures = self.tool, copy.copy(self.tool), []

        async def failed(context: Any, error: Exception) -> Any:
            failures.append(error)
            return await sdk_tool.maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )

        async def timed_out(context: Any, error: Exception) -> Any:
            failures.append(error)
            return (
                await called(tool.timeout_error_function, context, error) if tool.timeout_error_function else str(error)
            )

        inner.timeout_error_function = timed_out
        return sdk_tool.set_function_tool_failure_error_function(inner, failed), failures
