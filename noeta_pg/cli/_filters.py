"""The options that choose tasks."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from typing import Any

import click

from noeta_pg.cli._arguments import LABEL
from noeta_pg.cli._terminal import err

_OUTCOMES = ["completed", "failed", "cancelled"]
_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 7 * 86400),
}
_AMOUNT = r"(\d+(?:\.\d+)?) ?([a-z]+),? ?"
_DAY_AND_TIME = re.compile(
    r"(?:(?P<day>today|yesterday|\d{4}[-/]\d\d?[-/]\d\d?)(?:,? |t|$))?"
    r"(?:(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?)? ?(?P<half>[ap]m)?)?"
    r" ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
)


def past_moment(typed: str, now: datetime) -> datetime:
    """Read an age, or a day and a time, which are local unless they name a zone. Raise ValueError for anything else."""
    text = " ".join(typed.removeprefix("\ufeff").lower().split())
    age = text.removesuffix(" ago")
    if re.fullmatch(f"(?:{_AMOUNT})+", age) and all(unit in _UNITS for _, unit in re.findall(_AMOUNT, age)):
        return now - timedelta(seconds=sum(float(n) * _UNITS[unit] for n, unit in re.findall(_AMOUNT, age)))

    found = _DAY_AND_TIME.fullmatch(text)
    if not found or not (found["day"] or found["hour"]):
        raise ValueError(typed)
    hour = int(found["hour"] or 0)
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(typed)
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    zone = found["zone"] and (time.fromisoformat(f"00{found['zone']}").tzinfo if found["zone"][0] in "+-" else UTC)
    day = now.astimezone(zone or None).date()
    if found["day"] not in (None, "today", "yesterday"):
        day = day.replace(*map(int, re.split("[-/]", found["day"])))
    wall = datetime.combine(day, time(hour, int(found["minute"] or 0)), zone or None)
    wall += timedelta(seconds=float(found["second"] or 0))
    if found["day"] == "yesterday" or (not found["day"] and wall.astimezone() > now):
        wall -= timedelta(days=1)
    return wall.astimezone()


def _moment(ctx: click.Context, param: click.Parameter, typed: str | None) -> datetime | None:
    if typed is None:
        return None
    try:
        moment = past_moment(typed, datetime.now(UTC))
        err.print(
            f"{(param.name or '').replace('_', ' ').capitalize()} {moment.astimezone():%Y-%m-%d %H:%M:%S %Z}",
            style="dim",
        )
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(
            f"{typed!r} is not a clear time. Write it as 02:00, 2am, 'yesterday 14:30', 90min, '2 days ago', "
            "2027-01-31 or '2027-01-31 02:00+01:00'"
        ) from None
    return moment


_OPTIONS = [
    click.option(
        "--status",
        type=click.Choice(["ready", "running", "waiting", "stopped", "ended", *_OUTCOMES], case_sensitive=False),
        help="Only tasks in this state.",
    ),
    click.option("--kind", help="Only tasks of this kind."),
    click.option("--queue", help="Only tasks in this queue."),
    click.option("--label", "labels", type=LABEL, multiple=True, help="Only tasks with this label. Repeatable."),
    click.option("--tree", metavar="TASK", help="Only this task and its descendants."),
    click.option("--step", metavar="NAME", help="Only tasks that failed in this step."),
    click.option(
        "--since",
        metavar="TIME",
        callback=_moment,
        help="Only tasks that ended since then or, if alive, started: 02:00, 2h, yesterday, 2027-01-31.",
    ),
    click.option("--active-since", metavar="TIME", callback=_moment, help="Only tasks last active then or later."),
    click.option("--active-before", metavar="TIME", callback=_moment, help="Only tasks last active before then."),
    click.option("--search", metavar="TEXT", help="Only tasks with this in their id, kind or labels."),
]


def filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the filters, and call it with them as the keywords of `Client.tasks`."""

    @functools.wraps(command)
    def with_filters(status: str | None, labels: list[tuple[str, str]], **arguments: Any) -> Any:
        if status == "stopped":
            arguments["stopped"] = True
        else:
            arguments["outcome" if status in _OUTCOMES else "status"] = status
        return command(labels=dict(labels) or None, **arguments)

    decorated: Callable[..., Any] = with_filters
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
