"""Who may do what."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import sql
from psycopg.errors import InsufficientPrivilege

from noeta_pg import App, AsyncClient, Client, Handler, TaskFailed, Worker, schema
from noeta_pg.errors import AccessDenied, SchemaError
from tests.support import OWNER, as_superuser, connect, until_async, until_blocked
from tests.support.releases import later_release
from tests.support.roles import as_role, rights
from tests.support.running import running

READ = {"schema_version", "watch", "transcript", "usage", "matches_wake", "next_due", "check", "current_tenant"}
READ |= {"queue_channel", "worker_channel", "request_channel", "next_run", "find", "attachment", "spent"}
SEND = READ | {"start", "start_many", "say", "signal", "cancel", "deliver", "deliver_many", "offer", "label"}
SEND |= {"throttle", "pause_throttle", "attach", "stop_turn"}
SEND |= {"schedule", "unschedule", "pause_schedule", "run_schedule"}
FUNCTIONS = {
    "nobody": set(),
    "reader": READ,
    "sender": SEND,
    "approver": SEND | {"answer", "resume", "retry", "retry_many", "fork", "fork_many", "rewind"},
    "worker": SEND | {"claim", "take", "append", "append_many", "renew", "stream", "sweep", "tick", "leave"},
    "eraser": READ | {"purge", "purge_many", "prune"},
}
OWNERS_ALONE = {"grant_access", "revoke_access", "bind_tenant"}

CALLS = """
select proname as name, format(
  'select noeta.%I(%s)', proname, (select string_agg('null::' || t::regtype, ', ') from unnest(proargtypes) t)
) as call
from pg_proc where pronamespace = 'noeta'::regnamespace
"""
RELATIONS = """
select relname as name, relkind = 'v' and relname !~ '^_' as is_view from pg_class
where relnamespace = 'noeta'::regnamespace and relkind in ('r', 'v')
"""
ANSWER = {"type": "Answer", "request_id": "ok", "decision": "allow"}
RESUME = {"type": "Say", "message": "Go on.", "resume": {"action": "retry"}}

app = App()


@app.workflow
async def refund(ctx):
    return [await ctx.approve("Refund?"), await ctx.join(await ctx.spawn(child))]


@app.workflow
async def child(ctx):
    return await ctx.transaction("who", lambda conn: conn.execute("select current_user").fetchone()[0])


class SelfApprover(Handler):
    kind = "self-approver"

    def initial(self):
        return None

    def fold(self, state, event):
        return None

    async def step(self, state, claim):
        await claim.append(deliver=[{"task_id": "asking", "item": ANSWER}], end={"outcome": "completed"})


app.add(SelfApprover())


def as_level(dsn, level):
    return as_role(dsn, f'a {level}\'s "role"', *({level} - {"nobody"}))


def is_allowed(conn, statement, arguments=None):
    try:
        with conn.transaction(force_rollback=True):
            conn.execute(statement, arguments)
    except InsufficientPrivilege:
        return False
    except psycopg.Error:  # It got as far as the arguments.
        pass
    return True


def hand_back(db, task_id, **patch):
    db.execute("select noeta.start('k', null, %(id)s, %(id)s)", {"id": task_id})
    db.execute("select noeta.append(task_id, epoch, '[]', %s) from noeta.claim('w', %s)", [json.dumps(patch), task_id])


@pytest.fixture
def waiting(db):
    hand_back(db, "asking", wait={"on": "approval", "ids": ["ok"]})
    hand_back(db, "stopped", park={"reason": "unsure", "text": "Look."})


def test_every_public_function_has_a_place_in_the_matrix(db):
    public = {row["name"] for row in db.execute(CALLS) if not row["name"].startswith("_")}
    assert public == OWNERS_ALONE.union(*FUNCTIONS.values())


@pytest.mark.parametrize("level", FUNCTIONS)
def test_a_level_can_call_its_functions_read_the_views_and_nothing_else(dsn, db, waiting, level):
    functions = FUNCTIONS[level] and FUNCTIONS[level] | {"_now", "_circumstances", f"_as_{level}"}
    relations = db.execute(RELATIONS).fetchall()
    views = {row["name"] for row in relations if row["is_view"] and functions}
    with connect(as_level(dsn, level)) as conn:
        assert {row["name"] for row in db.execute(CALLS) if is_allowed(conn, row["call"])} == functions
        assert {row["name"] for row in relations if is_allowed(conn, f"table noeta.{row['name']}")} == views
        assert not is_allowed(conn, "delete from noeta.events")  # A view that Postgres could write through.
        expected = functions and functions | {"usage"} | {f"select {view}" for view in views}
        assert rights(dsn, conn.info.user) == expected


@pytest.mark.parametrize("level", ["sender", "worker", "approver"])
def test_only_an_approver_answers_or_resumes_by_any_route(dsn, db, waiting, level):
    with connect(as_level(dsn, level)) as conn:
        for task_id, item in {"asking": ANSWER, "stopped": RESUME}.items():
            many = json.dumps([{"task_id": task_id, "item": item}])
            assert is_allowed(conn, "select noeta.deliver(%s, %s)", [task_id, json.dumps(item)]) == (
                level == "approver"
            )
            assert is_allowed(conn, "select noeta.deliver_many(%s)", [many]) == (level == "approver")
            if level == "worker":
                conn.execute("select noeta.start('k', null, %s, 'mine')", [f"to {task_id}"])
                append = conn.execute("select task_id, epoch from noeta.claim('w', 'mine')").fetchone()
                patch = f'{{"deliver": {many}}}'
                assert not is_allowed(conn, "select noeta.append(%s, %s, '[]', %s)", [*append.values(), patch])
                appends = json.dumps([{**append, "patch": json.loads(patch)}])
                assert (
                    conn.execute("select * from noeta.append_many(%s)", [appends]).fetchone()["error_code"] == "42501"
                )


def test_members_inherit_a_level_or_set_its_role_and_the_inbox_says_which(dsn, db, waiting):
    as_role(dsn, "approvers", "approver")
    heir = as_role(dsn, "heir", options="in role approvers")
    deputy = as_role(dsn, "deputy", "sender", options="noinherit in role approvers")
    with connect(heir) as conn:
        Client(conn).answer("asking", "ok", "allow")
    with connect(deputy) as conn:
        with pytest.raises(AccessDenied, match=r"role deputy may not answer or resume it.*grant_access"):
            Client(conn).deliver("stopped", RESUME)
        conn.execute("set role approvers")
        Client(conn).deliver("stopped", RESUME)
    senders = db.execute("select sender ->> 'role' as role from noeta.inbox order by task_id")
    assert [row["role"] for row in senders] == ["heir", "approvers"]


def test_a_superuser_who_sets_a_senders_role_cannot_answer(dsn, waiting):
    as_role(dsn, "shop", "sender")
    with connect(as_superuser(dsn)) as conn:
        conn.execute("set role shop")
        with pytest.raises(AccessDenied):
            Client(conn).answer("asking", "ok", "allow")


async def test_a_task_runs_with_each_party_in_its_own_role_and_the_log_says_who_answered(dsn):
    async with (
        running(app, as_role(dsn, "workers", "worker")) as workers,
        AsyncClient(as_role(dsn, "shop", "sender")) as shop,
        AsyncClient(as_role(dsn, "desk", "approver")) as desk,
        AsyncClient(as_role(dsn, "audit", "reader")) as audit,
    ):
        await shop.start(refund, task_id="t")
        [request] = await until_async(audit.requests)
        for other in (workers, shop, audit):
            with pytest.raises(AccessDenied):
                await other.answer("t", request.request_id, "deny")
        await desk.answer("t", request.request_id, "allow", on_behalf_of="user 17")
        assert await audit.result("t", timeout=20) == [True, "workers"]
        [answer] = (await workers.logged("t", "InputTaken"))[0]["items"]
        assert (answer["sender"], answer["on_behalf_of"]) == ({"role": "desk"}, "user 17")


async def test_a_handler_that_tries_to_answer_fails_its_task_at_once(dsn, db, waiting):
    async with running(app, as_role(dsn, "workers", "worker")) as run:
        with pytest.raises(TaskFailed, match="may not answer"):
            await run.result(await run.start("self-approver"))
        assert len(await run.requests("asking")) == 1


async def test_a_worker_whose_access_is_revoked_exits(dsn, db):
    with pytest.raises(AccessDenied):  # noqa: PT012
        async with Worker(app, as_role(dsn, "workers", "worker"), poll=0.05) as worker:
            db.execute("select noeta.revoke_access('workers')")
            await until_async(worker._running.done)


@pytest.mark.parametrize(
    ("level", "error", "words"),
    [("nobody", SchemaError, "has no access.*grant_access"), ("sender", AccessDenied, "function claim")],
)
async def test_a_worker_in_the_wrong_role_exits_and_says_why(dsn, level, error, words):
    with pytest.raises(error, match=words):
        await asyncio.wait_for(Worker(app, as_level(dsn, level)).run(), 20)


def test_revoking_takes_every_level_from_that_role_alone_and_for_good(dsn, db, tmp_path, monkeypatch):
    as_role(dsn, "desk", "approver")
    with Client(as_role(dsn, "shop", "approver", "worker")) as client:
        client.start("k")
        db.execute("select noeta.revoke_access('shop')")
        with pytest.raises(AccessDenied):
            client.start("k")
    monkeypatch.setattr(schema, "MIGRATIONS", later_release(tmp_path).parent)
    schema.install(dsn)
    assert rights(dsn, "shop") == set()
    assert "answer" in rights(dsn, "desk")


def test_two_grants_at_once_both_hold(dsn):
    as_role(dsn, "shop")
    as_role(dsn, "desk")
    with ThreadPoolExecutor() as threads, connect(dsn) as second, connect(dsn, autocommit=False) as first:
        first.execute("select noeta.grant_access('shop', 'sender')")
        granting = threads.submit(second.execute, "select noeta.grant_access('desk', 'sender')")
        until_blocked(first, second)
        first.commit()
        granting.result()
    assert rights(dsn, "shop") == rights(dsn, "desk") != set()


def test_grants_outlast_a_migration_and_reach_what_it_adds_or_remakes(dsn, db, tmp_path, monkeypatch):
    roles = {level: f"a {level}" for level in FUNCTIONS}
    for level, role in roles.items():
        as_role(dsn, role, *({level} - {"nobody"}))
    db.execute('grant execute on function noeta.prune to "a worker"')
    db.execute('alter default privileges grant all on tables to "a nobody", "a reader"')
    before = {role: rights(dsn, role) for role in roles.values()}

    monkeypatch.setattr(schema, "MIGRATIONS", later_release(tmp_path).parent)
    schema.install(as_superuser(dsn))
    for role, had in before.items():
        assert rights(dsn, role) == (had and had | {"ping", "select notes"})
    owners = db.execute(
        "select distinct proowner::regrole::text from pg_proc where pronamespace = 'noeta'::regnamespace"
    )
    assert owners.fetchall() == [{"proowner": OWNER}]


def test_default_privileges_give_nothing_away(empty_dsn):
    as_role(empty_dsn, "shop")
    with connect(empty_dsn) as db:
        for kind in ("schemas", "tables", "functions", "types"):
            db.execute(f"alter default privileges grant all on {kind} to public, shop")
    schema.install(empty_dsn)
    assert rights(empty_dsn, "public") == rights(empty_dsn, "shop") == set()


def test_every_function_that_runs_as_the_owner_fixes_its_search_path(db):
    rows = db.execute(
        "select proname from pg_proc where pronamespace = 'noeta'::regnamespace and (prosecdef or proname !~ '^_')"
        " and (prosecdef and 'search_path=pg_catalog, pg_temp' = any(proconfig)) is not true"
    )
    assert rows.fetchall() == []


def set_traps(conn):
    """Shadow, in schema "trap" and in the session's own, the names that the installer and the kernel use."""
    conn.execute("create schema if not exists trap")
    fail = "language plpgsql as $$ begin raise 'trapped'; end $$"
    for function in ["clock_timestamp()", "now()", "current_setting(text)", "cardinality(anyarray)"]:
        conn.execute(f"create or replace function trap.{function} returns int {fail}")
    for type in ("text", "name", "oid", "int"):
        conn.execute(f"create or replace function trap.equal({type}, {type}) returns boolean {fail}")
        conn.execute(f"drop operator if exists trap.= ({type}, {type})")
        conn.execute(f"create operator trap.= (function = trap.equal, leftarg = {type}, rightarg = {type})")
    for name in ["pg_roles", "pg_proc", "pg_namespace", "pg_class", "_task", "text", "jsonb", "name", "oid"]:
        conn.execute(sql.SQL("create temp table {} (trap int)").format(sql.Identifier(name)))


@pytest.mark.parametrize("path", ["''", "pg_temp, trap, pg_catalog"])
def test_it_installs_and_works_whatever_the_search_path(empty_dsn, path):
    as_role(empty_dsn, "shop")
    with connect(empty_dsn) as conn:
        set_traps(conn)
        conn.execute(f"set search_path = {path}")
        schema.install(conn)
        schema.check(conn)
        conn.execute("select noeta.grant_access('shop', 'sender')")
        hand_back(conn, "asking", wait={"on": "approval", "ids": ["ok"]})
        assert conn.execute("table noeta.requests").rowcount == 1
        conn.execute("select noeta.answer('asking', 'ok', 'allow')")
        hand_back(conn, "asking", end={"outcome": "completed"})
        assert conn.execute("select * from noeta.check()").fetchall() == []
        assert conn.execute("select noeta.prune('0')").fetchone() == {"prune": 1}
        assert conn.execute("table noeta.queues").fetchall() == []
    assert "start" in rights(empty_dsn, "shop")
