"""`noeta-pg prune`."""

import re

import click
import psycopg

from noeta_pg import schema
from noeta_pg.cli._database import dsn_option
from noeta_pg.cli._terminal import json_option, print_json
from noeta_pg.client._connections import options


def _age(ctx: click.Context, param: click.Parameter, text: str) -> str:
    """Postgres reads the age. It would take "30" for seconds and "6m" for minutes, and delete far too much."""
    if not re.fullmatch(r"\s*(\d+(\.\d+)?\s*(?!m(?![a-z]))[a-z]+[\s,]*)+", text.lower()):
        raise click.BadParameter(f"{text!r} needs a clear unit, as in 30d, '12 hours', 90min or '6 months'")
    return text


@click.command()
@click.option("--older-than", "age", required=True, metavar="AGE", callback=_age, help="Such as 30d or '6 months'.")
@click.option("--batch", type=click.IntRange(min=1), default=1000, help="About how many tasks a transaction deletes.")
@json_option
@dsn_option
def prune(dsn: str, age: str, batch: int, as_json: bool) -> None:
    """Delete, for good, the trees whose every task ended at least AGE ago."""
    total = 0
    with psycopg.connect(dsn, **options(dsn)) as conn:
        schema.check(conn)
        # From a fixed moment, or under load it would chase the tasks that end meanwhile for ever.
        [(cutoff,)] = conn.execute("select now() - %s::interval", [age])
        call = "select noeta.prune(clock_timestamp() - %s, %s::int)"
        while deleted := conn.execute(call, [cutoff, batch]).fetchall()[0][0]:
            total += deleted
    if as_json:
        print_json({"deleted": total})
    else:
        click.echo(f"Deleted {total:,} task{'' if total == 1 else 's'}.")
