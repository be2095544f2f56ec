"""The commands that start a task or deliver to one."""

import contextlib
from datetime import datetime
from typing import Any

import click

from noeta_pg._attachment import Attachment
from noeta_pg.cli._arguments import HISTORY, LABEL, MOMENT, SECONDS, VALUE, for_option, task_argument
from noeta_pg.cli._asking import decision_in, describe_answer
from noeta_pg.cli._attaching import attach_option
from noeta_pg.cli._database import client_option
from noeta_pg.cli._terminal import brief, err, json_option, print_json, whole
from noeta_pg.client import Client
from noeta_pg.errors import NoSuchTask

_dedupe_option = click.option("--dedupe-key", help="A second delivery with this key changes nothing.")
_wake_option = click.option("--wake/--no-wake", default=True, help="Whether this is worth waking the task for.")


@click.command()
@click.argument("kind")
@click.argument("input", type=VALUE, required=False)
@click.option("--id", "task_id", help="If a task has this id, nothing changes. Without it, the id is random.")
@click.option("--queue", default="default", help="The queue whose workers run it.")
@click.option("--at", "start_at", type=MOMENT, help="Not before this time: ISO 8601, with an offset.")
@click.option("--label", "labels", type=LABEL, multiple=True, help="A label to find it by. Repeatable.")
@click.option("--priority", type=int, help="Higher is claimed first. Without it, 0.")
@click.option("--concurrency", type=(str, int), metavar="KEY LIMIT", help="Run at most LIMIT tasks with KEY at once.")
@click.option("--hold", is_flag=True, help="Keep its place under --concurrency through waits, until it ends.")
@click.option("--unique-key", metavar="KEY", help="If a task of this kind with this key is open, print its id instead.")
@click.option("--timeout", type=SECONDS, metavar="SECONDS", help="Cancel it if it has not ended after this long.")
@click.option("--context", type=VALUE, metavar="JSON", help="An object that the task and its descendants can read.")
@click.option("--history", type=HISTORY, help="A conversation for an agent to go on from: a JSON array of messages.")
@click.option("--unattended", is_flag=True, help="Fail rather than wait for a person.")
@json_option
@client_option
def start(
    client: Client,
    kind: str,
    input: Any,
    task_id: str | None,
    queue: str,
    start_at: datetime | None,
    labels: list[tuple[str, str]],
    priority: int | None,
    concurrency: tuple[str, int] | None,
    hold: bool,
    unique_key: str | None,
    timeout: float | None,
    context: Any,
    history: list[Any] | None,
    unattended: bool,
    as_json: bool,
) -> None:
    """Start a task, and print its id. INPUT is JSON or plain text; - reads it from standard input."""
    options: dict[str, Any] = {
        "start_at": start_at,
        "labels": dict(labels),
        "unattended": unattended,
        "priority": priority,
    }
    if concurrency:
        options["concurrency"] = {"key": concurrency[0], "limit": concurrency[1]} | ({"hold": True} if hold else {})
    elif hold:
        raise click.UsageError("--hold goes with --concurrency.")
    options = {key: value for key, value in options.items() if value}
    # An empty one of these is a mistake, for the kernel to refuse.
    exact = {"unique_key": unique_key, "timeout": timeout, "context": context}
    options |= {key: value for key, value in exact.items() if value is not None}
    earlier = None
    with contextlib.suppress(NoSuchTask):
        earlier = client.task(task_id) if task_id else None
    task_id = client.start(kind, input, task_id, queue, options, history=history)
    if earlier:
        err.print(f"Nothing was started: a task has this id already, and is {earlier.outcome or earlier.status}.")
    if as_json:
        print_json({"task_id": task_id})
    else:
        click.echo(brief(task_id, 512))


@click.command()
@task_argument
@click.argument("message", required=False)
@attach_option
@click.option("--now", is_flag=True, help="Join an agent's running turn, instead of queueing for the next.")
@_dedupe_option
@_wake_option
@json_option
@client_option
def say(
    client: Client,
    task_id: str,
    message: str | None,
    attachments: tuple[Attachment, ...],
    now: bool,
    dedupe_key: str | None,
    wake: bool,
    as_json: bool,
) -> None:
    """Send a task a message, files, or both."""
    if message is None and not attachments:
        raise click.UsageError("Give MESSAGE, or --attach a file.")
    timing = "now" if now else "next_turn"
    _report(client.say(task_id, message or "", timing, dedupe_key, wake, attachments=attachments), as_json)


@click.command()
@task_argument
@click.argument("name")
@click.argument("data", type=VALUE, required=False)
@_dedupe_option
@_wake_option
@json_option
@client_option
def signal(
    client: Client, task_id: str, name: str, data: Any, dedupe_key: str | None, wake: bool, as_json: bool
) -> None:
    """Send a task a named signal. DATA is JSON or plain text; - reads it from standard input."""
    _report(client.signal(task_id, name, data, dedupe_key, wake), as_json)


