"""Events, a line each, and tracebacks, for people."""

import functools
import re
from collections.abc import Callable

from rich.text import Text

from noeta_pg._gists import Narrator
from noeta_pg.cli._terminal import brief, out, print_json
from noeta_pg.client import LogEvent

_STYLES = {
    "Waiting": "yellow",
    "core/notice": "magenta",
    **dict.fromkeys(["StepAttemptAbandoned", "Refused"], "red"),
    **dict.fromkeys(["TaskEnded", "TaskRetried", "TaskRewound", "TaskForked", "TaskRestarted"], "bold"),
}
# Frames in a row, each with its source lines, in whichever copy of the package the worker ran. An exception
# group's have a margin.
_OUR_FRAMES = re.compile(r'(?:^([ |]+)File "[^"\n]*[/\\]noeta_pg[/\\][^"\n]*", line .*\n(?:\1  .*\n)*)+', re.MULTILINE)


def their_frames(traceback: str) -> str:
    """Fold away noeta-pg's own frames, unless the traceback has no others."""
    folded = _OUR_FRAMES.sub(r"\1[noeta-pg's own frames: `show --json` has them]\n", traceback)
    return folded if ' File "' in folded else traceback


def log_printer(as_json: bool = False) -> Callable[[LogEvent], None]:
    """Return a function that prints the events of one log."""
    return print_json if as_json else functools.partial(_print_event, Narrator())


def _print_event(narrator: Narrator, event: LogEvent) -> None:
    gist = narrator.describe(event.type, event.data)
    name = f"{brief(event.type, 60):<13}", _STYLES.get(event.type, "cyan")
    line = Text.assemble((f"{event.at.astimezone():%H:%M:%S} {event.seq:>3} ", "dim"), name, " ", gist)
    line.rstrip()
    out.print(line)
