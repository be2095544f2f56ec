"""What hooks and tools can see of their task, and ask of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from noeta_pg import _json
from noeta_pg._durations import When, deadline
from noeta_pg._steps import stable_id
from noeta_pg.agent._fold import INHERIT
from noeta_pg.agent._plugin import Plugin
from noeta_pg.agent._state import Call, Json, State
from noeta_pg.client import AsyncClient
from noeta_pg.errors import InvalidArgument
from noeta_pg.handler import Event, Handler
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent


@dataclass
class Changes:
    """What has been asked for, and will be committed in one append."""

    events: list[Event] = field(default_factory=list)
    children: list[Json] = field(default_factory=list)
    deliver: list[Json] = field(default_factory=list)
    timers: list[Json] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def extend(self, other: "Changes") -> None:
        for name, asked in vars(other).items():
            getattr(self, name).extend(asked)

    def patch(self) -> Json:
        return {name: asked for name, asked in vars(self).items() if asked and name != "events"}


class PluginContext:
    """What is asked of it is committed in one append when the hook or tool returns, and dropped if that raises."""

    def __init__(self, agent: "Agent", claim: Claim, plugin: Plugin | None) -> None:
        self.agent = agent
        self.task_id = claim.task_id
        self.parent_id = claim.parent_id
        self.root_id = claim.root_id
        self.depth = claim.depth
        self.unattended = claim.unattended
        #: The task ends with its answer, as every subagent does.
        self.one_shot = agent._limits.one_shot or claim.parent_id is not None
        #: Larger for each later claim of the task, so a service can refuse a worker that has been replaced.
        self.epoch = claim.epoch
        self._claim = claim
        self._task: State = claim.state
        self._plugin = plugin
        self._changes = Changes()

    @property
    def state(self) -> Any:
        """The plugin's folded state. Only `fold` may change it."""
        return self._task.plugins[self._plugin.name] if self._plugin else None

    @property
    def messages(self) -> Sequence[Json]:
        """The conversation, as the model is shown it."""
        return self._task.messages

    @property
    def children(self) -> Mapping[str, str]:
        """The live children's kinds, by id."""
        return self._task.children | {child["task_id"]: child["kind"] for child in self._changes.children}

    @property
    def timers(self) -> Mapping[str, Json]:
        """The timers that have not fired, by name, each with `at` and `text`."""
        return self._task.timers

    @property
    def idle(self) -> bool:
        """No turn is running, and no message is queued for one."""
        return self._task.turn is None and all(queued.quiet for queued in self._task.queue)

    @property
    def client(self) -> AsyncClient:
        """For reading other tasks. Unlike the methods here, its verbs act at once, and may be repeated by a crash."""
        return self._claim.client

    def now(self) -> datetime:
        """The time by the database's clock."""
        return self._claim.now()

    def notify(self, text: str) -> None:
        """Log a notice, which people see and the model never does."""
        self._changes.events.append(Event("core/notice", {"origin": "agent", "text": str(text)}))

    def record(self, type: str, data: Any = None) -> None:
        """Log an event for `fold` to read. Its type has a prefix of your own, as in "todos/added"."""
        if "/" not in type or type.startswith("core/"):
            raise InvalidArgument(f'a plugin\'s event needs a type of the form "prefix/name", not {type!r}')
        self._changes.events.append(Event(type, _json.stored(data, "an event")))

    def say(self, message: str, *, to: str | None = None, timing: str = "now") -> None:
        """Send a message to this task's model, or to another task. It is marked as coming from no person."""
        self._deliver(to, {"type": "Say", "message": message, "when": timing})

    def signal(self, name: str, data: Any = None, *, to: str | None = None) -> None:
        """Send a signal to this task, behind whatever its inbox holds, or to another."""
        self._deliver(to, {"type": "External", "name": name, "data": _json.stored(data, "a signal's data")})

    def set_timer(self, name: str, at: When, text: str | None = None) -> None:
        """Set or replace a timer. It fires once, when due and the task is idle; `text` then arrives as a message."""
        self._changes.timers.append({"name": name, "at": deadline(at, self.now()).isoformat(), "text": text})

    def clear_timer(self, name: str) -> None:
        self._changes.timers.append({"name": name, "at": None})

    def _deliver(self, to: str | None, item: Json, wake: bool = True) -> None:
        self._changes.deliver.append({"task_id": self.task_id if to is None else to, "item": item, "wake": wake})


class ToolContext(PluginContext):
    def __init__(self, agent: "Agent", claim: Claim, plugin: Plugin | None, call: Call) -> None:
        super().__init__(agent, claim, plugin)
        self.call_id = call.call_id
        #: A UUID that is the same for every attempt at this call, on any worker, and for no other call.
        self.idempotency_key = stable_id(claim.task_id, call.call_id)

    def spawn(
        self, kind: Handler[Any] | str, input: Any = None, *, queue: str | None = None, unattended: bool = False
    ) -> str:
        """Return the id of a child, which is created with this call's result or park, and so only once."""
        name = kind if isinstance(kind, str) else kind.kind
        child_id = stable_id(self.task_id, f"{self._task.seq}.{len(self._changes.children)}")
        child = {"task_id": child_id, "kind": name, "input": input, "queue": queue, "unattended": unattended}
        self._changes.children.append(_json.stored(child, "a child's input"))
        self._changes.events.append(
            Event("ChildSpawned", {"child_id": child_id, "name": name, "call_id": self.call_id})
        )
        if self._task.always:
            self._deliver(child_id, {"type": "External", "name": INHERIT, "data": self._task.always}, wake=False)
        return child_id
