"""`noeta-pg prune`."""

import re
from typing import Any

import click
import psycopg

from noeta_pg import schema
from noeta_pg.cli._arguments import LABEL, each_once
from noeta_pg.cli._database import dsn_option, tenant_option
from noeta_pg.cli._terminal import json_option, print_json
from noeta_pg.client import _filters
from noeta_pg.client._connections import options

# Spellings that Postgres does not know.
_UNITS = {"mo": "mon", "mos": "mon", "mth": "mon", "mths": "mon", "wk": "week", "wks": "week"}


def _age(ctx: click.Context, param: click.Parameter, text: str) -> str:
    """Postgres reads the age. It would take "30" for seconds and "6m" for minutes, and delete far too much."""
    if not re.fullmatch(r"\s*(\d+(\.\d+)?\s*(?!m(?![a-z]))[a-z]+[\s,]*)+", text.lower()):
        raise click.BadParameter(f"{text!r} needs a clear unit, as in 30d, '12 hours', 90min or '6 months'")
    text = re.sub(r"[a-z]+", lambda unit: _UNITS.get(unit[0], unit[0]), text.lower())
    return " ".join(text.split())


@click.command()
@click.option("--older-than", "age", required=True, metavar="AGE", callback=_age, help="Such as 30d or '6 months'.")
@click.option("--batch", type=click.IntRange(1, 100_000), default=1000, help="Tasks to delete in a transaction.")
@click.option("--kind", help="Only trees whose root is of this kind.")
@click.option("--queue", help="Only trees whose root is in this queue.")
@click.option(
    "--label",
    "labels",
    type=LABEL,
    multiple=True,
    callback=each_once,
    help="Only trees whose root has this label. Repeatable.",
)
@click.option("--outcome", type=click.Choice(["completed", "failed", "cancelled"]), help="Only roots that ended so.")
@click.option("--idle", is_flag=True, help="Also delete live conversations in which nothing has happened for AGE.")
@json_option
@tenant_option
@dsn_option
def prune(dsn: str, age: str, batch: int, idle: bool, as_json: bool, **filters: Any) -> None:
    """Delete old tasks, for good.

    A root task and its descendants go together, once all of them ended at least AGE ago. It needs eraser access.
    """
    total, chosen = 0, _filters.as_json(filters | {"labels": dict(filters["labels"])})
    with psycopg.connect(dsn, **options(dsn)) as conn:
        schema.check(conn)
        # The age counts from this moment, or under load it would chase the tasks that end meanwhile for ever.
        [(began,)] = conn.execute("select now()", binary=True)
        call = "select noeta.prune(%s::interval + (clock_timestamp() - %s), %s::int, %s::jsonb, %s)"
        try:
            while deleted := conn.execute(call, [age, began, batch, chosen, idle]).fetchall()[0][0]:
                total += deleted
        except psycopg.errors.InvalidDatetimeFormat:
            problem = f"{age!r} has an unknown or repeated unit: use s, min, h, d, w, mo or y"
            raise click.BadParameter(problem, param_hint="'--older-than'") from None
        except psycopg.DataError:
            raise click.BadParameter(f"{age!r} is no age of up to 1000 years", param_hint="'--older-than'") from None
    report(total, as_json)


def report(total: int, as_json: bool) -> None:
    if as_json:
        print_json({"deleted": total})
    else:
        click.echo(f"Deleted {total:,} task{'' if total == 1 else 's'}.")
