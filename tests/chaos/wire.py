"""A TCP port in front of Postgres's socket, which can lose a commit's reply or silence a listener."""

import asyncio
import contextlib
import re
from dataclasses import dataclass

from psycopg.conninfo import conninfo_to_dict, make_conninfo

_COMMITS = re.compile(
    rb"COMMIT|noeta\.(append|claim|take|signal|say|start|deliver|cancel|answer|attach|fork|label|offer|pause_|prune|purge"
    rb"|schedule\(|stop_turn|tick)"
)
_IDLE_AGAIN = b"Z\0\0\0\5I"


@dataclass(eq=False)
class _Link:
    listens: bool = False
    silent: bool = False
    doom: asyncio.Event | None = None


class Wire:
    def __init__(self, dsn, address):
        self._dsn, self._address = dsn, address
        self._links = set()
        self._loss = None

    async def open(self):
        self._server = await asyncio.start_server(self._relay, self._address, 0)
        port = self._server.sockets[0].getsockname()[1]
        self.dsn = make_conninfo(self._dsn, host=self._address, port=port, sslmode="disable", gssencmode="disable")
        return self

    def close(self):
        self._server.close()

    async def lose_a_reply(self, only=_COMMITS):
        """Let the next write commit, and hang up instead of saying so. Return whether one came."""
        self._loss = only, (lost := asyncio.Event())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(lost.wait(), 2)
        self._loss = None
        return lost.is_set()

    def silence_listeners(self):
        """They stay open for good, and pass nothing on. Return whether there was one."""
        listeners = [link for link in self._links if link.listens and not link.silent]
        for link in listeners:
            link.silent = True
        return bool(listeners)

    async def _relay(self, from_client, to_client):
        target = conninfo_to_dict(self._dsn)
        with contextlib.closing(to_client), contextlib.suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_unix_connection(f"{target['host']}/.s.PGSQL.{target['port']}")
            self._links.add(link := _Link())
            pumps = [
                asyncio.create_task(self._requests(link, from_client, to_server)),
                asyncio.create_task(self._replies(link, from_server, to_client)),
            ]
            try:
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._links.discard(link)
                to_server.close()
                for pump in pumps:
                    pump.cancel()

    async def _requests(self, link, client, server):
        with contextlib.suppress(OSError):
            while data := await client.read(65536):
                link.listens |= b'listen "' in data
                if self._loss and self._loss[0].search(data):
                    link.doom, self._loss = self._loss[1], None
                if not link.silent:
                    server.write(data)

    async def _replies(self, link, server, client):
        with contextlib.suppress(OSError):
            while data := await server.read(65536):
                if link.doom and _IDLE_AGAIN in data:
                    return link.doom.set()
                if not link.silent:
                    client.write(data)
        return None
