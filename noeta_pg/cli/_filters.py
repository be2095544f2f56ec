"""The options that choose tasks."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from noeta_pg._moments import HOW_TO_WRITE, past_moment
from noeta_pg.cli._arguments import LABEL
from noeta_pg.cli._terminal import err

_OUTCOMES = ["completed", "failed", "cancelled"]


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
        raise click.BadParameter(f"{typed!r} is not a clear time. {HOW_TO_WRITE}") from None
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
