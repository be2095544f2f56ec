"""A Postgres of your own, for when there is no other.

The first `start` for a folder launches a server, and every later one, from any process, finds it. It outlives the
program that launched it, so that psql and the next command can use it. It runs until `stop`, a reboot or the
deletion of its folder. It listens only on a socket that no other user can open.
"""

from pathlib import Path

from noeta_pg import schema
from noeta_pg.embedded._binaries import EmbeddedError
from noeta_pg.embedded._server import Server

__all__ = ["EmbeddedError", "start", "stop"]


def start(folder: str | Path = ".noeta") -> str:
    """Return the DSN of the server whose data is in `folder`, running and with the schema up to date."""
    server = Server(folder)
    server.start()
    schema.install(server.dsn)
    return server.dsn


def stop(folder: str | Path = ".noeta") -> bool:
    """Stop the server whose data is in `folder`, and return whether it was running. The data stays."""
    return Server(folder).stop()
