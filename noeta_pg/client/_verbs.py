"""The plans that write: one for each of the kernel's functions for applications."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from noeta_pg._attachment import Attachment
from noeta_pg._json import Json, stored
from noeta_pg._names import padding_in
from noeta_pg._types import Shape, TaskId
from noeta_pg.client._arguments import (
    HasKind,
    as_data,
    count,
    entry,
    flag,
    input_for,
    jsonb,
    kind_of,
    payload,
    start_options,
    task_entry,
    text,
)
from noeta_pg.client._attachments import attaching
from noeta_pg.client._plan import Plan, Query
from noeta_pg.client._records import Answer, Delivery, TranscriptEntry
from noeta_pg.errors import InvalidArgument


def start(
    kind: str | HasKind,
    input: Json = None,
    task_id: str | None = None,
    queue: str = "default",
    options: Mapping[str, Any] | None = None,
    *,
    history: Iterable[Mapping[str, Any] | TranscriptEntry] | None = None,
) -> Plan[str]:
    """Create a task, unless one has this id, and return its id.

    Options: `start_at`, `unattended`, `labels`, `priority`, `concurrency` (`key`, `limit`, `hold`), `tenant`,
    `context`, `unique_key`, `timeout` (seconds or a timedelta).

    `history` is a conversation that an agent goes on from: dicts with a `role` and a `text`, or a transcript's entries.
    """
    if history is not None and isinstance(options, Mapping | None):
        options = {**(options or {}), "history": history}
    _warn_of_padding(kind_of(kind), task_id, queue)
    shape = getattr(kind, "_result_shape", None)
    started: str = yield from _value(
        "noeta.start(%s, %s::jsonb, %s, %s, %s::jsonb)",
        kind_of(kind),
        payload("the input", input_for(kind, input)),
        text("task_id", task_id),
        text("queue", queue),
        jsonb("the options", start_options(options)),
    )
    return started if shape is None else TaskId(started, shape)


def start_many(tasks: Iterable[Mapping[str, Any]]) -> Plan[list[str]]:
    """Start many tasks, all or none, each given as a dict of `start`'s arguments. Return their ids, in order."""
    batch: list[dict[str, Any]] = []
    shapes: dict[int, Shape] = {}
    for task in tasks:
        batch.append(task_entry(task))
        if type(kind := task.get("kind")) is not str and (shape := getattr(kind, "_result_shape", None)):
            shapes[len(batch) - 1] = shape
    names = (name for task in batch for key in ("kind", "task_id", "queue") if isinstance(name := task.get(key), str))
    _warn_of_padding(*dict.fromkeys(names))
    rows = yield Query("select noeta.start_many(%s::jsonb) as task_id", [_tasks_as_jsonb(batch)], prepare=True)
    started = [row["task_id"] for row in rows]
    for place, shape in shapes.items():
        started[place] = TaskId(started[place], shape)
    return started


def _tasks_as_jsonb(batch: list[dict[str, Any]]) -> str | None:
    try:
        return jsonb("the tasks", batch)
    except InvalidArgument:
        pass
    return jsonb("the tasks", [{**task, "input": as_data("the tasks", task.get("input"))} for task in batch])


def say(
    task_id: str,
    message: str,
    timing: str = "next_turn",
    dedupe_key: str | None = None,
    wake: bool = True,
    missing_ok: bool = False,
    *,
    attachments: Iterable[Attachment | Mapping[str, Json]] | None = None,
) -> Plan[int | None]:
    """Send a task a message, and return its inbox seq, which names its turn.

    `timing` is "next_turn" or "now". Each of `attachments` is an Attachment, or the reference to one that the task has.
    """
    said = text("task_id", task_id), text("message", message)
    how = text("timing", timing), *_how(dedupe_key, wake, missing_ok)
    references, files = attaching(task_id, () if attachments is None else attachments)
    if not files:
        return _value("noeta.say(%s, %s, %s, %s, %s::boolean, %s::boolean)", *said, *how)
    # One statement, so that no file is kept for a message that was refused.
    call = f"select noeta.say(%s, %s, {references}, %s::text, %s::text, %s::boolean, %s::boolean) as value"
    return value_of(Query(call, [*said, *files, *how]))


def signal(
    task_id: str,
    name: str,
    data: Json = None,
    dedupe_key: str | None = None,
    wake: bool = True,
    missing_ok: bool = False,
) -> Plan[int | None]:
    """Send a task a named signal, and return its inbox seq."""
    return _value(
        "noeta.signal(%s, %s, %s::jsonb, %s, %s::boolean, %s::boolean)",
        text("task_id", task_id),
        text("name", name),
        payload("the data", data),
        *_how(dedupe_key, wake, missing_ok),
    )


