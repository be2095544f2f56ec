"""`noeta-pg replay`."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from noeta_pg._names import trimmed
from noeta_pg.cli._apps import load_app
from noeta_pg.cli._arguments import SECONDS
from noeta_pg.cli._database import _HELP, dsn_option
from noeta_pg.cli.worker import log_to_stderr
from noeta_pg.testing._replay._check import TIMEOUT_SECONDS, Check, printable
from noeta_pg.testing._replay._files import saved_logs, saving
from noeta_pg.testing._replay._live import live_logs
from noeta_pg.testing._replay._logs import Log, Selection

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("app")
@click.option("--kind", "kinds", multiple=True, help="Only tasks of this kind. Repeatable.")
@click.option("--queue", "queues", multiple=True, help="Only tasks on this queue. Repeatable.")
@click.option("--task", "task_ids", multiple=True, help="Only this task, even if it has ended. Repeatable.")
@click.option("--ended", is_flag=True, help="Ended tasks too.")
@click.option("--all-kinds", is_flag=True, help="Fail for a task of a kind that APP lacks.")
@click.option("--allow-empty", is_flag=True, help="Pass even if there is no task to replay.")
@click.option("--save", type=_FILE, help="Also write the logs to this file.")
@click.option("--from", "source", type=_FILE, help="Read the logs from a saved file, with no database.")
@click.option("--timeout", type=SECONDS, default=TIMEOUT_SECONDS, metavar="SECONDS", help="For one task's replay.")
@click.option("--dsn", help=_HELP)
def replay(
    app: str,
    kinds: tuple[str, ...],
    queues: tuple[str, ...],
    task_ids: tuple[str, ...],
    ended: bool,
    all_kinds: bool,
    allow_empty: bool,
    save: Path | None,
    source: Path | None,
    timeout: float,
    dsn: str | None,
) -> None:
    """List the live tasks that APP's code would stop.

    It runs no step, and writes nothing to the database. It exits with 1 if a task would stop or could not be checked,
    or if there was none to replay.
    """
    if source and dsn:
        raise click.UsageError("--from reads a file, and --dsn a database: give only one")
    if save and save.exists() and not save.is_file():
        raise click.BadParameter(f"{save} is not a regular file", param_hint="'--save'")
    selection = Selection(_names(kinds), _names(queues), _names(task_ids))
    listing = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # The app may print.
        check = Check(load_app(app), timeout, owns_all=bool(all_kinds or kinds or task_ids or source))
        log_to_stderr(logging.WARNING)
        logs: Iterable[Log]
        if source:
            logs = filter(selection.has, saved_logs(source))
        else:
            logs = live_logs(_database(dsn=dsn), selection, ended, check.workflows)
        logs = _requiring(logs, task_ids)
        for finding in check.findings(saving(logs, save) if save else logs):
            click.echo(str(finding), listing)
    click.echo(check.summary(), err=True)
    if check.faults or not (check.replayed or allow_empty):
        sys.exit(1)


@dsn_option
def _database(dsn: str) -> str:
    """Not on the command itself, where it would start an embedded server even for --from."""
    return dsn


def _names(given: Iterable[str]) -> frozenset[str]:
    """A name may have padding by mistake, or be in use with it."""
    return frozenset(name for each in given for name in (each, trimmed(each)))


def _requiring(logs: Iterable[Log], task_ids: Iterable[str]) -> Iterator[Log]:
    missing = {trimmed(each) for each in task_ids}
    for log in logs:
        missing.discard(trimmed(log.task_id))
        yield log
    if missing:
        raise click.ClickException(f"No such task among those selected: {printable(', '.join(sorted(missing)))}")
