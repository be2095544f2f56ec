"""Which database a command uses."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from noeta_pg import embedded
from noeta_pg._dsn import cleaned, parse, resolve
from noeta_pg.cli._padding import as_meant
from noeta_pg.cli._terminal import err, plain
from noeta_pg.client import Client, _tenants
from noeta_pg.errors import InvalidArgument

_HELP = "The database. Without it: NOETA_DSN, then libpq's PG* variables, then an embedded Postgres in .noeta/."


def checked(ctx: click.Context, param: click.Parameter | None, dsn: str | None) -> str | None:
    try:
        dsn = dsn and cleaned(dsn)
        parse(dsn or "")
    except InvalidArgument as error:
        raise click.UsageError(str(error), ctx) from None
    return dsn


def start_embedded() -> str:
    """Say when it is new, since a command that is run from the wrong folder finds none of the user's tasks."""
    folder = Path(".noeta").absolute()
    is_new = not folder.exists()
    dsn = embedded.start(folder)
    if is_new:
        err.print(f"Made a new, empty database in {plain(str(folder))}. Each folder has its own.", style="yellow")
    return dsn


def dsn_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `--dsn`, and call it with a `dsn` that is ready to use."""

    @click.option("--dsn", help=_HELP)
    @functools.wraps(command)
    def with_dsn(dsn: str | None, **arguments: Any) -> Any:
        found = checked(click.get_current_context(), None, resolve(dsn))
        if found is None:
            found = start_embedded()
            err.print("Using the embedded Postgres in .noeta/", style="dim")
        return command(dsn=found, **arguments)

    return with_dsn


def _tenant(ctx: click.Context, param: click.Parameter, tenant: str | None) -> str | None:
    try:
        return None if tenant is None else _tenants.checked(tenant)
    except InvalidArgument as error:
        raise click.BadParameter(str(error)) from None


tenant_option = click.option(
    "--tenant", metavar="NAME", callback=_tenant, help="See only this tenant's tasks, and start tasks as theirs."
)


def client_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `--dsn` and `--tenant`, and call it with a `client`."""

    @tenant_option
    @dsn_option
    @functools.wraps(command)
    def with_client(dsn: str, tenant: str | None, **arguments: Any) -> Any:
        with Client(dsn, tenant=tenant) as client:
            return command(client=client, **as_meant(client, arguments))

    return with_client
