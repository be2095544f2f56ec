"""Events, a line each, and tracebacks, for people."""

import re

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
# Frames in a row, each with its source lines, in whichever copy of the package the worker ran.
_OUR_FRAMES = re.compile(r'(?:^  File "[^"\n]*[/\\]noeta_pg[/\\][^"\n]*", line .*\n(?:    .*\n)*)+', re.MULTILINE)


def their_frames(traceback: str) -> str:
    """Fold away noeta-pg's own frames, unless the traceback has no others."""
    folded = _OUR_FRAMES.sub("  [noeta-pg's own frames: `show --json` has them]\n", traceback)
    return folded if '\n  File "' in folded else traceback


def print_event(event: LogEvent) -> None:
    gist = of_event(event.type, event.data)
    name = f"{brief(event.type, 60):<13}", _STYLES.get(event.type, "cyan")
    line = Text.assemble((f"{event.at.astimezone():%H:%M:%S} {event.seq:>3} ", "dim"), name, " ", gist)
    line.rstrip()
    out.print(line)
