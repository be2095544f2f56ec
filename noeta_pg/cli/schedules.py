"""The commands that list, set and steer schedules."""

from datetime import datetime
from typing import Any

import click

from noeta_pg.cli._arguments import VALUE, for_option
from noeta_pg.cli._database import client_option
from noeta_pg.cli._terminal import ago, brief, err, json_option, print_json, print_table
from noeta_pg.client import Client, Schedule
from noeta_pg.errors import NoSuchTask

_name_argument = click.argument("schedule_name", metavar="NAME")


@click.command()
@json_option
@client_option
def schedules(client: Client, as_json: bool) -> None:
    """List schedules, with the next and the last run."""
    found = client.schedules()
    if as_json:
        print_json(found)
    elif not found:
        err.print("No schedules.")
    else:
        first = 0 if any(each.tenant for each in found) else 1
        headings = ["TENANT", "NAME", "KIND", "CRON", "ZONE", "NEXT", "LAST", ""]
        print_table(headings[first:], [_row(each)[first:] for each in found], whole_columns=2 - first)


@click.command()
@_name_argument
@click.argument("kind")
@click.argument("cron")
@click.argument("input", type=VALUE, required=False)
@click.option("--timezone", default="UTC", help="An IANA name, such as Europe/Paris.")
@click.option("--queue", default="default", help="The queue of its runs.")
@click.option("--options", type=VALUE, metavar="JSON", help="Those of start, and overlap, catch_up and paused.")
@json_option
@client_option
def schedule(client: Client, schedule_name: str, as_json: bool, **arguments: Any) -> None:
    """Create or replace a schedule. Put CRON in quotes, as in '0 3 * * *'."""
    _print_next(client.schedule(schedule_name, **arguments), as_json)


@click.command()
@_name_argument
@client_option
def unschedule(client: Client, schedule_name: str) -> None:
    """Delete a schedule. Runs that have started go on."""
    if not client.unschedule(schedule_name):
        raise _missing(client, schedule_name)


@click.command()
@_name_argument
@click.option("--resume", is_flag=True, help="End the pause.")
@for_option
@json_option
@client_option
def pause_schedule(client: Client, schedule_name: str, resume: bool, on_behalf_of: str | None, as_json: bool) -> None:
    """Pause a schedule, or resume it."""
    try:
        _print_next(client.pause_schedule(schedule_name, not resume, on_behalf_of=on_behalf_of), as_json)
    except NoSuchTask:
        raise _missing(client, schedule_name) from None


@click.command()
@_name_argument
@for_option
@client_option
def run_schedule(client: Client, schedule_name: str, on_behalf_of: str | None) -> None:
    """Start a run of a schedule now, and print its id."""
    try:
        click.echo(brief(client.run_schedule(schedule_name, on_behalf_of=on_behalf_of), 512))
    except NoSuchTask:
        raise _missing(client, schedule_name) from None


def _missing(client: Client, name: str) -> click.ClickException:
    """Without --tenant, `schedules` lists the tenants' schedules too, but a name alone does not reach them."""
    is_a_tenants = any(each.name == name and each.tenant for each in client.schedules())
    hint = ". A tenant has one of that name: add --tenant NAME." if is_a_tenants else ""
    return click.ClickException(f"schedule {brief(name, 512)}: no such schedule{hint}")


def _row(each: Schedule) -> list[str]:
    coming = _when(each.next_run_at) if each.next_run_at else "paused" if each.paused else "never"
    last = f"{ago(each.last_run_at)} {each.last_status or ''}" if each.last_run_at else ""
    cells = each.tenant, each.name, each.kind, each.cron, each.timezone, coming, last, each.error
    return [brief(cell or "", 512) for cell in cells]


def _when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z} ({ago(moment)})"


def _print_next(moment: datetime | None, as_json: bool) -> None:
    if as_json:
        print_json({"next_run_at": moment})
    else:
        click.echo(f"Next run: {_when(moment)}" if moment else "Paused.")
