"""The interface that plugins implement. The built-in ones use nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from noeta_pg._handler import Event, Handler

if TYPE_CHECKING:
    from noeta_pg.agent._context import PluginContext
    from noeta_pg.agent._tool import Tool


class Verdict(NamedTuple):
    """What the gate makes of a call. `text` is the prompt of an `ask`, or the reason of a `deny`."""

    decision: Literal["allow", "ask", "deny"]
    text: str = ""


@dataclass
class ModelCall:
    """The model call that is about to be made. `before_model` may change any field."""

    model: Model | str
    instructions: str
    tools: list["Tool"]
    settings: ModelSettings
    #: The provider has just refused this conversation as too long. Unless a hook compacts it, the turn fails.
    overflowed: bool = False


class Plugin:
    """Adds tools, hooks and folded state to an agent. It serves many tasks, so keep nothing of a task on it."""

    #: Set this if the plugin keeps the conversation short, with `ctx.compact`. The agent then takes snapshots.
    compacts = False

    #: Change this whenever `fold` or the shape of the state changes, so that older snapshots are ignored.
    version: int | str = 1

    @property
    def name(self) -> str:
        """Unique among an agent's plugins."""
        return type(self).__name__

    @property
    def needs(self) -> Sequence[Handler[Any]]:
        """Handlers that are registered along with the agent, such as those of the children that this starts."""
        return ()

    def initial(self) -> Any:
        """Return a new state, as JSON data. Hooks and this plugin's tools read it as `ctx.state`."""
        return None

    def fold(self, state: Any, event: Event) -> Any:
        """Return the state after an event of the log, or an item taken from the inbox. It may change `state`."""
        return state

    async def tools(self, ctx: "PluginContext") -> Sequence["Tool"]:
        """Return the tools to offer, and ask nothing of `ctx`. The same ones in order keep a prompt cache warm."""
        return ()

    async def on_start(self, ctx: "PluginContext") -> None:
        """Called whenever a worker claims the task, before anything else is done."""

    async def on_event(self, ctx: "PluginContext", event: Event) -> None:
        """Called for each External, ChildEnded, TimerFired, TurnEnded and TaskRewound. What it asks is done once."""

    async def before_model(self, ctx: "PluginContext", call: ModelCall) -> None:
        """Called before each attempt at a model call. Raising fails the turn."""

    async def gate(self, ctx: "PluginContext", tool: "Tool", input: dict[str, Any], verdict: Verdict) -> Verdict:
        """Return the verdict on a call, given that of the tool and the plugins before this one. Raising denies."""
        return verdict
