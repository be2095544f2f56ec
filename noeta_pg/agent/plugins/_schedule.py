"""Lets the model come back later: once, or on a cron schedule."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import Field, StringConstraints

from noeta_pg import Event
from noeta_pg.agent import Plugin, PluginContext, Tool, ToolContext, tool

Jobs = dict[str, dict[str, Any]]
Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_WAKEUP = "schedule/wakeup"
_CRON = "schedule/cron/"

_MACROS = {
    "@hourly": "0 * * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(["@daily", "@midnight"], "0 0 * * *"),
    **dict.fromkeys(["@yearly", "@annually"], "0 0 1 1 *"),
}
_NAMES = """january february march april may june july august september october november december
sunday monday tuesday wednesday thursday friday saturday"""
_SHORT = {name[:length]: name[:3] for name in _NAMES.split() for length in range(4, len(name) + 1)}


class Schedule(Plugin):
    """The tools ScheduleWakeup, CronCreate, CronList and CronDelete. `timezone` is the default for cron jobs."""

    def __init__(self, *, timezone: str = "UTC", max_jobs: int = 50) -> None:
        self._timezone = _zone(timezone).key
        self._max_jobs = max_jobs
        named: dict[str, Callable[..., Any]] = {
            "ScheduleWakeup": self._wake_up,
            "CronCreate": self._create,
            "CronList": self._list,
            "CronDelete": self._delete,
        }
        self._tools = [tool(function, name=name, retry_safe=True) for name, function in named.items()]

    def initial(self) -> Jobs:
        return {}

    def fold(self, state: Jobs, event: Event) -> Jobs:
        if event.type == "schedule/created":
            state[event.data["id"]] = event.data
        elif event.type == "schedule/deleted":
            del state[event.data["id"]]
        return state

    async def tools(self, ctx: PluginContext) -> Sequence[Tool]:
        return () if ctx.one_shot else self._tools  # It would end before any timer could fire.

    async def on_event(self, ctx: PluginContext, event: Event) -> None:
        if event.type == "TaskRewound":  # A job may have fired in the part that was forgotten.
            for key, job in ctx.state.items():
                if _CRON + key not in ctx.timers:
                    _go_on(ctx, job, ctx.now())
        name = event.data["name"] if event.type == "TimerFired" else None
        if name and name.startswith(_CRON) and (fired := ctx.state.get(name.removeprefix(_CRON))):
            # From now, not from when it was due: however many runs were missed, it fires once.
            _go_on(ctx, fired, max(ctx.now(), datetime.fromisoformat(event.data["fire_at"])))

    async def _wake_up(self, ctx: ToolContext, delay_seconds: Annotated[float, Field(gt=0)], prompt: Prompt) -> str:
        """Have a prompt sent to you after a delay, or once you are idle after that. It replaces an earlier wake-up."""
        ctx.set_timer(_WAKEUP, delay_seconds, prompt)
        return f"It is {ctx.now():%Y-%m-%d %H:%M:%S} UTC. You will be woken in {delay_seconds:g} seconds."

    async def _create(
        self, ctx: ToolContext, cron: str, prompt: Prompt, timezone: str | None = None, recurring: bool = True
    ) -> dict[str, Any]:
        """Have a prompt sent to you on a schedule. A run that falls due while you are busy comes when you are idle.

        Args:
            cron: Five fields: minute, hour, day of month, month, day of week.
            prompt: The message that you will get.
            timezone: An IANA name, such as Europe/Paris.
            recurring: False to run only at the first time that matches.
        """
        if len(ctx.state) >= self._max_jobs:
            raise ValueError(f"there are {self._max_jobs} jobs already, which is the limit")
        zone = _zone(timezone or self._timezone)
        at = next_run(cron, zone.key, ctx.now())
        if at is None:
            raise ValueError(f"{cron!r} never matches")
        job_id = ctx.call_id.replace("call", "cron")
        job = {"id": job_id, "cron": cron, "timezone": zone.key, "prompt": prompt, "recurring": recurring}
        ctx.record("schedule/created", job)
        ctx.set_timer(_CRON + job_id, at, prompt)
        return {"id": job_id, "timezone": zone.key, "next_run": at.astimezone(zone)}

    async def _list(self, ctx: ToolContext) -> list[dict[str, Any]]:
        """List your cron jobs."""
        due = {name: datetime.fromisoformat(timer["at"]) for name, timer in ctx.timers.items()}
        return [
            {**job, "next_run": due[_CRON + key].astimezone(ZoneInfo(job["timezone"])) if _CRON + key in due else None}
            for key, job in ctx.state.items()
        ]

    async def _delete(self, ctx: ToolContext, id: str) -> str:
        """Delete one of your cron jobs."""
        if id not in ctx.state:
            raise ValueError(f"there is no job {id!r}; the jobs are: {', '.join(ctx.state) or 'none'}")
        ctx.record("schedule/deleted", {"id": id})
        ctx.clear_timer(_CRON + id)
        return "Deleted."


def _go_on(ctx: PluginContext, job: dict[str, Any], after: datetime) -> None:
    """Set the next run of a job that has fired, or delete it if it has none."""
    if job["recurring"] and (at := next_run(job["cron"], job["timezone"], after)):
        ctx.set_timer(_CRON + job["id"], at, job["prompt"])
    else:
        ctx.record("schedule/deleted", {"id": job["id"]})


def next_run(cron: str, timezone: str, after: datetime) -> datetime | None:
    """The rule of `noeta.next_run`, worked out here so that no hook depends on a free connection."""
    written = _for_cronsim(cron)
    if len(written.split()) != 5:  # With six, cronsim would read the first as seconds.
        raise ValueError(f"a cron expression has five fields, and {cron!r} does not")
    try:
        runs = CronSim(written, after.astimezone(ZoneInfo(timezone)))
    except CronSimError as error:
        raise ValueError(f"{cron!r} is no cron expression: {error}") from None
    # In the hour that clocks repeat, a later local time can be an earlier moment.
    return next((moment for run in runs if (moment := run.astimezone(UTC)) > after), None)


def _for_cronsim(cron: str) -> str:
    cron = re.sub(r"[\s\u200b\ufeff]+", " ", cron.lower()).strip(" \"'`\u2018\u2019\u201c\u201d").replace("?", "*")
    cron = re.sub(" ?([,-]) ?", r"\1", re.sub(r"[\u2010-\u2014\u2212]", "-", cron))
    cron = re.sub("[a-z]+", lambda word: _SHORT.get(word[0], word[0]), _MACROS.get(cron, cron))
    # In the last field, a range may end on Sunday.
    return re.sub(r"\b([1-6]|mon|tue|wed|thu|fri|sat)-(?:0|sun)\b(?=\S*$)", r"\1-7", cron)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name.strip())
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is no IANA time zone, such as America/New_York") from None
