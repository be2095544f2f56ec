"""The plans that set, steer and read schedules."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from noeta_pg._json import Json
from noeta_pg.client._arguments import HasKind, flag, input_for, jsonb, kind_of, payload, start_options, text
from noeta_pg.client._plan import Plan, Query
from noeta_pg.client._verbs import value_of


@dataclass(frozen=True, slots=True)
class Schedule:
    """A row of `noeta.schedules`."""

    name: str
    tenant: str | None
    kind: str
    cron: str
    timezone: str
    input: Json
    queue: str
    options: dict[str, Json]
    paused: bool
    next_run_at: datetime | None
    last_run_at: datetime | None
    last_task_id: str | None
    last_status: str | None
    error: str | None
    changed_by: Json


_ALL = f"select {', '.join(each.name for each in fields(Schedule))} from noeta.schedules order by tenant, name"


def declaration(
    name: str, kind: str | HasKind, cron: str, timezone: str, input: Any, queue: str, options: Mapping[str, Any] | None
) -> Query:
    arguments = (
        text("name", name),
        kind_of(kind),
        text("cron", cron),
        text("timezone", timezone),
        payload("the input", input_for(kind, input)),
        text("queue", queue),
        jsonb("the options", start_options(options)),
    )
    return Query("select noeta.schedule(%s, %s, %s, %s, %s::jsonb, %s, %s::jsonb) as value", arguments)


def schedule(
    name: str,
    kind: str | HasKind,
    cron: str,
    timezone: str = "UTC",
    input: Any = None,
    queue: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Plan[datetime | None]:
    """Create or replace a schedule, and return the time of its next run, or None if it is paused.

    Options: those of `start`, `overlap`, `catch_up` and `paused`.
    """
    return value_of(declaration(name, kind, cron, timezone, input, queue, options))


def unschedule(name: str, *, tenant: str | None = None) -> Plan[bool]:
    """Delete a schedule, and return whether there was one. Runs that have started go on."""
    return value_of(Query("select noeta.unschedule(%s, %s) as value", (text("name", name), text("tenant", tenant))))


def pause_schedule(
    name: str, paused: bool = True, *, tenant: str | None = None, on_behalf_of: str | None = None
) -> Plan[datetime | None]:
    """Pause a schedule or, with `paused=False`, resume it. Return the time of its next run."""
    arguments = text("name", name), flag("paused", paused), text("tenant", tenant), text("on_behalf_of", on_behalf_of)
    return value_of(Query("select noeta.pause_schedule(%s, %s, %s, %s) as value", arguments))


def run_schedule(name: str, *, tenant: str | None = None, on_behalf_of: str | None = None) -> Plan[str]:
    """Start a run now, and return its id; or that of the last run, if this one may not overlap it."""
    arguments = text("name", name), text("tenant", tenant), text("on_behalf_of", on_behalf_of)
    return value_of(Query("select noeta.run_schedule(%s, %s, %s) as value", arguments))


def schedules() -> Plan[list[Schedule]]:
    """List the schedules, by tenant and name."""
    rows = yield Query(_ALL, ())
    return [Schedule(**row) for row in rows]
