"""`noeta-pg chat`. What needs the `agent` extra is imported late, so that `--help` works without it."""

import asyncio
import contextlib
import importlib.util
import shlex
import sys

import click

from noeta_pg._app import App
from noeta_pg._attachment import Attachment
from noeta_pg.cli._apps import load_app
from noeta_pg.cli._attaching import attach_option
from noeta_pg.cli._database import dsn_option, tenant_option
from noeta_pg.cli._padding import as_meant
from noeta_pg.cli._terminal import brief, err, plain
from noeta_pg.client import Client, Task
from noeta_pg.errors import NoSuchTask


def _needs_extra(ctx: click.Context, param: click.Parameter, target: str) -> str:
    if not all(map(importlib.util.find_spec, ("prompt_toolkit", "pydantic_ai"))):
        raise click.ClickException("chat needs an extra: install noeta-pg[agent]")
    return target


@click.command()
@click.argument("target", metavar="APP", callback=_needs_extra)
@click.argument("agent", required=False)
@click.option("--id", "task_id", help="The task's id. If it exists, the conversation goes on where it was left.")
@click.option("--worker/--no-worker", default=True, help="Run a worker here, or leave the task to others.")
@attach_option
@tenant_option
@dsn_option
def chat(
    dsn: str,
    tenant: str | None,
    target: str,
    agent: str | None,
    task_id: str | None,
    worker: bool,
    attachments: tuple[Attachment, ...],
) -> None:
    """Talk to an agent, and answer its approvals and questions.

    APP is a file or a module, and AGENT can be left out if it has only one. Esc or Ctrl-C stops a turn, and Ctrl-D
    leaves the conversation in the database, for `chat --id`. `/attach PATH` adds a file to the next message. From a
    pipe, each line is a message, and the replies go to standard output.
    """
    from noeta_pg.cli._conversation import converse

    app = load_app(target)
    at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    with Client(dsn, tenant=tenant) as client:
        task_id = as_meant(client, {"task_id": task_id})["task_id"]
        task = _attached(client, app, agent, task_id)
    err.print(f"Task {brief(task.task_id, 512)}", style="dim")
    status, ended = asyncio.run(converse(app if worker else None, dsn, task, at_terminal, attachments))
    if not ended:
        again = ["noeta-pg", "chat", target, "--id", task.task_id, *([] if worker else ["--no-worker"])]
        with contextlib.suppress(OSError):  # The terminal may be gone.
            err.print(f"To go on: {plain(shlex.join(again))}")
    raise SystemExit(status)


def _attached(client: Client, app: App, kind: str | None, task_id: str | None) -> Task:
    """Return the task of this id, or a new one, provided that it is one of the app's agents."""
    from noeta_pg.agent import Agent

    agents = [name for name, handler in app.handlers.items() if isinstance(handler, Agent)]
    if task_id is not None:
        with contextlib.suppress(NoSuchTask):
            found = client.task(task_id).kind
            if kind not in (None, found):
                raise click.UsageError(f"Task {task_id!r} is of kind {found!r}, not {kind!r}.")
            kind = found
    subagents = {needed.kind for name in agents for needed in app.handlers[name].needs}
    if kind is None and len(main := set(agents) - subagents) == 1:
        [kind] = main
    if kind is None or kind not in agents:
        problem = "Say which agent to talk to" if kind is None else f"The app has no agent {kind!r}"
        none = "The app has no agents. For a workflow, use `noeta-pg run`."
        raise click.UsageError(f"{problem}. It has: {', '.join(agents)}." if agents else none)
    return client.task(client.start(kind, None, task_id))