def answer(
    task_id: str,
    request_id: str,
    decision: str | None = None,
    always: bool = False,
    data: Json = None,
    on_behalf_of: str | None = None,
) -> Plan[Answer]:
    """Answer an approval with `decision`, "allow" or "deny", or a question with `data`. The first answer wins.

    `on_behalf_of` is logged with it, to say for whom your application answered.
    """
    item = {
        "type": "Answer",
        "request_id": text("request_id", request_id),
        "decision": text("decision", decision),
        "always": bool(flag("always", always)),
        "data": stored(data, "the data"),  # So that the winner sees what a loser would.
        "on_behalf_of": text("on_behalf_of", on_behalf_of),
    }
    [sent] = yield from deliver_many([{"task_id": task_id, "item": item}])
    assert sent.seq is not None
    if sent.repeated:
        item = yield from _value(
            "(select item from noeta.inbox where task_id = %s and seq = %s)", sent.task_id, sent.seq
        )
    winner: dict[str, Any] = item
    return Answer(
        not sent.repeated, sent.seq, winner["decision"], winner["always"], winner["data"], winner.get("on_behalf_of")
    )


def cancel(
    task_id: str,
    reason: str | None = None,
    turn_only: bool = False,
    dedupe_key: str | None = None,
    *,
    on_behalf_of: str | None = None,
) -> Plan[int | None]:
    """Cancel a task and its descendants, and return the inbox seq, or None if it has ended."""
    return _value(
        "noeta.cancel(%s, %s, %s::boolean, %s, %s)",
        text("task_id", task_id),
        text("reason", reason),
        flag("turn_only", turn_only),
        text("dedupe_key", dedupe_key),
        text("on_behalf_of", on_behalf_of),
    )


def stop_turn(task_id: str, turn: int | None = None, *, on_behalf_of: str | None = None) -> Plan[int | None]:
    """Stop an agent's turn: the one that `say` named, or else whichever is open.

    Return the inbox seq, or None if that turn or the task has ended.
    """
    return _value(
        "noeta.stop_turn(%s, %s::bigint, %s)",
        text("task_id", task_id),
        None if turn is None else count("turn", turn),
        text("on_behalf_of", on_behalf_of),
    )


def resume(
    task_id: str,
    action: str = "retry",
    data: Json = None,
    dedupe_key: str | None = None,
    *,
    activity: str | None = None,
    after_seq: int | None = None,
    on_behalf_of: str | None = None,
) -> Plan[int]:
    """Wake a stopped task: "retry" runs what was interrupted again, and "result" takes `data` as its result.

    If the task has several steps `in_doubt`, `activity` is the name or id of the one to settle. `after_seq` is the
    task's `seq` as you saw it: if it has stopped again since, this raises LogMoved.
    """
    return _value(
        "noeta.resume(%s, %s, %s::jsonb, %s, %s, %s::bigint, %s)",
        text("task_id", task_id),
        text("action", action),
        payload("the data", data),
        text("dedupe_key", dedupe_key),
        text("activity", activity),
        None if after_seq is None else count("after_seq", after_seq),
        text("on_behalf_of", on_behalf_of),
    )


def label(task_id: str, labels: Mapping[str, Json]) -> Plan[dict[str, Json]]:
    """Merge labels into those of a task, alive or ended. Return them all."""
    if not isinstance(labels, Mapping):
        raise InvalidArgument(f"labels must be a dict, not {type(labels).__name__}")
    return _value("noeta.label(%s, %s::jsonb)", text("task_id", task_id), payload("the labels", dict(labels)))


def deliver(
    task_id: str, item: Json, dedupe_key: str | None = None, wake: bool = True, missing_ok: bool = False
) -> Plan[int | None]:
    """Put an item into a task's inbox, and return its seq. With `missing_ok`, an ended or unknown task gives None."""
    return _value(
        "noeta.deliver(%s, %s::jsonb, %s, %s::boolean, %s::boolean)",
        text("task_id", task_id),
        jsonb("the item", item),
        *_how(dedupe_key, wake, missing_ok),
    )


def deliver_many(deliveries: Iterable[Mapping[str, Any]]) -> Plan[list[Delivery]]:
    """Make many deliveries, all or none, each given as a dict of `deliver`'s arguments."""
    batch = jsonb("the deliveries", [entry("deliveries", delivery) for delivery in deliveries])
    rows = yield Query("select task_id, seq, repeated from noeta.deliver_many(%s::jsonb)", [batch], prepare=True)
    return [Delivery(*row.values()) for row in rows]


def _warn_of_padding(*names: object) -> None:
    """Such a name is valid, so it is kept. But most likely no worker or sender goes by it."""
    if padding := next(filter(None, map(padding_in, names)), None):
        logging.getLogger("noeta_pg.client").warning("a task is started under a name as given, though %s", padding)


def _how(dedupe_key: str | None, wake: bool, missing_ok: bool) -> tuple[str | None, bool | None, bool | None]:
    return text("dedupe_key", dedupe_key), flag("wake", wake), flag("missing_ok", missing_ok)


def _value(expression: str, *arguments: object) -> Plan[Any]:
    return value_of(Query(f"select {expression} as value", arguments, prepare=expression.startswith("noeta.")))


def value_of(query: Query) -> Plan[Any]:
    [row] = yield query
    return row["value"]
