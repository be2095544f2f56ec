"""A copy of a graph whose nodes and tool calls are steps."""

import asyncio
import copy
import dataclasses
import json
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import patch_config, run_in_executor
from langgraph.channels import BinaryOperatorAggregate, UntrackedValue
from langgraph.channels.transcript import TranscriptChannel
from langgraph.config import get_config
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.func import task
from langgraph.graph import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Interrupt

from noeta_pg.langgraph import _agents, _requests
from noeta_pg.langgraph._pool import digest
from noeta_pg.langgraph._steps import Job, Record, Traits, current
from noeta_pg.turns import StepThreads

Graph = CompiledStateGraph[Any, Any, Any, Any]

_RESUMING = "__pregel_resuming"


def with_steps(graph: Graph, safe: Collection[str], outer: Traits) -> Graph:
    """`safe` has the names of nodes and tools, at any depth. `outer` is what holds for all of this graph's nodes."""
    untracked = untracked_in(graph)
    is_heard = outer.is_heard and "messages" in graph.channels
    made = copy.copy(graph)
    made.nodes, made.interrupt_before_nodes, made.interrupt_after_nodes = dict(graph.nodes), (), ()
    # That channel only saves space, as the pool does, and needs a checkpointer with tables for it.
    made.channels = {
        name: BinaryOperatorAggregate(list, add_messages) if isinstance(channel, TranscriptChannel) else channel
        for name, channel in graph.channels.items()
    }
    for name, node in graph.nodes.items():
        if name == START:
            continue
        traits = Traits(
            is_safe=outer.is_safe or name in safe or _agents.is_harmless(node.bound),
            is_heard=is_heard,
            is_live=outer.is_live and not _agents.is_hook(node.bound),
            is_timed=bool(outer.is_timed or node.timeout or graph.step_timeout),
            is_retried=bool(outer.is_retried or node.retry_policy or graph.retry_policy),
            untracked=untracked,
        )
        kind = Subgraph if _is_subgraph(node.bound) else Tools if type(node.bound) is ToolNode else Node
        stops = [names == "*" or name in names for names in (graph.interrupt_before_nodes, graph.interrupt_after_nodes)]
        made.nodes[name] = node.copy({"bound": kind(name, node.bound, traits, safe, *stops)})
    return made


def untracked_in(graph: Graph) -> set[str]:
    return {name for name, channel in graph.channels.items() if isinstance(channel, UntrackedValue)}


def names_in(graph: Graph) -> set[str]:
    names = set(graph.nodes) - {START}
    for node in graph.nodes.values():
        if _is_subgraph(bound := node.bound):
            names |= names_in(bound)  # type: ignore[arg-type]
        elif type(bound) is ToolNode:
            names |= bound.tools_by_name.keys()
    return names


def _is_subgraph(node: Any) -> bool:
    """One that has no checkpoints starts afresh after a crash, so it can only be a step as a whole."""
    return isinstance(node, CompiledStateGraph) and node.checkpointer is not False


class Node(Runnable[Any, Any]):
    def __init__(
        self, name: str, inner: Any, traits: Traits, safe: Collection[str], stops_before: bool, stops_after: bool
    ) -> None:
        self.name, self.inner, self.traits, self.safe = name, inner, traits, safe
        self._stops_before, self._stops_after = stops_before, stops_after
        # LangGraph's cache tells nodes apart by these.
        function = getattr(inner, "func", None) or getattr(inner, "afunc", None) or inner
        vars(self).update({key: getattr(function, key, name) for key in ("__module__", "__qualname__")})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        raise NotImplementedError("a worker runs a graph with astream")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        assert config
        if "|" not in config["configurable"]["checkpoint_ns"]:  # Inner graphs get the whole limit, not what is left.
            config = patch_config(config, recursion_limit=current.get().recursion_limit)
        # A subgraph that lasts from turn to turn would take its last run for the one to resume, and ignore its input.
        if config["configurable"].get(_RESUMING) and not current.get().saver.has_begun(config):
            config = patch_config(config, configurable={_RESUMING: False})
        if self._stops_before:
            _stop(config, f"Run {self.name}?")
        output = await self.output(input, config)
        if self._stops_after:
            _stop(config, f"Go on after {self.name}?")
        return output

    async def output(self, input: Any, config: RunnableConfig) -> Any:
        steps = current.get()
        job = Job(str(self.name), self.traits, config, input, lambda config: self.call(input, config), _as_update)
        return steps.output(await steps.record(job), config)

    async def call(self, input: Any, config: RunnableConfig, tool: str | None = None) -> Any:
        if _agents.needs_thread(self.inner, tool):
            return await run_in_executor(StepThreads(), self.inner.invoke, input, config)
        return await self.inner.ainvoke(input, config)


