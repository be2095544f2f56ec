"""Names a task, for lists."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai.models import Model

from noeta_pg import Event
from noeta_pg.agent import BackgroundCall, ModelCall, PluginContext

_INSTRUCTIONS = (
    "Below is the first message of a conversation. Do not answer it. "
    "Reply with a title for the conversation, of at most eight words, in the message's language, and nothing else."
)


class Title(BackgroundCall):
    """Sets the label `title` of a root task that has none, from its first message. `model` defaults to the agent's."""

    def __init__(self, model: Model | str | None = None) -> None:
        self._model = model

    def initial(self) -> dict[str, Any]:
        return super().initial() | {"named": False}

    def fold(self, state: dict[str, Any], event: Event) -> dict[str, Any]:
        if event.type == "title/set" or (event.type == "TaskCreated" and "title" in (event.data.get("labels") or {})):
            state["named"] = True
        return super().fold(state, event)

    async def before_model(self, ctx: PluginContext, call: ModelCall) -> None:
        self.start(ctx)

    def prepare(self, ctx: PluginContext) -> tuple[int, Callable[[dict[str, int]], Awaitable[str]]] | None:
        if ctx.state["named"] or ctx.parent_id:
            return None
        first = ctx.messages[0]
        files = [f"[file {file['name'] or file['media_type']}]" for file in first.get("attachments", ())]
        text = " ".join([first["text"], *files])[:4000]
        return first["seq"], lambda usage: ctx.complete(_INSTRUCTIONS, text, self._model, usage)

    def is_current(self, ctx: PluginContext, basis: Any) -> bool:
        return bool(ctx.messages and ctx.messages[0]["seq"] == basis)

    async def on_result(self, ctx: PluginContext, basis: Any, text: str) -> None:
        title = text.strip().partition("\n")[0].strip(' \t\r#*"“”.')[:100]
        ctx.record("title/set", {"title": title})
        ctx.set_label("title", title or None)
