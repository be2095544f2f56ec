"""`noeta-pg run`."""

import asyncio
import contextlib
import logging
import shlex
import signal
from typing import Any

import click
import psycopg

from noeta_pg._app import App
from noeta_pg.cli._apps import load_app
from noeta_pg.cli._arguments import VALUE
from noeta_pg.cli._asking import LOOK_SECONDS, answer_hint, put_while_open, resume_hint
from noeta_pg.cli._database import dsn_option, tenant_option
from noeta_pg.cli._keyboard import Keyboard
from noeta_pg.cli._log import log_printer, their_frames
from noeta_pg.cli._padding import as_meant
from noeta_pg.cli._terminal import brief, err, json_option, out, plain, whole
from noeta_pg.cli.worker import log_to_stderr
from noeta_pg.client import AsyncClient, Client, Task
from noeta_pg.errors import NoSuchTask, TaskFailed
from noeta_pg.worker import Worker


@click.command()
@click.argument("target", metavar="APP")
@click.argument("kind", required=False)
@click.argument("input", type=VALUE, required=False)
@click.option("--id", "task_id", help="The task's id. If it exists, it is picked up where it was left.")
@json_option
@tenant_option
@dsn_option
def run(
    dsn: str, tenant: str | None, target: str, kind: str | None, input: Any, task_id: str | None, as_json: bool
) -> None:
    """Run one task here: show its log, and ask its approvals and questions.

    APP is a file or a module, and KIND can be left out if it has only one. INPUT is JSON or plain text. Ctrl-C leaves
    the task in the database, for `run --id` or any worker. The exit status is 1 if it fails or is cancelled.
    """
    app = load_app(target)
    log_to_stderr(logging.ERROR)
    with Client(dsn, tenant=tenant) as client:
        task_id = as_meant(client, {"task_id": task_id})["task_id"]
        task = started(client, app, kind, input, task_id)
        err.print(f"Task {brief(task.task_id, 512)}", style="dim")
        asyncio.run(_run(app, dsn, task, as_json))
        task = client.task(task.task_id)

    if task.status != "ended":
        again = plain(shlex.join(["noeta-pg", "run", target, "--id", task.task_id]))
        err.print(f"The task is {task.status}. To pick it up: {again}")
        raise SystemExit(130)
    if task.outcome != "completed":
        if isinstance(task.error, dict) and task.error.get("traceback") and not as_json:
            err.print(their_frames(whole(task.error["traceback"])).rstrip(), style="dim")
        raise TaskFailed(task.task_id, task.outcome or "", task.error)
    if task.result is not None and not as_json:
        out.print(whole(task.result))


def started(client: Client, app: App, kind: str | None, input: Any, task_id: str | None) -> Task:
    """Return the task of this id, or a new one, provided that the app can run it."""
    if task_id is not None and kind is None:
        with contextlib.suppress(NoSuchTask):
            kind = client.task(task_id).kind
    if kind is None and len(app.handlers) == 1:
        [kind] = app.handlers
    if kind is None or kind not in app.handlers:
        problem = "Say which kind to run" if kind is None else f"The app has no kind {kind!r}"
        raise click.UsageError(f"{problem}. It has: {', '.join(app.handlers) or 'none'}.")
    return client.task(client.start(kind, input, task_id))


async def _run(app: App, dsn: str, task: Task, as_json: bool) -> None:
    worker = Worker(app, dsn, queue=task.queue)
    interrupted = asyncio.Event()

    def interrupt() -> None:
        interrupted.set()
        worker.stop()

    async def show_log() -> None:
        print_event = log_printer(as_json)
        async for event in client.watch(task.task_id):
            print_event(event)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
    async with worker, AsyncClient(dsn) as client:
        parts = [asyncio.create_task(p) for p in (show_log(), _attend(client, task.task_id), interrupted.wait())]
        done, pending = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        for part in pending:
            part.cancel()
        await asyncio.wait(parts)
        done.pop().result()


async def _attend(client: AsyncClient, task_id: str) -> None:
    """Ask whatever the task and its descendants want to know, for as long as there is someone to ask."""
    keyboard = Keyboard()
    told: set[str] = set()
    at_keyboard = True
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        with contextlib.suppress(psycopg.OperationalError):  # The worker and the log ride out a restart; so does this.
            requests = await client.requests(tree=task_id)
            hints = [resume_hint(stopped) for stopped in await client.tasks(tree=task_id, stopped=True)]
            if requests and at_keyboard:
                try:
                    await asyncio.sleep(0.05)  # Let the log catch up, so that no line lands in the prompt.
                    await put_while_open(requests[0], client, keyboard.read)
                except EOFError:
                    at_keyboard = False
            else:
                hints += map(answer_hint, requests)
            for hint in hints:
                if hint not in told:
                    told.add(hint)
                    err.print(plain(hint), style="yellow")