class Subgraph(Node):
    """Its nodes are the steps."""

    def __init__(self, name: str, inner: Any, traits: Traits, safe: Collection[str], *stops: bool) -> None:
        is_heard = traits.is_heard and "messages" in inner.output_channels
        is_live = traits.is_live and (is_heard or not traits.is_heard)
        inner = with_steps(inner, safe, dataclasses.replace(traits, is_heard=is_heard, is_live=is_live))
        super().__init__(name, inner, traits, safe, *stops)

    async def output(self, input: Any, config: RunnableConfig) -> Any:
        if config["configurable"].get(_RESUMING):
            current.get().saver.check_nodes(self.inner, config["configurable"]["checkpoint_ns"])
        return await self.call(input, config)


class Tools(Node):
    """Each call is a step."""

    @property
    def _key(self) -> str:
        return str(vars(self.inner)["_messages_key"])

    async def output(self, input: Any, config: RunnableConfig) -> Any:
        steps, (calls, state) = current.get(), self._calls_in(input)
        if not calls:
            return await super().output(input, config)
        if len(calls) == 1:
            return steps.output(await steps.record(self._job(calls[0], state, config)), config)

        def recording(call: Any) -> Callable[[], Awaitable[Record]]:
            return lambda: steps.record(self._job(call, state, get_config()))

        records = await asyncio.gather(*(tool_call(recording(call)) for call in calls), return_exceptions=True)
        if errors := [each for each in records if isinstance(each, BaseException)]:
            if failure := next((error for error in errors if not isinstance(error, GraphBubbleUp)), None):
                raise failure
            raise GraphInterrupt([interrupt for error in errors for interrupt in error.args[0]])
        return self._joined([steps.output(each, config) for each in records if isinstance(each, dict)])

    def _calls_in(self, input: Any) -> tuple[list[Any], Any]:
        """Return the calls, and the state that their tools may ask for."""
        match input:
            case {"__type": "tool_call_with_context", "tool_call": call, "state": state}:
                return [call], state
            case [*_, {"type": "tool_call"}]:
                return input, None
        messages = input.get(self._key) if isinstance(input, dict) else getattr(input, self._key, None)
        reply = next((message for message in reversed(messages or ()) if isinstance(message, AIMessage)), None)
        return (reply.tool_calls if reply else []), input

    def _job(self, call: Any, state: Any, config: RunnableConfig) -> Job:
        steps, input = current.get(), [call] if state is None else _with_context(call, state)
        closed = steps.closed.get(call["id"])

        async def invoke(config: RunnableConfig) -> Any:
            if closed:
                return {self._key: [await steps.translator.message(closed)]}
            return await self.call(input, config, call["name"])

        def supplied(data: Any) -> Any:
            text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
            return {self._key: [ToolMessage(text, tool_call_id=call["id"], name=call["name"])]}

        is_safe = bool(self.traits.is_safe or call["name"] in self.safe or closed)
        traits = dataclasses.replace(self.traits, is_safe=is_safe, is_live=False)
        if state is None and traits.is_heard:  # A handoff returns the whole conversation, of which little is news.
            state = {"messages": config["configurable"]["__pregel_read"]("messages")}
        return Job(call["name"], traits, config, state, invoke, supplied, call)

    def _joined(self, outputs: list[Any]) -> Any:
        """As the ToolNode would have, had it been given the calls together."""
        if all(isinstance(output, dict) for output in outputs):
            return {self._key: [message for output in outputs for message in output[self._key]]}
        parts = [part for output in outputs for part in (output if isinstance(output, list) else [output])]
        sends = [part for part in parts if _sends_to_parent(part)]
        joined = [Command(graph=Command.PARENT, goto=[send for part in sends for send in part.goto])] if sends else []
        return [part for part in parts if not _sends_to_parent(part)] + joined


@task
async def tool_call(record: Callable[[], Awaitable[Record]]) -> Record:
    """In a task of its own, a call has its own interrupts. In one node they would be told apart only by their order."""
    return await record()


def _with_context(call: Any, state: Any) -> dict[str, Any]:
    return {"__type": "tool_call_with_context", "tool_call": call, "state": state}


def _sends_to_parent(part: Any) -> bool:
    is_to_parent = isinstance(part, Command) and part.graph == Command.PARENT
    return is_to_parent and isinstance(part.goto, list) and not any(isinstance(to, str) for to in part.goto)


def _as_update(data: Any) -> Any:
    if not (data is None or isinstance(data, dict)):
        raise TypeError(f"the result of a node is its update to the state, which is an object or null, not {data!r}")
    return data


def _stop(config: RunnableConfig, prompt: str) -> None:
    """LangGraph would pass one of its own breakpoints when it went on after a crash."""
    steps, id = current.get(), digest([config["configurable"]["checkpoint_ns"], prompt])
    if id not in steps.saver.progress.passed:
        steps.asking[id] = _requests.for_breakpoint(prompt)
        raise GraphInterrupt([Interrupt(prompt, id)])
