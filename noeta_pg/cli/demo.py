"""`noeta-pg demo`: a task waits, outlives its worker, and finishes on another."""

import os
import random
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import psycopg
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from noeta_pg import schema
from noeta_pg._dsn import resolve
from noeta_pg._files import EXAMPLES
from noeta_pg.cli._database import checked
from noeta_pg.cli._terminal import out, plain
from noeta_pg.client import Client, LogEvent, Request
from noeta_pg.embedded._server import Server
from noeta_pg.errors import NoetaError

_EXAMPLE = EXAMPLES / "duplicates.py"
_PATIENCE_SECONDS = 60
_TIDY_SECONDS = 5

# Files with the same seed have the same bytes. Only reading them tells which: names mislead, and the sizes are equal.
_SEEDS = {
    "photos/beach.jpg": 1,
    "photos/harbour.jpg": 2,
    "photos/summit.jpg": 3,
    "downloads/IMG_0412.jpg": 1,
    "downloads/invoice.pdf": 4,
    "downloads/invoice (1).pdf": 4,
    "old laptop/photos/harbour.jpg": 2,
    "old laptop/photos/summit.jpg": 5,
}


@click.command()
# Not dsn_option, which would start the embedded server without saying whether it was running already.
@click.option("--dsn", help="The database. By default NOETA_DSN, libpq's PG* variables, or the embedded Postgres.")
@click.option("--yes", "-y", is_flag=True, help="Approve without asking.")
def demo(dsn: str | None, yes: bool) -> None:
    """Watch a task wait, outlive its worker and finish on another.

    It looks for duplicates among sample files in a temporary folder, and touches no other file or task.
    """
    with ExitStack() as stack:
        stack.enter_context(_one_interruption())
        out.print("A task waits for you, outlives its worker, and finishes on another.", style="bold")
        found = _database(stack, checked(click.get_current_context(), None, resolve(dsn)))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="noeta-demo-"))).resolve()
        stage = _Stage(stack.enter_context(Client(found)), found, scratch)
        stack.callback(stage.clear)
        _play(stage, yes)

    out.print()
    out.print(plain(f"The workflow:  {_EXAMPLE}"), style="dim")
    # After `make demo` the command is in .venv, and not on PATH.
    program = sys.argv[0] if sys.argv[0].endswith("noeta-pg") and not shutil.which("noeta-pg") else "noeta-pg"
    out.print(plain(f"Its whole log: {program} show {stage.task_id}{' --dsn …' if dsn else ''}"), style="dim")


def _play(stage: "_Stage", yes: bool) -> None:
    _heading(1, "A worker starts on a folder of files, with a child task for each part of it")
    _write_samples(stage.folder)
    _say(f"{len(_SEEDS)} sample files are in {stage.folder}")
    first = stage.start_worker()
    stage.client.start("quarantine_duplicates", str(stage.folder), stage.task_id, queue=stage.task_id)
    request = stage.follow_to_request()

    _heading(2, "The task waits for approval, and no worker holds it")
    stage.show_tasks()

    _heading(3, "The worker is killed")
    first.kill()
    _say(f"kill -9 {first.pid}: it died of {signal.Signals(-first.wait()).name}, and no worker is left.", "red")
    stage.show_state()

    _heading(4, "The answer goes to Postgres")
    allowed = _ask(request, yes)
    answer = stage.client.answer(request.task_id, request.request_id, "allow" if allowed else "deny")
    if not answer.won:
        _say(f"An answer from elsewhere came first, and stands: {answer.decision}.", "yellow")
    stage.show_state()

    _heading(5, "A new worker carries on from the log, and repeats no step")
    second = stage.start_worker()
    stage.follow(stage.has_ended)
    result: Any = stage.client.result(stage.task_id)

    out.print()
    moved = f"{result['moved']} of {result['duplicates']} duplicates moved to quarantine"
    out.print(f"Done: {moved}. Begun by pid {first.pid}, finished by pid {second.pid}.", style="bold green")
    _show_files(stage.folder)


