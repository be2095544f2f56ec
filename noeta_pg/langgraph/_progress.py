"""How far a turn has come: its checkpoints, and what must be remembered along with them."""

import asyncio
import contextlib
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS
from langgraph.graph.state import CompiledStateGraph

from noeta_pg.langgraph._saver import Line, Saver
from noeta_pg.turns import Turn

ROOT: Line = (None, "")
_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id")

#: True in a step's work. A graph that is called there has no steps of its own to commit its checkpoints.
in_step = ContextVar("noeta_pg.langgraph.in_step", default=False)


@dataclass
class Progress:
    began: int = 0
    attempt: int = 0
    #: The graph ran to its end, and left no call without a result.
    is_settled: bool = True
    #: How many of the marks the root's checkpoint accounts for.
    heard: int = 0
    #: The root's superstep when it was last given an input or an answer. Its recursion limit counts from there.
    started_at: int | None = None
    #: The interrupts that the graph has stopped at, and the values that it goes on with, by their ids.
    asking: dict[str, Any] = field(default_factory=dict)
    resume: dict[str, Any] = field(default_factory=dict)
    #: The breakpoints that people have let it pass, and the calls that they have denied.
    passed: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    #: The arguments that people have replaced, by the calls' ids. A call leaves this and `denied` with its result.
    edited: dict[str, Any] = field(default_factory=dict)
    #: The nodes that have called a graph, and are about to log its reply. A rewind to that reply finds them here.
    replying: list[str] = field(default_factory=list)
    #: How often the graph has refused an answer, and why if it has just done so.
    refusals: int = 0
    complaint: str | None = None
    #: Digests of the entries that earlier turns left, and which of them this attempt withholds from the model.
    leftovers: dict[str, str] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)
    #: The messages as they were before that. They come back if it does not help.
    undo: Any = None


class TurnSaver(Saver):
    """Keeps only the checkpoints that a run could go on from. The log has the rest, for a rewind."""

    def __init__(self, turn: Turn, serde: SerializerProtocol | None) -> None:
        super().__init__(turn.memory, turn.task_id, serde, turn.redact)
        self.progress = Progress(**turn.memory.get("progress", {}))
        #: One for each entry since the last answered turn that the graph has been given or has made.
        self.marks: list[str] = turn.memory.get("marks", [])
        #: The steps with a timeout that are not at work. It may expire while they wait for a retry or another worker.
        self.idle: set[str] = set()
        self._turn = turn
        self._held: list[tuple[Any, ...]] = []
        self._loop = asyncio.get_running_loop()

    def flush(self) -> None:
        super().flush()
        self.codec.pool.save(self.progress.undo)
        self._turn.memory["progress"] = vars(self.progress)
        self._turn.memory["marks"] = self.marks

    def put(self, config: RunnableConfig, *arguments: Any, **options: Any) -> RunnableConfig:
        # The rest would be stored as metadata, which nothing reads here, and it may have keys and tokens.
        where = config["configurable"]
        config = {"configurable": {key: where[key] for key in _PLACE if key in where}}
        with self.lock:
            saved, line = super().put(config, *arguments, **options), self.line_of(config)
            if line == ROOT:
                self.progress.heard = len(self.marks)
                for each in list(self.lines):  # A namespace with a task's id in it is never used again.
                    self.keep(each, None if ":" in each[1] else self.latest(each))
            else:
                self.keep(line, self.latest(line), self._as_of_root(line))
        self._commit_soon()
        return saved

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if self.idle and any(channel == ERROR for channel, _ in writes):
            return  # It would send the next run to the node's error handler. A real error is in its step's record.
        # After a crash the same answers are given again. A task that had used its own would take it for its next.
        self._held.append((config, [write for write in writes if write[0] in (INTERRUPT, RESUME)], task_id, task_path))
        if others := [write for write in writes if write[0] not in (INTERRUPT, RESUME)]:
            super().put_writes(config, others, task_id, task_path)
            self._commit_soon()

    async def aput(self, *arguments: Any, **options: Any) -> RunnableConfig:
        saved = self.put(*arguments, **options)
        if in_step.get():
            await self._commit()
        return saved

    def end_round(self) -> None:
        """The graph has stopped, and the answers that it was given are spent."""
        while self._held:
            config, writes, *task = self._held.pop(0)
            if writes and config["configurable"]["checkpoint_id"] in self.lines.get(self.line_of(config), ()):
                super().put_writes(config, writes, *task)
        self.progress.resume, self.progress.started_at = {}, None

    def steps_taken(self) -> int:
        """Return how many supersteps this round has had in earlier runs."""
        row = self.latest(ROOT)
        step: int = self._load(row["metadata"])["step"] if row else -2  # As LangGraph counts.
        if self.progress.started_at is None:
            self.progress.started_at = step
        return step - self.progress.started_at

    def abandon(self, namespace: str | None = None) -> None:
        """Take all subgraphs, or those inside one node, back to where they were at the root's checkpoint."""
        for line in list(self.lines):
            if namespace is None or _is_inside(line, namespace):
                self.keep(line, self._as_of_root(line))

    def has_begun(self, config: RunnableConfig) -> bool:
        """Whether a graph inside this node has a checkpoint from this run of the node."""
        namespace, outer = self.line_of(config)[1], config["configurable"]["checkpoint_map"].values()
        with self.lock:
            since = max((rows[id]["n"] for rows in self.lines.values() for id in outer if id in rows), default=0)
            inner = (rows.values() for line, rows in self.lines.items() if _is_inside(line, namespace))
            return any(row["n"] > since for rows in inner for row in rows)

    def check_nodes(self, graph: CompiledStateGraph[Any, Any, Any, Any], namespace: str = "") -> None:
        """LangGraph would skip a node that a deploy has renamed or removed, and take the run for finished."""
        with self.lock:
            if not (row := self.latest((None, namespace)) or self.latest((None, _lasting(namespace)))):
                return
            finished = self._writes.get((row["line"], row["id"]), {}).values()
            due = [*row["values"].items(), *(slot for task in finished for slot in task["slots"].values())]
        lost = []
        for channel, data in due:
            if channel == TASKS:
                sends = sent if isinstance(sent := self._load(data), list) else [sent]
                lost += [f"the node {send.node!r}" for send in sends if send.node not in graph.nodes]
            elif channel.startswith("branch:to:") and channel not in graph.channels:
                lost.append(f"the node {channel.removeprefix('branch:to:')!r}")
            elif channel.startswith("join:") and channel not in graph.channels and self._load(data):
                lost.append(f"the edge {channel!r}")
        if lost:
            raise RuntimeError(f"this run was to go on with {lost[0]}, which the graph no longer has")

    def _as_of_root(self, line: Line) -> dict[str, Any] | None:
        root = self.latest(ROOT)
        return next((row for row in reversed(self.lines[line].values()) if root and row["n"] <= root["n"]), None)

    def _commit_soon(self) -> None:
        """This cannot wait for the commit: its caller may be a thread that the loop is waiting for."""
        if in_step.get():
            with contextlib.suppress(RuntimeError):  # A thread has outlived the worker.
                asyncio.run_coroutine_threadsafe(self._commit(), self._loop)

    async def _commit(self) -> None:
        self.flush()
        await self._turn.commit()


def _is_inside(line: Line, namespace: str) -> bool:
    return f"{line[1]}|".startswith((f"{namespace}|", f"{_lasting(namespace)}|"))


def _lasting(namespace: str) -> str:
    """A subgraph that was compiled with `checkpointer=True` leaves the tasks' ids out of its namespace."""
    return "|".join(part.partition(":")[0] for part in namespace.split("|"))
