"""Client and AsyncClient. Each test runs on both, and plays the worker's part in SQL."""

import asyncio
import inspect
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import psycopg
import pytest
from psycopg.types.json import Jsonb
from psycopg_pool import AsyncConnectionPool, ConnectionPool

import noeta_pg
from noeta_pg import (
    AsyncClient,
    Client,
    InvalidArgument,
    LimitExceeded,
    NoetaError,
    NoSuchRequest,
    NoSuchTask,
    SchemaError,
    TaskEnded,
    TaskFailed,
    WaitTimeout,
)
from noeta_pg.client import Answer, Delivery, _following
from tests.support import connect, until_async, until_blocked


class InThreads:
    """A blocking object, with the interface of its asynchronous twin."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return lambda *args, **kwargs: asyncio.to_thread(getattr(self.inner, name), *args, **kwargs)

    async def watch(self, *args, **kwargs):
        events = self.inner.watch(*args, **kwargs)
        while event := await asyncio.to_thread(next, events, None):
            yield event


@pytest.fixture(params=["sync", "async"])
async def make(request):
    """Makes clients, connections and pools of one flavour, and closes them."""
    sync = request.param == "sync"
    async with AsyncExitStack() as stack:

        def closing(made):
            made = InThreads(made) if sync else made
            stack.push_async_callback(made.close)
            return made

        def client(target=None):
            return closing((Client if sync else AsyncClient)(getattr(target, "inner", target)))

        async def connection(dsn, **options):
            if sync:
                return closing(psycopg.connect(dsn, **options))
            return closing(await psycopg.AsyncConnection.connect(dsn, **options))

        async def pool(dsn):
            made = closing((ConnectionPool if sync else AsyncConnectionPool)(dsn, min_size=1, open=False))
            await made.open()
            return made

        yield SimpleNamespace(client=client, connection=connection, pool=pool, sync=sync)


@pytest.fixture
def client(make, dsn):
    return make.client(dsn)


@pytest.fixture
def no_polling(monkeypatch):
    """Whatever a follower learns, it was notified of."""
    monkeypatch.setattr(_following, "POLL_SECONDS", 600)


def claim(db, kind="job"):
    """Claim a task, and return a function that appends to it."""
    held = db.execute("select * from noeta.claim('test', lease => '1 h', kinds => %s)", [[kind]]).fetchone()

    def append(count=0, on=db, **patch):
        events = Jsonb([{"type": "Tick", "data": {}}] * count)
        on.execute("select noeta.append(%s, %s, %s, %s)", [held["task_id"], held["epoch"], events, Jsonb(patch)])

    return append


def inbox(db):
    return [row["item"] for row in db.execute("select item from noeta.inbox order by task_id, seq")]


def ids(records):
    return [record.task_id for record in records]


def listening(db):
    query = "select from pg_stat_activity where datname = current_database() and query ^@ 'listen' and state = 'idle'"
    return until_async(lambda: db.execute(query).rowcount)


def soon(awaitable):
    return asyncio.wait_for(awaitable, 20)


DONE = {"outcome": "completed", "result": {"total": 3}}
NAIVE = datetime.fromisoformat("2030-01-01")
APPROVAL = {"on": "approval", "ids": ["r"], "detail": {"r": {"prompt": "May I?"}}}


def test_both_clients_have_the_same_methods():
    def methods(cls):
        public = inspect.getmembers(cls, inspect.isfunction)
        return {name: inspect.signature(method).parameters for name, method in public if name[0] != "_"}

    assert methods(Client) == methods(AsyncClient)
    assert "dedupe_key" in methods(Client)["say"]


# Verbs and reads


async def test_start_makes_a_task_once(client):
    tomorrow, key = datetime.now(UTC) + timedelta(days=1), uuid4()
    options = {"start_at": tomorrow, "labels": {"team": "a"}, "unattended": True}
    assert await client.start(SimpleNamespace(kind="job"), {"n": 1}, key, "mail", options) == str(key)
    assert await client.start("job", {"n": 2}, key) == str(key)
    task = await client.task(key)
    assert (task.kind, task.input, task.queue, task.labels) == ("job", {"n": 1}, "mail", {"team": "a"})
    assert (task.status, task.ready_at, task.unattended) == ("waiting", tomorrow, True)
    for falsy in (0, False, "", [], None):
        assert (await client.task(await client.start("job", falsy))).input == falsy


async def test_a_batch_is_all_or_nothing_and_keeps_its_order(client, db):
    assert await client.start_many([]) == await client.deliver_many([]) == []
    assert await client.start_many({"kind": "job", "task_id": name} for name in "ba") == ["b", "a"]
    with pytest.raises(InvalidArgument, match="kind"):
        await client.start_many([{"kind": "job"}, {"input": 1}])
    assert sorted(ids(await client.tasks())) == ["a", "b"]

    ping = {"item": {"type": "External", "name": "ping"}, "dedupe_key": "k"}
    with pytest.raises(NoSuchTask):
        await client.deliver_many([{"task_id": name, **ping} for name in "az"])
    assert inbox(db) == []
    sent = await client.deliver_many([{"task_id": name, "missing_ok": True, **ping} for name in "bzb"])
    assert sent == [Delivery("b", 1, False), Delivery("z", None, False), Delivery("b", 1, True)]


async def test_each_verb_delivers_its_item(client, db):
    await client.start("job", task_id="t")
    claim(db)(park={"reason": "stuck", "text": "Help."})
    assert await client.say("t", "hello", "now", dedupe_key="k", wake=False) == 1
    assert await client.say("t", "again", dedupe_key="k") == 1
    assert await client.signal("t", "paid", {"sum": 3}, wake=False) == 2
    assert await client.deliver("t", {"type": "External", "name": "raw"}, wake=False) == 3
    assert [(task.stopped, task.notice) for task in await client.tasks(stopped=True)] == [("stuck", "Help.")]
    assert await client.resume("t", "result", 7) == 4
    assert await client.cancel("t", "enough", turn_only=True) == 5
    said, signalled, raw, resumed, cancelled = inbox(db)
    assert said == {"type": "Say", "message": "hello", "when": "now"}
    assert signalled == {"type": "External", "name": "paid", "data": {"sum": 3}}
    assert raw["name"] == "raw"
    assert resumed["resume"] == {"action": "result", "data": 7}
    assert cancelled == {"type": "Cancel", "reason": "enough", "turn_only": True}
    assert await client.say("z", "hello", missing_ok=True) is await client.signal("z", "s", missing_ok=True) is None


async def test_reads_filter_and_order(client, db):
    await client.start("job", task_id="root", options={"labels": {"team": "a", "n": 1}})
    claim(db)(children=[{"task_id": "child", "kind": "part"}], wait=APPROVAL)
    claim(db, "part")(children=[{"task_id": "leaf", "kind": "leaf", "queue": "mail"}], wait=APPROVAL)
    await client.start("job", task_id="other")
    claim(db)(3, end=DONE)
    for filters, found in [
        ({}, "other leaf child root"),
        ({"limit": 1}, "other"),
        ({"status": "waiting", "kind": "job"}, "root"),
        ({"outcome": "completed"}, "other"),
        ({"queue": "mail", "stopped": False}, "leaf"),
        ({"labels": {"team": "a"}}, "root"),
        ({"parent_id": "root"}, "child"),
        ({"tree": "root"}, "leaf child root"),
        ({"kind": "' or true --"}, ""),
    ]:
        assert ids(await client.tasks(**filters)) == found.split(), filters

    assert ids(await client.requests()) == ids(await client.requests(tree="root")) == ["root", "child"]
    assert await client.requests(limit=1) == await client.requests("root")
    [request] = await client.requests("child")
    assert (request.root_id, request.kind, request.detail) == ("root", "approval", {"prompt": "May I?"})
    assert [event.type for event in await client.events("other")] == ["TaskCreated", *["Tick"] * 3, "TaskEnded"]
    assert [event.seq for event in await client.events("other", 2, limit=2)] == [3, 4]
    assert await client.events("other", 5) == []


async def test_the_loser_of_an_answer_race_learns_what_won(make, client, dsn, db):
    await client.start("job", task_id="t")
    claim(db)(wait=APPROVAL)
    mine, theirs = await make.connection(dsn), await make.connection(dsn, autocommit=True)
    assert await make.client(mine).answer("t", "r", "deny", data="no") == Answer(True, 1, "deny", False, "no")
    pid = getattr(theirs, "inner", theirs).info.backend_pid
    loser = asyncio.create_task(make.client(theirs).answer("t", "r", "allow", always=True))
    await asyncio.to_thread(until_blocked, db, pid)
    await mine.commit()
    assert await loser == Answer(False, 1, "deny", False, "no")
    claim(db)(end=DONE)
    assert await client.answer("t", "r", "allow") == Answer(False, 1, "deny", False, "no")


async def test_text_that_postgres_cannot_hold_is_replaced_everywhere(client, db):
    odd, clean = "a\0b\ud800 \\u0000 %s 😀", "a\ufffdb\ufffd \\u0000 %s 😀"
    assert await client.start(odd, {odd: [odd]}, odd, options={"labels": {odd: odd}}) == clean
    claim(db, clean)(wait={"on": "approval", "ids": [clean]})
    answer = await client.answer(odd, odd, "deny", data={odd: (odd,)})
    assert answer.data == {clean: [clean]}
    assert await client.answer(odd, odd, "allow") == Answer(False, 1, "deny", False, answer.data)
    await client.say(odd, odd, dedupe_key=odd)
    await client.signal(odd, odd, odd)
    await client.cancel(odd, odd)
    _, said, signalled, cancelled = inbox(db)
    assert {said["message"], signalled["name"], signalled["data"], cancelled["reason"]} == {clean}
    [task] = await client.tasks(kind=odd, labels={odd: odd}, tree=odd)
    assert task.input == (await client.events(odd))[0].data["input"] == {clean: [clean]}


# Errors


async def test_a_refusal_has_its_class_and_names_its_cause(client, db):
    await client.start("job", task_id="over")
    claim(db)(end=DONE)
    await client.start("job", task_id="t")
    for error, cause, call in [
        (NoSuchTask, "task z", lambda: client.say("z", "hello")),
        (NoSuchTask, "task z", lambda: client.cancel("z")),
        (NoSuchTask, "task z", lambda: client.task("z")),
        (NoSuchTask, "task z", lambda: client.events("z")),
        (NoSuchTask, "task z", lambda: client.result("z")),
        (NoSuchTask, "task z", lambda: anext(client.watch("z"))),
        (TaskEnded, "completed", lambda: client.signal("over", "late")),
        (NoSuchRequest, "lists the open ones", lambda: client.answer("t", "r", "allow")),
        (LimitExceeded, "512", lambda: client.start("job", task_id="x" * 513)),
        (InvalidArgument, "timing", lambda: client.say("t", "hello", "soon")),
        (InvalidArgument, "message must be a string", lambda: client.say("t", {"a": 1})),
        (InvalidArgument, "task_id must be a string", lambda: client.task(7)),
        (InvalidArgument, "the input cannot be stored", lambda: client.start("job", {1, 2})),
        (InvalidArgument, "the data cannot be stored", lambda: client.signal("t", "s", float("nan"))),
        (InvalidArgument, "time zone", lambda: client.start("job", options={"start_at": NAIVE})),
        (InvalidArgument, "must be a dict", lambda: client.start_many(["job"])),
        (InvalidArgument, "status must be one of", lambda: client.tasks(status="done")),
        (InvalidArgument, "limit", lambda: client.tasks(limit=-1)),
        (InvalidArgument, "timeout", lambda: client.result("t", "5")),
        # Postgres would call some of these a missing function, and take others for nothing at all.
        (InvalidArgument, "stopped", lambda: client.tasks(stopped=1)),
        (InvalidArgument, "labels", lambda: client.tasks(labels="team")),
        (InvalidArgument, "limit", lambda: client.requests(limit="5")),
        (InvalidArgument, "limit", lambda: client.tasks(limit=2**63)),
        (InvalidArgument, "after_seq", lambda: client.events("t", None)),
        (InvalidArgument, "after_seq", lambda: anext(client.watch("over", "1"))),
        (InvalidArgument, "wake", lambda: client.say("t", "hello", wake="later")),
        (InvalidArgument, "turn_only", lambda: client.cancel("t", turn_only={})),
    ]:
        with pytest.raises(error, match=cause):
            await call()
    assert await client.cancel("over") is None
    assert inbox(db) == []


SQLSTATES = {
    "NT001": "NoSuchTask",
    "NT002": "TaskEnded",
    "NT003": "ClaimLost",
    "NT004": "LogMoved",
    "NT005": "UnreadInput",
    "NT006": "NoSuchRequest",
    "NT007": "TaskCancelled",
    "NT008": "NeedsHuman",
    "22023": "InvalidArgument",
    "54000": "LimitExceeded",
}


async def test_each_sqlstate_has_its_exception(client, db):
    # Only a worker's calls can cause some of them, so here a message names the code to raise.
    db.execute("""
        create function refuse() returns trigger language plpgsql as
        $$ begin raise 'refused' using errcode = new.item ->> 'message'; end $$;
        create trigger refuse before insert on noeta._inbox for each row execute function refuse()
    """)
    await client.start("job", task_id="t")
    for sqlstate, name in SQLSTATES.items():
        with pytest.raises(getattr(noeta_pg, name), match="refused") as raised:
            await client.say("t", sqlstate)
        assert raised.value.sqlstate == sqlstate
    with pytest.raises(psycopg.errors.SerializationFailure):  # The caller's retry loop knows it by this class.
        await client.say("t", "40001")


async def test_a_missing_schema_says_what_to_run(make, empty_dsn):
    client = make.client(empty_dsn)
    for call in (client.start, client.task, client.result):
        with pytest.raises(SchemaError, match="noeta-pg install"):
            await call("job")


# Connections


async def test_the_dsn_is_the_argument_or_else_the_environment(make, dsn, empty_dsn, monkeypatch):
    with pytest.raises(NoetaError, match="NOETA_DSN"):
        make.client()
    with pytest.raises(InvalidArgument, match="DSN is not valid") as raised:
        make.client("me:hunter2@host/database")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(TypeError, match="takes a DSN"):
        make.client(5432)
    monkeypatch.setenv("NOETA_DSN", dsn)
    await make.client().start("job", task_id="t")
    monkeypatch.setenv("NOETA_DSN", empty_dsn)
    assert ids(await make.client(dsn).tasks()) == ["t"]


async def test_many_calls_share_a_few_connections_and_close_leaves_none(client, db):
    def connections():
        query = "select from pg_stat_activity where datname = current_database() and application_name ^@ 'noeta-pg'"
        return db.execute(query).rowcount

    assert len(set(await asyncio.gather(*(client.start("job") for _ in range(40))))) == 40
    assert 1 <= connections() <= 10
    waiter = asyncio.create_task(client.result(await client.start("job")))
    await listening(db)
    await client.close()
    with pytest.raises(NoetaError, match="closed"):
        await soon(waiter)
    await until_async(lambda: not connections())


async def test_on_a_pool_each_call_commits_and_the_pool_stays_open(make, dsn, db, no_polling):
    pool = await make.pool(dsn)
    client = make.client(pool)
    waiter = asyncio.create_task(client.result(await client.start("job", task_id="t")))
    await listening(db)
    claim(db)(end=DONE)
    assert await soon(waiter) == DONE["result"]
    await client.close()
    assert ids(await make.client(pool).tasks()) == ["t"]


async def test_on_a_connection_calls_join_its_transaction(make, client, dsn):
    cursors = psycopg.RawCursor if make.sync else psycopg.AsyncRawCursor
    conn = await make.connection(dsn, cursor_factory=cursors, row_factory=psycopg.rows.scalar_row)
    joined = make.client(conn)
    await joined.start("job", task_id="undone")
    await conn.rollback()
    await joined.start("job", task_id="t")
    with pytest.raises(NoetaError, match="inside your transaction"):
        await joined.result("t")
    assert ids(await joined.tasks()) == ["t"]
    await joined.close()
    assert await client.tasks() == []
    await conn.commit()
    assert ids(await client.tasks()) == ["t"]


# Following


async def test_watch_yields_each_event_after_a_seq_once_and_in_order(client, db, no_polling):
    await client.start("job", task_id="t")
    append = claim(db)
    append(450)

    async def seqs(after_seq):
        return [event.seq async for event in client.watch("t", after_seq)]

    watchers = asyncio.gather(seqs(0), seqs(51), seqs(460))
    await listening(db)
    for count in range(20):
        await asyncio.to_thread(append, count)
    append(end=DONE)
    last = (await client.task("t")).seq
    assert await soon(watchers) == [list(range(first, last + 1)) for first in (1, 52, 461)]
    assert (await seqs(last - 1), await seqs(last)) == ([last], [])


async def test_result_returns_raises_or_times_out(client, db):
    for outcome, message in [("failed", "failed: KeyError: 'x'"), ("cancelled", "was cancelled")]:
        await client.start("job", task_id=outcome)
        claim(db)(end={"outcome": outcome, "error": {"type": "KeyError", "message": "'x'"}})
        with pytest.raises(TaskFailed, match=message) as raised:
            await client.result(outcome)
        assert (raised.value.outcome, raised.value.error["type"]) == (outcome, "KeyError")

    await client.start("job", task_id="t")
    for timeout in (0, 0.05, timedelta(milliseconds=50)):
        with pytest.raises(WaitTimeout, match=r"task t has not ended after 0(\.05)? s"):
            await client.result("t", timeout)
    claim(db)(end={"outcome": "completed"})
    assert await client.result("t", timeout=0) is None


async def test_a_senders_open_transaction_does_not_hold_up_a_timeout(client, dsn):
    await client.start("job", task_id="t")
    with connect(dsn, autocommit=False) as sender:
        sender.execute("select noeta.say('t', 'hello')")
        with pytest.raises(WaitTimeout):
            await soon(client.result("t", 0.1))


async def test_a_watch_that_met_a_locked_row_is_asked_for_again_before_the_next_poll(client, db, dsn, no_polling):
    await client.start("job", task_id="t")
    append = claim(db)
    with connect(dsn, autocommit=False) as sender:
        sender.execute("select noeta.signal('t', 'hello')")
        result = asyncio.ensure_future(client.result("t", 10))
        await asyncio.sleep(0.2)  # For the watch to be refused. If it is not, the test only shows less.
    await until_async(lambda: db.execute("select from noeta._state where watched_until > now()").rowcount, 5)
    append(end={"outcome": "completed", "result": 1})
    assert await result == 1


async def test_followers_and_calls_ride_out_a_restart(make, server, monkeypatch, caplog):
    monkeypatch.setattr(_following, "POLL_SECONDS", 0.05)
    client, idle = make.client(server.dsn), make.client(server.dsn)
    await idle.start("job", task_id="t")
    seen = []

    async def watch():
        async for event in client.watch("t"):
            seen.append(event.seq)

    followers = asyncio.gather(watch(), make.client(server.dsn).result("t"))
    with connect(server.dsn) as db:
        append = claim(db)
        append(2)
        listeners = "select from pg_stat_activity where query ^@ 'listen'"
        await until_async(lambda: seen == [1, 2, 3] and db.execute(listeners).rowcount == 2)
    server.stop("immediate")
    await until_async(lambda: caplog.text.count("lost the database") >= 2)
    with pytest.raises(psycopg.OperationalError):  # A follower that never saw the database does not wait for it.
        await client.result("t")
    server.start()
    with connect(server.dsn) as db:
        append(2, on=db, end=DONE)
    assert await soon(followers) == [None, DONE["result"]]
    assert seen == [1, 2, 3, 4, 5, 6]
    assert (await idle.task("t")).outcome == "completed"
