"""The handler that runs an agent."""

import dataclasses
import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from noeta_pg._durations import duration
from noeta_pg._handler import Event, Handler
from noeta_pg._repeatable import repeatable_until_it_appends
from noeta_pg._types import Shape
from noeta_pg.agent import _fold
from noeta_pg.agent._context import PluginContext
from noeta_pg.agent._loop import Loop
from noeta_pg.agent._next import Limits
from noeta_pg.agent._output import NAME, Output
from noeta_pg.agent._plugin import Plugin
from noeta_pg.agent._state import State
from noeta_pg.agent._tool import Tool, tool
from noeta_pg.worker import Claim

log = logging.getLogger("noeta_pg.agent")

_STATE = TypeAdapter(State)
_STATE_VERSION = 3  # Of _state.py and _fold.py.


class Agent(Handler[State]):
    """A kind of task that holds a conversation. Its input is the first message, or null.

    `model` is a Pydantic AI model or its name. `max_steps` and `max_tokens` limit one turn. A provider's error is
    retried `retries` times, after waits that start at `backoff` and double. A `one_shot` task ends with its answer, as
    every subagent does. `description` tells other agents what this one is for.

    `deps(ctx)` makes `ctx.deps` at each claim, and `model` and `instructions` may be functions of `ctx` too.
    `redact(error)` returns what the log and the model get of an exception. With an `output_type`, the answer is a
    value of that type.
    """

    def __init__(
        self,
        kind: str,
        *,
        model: Model | str | Callable[[PluginContext], Any],
        instructions: str | Callable[[PluginContext], Any] = "",
        tools: Iterable[Tool | Callable[..., Any]] = (),
        plugins: Iterable[Plugin] = (),
        description: str = "",
        model_settings: ModelSettings | None = None,
        one_shot: bool = False,
        max_steps: int = 50,
        max_tokens: int | None = None,
        retries: int = 5,
        backoff: float | timedelta = 1,
        approval_timeout: float | timedelta | None = None,
        deps: Callable[[PluginContext], Any] | None = None,
        redact: Callable[[BaseException], str] | None = None,
        output_type: Any = None,
    ) -> None:
        self.kind = kind
        self.model = model
        self.instructions = instructions
        self.description = description
        self.model_settings = model_settings
        self.tools = [given if isinstance(given, Tool) else tool(given) for given in tools]
        self.plugins = list(plugins)
        self._limits = Limits(max_steps, max_tokens, one_shot)
        self._retries = retries
        self._backoff = duration(backoff)
        self._approval_timeout = None if approval_timeout is None else duration(approval_timeout)
        self._deps, self._redact = deps, redact
        self._output = None if output_type in (None, str) else Output(output_type)
        self._runs_code_first = bool(self.plugins or deps or callable(model) or callable(instructions))

        if isinstance(model, type) or not (isinstance(model, Model | str) or callable(model)):
            raise TypeError(f"model must be a Pydantic AI Model or its name, or a function of ctx, not {model!r}")
        if not (deps is None or callable(deps)):
            raise TypeError(f"deps must be a function that makes them from ctx, not a {type(deps).__name__}")
        if not (redact is None or callable(redact)) or inspect.iscoroutinefunction(redact):
            raise TypeError(f"redact must be a plain function from an exception to a string, not {redact!r}")
        if self._output and any(given.name == NAME for given in self.tools):
            raise ValueError(f"an agent with an output_type cannot have a tool named {NAME!r}")
        for name, limit in {"max_steps": max_steps, "max_tokens": max_tokens}.items():
            if limit is not None and limit < 1:
                raise ValueError(f"{name} must be 1 or more, not {limit}")
        for plugin in self.plugins:
            if not isinstance(plugin, Plugin):
                raise TypeError(f"plugins takes instances of Plugin, such as AskUser(), not {plugin!r}")
        for what, names in {"tools": [t.name for t in self.tools], "plugins": [p.name for p in self.plugins]}.items():
            if twice := {name for name in names if names.count(name) > 1}:
                raise ValueError(f"agent {kind!r} has two {what} named {twice.pop()!r}")
        self._listeners = [plugin for plugin in self.plugins if type(plugin).on_event is not Plugin.on_event]

        # Of a conversation that only grows, a snapshot would be a second copy, and no quicker to read than the log.
        if any(plugin.compacts for plugin in self.plugins):
            versions = [f"{plugin.name} {plugin.version}" for plugin in self.plugins]
            self.snapshot_version = ", ".join([f"agent {_STATE_VERSION}", *versions])

    @property
    def _result_shape(self) -> Shape | None:
        """Whoever starts or spawns this object, and not its kind's name, gets an instance of the `output_type`."""
        return self._output.shape if self._output else None

    @property
    def needs(self) -> Sequence[Handler[Any]]:
        return [handler for plugin in self.plugins for handler in plugin.needs]

    def initial(self) -> State:
        return State(plugins={plugin.name: plugin.initial() for plugin in self.plugins})

    def fold(self, state: State, event: Event) -> State:
        for entry in _fold.unpacked(event):
            _fold.apply(state, entry, for_hooks=bool(self._listeners))
            for plugin in self.plugins:
                try:
                    state.plugins[plugin.name] = plugin.fold(state.plugins[plugin.name], entry)
                except Exception:  # Anyone can send a signal, and a malformed one must not end the conversation.
                    log.exception("plugin %s cannot fold event %s of a task of %r", plugin.name, entry.seq, self.kind)
        return state

    def dump(self, state: State) -> Any:
        return dataclasses.asdict(state)

    def load(self, data: Any) -> State:
        return _STATE.validate_python(data)

    @repeatable_until_it_appends
    async def step(self, state: State, claim: Claim) -> None:
        if self not in claim.local:
            claim.local[self] = Loop(self, claim)
        await claim.local[self].step()
