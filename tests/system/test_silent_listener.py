"""A listening connection that goes dead without a word, as when a firewall forgets it."""

import asyncio
from contextlib import closing, suppress

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from noeta_pg import App
from tests.support import until_async
from tests.support.running import running

app = App()


@app.workflow
async def quick(ctx):
    return "quick"


@app.workflow
async def stuck(ctx):
    await ctx.step("hang", asyncio.Event().wait, retry_safe=True)


class Firewall:
    """A port in front of the server's socket. Connections that it has forgotten stay open, and pass nothing."""

    def __init__(self, dsn):
        self._dsn, self._known, self._relays = dsn, set(), []
        self.admits = True

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.dsn = make_conninfo(self._dsn, host="127.0.0.1", port=port, sslmode="disable", gssencmode="disable")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def forget(self):
        self._known.clear()

    def _accept(self, reader, writer):
        if self.admits:
            self._known.add(writer)
            self._relays.append(asyncio.create_task(self._relay(reader, writer)))
        else:
            writer.close()

    async def _relay(self, from_client, to_client):
        async def pump(reader, writer):
            with closing(writer), suppress(OSError):
                while data := await reader.read(65536):
                    if to_client in self._known:
                        writer.write(data)

        path = "{host}/.s.PGSQL.{port}".format(**conninfo_to_dict(self._dsn))
        from_server, to_server = await asyncio.open_unix_connection(path)
        await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))


async def test_it_is_noticed_reported_and_replaced_and_polling_covers_the_gap(dsn):
    signals = []
    options = {"lease": 9, "poll": 0.2, "on_signal": lambda signal: signals.append(signal.name)}
    async with Firewall(dsn) as firewall, running(app, dsn, listen_dsn=firewall.dsn, **options) as run:
        await until_async(lambda: run.worker.health()["listening"])
        firewall.forget()
        firewall.admits = False
        assert await run.result(await run.start(quick)) == "quick"
        await until_async(lambda: signals == ["listener_down"])

        await run.logged(await run.start(stuck, task_id="stuck"), "StepStarted")
        await run.cancel("stuck")
        await run.logged("stuck", "TaskEnded")
        health = run.worker.health()
        assert (health["ok"], health["listening"]) == (True, False)

        firewall.admits = True
        await until_async(lambda: signals == ["listener_down", "listener_up"])
        assert run.worker.health()["listening"]


async def test_a_worker_that_stops_just_as_it_gives_the_connection_up_leaves_nothing_running(dsn):
    async with Firewall(dsn) as firewall:
        async with running(app, dsn, listen_dsn=firewall.dsn, lease=9, poll=0.2) as run:
            await until_async(lambda: run.worker.health()["listening"])
            firewall.forget()
            connections = len(firewall._relays)
            await run.start(stuck)  # A worker that becomes busy says so on that connection, and gets no reply.
            await until_async(lambda: len(firewall._relays) > connections)  # It asks for that to be cancelled.
        names = [task.get_coro().__qualname__ for task in asyncio.all_tasks()]
        assert not [name for name in names if name.startswith("Listener")]
