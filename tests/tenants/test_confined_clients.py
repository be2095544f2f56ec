"""Clients, the command line, the sandbox and tasks themselves, confined to a tenant."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from click.testing import CliRunner
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool

from noeta_pg import AccessDenied, App, AsyncClient, Client, InvalidArgument, NoetaError, NoSuchTask
from noeta_pg.agent import Agent, ToolContext, tool
from noeta_pg.agent.plugins import Subagents
from noeta_pg.cli import main
from noeta_pg.testing import Sandbox
from tests.support import connect, connect_async
from tests.support.running import running
from tests.support.scripted import Scripted, call


def scope(conn):
    return conn.execute("select noeta.current_tenant() as t").fetchone()["t"]


def owners(tasks):
    return {task.tenant for task in tasks}


@pytest.mark.parametrize("tenant", ["", " \n", "a\0", "x" * 513, 7, b"acme"])
def test_a_tenant_that_is_no_name_is_refused(tenant):
    for kind in (Client, AsyncClient):
        with pytest.raises(InvalidArgument):
            kind("host=/nonexistent", tenant=tenant)
        for given in (tenant, None):
            with pytest.raises(InvalidArgument):
                kind("host=/nonexistent").for_tenant(given)


async def test_every_way_of_sending_and_following_holds_to_the_tenant(dsn, hidden, secrets):
    async with AsyncClient(dsn, tenant="acme") as client:
        with Client(dsn, tenant="acme") as sync:
            for task_id in ("secret-listening", "secret-nobody-listening"):
                for way in (
                    lambda c, t: c.signal(t, "go"),
                    lambda c, t: c.result(t, 0),
                    lambda c, t: c.call(t, "go", timeout=0),
                    lambda c, t: (next if c is sync else anext)(c.watch(t)),
                    lambda c, t: (next if c is sync else anext)(c.watch_transcript(t)),
                    lambda c, t: (next if c is sync else anext)(c.watch_turn(t)),
                ):
                    with pytest.raises(NoSuchTask):
                        await way(client, task_id)
                    with pytest.raises(NoSuchTask):
                        way(sync, task_id)
        assert await client.signal("acme-listening", "go")
        assert owners(await client.tasks()) == {"acme"}


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("setting", [None, "acme"])
def test_a_lent_connection_is_left_as_it_was_found_and_never_widened(dsn, db, autocommit, setting):
    with connect(dsn, autocommit=autocommit) as conn:
        if setting:
            conn.execute("set noeta.tenant = 'acme'")
            with pytest.raises(AccessDenied):
                Client(conn, tenant="zenith").start("k")
        client = Client(conn, tenant="acme")
        assert client.task(client.start("k")).tenant == "acme"
        with pytest.raises(NoSuchTask):
            client.task("unknown")
        assert conn.info.transaction_status == (TransactionStatus.IDLE if autocommit else TransactionStatus.INTRANS)
        assert scope(conn) == setting
        conn.rollback()
    assert db.execute("table noeta.tasks").rowcount == autocommit


async def test_tenants_that_share_a_connection_or_a_pool_never_mix(dsn):
    names = ["acme", "o'brien 100%s", "zénith"] * 4

    def visit(client, name):
        client.for_tenant(name).start("k")
        return owners(client.for_tenant(name).tasks())

    async def visit_async(client, name):
        await client.for_tenant(name).start("k")
        return owners(await client.for_tenant(name).tasks())

    with connect(dsn) as conn, ConnectionPool(dsn, min_size=1, max_size=1) as pool, ThreadPoolExecutor(4) as threads:
        for client in (Client(conn), Client(pool)):
            assert list(threads.map(visit, [client] * len(names), names)) == [{name} for name in names]
            assert owners(client.tasks()) == set(names)
    async with await connect_async(dsn) as conn:
        seen = await asyncio.gather(*(visit_async(AsyncClient(conn), name) for name in names))
        assert seen == [{name} for name in names]


async def test_a_call_that_is_cancelled_leaves_no_tenant_in_the_callers_transaction(dsn):
    async with await connect_async(dsn) as conn:
        for turns in range(1, 8):
            async with conn.transaction(force_rollback=True):
                reading = asyncio.create_task(AsyncClient(conn, tenant="acme").tasks())
                for _ in range(turns):
                    await asyncio.sleep(0)
                reading.cancel()
                await asyncio.wait([reading])
                if conn.info.transaction_status == TransactionStatus.INTRANS:
                    assert await (await conn.execute("select noeta.current_tenant() as t")).fetchone() == {"t": None}


def test_a_client_for_a_request_cannot_change_tenant_or_close_the_shared_one(dsn):
    with Client(dsn) as shared:
        with shared.for_tenant("acme") as acme, pytest.raises(AccessDenied):
            acme.for_tenant("zenith")
        acme = shared.for_tenant("acme")
        assert acme.tasks() == []
    with pytest.raises(NoetaError, match="closed"):
        acme.tasks()


def test_start_takes_its_options_from_the_client_and_the_command_line(dsn, db):
    def cli(*arguments):
        return CliRunner().invoke(main, arguments, env={"NOETA_DSN": dsn}, catch_exceptions=False)

    options = {"tenant": "acme", "context": {"user": 7}, "unique_key": "u", "timeout": timedelta(minutes=1)}
    with Client(dsn) as client:
        client.start("a", task_id="a", options=options | {"concurrency": {"key": "c", "limit": 1, "hold": True}})
    flags = ["--tenant=acme", '--context={"user": 7}', "--unique-key=u", "--timeout=60", "--concurrency", "c", "1"]
    assert cli("start", "b", "--id=b", "--hold", *flags).output == "b\n"
    rows = db.execute("select tenant, context, unique_key, timeout, holds from noeta._task").fetchall()
    assert rows == [{**options, "timeout": 60, "holds": True}] * 2
    assert [len(json.loads(cli("tasks", "--json", "--tenant", name).stdout)) for name in ("acme", "zenith")] == [2, 0]
    assert "no such task" in cli("retry", "a", "--tenant=zenith").output
    assert [cli("tasks", "--tenant=").exit_code, cli("start", "k", "--hold").exit_code] == [2, 2]


def test_children_detached_tasks_restarts_and_forks_keep_the_tenant_in_a_sandbox(postgres):
    app = App()

    @app.workflow
    async def who(ctx, _):
        return [ctx.tenant, ctx.context]

    @app.workflow
    async def family(ctx, again):
        if again:
            await ctx.restart(False)
        await ctx.spawn("who", detached=True)
        await ctx.join(await ctx.spawn("who"))
        return [ctx.tenant, ctx.context]

    with Sandbox(app, server=postgres.dsn) as sandbox:
        with sandbox.for_tenant("acme") as acme:
            acme.result(acme.start(family, True, options={"context": {"user": 7}}))
            acme.result(acme.fork(acme.tasks(kind="who")[0].task_id, 2))
        assert [task.result for task in sandbox.tasks()] == [["acme", {"user": 7}]] * 4
        assert sandbox.for_tenant("zenith").tasks() == []


@pytest.mark.parametrize("tenant", ["acme", None])
async def test_a_model_cannot_message_or_learn_of_another_tenants_chat(dsn, hidden, secrets, db, tenant):
    @tool(retry_safe=True)
    async def look(ctx: ToolContext) -> bool:
        """Whether it sees any task of another's."""
        return owners(await ctx.client.tasks()) != {tenant}

    targets = ["unknown", "secret-listening", "secret-failed"]
    model = Scripted([*(call("SendMessage", to=to, message="psst") for to in targets), call("look")], "Done.")
    app = App()
    agent = app.add(Agent("agent", model=model, tools=[look], plugins=[Subagents()]))
    async with running(app, dsn) as run:
        await run.logged(await run.start(agent, "hello", "t", options={"tenant": tenant}), "TurnEnded")
        *told, sees_others = [entry.text for entry in await run.transcript("t") if entry.role == "tool"]
    assert len({text.replace(to, "ID") for text, to in zip(told, targets, strict=True)}) == 1
    assert json.loads(sees_others) == (tenant is None)
    db.execute("select noeta._delete('{t}')")  # Its log names the others' tasks.
