"""The runs of one turn, and where in them the calling code is. A step's key is the path that leads to it."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from agents import Agent, ModelProvider, MultiProvider, RunConfig, UserError

from noeta_pg import Conversation
from noeta_pg.openai_agents._files import Files
from noeta_pg.openai_agents._state import State
from noeta_pg.openai_agents._transcript import Transcript
from noeta_pg.turns import Answer, Turn


@dataclass
class Shared:
    """What the runs of a turn have in common."""

    turn: Turn
    state: State
    files: Files
    retry_safe: Collection[str]
    streams: bool
    #: What is closed when the turn's code ends.
    resources: AsyncExitStack
    provider: ModelProvider = field(default_factory=MultiProvider)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    #: The run that each copy of an agent was made for, by the copy's id.
    owners: dict[int, "Run"] = field(default_factory=dict)
    #: The agent that each copy was made of, by the copy's id.
    originals: dict[int, Agent[Any]] = field(default_factory=dict)
    refusal: UserError | None = None
    is_over: bool = False

    async def close(self) -> None:
        self.is_over = True
        await self.provider.aclose()

    def note_effect(self, call_id: str, name: str) -> None:
        """The transcript's call has run this tool. If the turn ends before its result, the model must be told so."""
        ran = self.turn.memory.get("ran", {})
        self.turn.memory["ran"] = ran | {call_id: [*ran.get(call_id, ()), name]}

    def refuse(self, why: str) -> NoReturn:
        """Fail the turn, even from within a tool whose errors the SDK would only tell the model of."""
        self.refusal = UserError(why)
        raise self.refusal


@dataclass(eq=False)
class Run:
    """One call of `Runner.run`, with the calls that resume it."""

    shared: Shared
    key: str
    #: Only the outermost run's is written.
    transcript: Transcript
    #: The transcript's call that this run is a part of.
    call_id: str | None = None
    is_in_step: bool = False
    config: RunConfig | None = None
    #: The copies of its agents, by the ids of the originals, and the one whose turn it is.
    copies: dict[int, Agent[Any]] = field(default_factory=dict)
    agent: Agent[Any] | None = None
    #: The limits on a model call, by the id of an agent's copy, or of this run for that of its config.
    timeouts: dict[int, float] = field(default_factory=dict)
    #: The tools that ask a question, each as the id of an agent's copy and its name there.
    askers: set[tuple[int, str | None]] = field(default_factory=set)
    #: The edits, and the answers to questions, by the ids of the calls.
    answers: dict[str, Answer] = field(default_factory=dict)
    delegations: dict[str, "Place"] = field(default_factory=dict)
    #: The ids of the calls of earlier turns.
    used_ids: set[str] = field(default_factory=set)
    #: An error handler has given the answer.
    was_rescued: bool = False

    def __post_init__(self) -> None:
        self.place = Place(self, self.key, self.call_id, self.is_in_step)

    @property
    def is_guarded(self) -> bool:
        """Whether an output guardrail may refuse the current agent's answer."""
        return any(owner and owner.output_guardrails for owner in (self.agent, self.config))

    @property
    def guards_results(self) -> bool:
        """Whether that answer may be a tool's result."""
        return bool(self.is_guarded and self.agent and self.agent.tool_use_behavior != "run_llm_again")


@dataclass(eq=False)
class Place:
    """A run's own loop, the inside of a step, or the inside of a call of an agent that is a tool."""

    run: Run
    key: str
    call_id: str | None
    is_in_step: bool
    is_delegation: bool = False
    #: The last run that was started here, by the id of its first agent.
    runs: dict[int, Run] = field(default_factory=dict)
    _uses: Counter[str] = field(default_factory=Counter)

    def next_key(self, *parts: object) -> str:
        path = json.dumps([self.key, *parts], default=str)
        self._uses[path] += 1
        return hashlib.sha256(f"{path} {self._uses[path]}".encode()).hexdigest()[:32]

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = here.set(self)
        try:
            yield
        finally:
            here.reset(token)


here: ContextVar[Place] = ContextVar("noeta_pg.openai_agents.here")


async def step(
    name: str,
    work: Callable[[Conversation], Awaitable[Any]],
    *,
    of: object = None,
    shown_as: str | None = None,
    effect: bool = False,
    supplied: Callable[[Conversation, Any], Any] | None = None,
    transient: Callable[[Exception], float | None] | None = None,
) -> Any:
    """Like `Turn.step`. `of` tells apart the steps of one name that may run side by side."""
    place = here.get()
    shared, key = place.run.shared, place.next_key(name, of)
    if shared.refusal:
        raise shared.refusal

    async def inside(conversation: Conversation) -> Any:
        with Place(place.run, key, place.call_id, is_in_step=True).entered():
            return {"value": await work(conversation), "state": shared.state.changes(), "unkept": shared.state.unkept()}

    def given(conversation: Conversation, data: Any) -> Any:
        return {"value": supplied(conversation, data) if supplied else data, "state": None, "unkept": []}

    stepping = shared.turn.step(key, inside, name=shown_as or name, effect=effect, supplied=given, transient=transient)
    if asyncio.get_running_loop() is shared.loop:
        record = await stepping
    else:  # A sync tool has called `Runner.run_sync`, in its thread.
        record = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(stepping, shared.loop))
    shared.state.replay(record["state"])
    shared.refusal = shared.refusal or shared.state.objection(record["unkept"])
    return record["value"]
