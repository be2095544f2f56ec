"""`noeta-pg console`."""

import contextlib
import errno
import importlib
import os
import socket
from typing import Any

import click
import psycopg

from noeta_pg import schema
from noeta_pg.cli import _tokens
from noeta_pg.cli._database import checked, dsn_option, tenant_option
from noeta_pg.cli._terminal import out

_LOOPBACK = ["localhost", "127.0.0.1", "[::1]"]


class _NeedsExtra(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        """Look for the extra first, so that no embedded server is started in vain."""
        try:
            importlib.import_module("uvicorn")
            importlib.import_module("noeta_pg.console")
        except ImportError:
            raise click.ClickException("console needs an extra: install noeta-pg[console]") from None
        return super().invoke(ctx)


def _own_token(port: int, *console: object) -> tuple[str, str]:
    """Return a token, and a line that says how long it lasts."""
    if not port:  # At its next start it will have another address, which no browser knows.
        return _tokens.new(), "It lasts until the console stops."
    try:
        token, path = _tokens.kept(port, *console)
    except (OSError, RuntimeError) as error:  # RuntimeError: the user has no home.
        return _tokens.new(), f"It lasts until the console stops, since it cannot be kept: {error}"
    return token, f"To get a new one, delete {path} and start again."


@click.command(cls=_NeedsExtra)
@click.option("--port", type=click.IntRange(0, 65535), default=8400, help="0 takes any that is free.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name by which it is reached. Repeatable.")
@click.option("--read-only", is_flag=True, help="Refuse every write.")
@click.option("--listen-dsn", envvar="NOETA_LISTEN_DSN", callback=checked, help="For LISTEN, if --dsn is a pooler.")
@tenant_option
@dsn_option
def console(
    dsn: str,
    tenant: str | None,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    read_only: bool,
    listen_dsn: str | None,
) -> None:
    """Serve the web console and the HTTP API.

    They need a token: NOETA_CONSOLE_TOKEN, or else one that is printed, and kept in a file for the next start.
    """
    import uvicorn
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from noeta_pg.console import create_app

    with psycopg.connect(dsn, autocommit=True) as conn:
        schema.check(conn)
        database = conn.info.host, conn.info.port, conn.info.dbname, conn.info.user, conn.info.options
    chosen = os.environ.get("NOETA_CONSOLE_TOKEN", "").strip()
    token, keeping = (chosen, "") if chosen else _own_token(port, host, database, tenant, read_only)
    tenant_of = None if tenant is None else lambda _: tenant
    app = create_app(dsn, token=token, read_only=read_only, tenant=tenant_of, listen_dsn=listen_dsn)

    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = "Address already in use. Try another --port." if error.errno == errno.EADDRINUSE else error.strerror
        raise click.ClickException(f"Cannot listen on {host}, port {port}: {cause}") from None
    # asyncio does this only for sockets of its own making. Without it, each reply stalls for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    name = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    address = f"http://{name}:{listener.getsockname()[1]}/"
    if chosen:
        out.print(f"The console is at {address}\nIts token is in NOETA_CONSOLE_TOKEN.")
    else:
        out.print(f"The console is at {address}#token={token}\nIts token is {token}\n{keeping}")

    # A page whose own name has been pointed at this address would otherwise count as the same site.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[*_LOOPBACK, name, *allow_host], www_redirect=False)
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=3)
    with contextlib.suppress(KeyboardInterrupt):  # Uvicorn raises it again once it has shut down.
        uvicorn.Server(config).run([listener])
