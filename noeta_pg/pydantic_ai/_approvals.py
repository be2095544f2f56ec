"""Asks whether a call may run, and holds it to the arguments that the person was shown.

A replay validates the model's arguments anew, and they may come out otherwise. What differs is spelt out as it was
shown, if that brings it back. The last word is the tool's step: its body runs only when the tool is about to, and its
record tells every replay whether the call ran or was asked about again.
"""

import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from noeta_pg import InvalidArgument
from noeta_pg.pydantic_ai import _shown
from noeta_pg.pydantic_ai._edits import Edit, as_text, has_edit, note_in
from noeta_pg.pydantic_ai._engine import Engine, Json

_MAX_REQUESTS = 3
_CHANGED = "noeta_pg.changed"


@dataclass
class Standing:
    """The answers given with `always` in one task, by tool. Each replay of a workflow builds them up again."""

    allowed: set[str] = field(default_factory=set)
    denied: dict[str, ToolDenied] = field(default_factory=dict)


@dataclass
class _Approved:
    #: The call as the model made it or a person edited it, and its arguments as this replay has validated them.
    call: ToolCallPart
    arguments: Json
    detail: Json
    #: What the request showed, and what validation gave at that time. They differ if a hook rewrites the arguments.
    shown: Json
    validated: Json
    #: What to validate in place of the model's arguments.
    amended: Json | None = None
    is_edited: bool = False
    #: For the model, from the people who allowed it.
    notes: list[str] = field(default_factory=list)


@dataclass
class _Attempt:
    approved: _Approved
    validated: Json
    show: Callable[[Json], Json]
    change: Json | None = None


_attempt: ContextVar[_Attempt | None] = ContextVar("noeta_pg.attempt", default=None)


def compare(arguments: Json) -> None:
    """Note how the arguments that the current call is about to get differ from those approved."""
    if (attempt := _attempt.get()) is None:
        return
    approved, validated = attempt.approved, attempt.validated
    # What a hook adds only now was never for the person to see, and may be a credential.
    running = attempt.show({key: it for key, it in arguments.items() if key in validated or key in approved.shown})
    misled = approved.amended is not None and not _shown.same(validated, approved.validated)
    change = {"arguments": running, "validated": validated, "try_unamended": misled}
    attempt.change = None if _shown.same(running, approved.shown) else change


def refusal() -> Json | None:
    """Return what the current call's step is to record instead of running the tool, as JSON_CODEC would write it."""
    attempt = _attempt.get()
    return {"kind": "approval_required", "metadata": {_CHANGED: attempt.change}} if attempt and attempt.change else None


class Approvals(AbstractCapability[Any]):
    """Serves one run."""

    def __init__(self, engine: Engine, standing: Standing) -> None:
        self._engine = engine
        self._standing = standing
        self._validated: dict[tuple[int, str], Json] = {}
        self._approved: dict[tuple[int, str], _Approved] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def decide(self, ctx: RunContext[Any], call: ToolCallPart, detail: Json) -> ToolApproved | ToolDenied:
        tool = call.tool_name
        if tool in self._standing.denied:
            return self._standing.denied[tool]
        if tool in self._standing.allowed:
            return ToolApproved()

        arguments: Json = self._validated.get(_key(ctx, call)) or detail["arguments"]
        answer, shown = await self._engine.approve_first(call, f"Run {tool}?", detail, self._engine.show(arguments))
        if denial := self._denial(tool, answer):
            return denial
        if answer.get("is_standing"):  # Nobody was shown anything to hold it to.
            return ToolApproved()

        approved = _Approved(call, arguments, detail, shown, shown)
        if denial := await self._heed(ctx, approved, answer):
            return denial
        self._approved[_key(ctx, call)] = approved
        approved.amended = self._amended(ctx, approved)
        if approved.amended is None and approved.is_edited:
            return ToolApproved(override_args=approved.call.args_as_dict())
        return ToolApproved(override_args=approved.amended)

    async def _heed(self, ctx: RunContext[Any], approved: _Approved, answer: Json) -> ToolDenied | None:
        """Take up what came with an `allow`, unless the log has gone on without it, as it did on 0.1.0."""
        data, note = answer["data"], note_in(answer["data"])
        if not ((note or has_edit(data)) and self._engine.heeds(answer)):
            return None
        if note:
            approved.notes.append(f"The user's note on this call of {approved.call.tool_name}: {note}")
        if not has_edit(data):
            return None

        # Recorded, since a replay's validators may judge otherwise.
        outcome = await _edit(ctx, approved, data["arguments"], self._engine.show)
        edit = await self._engine.keep(approved.call, "edit", outcome)
        if "invalid" in edit:
            text = f"Not run: the user changed its arguments to {as_text(data['arguments'])}, which are not valid:"
            return ToolDenied(" ".join([text, edit["invalid"], *approved.notes]))
        approved.shown = approved.validated = edit["arguments"]
        approved.is_edited = True
        return None

    def _denial(self, tool: str, answer: Json) -> ToolDenied | None:
        if answer["decision"] != "allow":
            denial = ToolDenied(f"Denied: {as_text(answer['data'])}" if answer["data"] else "Denied.")
            if answer["always"]:
                self._standing.denied[tool] = denial
            return denial
        if answer["always"]:
            self._standing.allowed.add(tool)
        return self._standing.denied.get(tool)

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Json
    ) -> Json:
        """Pydantic AI hands the arguments to `decide` only as JSON, in which a set has an order."""
        self._validated[_key(ctx, call)] = args
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        handler: Callable[[Json], Awaitable[Any]],
    ) -> Any:
        approved = self._approved.pop(_key(ctx, call), None)
        requests, show = 1, self._engine.show
        while True:
            token = _attempt.set(_Attempt(approved, show(args), show) if approved else None)
            change = None
            try:
                return await handler(args)
            except ApprovalRequired as required:
                if not (approved and (change := (required.metadata or {}).get(_CHANGED))):
                    raise
            finally:
                _attempt.reset(token)
                if approved and not change:
                    _tell_the_model(ctx, approved)

            if change["try_unamended"]:  # A hook has worked on what was amended, so this is not fit to be shown.
                approved.amended = None
            elif denial := await self._ask_again(ctx, approved, change, requests := requests + 1):
                return denial
            else:
                approved.amended = self._amended(ctx, approved)
            args = await _validate(ctx, approved)

    async def _ask_again(
        self, ctx: RunContext[Any], approved: _Approved, change: Json, number: int
    ) -> ToolDenied | None:
        tool, before, now = approved.call.tool_name, approved.shown, change["arguments"]
        if tool in self._standing.denied:
            return self._standing.denied[tool]
        if number > _MAX_REQUESTS:
            names = [key for key in before | now if not _shown.same(before.get(key, ...), now.get(key, ...))]
            raise InvalidArgument(
                f"{tool} was not run, because its arguments changed after each of {_MAX_REQUESTS} approvals "
                f"({', '.join(names)}): compute a value that is always new in the tool, not in a validator or a hook"
            )
        approved.shown, approved.validated = now, change["validated"]
        prompt = f"Run {tool}? Its arguments have changed since it was approved."
        answer = await self._engine.approve_again(approved.call, prompt, {**approved.detail, "arguments": now})
        return self._denial(tool, answer) or await self._heed(ctx, approved, answer)

    def _amended(self, ctx: RunContext[Any], approved: _Approved) -> Json | None:
        parser, given = _Parser(ctx, approved), approved.call.args_as_json_str()
        restored = _shown.restore(parser, given, approved.arguments, approved.validated, self._engine.show)
        return None if restored is None else parser.parsed