@click.command()
@task_argument
@click.argument("name")
@click.argument("data", type=VALUE, required=False)
@click.option("--timeout", type=SECONDS, metavar="SECONDS", help="Stop waiting after this long. The signal stays sent.")
@click.option("--dedupe-key", help="A second call with this key sends nothing, and gets the reply to the first.")
@json_option
@client_option
def call(
    client: Client, task_id: str, name: str, data: Any, timeout: float | None, dedupe_key: str | None, as_json: bool
) -> None:
    """Send a task a named signal, and print its reply. DATA is JSON or plain text; - reads it from standard input."""
    reply = client.call(task_id, name, data, timeout, dedupe_key=dedupe_key)
    if as_json:
        print_json({"value": reply})
    elif reply is not None:
        click.echo(whole(reply))


@click.command()
@task_argument
@click.argument("request_id", metavar="REQUEST")
@click.argument("text", metavar="[ANSWER]", required=False)
@click.option("--always", is_flag=True, help="Have an agent remember this decision for the tool.")
@click.option("--reason", help="Why an approval is denied, or a note with `allow`. An agent's model is told.")
@click.option("--arguments", type=VALUE, metavar="JSON", help="With `allow`, run the tool with these instead.")
@click.option("--on-behalf-of", metavar="NAME", help="Whose answer it is, for the log.")
@click.option("--data", type=VALUE, help='For several questions or choices: {"answers": {"<id>": {"selected": […]}}}.')
@json_option
@client_option
def answer(
    client: Client,
    task_id: str,
    request_id: str,
    text: str | None,
    always: bool,
    reason: str | None,
    arguments: Any,
    data: Any,
    on_behalf_of: str | None,
    as_json: bool,
) -> None:
    """Answer a request: allow or deny for an approval, an option or your own words for a question.

    The first answer wins. A later one is told what that was, and exits with 1.
    """
    if (text is None) == (data is None):
        raise click.UsageError(
            "Give TASK, REQUEST, and either ANSWER or --data. `noeta-pg requests` lists the ids. "
            "To edit a tool's call, give `allow --arguments JSON`."
        )
    kinds = {request.request_id: request.kind for request in client.requests(task_id)}
    decision = decision_in(text or "") if kinds.get(request_id) != "question" else None
    edited = click.get_current_context().get_parameter_source("arguments") != click.ParameterSource.DEFAULT
    if edited and not (decision == "allow" and isinstance(arguments, dict)):
        raise click.UsageError("""--arguments goes with `allow`, and is an object such as '{"amount": 5}'.""")
    if decision:
        given = ({"reason": reason} if reason else {}) | ({"arguments": arguments} if edited else {})
        settled = client.answer(task_id, request_id, decision, always, given or None, on_behalf_of)
    else:
        settled = client.answer(task_id, request_id, None, always, data if text is None else text, on_behalf_of)

    if as_json:
        print_json(settled)
    elif settled.won:
        click.echo("Answered.")
    if not settled.won:
        raise click.ClickException(f"It had been answered already: {describe_answer(settled.decision, settled.data)}")


@click.command()
@task_argument
@click.option("--reason", help="Recorded in the log.")
@click.option("--turn-only", is_flag=True, help="Stop only an agent's current turn.")
@_dedupe_option
@for_option
@json_option
@client_option
def cancel(
    client: Client,
    task_id: str,
    reason: str | None,
    turn_only: bool,
    dedupe_key: str | None,
    on_behalf_of: str | None,
    as_json: bool,
) -> None:
    """Cancel a task and its descendants."""
    _report(client.cancel(task_id, reason, turn_only, dedupe_key, on_behalf_of=on_behalf_of), as_json)


@click.command("stop-turn")
@task_argument
@click.argument("turn", type=click.IntRange(min=0), required=False)
@for_option
@json_option
@client_option
def stop_turn(client: Client, task_id: str, turn: int | None, on_behalf_of: str | None, as_json: bool) -> None:
    """Stop an agent's turn: the open one, or TURN, which is the number that `say` printed, or 0 for the input."""
    _report(client.stop_turn(task_id, turn, on_behalf_of=on_behalf_of), as_json, "task" if turn is None else "turn")


@click.command()
@task_argument
@click.option("--result", metavar="VALUE", help="The interrupted step did take effect: take this as its result.")
@click.option("--activity", metavar="NAME", help="Settle only the interrupted step that has this name or id.")
@click.option("--after-seq", type=click.IntRange(min=0), metavar="SEQ", help="Refuse if it has stopped again since.")
@_dedupe_option
@for_option
@json_option
@client_option
def resume(client: Client, task_id: str, result: str | None, as_json: bool, **how: Any) -> None:
    """Resume a stopped task, running again what was interrupted."""
    if result is None:
        _report(client.resume(task_id, **how), as_json)
    else:  # Converted here, because null is a result too.
        _report(client.resume(task_id, "result", VALUE(result), **how), as_json)


@click.command()
@task_argument
@click.argument("labels", metavar="KEY=VALUE...", type=LABEL, nargs=-1, required=True)
@json_option
@client_option
def label(client: Client, task_id: str, labels: list[tuple[str, str]], as_json: bool) -> None:
    """Set labels on a task, alive or ended, and print all that it has."""
    merged = client.label(task_id, dict(labels))
    if as_json:
        print_json({"labels": merged})
    else:
        click.echo(whole(merged))


def _report(seq: int | None, as_json: bool, what: str = "task") -> None:
    if as_json:
        print_json({"seq": seq})
    else:
        click.echo(f"The {what} has ended already." if seq is None else f"Delivered as item {seq}.")