class _Stage:
    """The demo's task and workers. They have a queue to themselves, so that they meet nobody else's."""

    def __init__(self, client: Client, dsn: str, scratch: Path) -> None:
        self.client = client
        self.task_id = f"demo-{secrets.token_hex(4)}"
        self.folder = scratch / "files"
        self._dsn = dsn
        self._output = scratch / "workers.log"
        self._workers: list[subprocess.Popen[bytes]] = []
        self._shown = 0

    def start_worker(self) -> subprocess.Popen[bytes]:
        worker = self._spawn()
        _say(f"Worker {len(self._workers)} is pid {worker.pid}.")
        return worker

    def follow(self, done: Callable[[], object]) -> None:
        """Print the log as it grows, until `done`."""
        for _ in self._polls(_PATIENCE_SECONDS):
            finished = done()  # Asked first, so that the events which led to it are printed.
            for event in self.client.events(self.task_id, self._shown):
                self._shown = event.seq
                _show_event(event)
            if finished:
                return

    def follow_to_request(self) -> Request:
        self.follow(lambda: self.client.requests(self.task_id) or self.has_ended())
        if requests := self.client.requests(self.task_id):
            return requests[0]
        self.client.result(self.task_id, timeout=0)  # Raises whatever went wrong.
        raise NoetaError(f"task {self.task_id} ended without asking for approval")

    def has_ended(self) -> bool:
        return self.client.task(self.task_id).status == "ended"

    def show_tasks(self) -> None:
        table = Table("task", "status", "holder", box=None, pad_edge=False, header_style="dim")
        root = self.client.task(self.task_id)
        table.add_row(root.kind, root.status, plain(root.holder or "nobody"), style="yellow")
        children: list[Any] = self.client.tasks(parent_id=self.task_id)
        for child in sorted(children, key=lambda child: child.input):
            table.add_row(f"  {child.kind} {child.input[1]}/", child.status, plain(child.holder or "nobody"))
        out.print(Padding.indent(table, 3), soft_wrap=False)

    def show_state(self) -> None:
        task = self.client.task(self.task_id)
        _say(f"Task {task.task_id} is {task.status}, held by {task.holder or 'nobody'}.")

    def clear(self) -> None:
        """Leave no process, and no task that waits on files which are about to be deleted."""
        try:
            with suppress(NoetaError, psycopg.Error):
                if self.client.cancel(self.task_id, "the demo was interrupted") is not None:
                    # Only a worker can end a task. Ctrl-C has stopped the others, and a second must not reach this one.
                    self._spawn(own_session=True)
                    for _ in self._polls(_TIDY_SECONDS):
                        if all(task.status == "ended" for task in self.client.tasks(tree=self.task_id)):
                            break
        finally:
            for worker in self._workers:
                worker.kill()
                worker.wait()

    def _spawn(self, own_session: bool = False) -> subprocess.Popen[bytes]:
        with self._output.open("ab") as output:
            self._workers.append(
                subprocess.Popen(
                    # -P: the current folder may hold modules of any name.
                    [sys.executable, "-P", "-m", "noeta_pg", "worker", _EXAMPLE, "--queue", self.task_id],
                    env={**os.environ, "NOETA_DSN": self._dsn},  # As an argument, `ps` would show its password.
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=own_session,
                )
            )
        return self._workers[-1]

    def _polls(self, seconds: float) -> Iterator[None]:
        """Yield at short intervals. Raise when the newest worker has died, or the time is up."""
        deadline = time.monotonic() + seconds
        while (alive := self._workers[-1].poll() is None) and time.monotonic() < deadline:
            yield
            time.sleep(0.03)
        problem = f"has not finished after {seconds} s" if alive else "stopped unexpectedly"
        raise NoetaError(f"The demo's worker {problem}. Its output:\n{self._output.read_text(errors='replace')}")


@contextmanager
def _one_interruption() -> Iterator[None]:
    """Tidy up after a closed terminal or a `kill` as after Ctrl-C, and let no second signal cut that short."""

    def interrupt(*_: object) -> None:
        for number in before:
            signal.signal(number, lambda *_: None)  # Not SIG_IGN, which child processes would inherit.
        raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: handler for number in numbers if (handler := signal.getsignal(number)) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _database(stack: ExitStack, dsn: str | None) -> str:
    """Return the DSN to use. The embedded server is left running only if it was found running."""
    if dsn is not None:
        with psycopg.connect(dsn) as conn:
            schema.check(conn)
        return dsn

    server = Server(".noeta")
    out.print(plain(f"No database was given, so this uses the embedded Postgres in {server.folder}"), style="dim")
    if not server.running:
        stack.callback(server.stop)
    server.start()
    schema.install(server.dsn)
    return server.dsn


def _write_samples(folder: Path) -> None:
    for name, seed in _SEEDS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(random.Random(seed).randbytes(200_000))


def _ask(request: Request, yes: bool) -> bool:
    detail: Any = request.detail
    if yes:
        _say(f"{detail['prompt']} yes (--yes)", "yellow")
        return True
    _say("Take as long as you like: a waiting task is only rows in a database.", "dim")
    try:
        return click.confirm(click.style(f"   {plain(detail['prompt'])}", fg="yellow"), default=True)
    except click.Abort as abort:
        if isinstance(abort.__context__, EOFError):
            out.print()
            raise NoetaError("The input ended before an answer. To run unattended, use --yes.") from None
        raise KeyboardInterrupt from None


def _heading(number: int, title: str) -> None:
    out.print()
    out.print(Text.assemble((f"{number}. ", "bold cyan"), (title, "bold")))


def _say(text: str, style: str = "") -> None:
    out.print(f"   {plain(text)}", style=style)


def _show_event(event: LogEvent) -> None:
    data: Any = event.data
    match event.type:
        case "TaskCreated":
            detail = data["kind"]
        case "StepStarted" | "StepFinished" | "ChildSpawned":
            detail = data["name"]
        case "Waiting":
            detail = f"on {data['on']}"
        case "TaskWoken":
            detail = ""
        case "TaskEnded":
            detail = data["outcome"]
        case _:
            return
    colour = {"Waiting": "yellow", "TaskEnded": "green"}.get(event.type, "cyan")
    at = f"   {event.at.astimezone():%H:%M:%S}  "
    out.print(Text.assemble((at, "dim"), (f"{event.type:<14}", colour), plain(detail)))


def _show_files(folder: Path) -> None:
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    for name in sorted(names, key=lambda name: name.startswith(".")):
        _say(name, "yellow" if name.startswith(".") else "")
