"""The commands that look at tasks."""

import contextlib
import dataclasses
from typing import Any

import click
from rich.text import Text

from noeta_pg._gists import describe_error, describe_wait
from noeta_pg.cli._arguments import task_argument
from noeta_pg.cli._asking import describe_request
from noeta_pg.cli._database import client_option
from noeta_pg.cli._filters import filter_options
from noeta_pg.cli._log import log_printer, their_frames
from noeta_pg.cli._terminal import ago, brief, err, json_option, out, print_json, print_table, whole
from noeta_pg.client import Client, Request, Task

_STYLES = {"running": "cyan", "waiting": "yellow", "completed": "green", "failed": "red", "stopped": "bold red"}
_LAST_EVENTS = 20


@click.command()
@filter_options
@click.option("--limit", type=click.IntRange(min=1), default=50, help="How many to list.")
@json_option
@client_option
def tasks(client: Client, limit: int, as_json: bool, **filters: Any) -> None:
    """List tasks, newest first."""
    found = client.tasks(**filters, limit=limit)
    if as_json:
        print_json(found)
    elif not found:
        err.print("No tasks.")
    else:
        rows = [(brief(t.task_id, 512), _kind(t), _state(t), ago(t.created_at), _gist(t)) for t in found]
        print_table(["TASK", "KIND", "STATUS", "STARTED", ""], rows)
        if len(found) == limit:
            err.print(f"These are the newest {limit}. --limit shows more.", style="dim")


@click.command()
@filter_options
@click.option("--limit", type=click.IntRange(min=1), default=50, help="How many to list.")
@click.option("--after", metavar="CURSOR", help="Go on from where an earlier page ended.")
@json_option
@client_option
def find(client: Client, limit: int, after: str | None, as_json: bool, **filters: Any) -> None:
    """List tasks a page at a time, the most recently active first."""
    page = client.find(**filters, after=after, limit=limit)
    if as_json:
        print_json(dataclasses.asdict(page))
    elif not page.tasks:
        err.print("No tasks.")
    else:
        rows = [
            (brief(t.task_id, 512), _kind(t), _state(t), ago(t.active_at or t.created_at), _gist(t)) for t in page.tasks
        ]
        print_table(["TASK", "KIND", "STATUS", "ACTIVE", ""], rows)
        if page.next:
            err.print(f"For more, add --after {page.next}", style="dim", soft_wrap=True)


@click.command()
@task_argument
@json_option
@client_option
def show(client: Client, task_id: str, as_json: bool) -> None:
    """Show a task, the requests under it and the end of its log."""
    task = client.task(task_id)
    asked = client.requests(tree=task_id)
    if as_json:
        print_json({**dataclasses.asdict(task), "requests": asked})
        return

    facts = {
        "task": task.task_id,
        "kind": task.kind,
        "queue": task.queue,
        "tenant": task.tenant,
        "parent": task.parent_id,
        "labels": task.labels or None,
        "started": f"{task.created_at.astimezone():%Y-%m-%d %H:%M:%S %Z} ({ago(task.created_at)})",
        "unique key": task.unique_key,
        "times out": task.timeout_at
        and f"{task.timeout_at.astimezone():%Y-%m-%d %H:%M:%S %Z} ({ago(task.timeout_at)})",
        "holder": task.holder,
        "waits for": _awaited(task),
        "notice": task.notice,
        "published": task.published or None,
        "input": task.input,
        "result": task.result,
        "error": _error(task.error),
    }
    rows: list[tuple[str, str | Text]] = [(key, whole(value)) for key, value in facts.items() if value is not None]
    rows.insert(1, ("status", _state(task)))
    print_table(["", ""], rows)
    if asked:
        out.print()
        _print_requests(asked)
    out.print()
    print_event = log_printer()
    for event in client.events(task_id, max(task.seq - _LAST_EVENTS, 0)):
        print_event(event)


@click.command()
@click.argument("tree", metavar="[TASK]", required=False)
@json_option
@client_option
def requests(client: Client, tree: str | None, as_json: bool) -> None:
    """List the open approvals and questions: all, or those of TASK and its descendants."""
    if tree is not None:
        client.task(tree)  # A mistyped id must not read as "nothing to answer".
    found = client.requests(tree=tree)
    if as_json:
        print_json(found)
    elif found:
        _print_requests(found)
    else:
        err.print("No open requests.")


@click.command()
@task_argument
@click.option("--after", type=click.IntRange(min=0), default=0, metavar="SEQ", help="Begin after this event.")
@click.option("--follow/--no-follow", default=True, help="Go on until the task ends.")
@json_option
@client_option
def tail(client: Client, task_id: str, after: int, follow: bool, as_json: bool) -> None:
    """Print a task's log as it grows. With --json, one event a line."""
    with contextlib.suppress(KeyboardInterrupt):
        if follow and not as_json and (task := client.task(task_id)).status == "ready":
            err.print(f"Waiting for {whole(_awaited(task))}.", style="dim")
        print_event = log_printer(as_json)
        for event in client.watch(task_id, after) if follow else client.events(task_id, after):
            print_event(event)


def _awaited(task: Task) -> str | None:
    if task.status == "ready":
        return f"a worker that has the kind {task.kind!r}, on the queue {task.queue!r}"
    if task.stopped:
        return "a worker whose code fits" if task.stopped == "code_changed" else "`noeta-pg resume`, or `cancel`"
    return describe_wait(task.wait) if task.wait else None


def _error(error: Any) -> Any:
    traceback = error.get("traceback") if isinstance(error, dict) else None
    return their_frames(whole(traceback)).rstrip() if traceback else error


def _print_requests(found: list[Request]) -> None:
    rows = [(brief(r.task_id, 512), brief(r.request_id, 512), r.kind, describe_request(r)) for r in found]
    print_table(["TASK", "REQUEST", "KIND", "ASKS"], rows, whole_columns=2)


def _kind(task: Task) -> str:
    title = task.labels.get("title")
    return brief(f"{task.kind}: {title}" if isinstance(title, str) and title else task.kind, 80)


def _state(task: Task) -> Text:
    state = "stopped" if task.stopped else task.outcome or task.status
    return Text(state, _STYLES.get(state, ""))


def _gist(task: Task) -> str:
    if task.status == "waiting":
        return brief(task.stopped or f"for {describe_wait(task.wait)}", 60)
    if task.status == "ended":
        return brief(describe_error(task.error) if task.error else "" if task.result is None else task.result, 60)
    return brief(task.holder or "", 60)