class _Parser:
    def __init__(self, ctx: RunContext[Any], approved: _Approved) -> None:
        assert ctx.tool_manager
        tool = (ctx.tool_manager.tools or {})[approved.call.tool_name]
        self.schema = tool.tool_def.parameters_json_schema
        self.parsed: Json | None = None
        self._validator, self._context, self._from_hooks = (
            tool.args_validator,
            ctx.validation_context,
            approved.arguments,
        )

    def parse(self, arguments: str) -> Json:
        self.parsed = json.loads(arguments)
        return {**self._from_hooks, **self._validator.validate_json(arguments, context=self._context)}


async def _edit(ctx: RunContext[Any], approved: _Approved, edited: Any, show: Callable[[Json], Json]) -> Json:
    """Put a person's arguments in the call. Return them as they will be passed, or else why they are `invalid`."""
    assert ctx.tool_manager
    if isinstance(edited, dict):
        edit = Edit(approved.call.args_as_dict(), approved.shown, edited, _Parser(ctx, approved).schema)
        edited = edit.arguments
    if not isinstance(edited, dict):
        return {"invalid": "they must be an object."}
    approved.call = replace(approved.call, args=edited)
    try:
        validated = await ctx.tool_manager.validate_tool_call(
            approved.call, approved=True, wrap_validation_errors=False
        )
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return {"invalid": "; ".join(faults) + "."}
    except (ModelRetry, ToolFailed) as error:
        return {"invalid": str(error)}
    approved.arguments = validated.validated_args or {}
    return {"arguments": edit.approved(show(approved.arguments))}


def _tell_the_model(ctx: RunContext[Any], approved: _Approved) -> None:
    """Beside the call's result, which keeps its type, and whether or not the tool has failed."""
    edited = f"The user changed the arguments of this call of {approved.call.tool_name} to {as_text(approved.shown)}."
    if lines := [edited, *approved.notes] if approved.is_edited else approved.notes:
        ctx.enqueue("\n".join(lines))


async def _validate(ctx: RunContext[Any], approved: _Approved) -> Json:
    """Pass the call through its validators and their hooks once more."""
    assert ctx.tool_manager
    call = approved.call if approved.amended is None else replace(approved.call, args=approved.amended)
    validated = await ctx.tool_manager.validate_tool_call(call, approved=True, wrap_validation_errors=False)
    if validated.deferral:
        raise validated.deferral
    return validated.validated_args or {}


def _key(ctx: RunContext[Any], call: ToolCallPart) -> tuple[int, str]:
    """Some providers use the same ids in every reply."""
    return ctx.run_step, call.tool_call_id
