"""Settings of a task that a signal changes."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic_ai.models import Model

from noeta_pg import Event
from noeta_pg.agent import ModelCall, Plugin, PluginContext, Tool, Verdict


class _Switch(Plugin):
    """Its state is the choice that the latest valid signal named, or None."""

    _signal: str
    _choices: Collection[str]

    def fold(self, state: str | None, event: Event) -> str | None:
        return event.data["data"] if self._is_signal(event) and self._is_valid(event.data) else state

    async def on_event(self, ctx: PluginContext, event: Event) -> None:
        if self._is_signal(event) and not self._is_valid(event.data):
            ctx.notify(f"{self._signal} was ignored: it takes one of {', '.join(self._choices)}, from outside any task")

    def _is_signal(self, event: Event) -> bool:
        return event.type == "External" and event.data["name"] == self._signal

    def _is_valid(self, item: dict[str, Any]) -> bool:
        return isinstance(item["data"], str) and item["data"] in self._choices and "task_id" not in item["sender"]


class ModelSwitch(_Switch):
    """The signal `set_model`, with a key of `models` as its data, changes the model from the next call on."""

    _signal = "set_model"

    def __init__(self, models: Mapping[str, Model | str]) -> None:
        self._choices = self._models = dict(models)
        self.version = f"1 {sorted(models)}"  # The fold depends on them.

    async def before_model(self, ctx: PluginContext, call: ModelCall) -> None:
        call.model = self._models.get(ctx.state, call.model)


class PermissionMode(_Switch):
    """The signal `set_permission_mode` says what becomes of calls that need approval: `ask`, `allow` or `deny`.

    Whoever can signal the task can then waive its approvals, unless `modes` leaves `allow` out.
    """

    _signal = "set_permission_mode"

    def __init__(self, default: str = "ask", *, modes: Collection[str] = ("ask", "allow", "deny")) -> None:
        if unknown := {default, *modes} - {"ask", "allow", "deny"}:
            raise ValueError(f"the permission modes are ask, allow and deny, not {unknown.pop()!r}")
        self._default = default
        self._choices = modes
        self.version = f"1 {sorted(modes)}"  # Or a snapshot would keep a mode that is no longer allowed.

    async def gate(self, ctx: PluginContext, tool: Tool, input: dict[str, Any], verdict: Verdict) -> Verdict:
        mode = ctx.state or self._default
        if verdict.decision != "ask" or mode == "ask":
            return verdict
        return Verdict("allow") if mode == "allow" else Verdict("deny", "calls that need approval are turned off")
