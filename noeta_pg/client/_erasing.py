"""The plans that delete tasks. Each goes on, a batch a statement, until nothing is left."""

from collections.abc import Mapping
from datetime import timedelta

from noeta_pg._json import Json
from noeta_pg.client import _filters
from noeta_pg.client._arguments import HasKind, flag, jsonb, seconds, text
from noeta_pg.client._plan import Plan, Query
from noeta_pg.errors import InvalidArgument

_PURGE = "select deleted, done from noeta.purge(%s)"
# Someone else may have finished the purge, and the id may be in use again. A root that is being purged has no log.
_PURGE_MORE = f"{_PURGE} where exists (select from noeta.tasks where task_id = %s and seq = 0)"
# The age counts from the first call, or under load it would chase the tasks that end meanwhile for ever.
_PRUNE = "select noeta.prune(%s::interval + (noeta._now() - %s), 1000, %s::jsonb, %s) as deleted"
_LONGEST = timedelta(days=365_000)


def purge(task_id: str) -> Plan[int]:
    """Delete a root task and its descendants for good, alive or not, and return how many tasks that was."""
    given = text("task_id", task_id)
    rows = yield Query(_PURGE, [given])
    deleted: int = rows[0]["deleted"]
    while rows and not rows[0]["done"]:
        rows = yield Query(_PURGE_MORE, [given, given])
        deleted += sum(row["deleted"] for row in rows)
    return deleted


def purge_many(*, tenant: str | None = None, labels: Mapping[str, Json] | None = None) -> Plan[int]:
    """Purge every tree whose root has this tenant, these labels, or both. Return how many tasks that was."""
    given = _filters.checked({"tenant": tenant, "labels": labels})
    if labels is not None:
        given.setdefault("labels", {})  # The kernel refuses it. To leave it out would purge the whole tenant.
    call = Query("select deleted, done from noeta.purge_many(%s::jsonb)", [jsonb("the filters", given)])
    deleted, done = 0, False
    while not done:
        [row] = yield call
        deleted, done = deleted + row["deleted"], row["done"]
    return deleted


def prune(
    older_than: float | timedelta,
    *,
    kind: str | HasKind | None = None,
    queue: str | None = None,
    tenant: str | None = None,
    labels: Mapping[str, Json] | None = None,
    outcome: str | None = None,
    idle: bool = False,
) -> Plan[int]:
    """Delete the trees that ended at least this long ago, and whose roots match. Return how many tasks that was.

    With `idle`, also delete live conversations in which nothing has happened for that long.
    """
    age = seconds("older_than", older_than)
    if isinstance(age, bool) or not 0 <= age <= _LONGEST.total_seconds():
        raise InvalidArgument(f"older_than must be from 0 to 1000 years, not {older_than!r}")
    filters = _filters.as_json({"kind": kind, "queue": queue, "tenant": tenant, "labels": labels, "outcome": outcome})
    [began] = yield Query("select noeta._now() as at", [])
    call = Query(_PRUNE, [timedelta(seconds=age), began["at"], filters, flag("idle", idle)])
    total = 0
    while deleted := (yield call)[0]["deleted"]:
        total += deleted
    return total
