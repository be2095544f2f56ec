"""A checkpointer over a turn's memory, and so over the task's log."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator, MutableMapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from noeta_pg.langgraph._codec import Codec
from noeta_pg.langgraph._pool import Pool, digest

Row = dict[str, Any]
#: A thread and a namespace. The task's own thread is None, so that a fork finds it under its new id.
Line = tuple[str | None, str]

_PREFIX = "row "


class Saver(BaseCheckpointSaver[int]):
    """It has a row for each checkpoint, and one for each task's writes. They reach the memory at `flush`."""

    def __init__(
        self,
        memory: MutableMapping[str, Any],
        thread: str,
        serde: SerializerProtocol | None = None,
        scrub: Callable[[str], str] = str,
    ) -> None:
        super().__init__(serde=serde)
        # LangGraph may use a shallow copy of this, and in threads. So no attribute is ever assigned again.
        self.codec = Codec(Pool(memory), scrub)
        self.lock = threading.RLock()
        #: The checkpoints by their ids, oldest first.
        self.lines: dict[Line, dict[str, Row]] = {}
        self._writes: dict[tuple[Line, str], dict[str, Row]] = {}
        self._changed: dict[str, Row | None] = {}
        self._memory, self._thread = memory, thread
        for row in sorted((memory[key] for key in memory if key.startswith(_PREFIX)), key=lambda row: row.get("n", 0)):
            self._index(row)

    def flush(self) -> None:
        with self.lock:
            for key, row in self._changed.items():
                if row:
                    self.codec.pool.save(row)
                    self._memory[key] = row
                else:
                    self._memory.pop(key, None)
            self._changed.clear()

    def sweep(self) -> None:
        """Forget the values that no checkpoint has. Steps' records have others, so this is for the end of a turn."""
        with self.lock:
            self.flush()
            self.codec.pool.sweep(
                row for rows in (*self.lines.values(), *self._writes.values()) for row in rows.values()
            )

    def line_of(self, config: RunnableConfig) -> Line:
        return self._own(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")

    def latest(self, line: Line) -> Row | None:
        return next(reversed(self.lines.get(line, {}).values()), None)

    def keep(self, line: Line, *rows: Row | None) -> None:
        """Drop a line's checkpoints, but for these and the ancestors that their delta channels are rebuilt from."""
        with self.lock:
            checkpoints, needed = self.lines.get(line, {}), set()
            for row in rows:
                unseeded = set(row["deltas"] if row else ())
                while row:
                    needed.add(row["id"])
                    unseeded -= row["values"].keys()
                    row = checkpoints.get(row["parent"]) if unseeded else None
            for id in [id for id in checkpoints if id not in needed]:
                for dropped in [checkpoints.pop(id), *self._writes.pop((line, id), {}).values()]:
                    self._changed[_key(dropped)] = None
            if not checkpoints:
                self.lines.pop(line, None)

    # LangGraph's interface

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self.lock:
            line, id = self.line_of(config), get_checkpoint_id(config)
            row = self.lines.get(line, {}).get(id) if id else self.latest(line)
            return self._revive(row) if row else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        where = config["configurable"] if config else {}
        with self.lock:
            found = [
                self._revive(row)
                for (thread, namespace), rows in self.lines.items()
                if not config or (thread == self.line_of(config)[0] and where.get("checkpoint_ns") in (None, namespace))
                for id, row in rows.items()
                if where.get("checkpoint_id") in (None, id)
                and not (before and id >= (get_checkpoint_id(before) or "~"))
            ]
        found = [each for each in found if all(each.metadata.get(k) == v for k, v in (filter or {}).items())]
        yield from sorted(found, key=lambda each: each.checkpoint["id"], reverse=True)[:limit]

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        with self.lock:
            line, parent = self.line_of(config), get_checkpoint_id(config)
            earlier = self.lines.get(line, {}).get(parent or "", {}).get("values", {})
            values = {
                name: earlier[name] if name in earlier and name not in new_versions else self._dump(value)
                for name, value in checkpoint["channel_values"].items()
            }
            row = {
                "line": line,
                "id": checkpoint["id"],
                "parent": parent,
                # Ids are in the order of clocks, and the next worker's may be behind.
                "n": 1 + max((each["n"] for each in map(self.latest, self.lines) if each), default=0),
                "values": values,
                "deltas": [*metadata.get("counters_since_delta_snapshot", ())],
                "rest": self._dump({**checkpoint, "channel_values": None}),
                "metadata": self._dump(get_checkpoint_metadata(config, metadata)),
            }
            self._add(row)
            return self._config(line, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        with self.lock:
            line, id = self.line_of(config), config["configurable"]["checkpoint_id"]
            slots = dict(self._writes.get((line, id), {}).get(task_id, {}).get("slots", {}))
            for place, (channel, value) in enumerate(writes):
                if channel in WRITES_IDX_MAP or str(place) not in slots:
                    slots[str(WRITES_IDX_MAP.get(channel, place))] = [channel, self._dump(value)]
            self._add({"line": line, "id": id, "task": task_id, "path": task_path, "slots": slots})

    def delete_thread(self, thread_id: str) -> None:
        self.prune([thread_id], strategy="delete")

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        with self.lock:
            for line in [line for line in self.lines if line[0] in map(self._own, thread_ids)]:
                self.keep(line, self.latest(line) if strategy == "keep_latest" else None)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for each in self.list(config, **options):
            yield each

    async def aput(self, *arguments: Any, **options: Any) -> RunnableConfig:
        return self.put(*arguments, **options)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        self.delete_thread(thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self.prune(thread_ids, strategy=strategy)

    # Rows

    def _add(self, row: Row) -> None:
        self._index(row)
        self._changed[_key(row)] = row

    def _index(self, row: Row) -> None:
        line = row["line"] = tuple(row["line"])
        if "task" in row:
            self._writes.setdefault((line, row["id"]), {})[row["task"]] = row
        else:
            self.lines.setdefault(line, {})[row["id"]] = row

    def _revive(self, row: Row) -> CheckpointTuple:
        line, checkpoint = row["line"], self._load(row["rest"])
        checkpoint["channel_values"] = {name: self._load(value) for name, value in row["values"].items()}
        writes = {
            writes_sort_key(each["path"], task, int(place)): (task, channel, self._load(value))
            for task, each in self._writes.get((line, row["id"]), {}).items()
            for place, (channel, value) in each["slots"].items()
        }
        parent = self._config(line, row["parent"]) if row["parent"] else None
        pending = [writes[key] for key in sorted(writes)]
        return CheckpointTuple(self._config(line, row["id"]), checkpoint, self._load(row["metadata"]), parent, pending)

    def _config(self, line: Line, id: str) -> RunnableConfig:
        thread = self._thread if line[0] is None else line[0]
        return {"configurable": {"thread_id": thread, "checkpoint_ns": line[1], "checkpoint_id": id}}

    def _own(self, thread: object) -> str | None:
        return None if str(thread) == self._thread else str(thread)

    def _dump(self, value: Any) -> Any:
        return self.codec.dump(self.serde, value)

    def _load(self, data: Any) -> Any:
        return self.codec.load(self.serde, data)


def _key(row: Row) -> str:
    return _PREFIX + digest([row["line"], row["id"], row.get("task")])
