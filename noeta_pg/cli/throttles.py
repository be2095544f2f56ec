"""The commands for limits that all callers share."""

from datetime import datetime

import click

from noeta_pg.cli._arguments import MOMENT, SECONDS
from noeta_pg.cli._database import client_option
from noeta_pg.cli._terminal import json_option, print_json
from noeta_pg.client import Client

_key_argument = click.argument("throttle_key", metavar="KEY")


@click.command()
@_key_argument
@click.argument("rate", type=float)
@click.option("--per", type=SECONDS, default=1, metavar="SECONDS", help="The span in which RATE counts.")
@click.option("--cost", type=float, default=1, help="How much of RATE this turn takes.")
@click.option("--waited", is_flag=True, help="This caller has come back at the time that it was given.")
@json_option
@client_option
def throttle(
    client: Client, throttle_key: str, rate: float, per: float, cost: float, waited: bool, as_json: bool
) -> None:
    """Reserve a turn under a shared limit, and print its time. It does not wait.

    If the time is over 100 ms away, run it again then, with --waited. All tenants share a key.
    """
    turn = client.throttle(throttle_key, rate, per, cost, waited=waited)
    if as_json:
        print_json({"turn_at": turn})
    else:
        click.echo(turn.isoformat())


@click.command()
@_key_argument
@click.option("--for", "length", type=SECONDS, metavar="SECONDS", help="Give no turn for this long.")
@click.option("--until", type=MOMENT, help="Give no turn before this time: ISO 8601, with an offset.")
@click.option("--resume", is_flag=True, help="End the pause.")
@client_option
def pause_throttle(
    client: Client, throttle_key: str, length: float | None, until: datetime | None, resume: bool
) -> None:
    """Pause a shared limit for all tenants, as after a 429, or resume it."""
    if (length is not None) + (until is not None) + resume != 1:
        raise click.UsageError("Give one of --for, --until and --resume.")
    client.pause_throttle(throttle_key, until or length)
