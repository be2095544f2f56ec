"""What hooks and tools can see of their task, and ask of it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic_ai.models import Model

from noeta_pg import _json
from noeta_pg._conversation import add_usage
from noeta_pg._durations import When, deadline
from noeta_pg._handler import Event, Handler
from noeta_pg._items import INHERIT
from noeta_pg._steps import stable_id
from noeta_pg.agent import _model
from noeta_pg.agent._changes import Changes
from noeta_pg.agent._deps import Deps, resolved
from noeta_pg.agent._plugin import ModelCall, Plugin
from noeta_pg.agent._rate_limit import Throttles
from noeta_pg.agent._state import Call, Json, State, Usage
from noeta_pg.client import AsyncClient
from noeta_pg.errors import ClaimLost, InvalidArgument
from noeta_pg.worker import Claim, KeptClaim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

log = logging.getLogger("noeta_pg.agent")


class PluginContext:
    """What is asked of it is committed in one append when the hook or tool returns, and dropped if that raises."""

    def __init__(self, agent: "Agent", claim: Claim, plugin: Plugin | None) -> None:
        self.agent = agent
        self.task_id = claim.task_id
        self.parent_id = claim.parent_id
        self.root_id = claim.root_id
        self.depth = claim.depth
        self.unattended = claim.unattended
        self.tenant = claim.tenant
        #: What the task was started with as `context`. No model sees it.
        self.context = claim.context
        #: The task ends with its answer, as every subagent does.
        self.one_shot = agent._limits.one_shot or claim.parent_id is not None
        #: Larger for each later claim of the task, so a service can refuse a worker that has been replaced.
        self.epoch = claim.epoch
        self._claim = claim
        self._task: State = claim.state
        self._plugin = plugin
        self._changes = Changes()
        self._deps = Deps.of(agent, claim)

    @property
    def deps(self) -> Any:
        """What the agent's `deps` function has made for this claim."""
        return self._deps.get()

    @property
    def concurrency(self) -> Mapping[str, Any] | None:
        """The option that the task was started with."""
        return self._task.concurrency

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

    # Changes

    def notify(self, text: str) -> None:
        """Log a notice, which people see and the model never does."""
        self._changes.events.append(Event("core/notice", {"origin": "agent", "text": self.redact(text)}))

    def redact(self, what: str | BaseException) -> str:
        """Return a text without the secrets in the deps, or an exception as the agent's `redact` words it."""
        redaction = self._deps.redaction
        return redaction.repr(what) if isinstance(what, BaseException) else redaction.scrub(str(what))

    def record(self, type: str, data: Any = None) -> None:
        """Log an event for `fold` to read. Its type has a prefix of your own, as in "todos/added"."""
        if "/" not in type or type.startswith("core/"):
            raise InvalidArgument(f'a plugin\'s event needs a type of the form "prefix/name", not {type!r}')
        self._changes.events.append(Event(type, self._scrubbed(_json.stored(data, "an event"))))

    def say(self, message: str, *, to: str | None = None, timing: str = "now") -> None:
        """Send a message to this task's model, or to another task. It is marked as coming from no person."""
        self._deliver(to, {"type": "Say", "message": self._scrubbed(message), "when": timing})

    def signal(self, name: str, data: Any = None, *, to: str | None = None) -> None:
        """Send a signal to this task, behind whatever its inbox holds, or to another."""
        data = self._scrubbed(_json.stored(data, "a signal's data"))
        self._deliver(to, {"type": "External", "name": name, "data": data})

    def set_timer(self, name: str, at: When, text: str | None = None) -> None:
        """Set or replace a timer. It fires once, when due and the task is idle; `text` then arrives as a message."""
        moment = deadline(at, self.now()).isoformat()
        self._changes.timers.append({"name": name, "at": moment, "text": self._scrubbed(text)})

    def clear_timer(self, name: str) -> None:
        self._changes.timers.append({"name": name, "at": None})

    def set_label(self, key: str, value: Any) -> None:
        self._changes.labels[key] = self._scrubbed(_json.stored(value, "a label"))

    def record_usage(self, usage: Json | None) -> None:
        """Log what a model call outside the conversation has cost: counts, and any `model` and `cost` in dollars."""
        spent: Usage = {}
        add_usage(spent, usage)
        if spent and usage:
            known = {key: usage[key] for key in ("model", "cost") if isinstance(usage.get(key), str | int | float)}
            self._changes.events.append(Event("UsageRecorded", {"usage": spent, **known}))

    def compact(self, count: int, summary: str) -> None:
        """Show the model a summary in place of the first `count` messages, from now on. The log keeps them."""
        messages, turn = self._task.messages, self._task.turn
        if not (1 <= count <= len(messages) and summary.strip()):
            raise InvalidArgument(f"compact takes a count from 1 to {len(messages)}, and a summary that is not blank")
        if messages[count]["role"] == "tool" if count < len(messages) else turn and turn.calls:
            raise InvalidArgument("compact cannot separate a call from its result")
        summary = self._scrubbed(summary)
        self._changes.events.append(Event("Compacted", {"through": messages[count - 1]["seq"], "summary": summary}))

    # Work in this process. These act at once; if the hook or tool then raises, the work is stopped.

    @property
    def local(self) -> dict[Any, Any]:
        """The plugin's own, for whatever lives no longer than this claim."""
        mine: dict[Any, Any] = self._claim.local.setdefault(("plugin", self._plugin and self._plugin.name), {})
        return mine

    def keep(self, on_lost: Callable[[], object] | None = None) -> KeptClaim:
        """Keep the task on this worker through its waits, until `let_go`. If it cannot be, `on_lost` is called."""
        self._changes.kept.append(kept := self._claim.keep(on_lost))
        return kept

    def background(self, work: Coroutine[Any, Any, None], *, keep: bool = True) -> asyncio.Task[None]:
        """Run a coroutine, and keep the claim until it returns. It is cancelled when the claim is over."""
        task = asyncio.create_task(work)
        self._claim._clean_up_before_exit(task)
        task.add_done_callback(self._report)
        if not self._claim.held:
            task.cancel()
        elif keep:
            kept = self.keep(task.cancel)
            task.add_done_callback(lambda _: kept.let_go())
        else:
            self._claim.on_close(task.cancel)
        return task

    def lease_left(self) -> float:
        """The seconds for which no other worker can take the task, even if this one freezes now."""
        return self._claim.lease_left()

    async def post_signal(self, name: str, data: Any = None) -> None:
        """From background work, send this task a signal: once, and only if the claim is still held."""
        await self._post({"type": "External", "name": name, "data": self._scrubbed(data)})

    async def post_message(self, message: str) -> None:
        """Likewise send the model a message."""
        await self._post({"type": "Say", "message": self._scrubbed(message), "when": "now"})

    async def complete(
        self, instructions: str, prompt: str, model: Model | str | None = None, usage: Json | None = None
    ) -> str:
        """Call a model outside the conversation, by default the agent's, and add the cost to `usage`."""
        agent = self.agent
        settings: Any = {} if model else {**(agent.model_settings or {})}
        call = ModelCall(model or await resolved(agent.model, self), instructions, [], settings)
        throttles = await Throttles.of(agent.plugins, self, call, prompt)
        usage = {} if usage is None else usage
        return await _model.complete(call, prompt, usage, agent._retries, agent._backoff, throttles)

    def _scrubbed(self, data: Any) -> Any:
        return self._deps.redaction.scrub_data(data)

    async def _post(self, item: Json) -> None:
        await self._claim.append(deliver=[{"task_id": self.task_id, "item": item}])

    def _report(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and not isinstance(error := task.exception(), ClaimLost | None):
            log.error("background work failed in task %r", self.task_id, exc_info=error)

    def _deliver(self, to: str | None, item: Json, wake: bool = True) -> None:
        self._changes.deliver.append({"task_id": self.task_id if to is None else to, "item": item, "wake": wake})


class ToolContext(PluginContext):
    def __init__(self, agent: "Agent", claim: Claim, plugin: Plugin | None, call: Call) -> None:
        super().__init__(agent, claim, plugin)
        self.call_id = call.call_id
        #: A UUID that is the same for every attempt at this call, on any worker, and for no other call.
        self.idempotency_key = stable_id(claim.task_id, call.call_id)

    def spawn(
        self,
        kind: Handler[Any] | str,
        input: Any = None,
        *,
        queue: str | None = None,
        unattended: bool = False,
        priority: int | None = None,
        concurrency: Mapping[str, Any] | None = None,
    ) -> str:
        """Return the id of a child, which is created with this call's result or park, and so only once."""
        name = kind if isinstance(kind, str) else kind.kind
        child_id = stable_id(self.task_id, f"{self.call_id}.{self._task.seq}.{len(self._changes.children)}")
        input = self._scrubbed(input)
        child = {"task_id": child_id, "kind": name, "input": input, "queue": queue, "unattended": unattended}
        if priority is not None or concurrency is not None:
            child |= {"priority": priority, "concurrency": concurrency}
        self._changes.children.append(_json.stored(child, "a child's input"))
        self._changes.events.append(
            Event("ChildSpawned", {"child_id": child_id, "name": name, "call_id": self.call_id})
        )
        if self._task.always:
            self._deliver(child_id, {"type": "External", "name": INHERIT, "data": self._task.always}, wake=False)
        return child_id
