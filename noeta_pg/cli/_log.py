"""Events, a line each, for people."""

from rich.text import Text

from noeta_pg._gists import of_event
from noeta_pg.cli._terminal import brief, out
from noeta_pg.client import LogEvent

_STYLES = {
    "Waiting": "yellow",
    "core/notice": "magenta",
    **dict.fromkeys(["StepAttemptAbandoned", "Refused"], "red"),
    **dict.fromkeys(["TaskEnded", "TaskRetried", "TaskRewound", "TaskForked", "TaskRestarted"], "bold"),
}


def print_event(event: LogEvent) -> None:
    gist = of_event(event.type, event.data)
    name = f"{brief(event.type, 60):<13}", _STYLES.get(event.type, "cyan")
    line = Text.assemble((f"{event.at.astimezone():%H:%M:%S} {event.seq:>3} ", "dim"), name, " ", gist)
    line.rstrip()
    out.print(line)
