"""The plans that send tasks back: one, or all that match some filters."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from noeta_pg.client import _filters
from noeta_pg.client._arguments import count, jsonb, text
from noeta_pg.client._filters import Filters
from noeta_pg.client._plan import Plan, Query, noting_padding
from noeta_pg.client._records import BatchResult
from noeta_pg.client._verbs import value_of
from noeta_pg.errors import InvalidArgument

# The kernel takes 1,000, but holds the lock of each until the last is done.
_BATCH = 100
_RETRY = "select task_id, null::text as new_task_id, error_code, error from noeta.retry_many(%s::text[], %s, %s)"
_FORK = "select task_id, new_task_id, error_code, error from noeta.fork_many(%s::text[], %s, %s)"
# In the kernel's order of locking, since the caller's transaction may span the batches.
_MATCHING = """
select f.task_id from noeta.find(%s::jsonb, null, null, 'created_at') f
where %s or (select t.parent_id is null from noeta.tasks t where t.task_id = f.task_id) order by f.task_id collate "C"
"""


def retry(task_id: str, from_step: str | None = None, *, on_behalf_of: str | None = None) -> Plan[int]:
    """Make a failed or cancelled root task go on, from the step that failed or the one named.

    A live conversation runs its last turn again, if that failed, was stopped, or was cut by `rewind`. Return the seq of
    the `TaskRetried` event.
    """
    arguments = text("task_id", task_id), text("from_step", from_step), text("on_behalf_of", on_behalf_of)
    return value_of(Query("select noeta.retry(%s, %s, %s) as value", arguments))


def rewind(task_id: str, before_seq: int, *, on_behalf_of: str | None = None) -> Plan[int]:
    """Make a conversation forget a user's or the assistant's entry, and all after it. Effects stay done.

    Then `say` is an edit, and `retry` a regeneration. Return the seq of the `TaskRewound` event.
    """
    arguments = text("task_id", task_id), count("before_seq", before_seq), text("on_behalf_of", on_behalf_of)
    return value_of(Query("select noeta.rewind(%s, %s::bigint, %s) as value", arguments))


def fork(
    task_id: str, before_seq: int, new_task_id: str | None = None, *, on_behalf_of: str | None = None
) -> Plan[str]:
    """Start a root task whose past is this task's log before a seq, and return its id."""
    arguments = (
        text("task_id", task_id),
        count("before_seq", before_seq),
        text("new_task_id", new_task_id),
        text("on_behalf_of", on_behalf_of),
    )
    return value_of(Query("select noeta.fork(%s, %s::bigint, %s, %s) as value", arguments))


def retry_many(
    task_ids: Iterable[str] | None = None,
    from_step: str | None = None,
    *,
    on_behalf_of: str | None = None,
    **filters: Unpack[Filters],
) -> Plan[list[BatchResult]]:
    """Retry these tasks, or else the root tasks that match the filters of `tasks`: by default, those that failed.

    Each is retried once, and has a result. One that is refused holds no other back.
    """
    return _in_batches(_RETRY, task_ids, filters, text("from_step", from_step), text("on_behalf_of", on_behalf_of))


def fork_many(
    task_ids: Iterable[str] | None = None,
    *,
    before_step: str,
    on_behalf_of: str | None = None,
    **filters: Unpack[Filters],
) -> Plan[list[BatchResult]]:
    """Fork workflows just before a step. They are chosen as for `retry_many`."""
    if not text("before_step", before_step):
        raise InvalidArgument("before_step must be the name or number of a step")
    return _in_batches(_FORK, task_ids, filters, text("before_step", before_step), text("on_behalf_of", on_behalf_of))


def _in_batches(
    call: str, task_ids: Iterable[str] | None, filters: Mapping[str, Any], *arguments: object
) -> Plan[list[BatchResult]]:
    given = _filters.checked(filters)
    if (task_ids is None) != bool(given):
        raise InvalidArgument(
            "give task_ids or filters, not both" if given else 'give task_ids or a filter, such as outcome="failed"'
        )
    # All are chosen first, so that a task which fails again meanwhile, or a new fork, is not among them.
    chosen = (yield from _matching(given)) if task_ids is None else _distinct(task_ids)
    results = []
    for first in range(0, len(chosen), _BATCH):
        rows = yield Query(call, [chosen[first : first + _BATCH], *arguments])
        results += [BatchResult(**row | {"error": row["error"] and noting_padding(row["error"])}) for row in rows]
    return results


def _matching(given: dict[str, Any]) -> Plan[list[str]]:
    # Someone cancelled a cancelled task on purpose, so it goes back only when asked for.
    if given.keys().isdisjoint(("status", "outcome", "stopped")):
        given = {**given, "outcome": "failed"}
    rows = yield Query(_MATCHING, [jsonb("the filters", given), "parent_id" in given])
    return [row["task_id"] for row in rows]


def _distinct(task_ids: Iterable[str]) -> list[str]:
    if isinstance(task_ids, str | bytes | Mapping) or not isinstance(task_ids, Iterable):
        raise InvalidArgument(f"task_ids must be a list of ids, not {type(task_ids).__name__}")
    ids = [text("each of task_ids", task_id) for task_id in task_ids]
    if None in ids:
        raise InvalidArgument("each of task_ids must be a string, not None")
    return [task_id for task_id in dict.fromkeys(ids) if task_id is not None]
