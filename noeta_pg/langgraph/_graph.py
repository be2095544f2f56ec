"""The handler, and one turn of its graph."""

import copy
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphRecursionError, is_invalid_resume
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from noeta_pg.langgraph import _requests
from noeta_pg.langgraph._guard import Guard
from noeta_pg.langgraph._input import input_for, input_keys, is_state
from noeta_pg.langgraph._messages import messages_in, open_calls
from noeta_pg.langgraph._models import Listener, Outlet, outlet
from noeta_pg.langgraph._nodes import Graph, names_in, untracked_in, with_steps
from noeta_pg.langgraph._progress import TurnSaver
from noeta_pg.langgraph._steps import Steps, Traits, current
from noeta_pg.turns import Turn, TurnHandler


class DurableGraph(TurnHandler):
    """A `StateGraph`, compiled or not, as a kind of task. The graph is not changed.

    `kind` is by default the graph's name. With `chat`, each message is a turn. `deps(turn)` makes the graph's runtime
    context. Nodes and tools are effects, unless `retry_safe` names them. The rest is as for `TurnHandler`.
    """

    def __init__(
        self,
        graph: StateGraph[Any, Any, Any, Any] | Graph,
        *,
        kind: str | None = None,
        chat: bool = False,
        deps: Callable[[Turn], Any] | None = None,
        retry_safe: Collection[str] = (),
        redact: Callable[[BaseException], str] | None = None,
        retries: int = 5,
        backoff: float | timedelta = 1,
        description: str = "",
    ) -> None:
        compiled = graph.compile() if isinstance(graph, StateGraph) else graph
        if not isinstance(compiled, CompiledStateGraph):
            raise TypeError(f"graph must be a StateGraph, compiled or not, and not a {type(graph).__name__}")
        if kind is None and compiled.name == "LangGraph":
            raise ValueError("give a kind, or compile the graph with a name")
        if chat and "messages" not in input_keys(compiled):
            raise ValueError("a chat needs a graph whose input has `messages`")
        if isinstance(retry_safe, str):
            raise TypeError(f"retry_safe must be a collection of names, such as [{retry_safe!r}]")
        if unknown := [name for name in retry_safe if name not in names_in(compiled)]:
            known = ", ".join(sorted(names_in(compiled)))
            raise ValueError(f"retry_safe has {unknown[0]!r}, which is none of the graph's nodes and tools: {known}")
        super().__init__(
            compiled.get_name() if kind is None else kind,
            chat=chat,
            deps=deps,
            redact=redact,
            retries=retries,
            backoff=backoff,
            description=description,
        )
        self._graph = with_steps(compiled, frozenset(retry_safe), Traits())

    async def run(self, turn: Turn) -> Any:
        return await _Run(self._graph, turn).answer()


class _Run:
    def __init__(self, graph: Graph, turn: Turn) -> None:
        own = graph.checkpointer
        self._turn, self._graph = turn, copy.copy(graph)
        self._saver = TurnSaver(turn, own.serde if isinstance(own, BaseCheckpointSaver) else None)
        self._progress = self._saver.progress
        self._graph.checkpointer = self._saver
        # Steps keep to the limit. LangGraph would count a ToolNode that waits for its calls, and could hang.
        self._graph.config = graph.config.copy() if graph.config else {}
        limits = self._graph.config.pop("max_concurrency", None), self._graph.config.get("recursion_limit")
        self._steps = Steps(turn, self._saver, *limits)
        callbacks = [Listener(), Guard(self._progress)]
        self._config: RunnableConfig = {"configurable": {"thread_id": turn.task_id}, "callbacks": callbacks}

    async def answer(self) -> Any:
        turn, progress = self._turn, self._progress
        current.set(self._steps)
        outlet.set(Outlet(turn.conversation))  # For a model that an edge calls.
        await self._saver.codec.fetch_files(turn.attachment)
        input = await input_for(self._graph, self._steps)
        if input is None:
            self._saver.check_nodes(self._graph)
        while True:
            if progress.asking:
                self._saver.flush()
                await _requests.ask(turn, progress, self._steps.closed)
            state = await self._round(Command(resume=dict(progress.resume)) if progress.resume else input)
            if state:
                return self._end(state[0])
            input = None

    async def _round(self, input: Any) -> list[Any]:
        """Run the graph until it stops. Return its output, in a list, if that is its end."""
        output, stops = None, []
        stream = self._graph.astream(
            input,
            self._config | self._what_is_left(),
            context=self._turn.deps,
            stream_mode=["updates", "values"],
            output_keys=self._graph.output_channels,
            durability="sync",
        )
        try:
            async for mode, data in stream:
                if isinstance(data, dict) and "__interrupt__" in data:
                    stops.append(data["__interrupt__"])
                elif mode == "values":
                    output = data
        except Exception as error:
            if not is_invalid_resume(error):
                raise
            _requests.refuse(self._progress, self._turn.redact(error))
            stops = [None]
        self._saver.end_round()
        for interrupts in stops:
            for each in interrupts or ():
                self._progress.asking[each.id] = self._steps.asking.get(each.id) or _requests.for_interrupt(each)
        if stops and stops != [None] and not self._progress.asking:  # A graph that a node calls has a breakpoint.
            self._progress.asking[f"breakpoint {len(self._progress.passed)}"] = _requests.for_breakpoint("Go on?")
        return [] if stops else [output]

    def _what_is_left(self) -> RunnableConfig:
        """LangGraph would count afresh after each retry, so a graph that loops against a rate limit would never end."""
        if (limit := self._steps.recursion_limit) is None:
            return {}
        if (taken := self._saver.steps_taken()) > limit + 1:
            raise GraphRecursionError(f"Recursion limit of {limit} reached without hitting a stop condition.")
        return {"recursion_limit": max(1, limit - taken)}

    def _end(self, state: Any) -> Any:
        turn, saver, messages = self._turn, self._saver, messages_in(state)
        last = messages[-1] if messages and not isinstance(messages[-1], HumanMessage) else None
        if isinstance(last, AIMessage) and all(mark.startswith("user") for mark in saver.marks[-1:]):
            saver.marks += self._steps.translator.tell(turn.conversation, last)  # It came from a node's cache.
        self._progress.is_settled, self._progress.undo = not open_calls(messages), None
        saver.sweep()
        was_given_state = any(is_state(entry, turn, self._graph) for entry in turn.messages)
        if was_given_state or not messages or "messages" not in input_keys(self._graph):
            untracked = untracked_in(self._graph) & set(state if isinstance(state, dict) else ())
            return _requests.as_json({k: v for k, v in state.items() if k not in untracked} if untracked else state)
        if (structured := state.get("structured_response")) is not None:
            return _requests.as_json(structured)
        return str(last.text) if last else ""
