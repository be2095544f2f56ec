"""The commands that send tasks back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import click
import psycopg

from noeta_pg.cli._arguments import for_option, task_argument
from noeta_pg.cli._database import client_option, dsn_option, tenant_option
from noeta_pg.cli._filters import filter_options
from noeta_pg.cli._padding import as_meant
from noeta_pg.cli._terminal import brief, err, json_option, print_json
from noeta_pg.client import BatchResult, Client
from noeta_pg.client._connections import options

_tasks_argument = click.argument("task_ids", metavar="[TASK]...", nargs=-1)
_dry_option = click.option("--dry-run", is_flag=True, help="Show what would be done or refused, and change nothing.")


@click.command()
@_tasks_argument
@click.option("--from-step", metavar="STEP", help="Go on from the step of this name or number, not the failed one.")
@filter_options
@for_option
@_dry_option
@json_option
@tenant_option
@dsn_option
def retry(
    dsn: str,
    tenant: str | None,
    task_ids: Sequence[str],
    from_step: str | None,
    on_behalf_of: str | None,
    dry_run: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Make failed or cancelled tasks go on, under the same ids, or run a conversation's last turn again.

    Name the tasks, or give filters, which choose among the root tasks that failed unless --status says otherwise. The
    exit status is 1 if any is refused.
    """
    _require_choice(task_ids, filters)
    with _client(dsn, tenant, dry_run) as client:
        results = client.retry_many(
            _ids(client, task_ids), from_step, on_behalf_of=on_behalf_of, **as_meant(client, filters)
        )
    _report(results, "retried", dry_run, as_json)


@click.command()
@task_argument
@click.option("--before-seq", type=click.IntRange(min=2), metavar="SEQ", required=True, help="The first to forget.")
@for_option
@json_option
@client_option
def rewind(client: Client, task_id: str, before_seq: int, on_behalf_of: str | None, as_json: bool) -> None:
    """Make a conversation forget a message or a reply, and all after it. What its tools did stays done.

    SEQ is the number of a MessageAdded or ModelReplied, as `show` and `tail` print it.
    """
    seq = client.rewind(task_id, before_seq, on_behalf_of=on_behalf_of)
    if as_json:
        print_json({"seq": seq})
    else:
        click.echo("Rewound. Go on with `say`, or with `retry` for another reply.")


@click.command()
@_tasks_argument
@click.option("--before-step", metavar="STEP", help="Copy the past before the step of this name or number.")
@click.option("--before-seq", type=click.IntRange(min=2), metavar="SEQ", help="Copy one task's log before this event.")
@click.option("--id", "new_task_id", help="With --before-seq, the fork's id. Without it, the id is random.")
@filter_options
@for_option
@_dry_option
@json_option
@tenant_option
@dsn_option
def fork(
    dsn: str,
    tenant: str | None,
    task_ids: Sequence[str],
    before_step: str | None,
    before_seq: int | None,
    new_task_id: str | None,
    on_behalf_of: str | None,
    dry_run: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Start new tasks that have the past of others, up to a point, and print their ids.

    The tasks are chosen as for `retry`. The exit status is 1 if any is refused.
    """
    _require_choice(task_ids, filters)
    if (before_step is None) == (before_seq is None):
        raise click.UsageError("Give either --before-step or --before-seq.")
    if before_seq is None and new_task_id is not None:
        raise click.UsageError("--id goes with --before-seq.")
    if before_seq is not None and len(task_ids) != 1:
        raise click.UsageError("--before-seq takes one TASK. For several, use --before-step.")
    with _client(dsn, tenant, dry_run) as client:
        ids = _ids(client, task_ids)
        if before_step is not None:
            chosen = as_meant(client, filters)
            results = client.fork_many(ids, before_step=before_step, on_behalf_of=on_behalf_of, **chosen)
        else:
            assert ids
            assert before_seq
            new_task_id = as_meant(client, {"task_id": new_task_id})["task_id"]
            forked = client.fork(ids[0], before_seq, new_task_id, on_behalf_of=on_behalf_of)
            results = [BatchResult(ids[0], forked, None, None)]
    _report(results, "forked", dry_run, as_json)


def _require_choice(task_ids: Sequence[str], filters: dict[str, Any]) -> None:
    if bool(task_ids) == any(value is not None for value in filters.values()):
        raise click.UsageError("Give either TASK or filters, such as --status failed --since 02:00.")


def _ids(client: Client, task_ids: Sequence[str]) -> list[str] | None:
    return [as_meant(client, {"task_id": task_id})["task_id"] for task_id in task_ids] or None


@contextmanager
def _client(dsn: str, tenant: str | None, dry_run: bool) -> Iterator[Client]:
    """Only the kernel knows what it would refuse, so a dry run is a real one that is rolled back."""
    if dry_run:
        with psycopg.connect(dsn, **options(dsn)) as conn, conn.transaction(force_rollback=True):
            yield Client(conn, tenant=tenant)
    else:
        with Client(dsn, tenant=tenant) as client:
            yield client


def _report(results: list[BatchResult], verb: str, dry_run: bool, as_json: bool) -> None:
    if dry_run:
        results = [replace(result, new_task_id=None) for result in results]
    done = [result for result in results if result.error is None]
    if as_json:
        print_json(results)
    else:
        for result in done:
            click.echo(brief(result.new_task_id or result.task_id, 512))
    for result in results:
        if result.error is not None:
            err.print(f"Refused: {brief(result.error, 2000)}", style="red")
    would = "would be " if dry_run else ""
    summary = f"{len(done):,} {would}{verb}, {len(results) - len(done):,} {would}refused."
    err.print(summary if results else "No task matches.", style="dim")
    if len(done) < len(results):
        raise SystemExit(1)
