"""Finding and erasing, from the clients, the command line and HTTP."""

import json
import threading
from datetime import timedelta

import httpx2
import pytest
from click.testing import CliRunner

from noeta_pg import App, AsyncClient, Client
from noeta_pg.cli import main
from noeta_pg.console import create_app
from noeta_pg.errors import InvalidArgument, NoSuchTask
from noeta_pg.testing import Sandbox

app = App()
entered, release, effects = threading.Event(), threading.Event(), []


@app.workflow
async def slow(ctx):
    await ctx.step("first", lambda: entered.set() or release.wait(30))
    await ctx.step("second", effects.append, "second")


@app.workflow
async def quick(ctx):
    return ctx.tenant


@pytest.fixture
def client(dsn):
    with Client(dsn) as client:
        for task_id, tenant, user in [("a", "acme", "ann"), ("b", "acme", "bob"), ("z", "zeta", "ann")]:
            client.start("k", task_id=task_id, options={"tenant": tenant, "labels": {"user": user}})
        client.say("a", "hello")
        yield client


def ids(tasks):
    return [task.task_id for task in tasks]


async def test_both_clients_page_by_activity_and_purge_only_what_is_named(client, dsn, db):
    first = client.find(limit=2)
    assert (ids(first.tasks), first.tasks[0].tenant) == (["a", "z"], "acme")
    assert ids(client.tasks(tenant="acme", active_before=first.tasks[0].active_at)) == ["b"]
    for wrong in [{}, {"labels": {}}, {"tenant": "acme", "labels": {}}]:
        with pytest.raises(InvalidArgument):
            client.purge_many(**wrong)
    for wrong in [{"limit": 0}, {"after": "x"}, {"tennant": "acme"}]:
        with pytest.raises(InvalidArgument):
            client.find(**wrong)

    events = json.dumps([{"type": "Note"}] * 1000)
    db.execute(
        "select noeta.append(task_id, epoch, %s) from noeta.claim('w', 'default', 3), generate_series(1, 11)"
        " where task_id = 'z'",
        [events],
    )
    async with AsyncClient(dsn) as other:
        last = await other.find(after=first.next)
        assert (ids(last.tasks), last.next) == (["b"], None)
        assert await other.purge("z") == 1  # Its log takes two batches.
        assert await other.purge_many(tenant="acme", labels={"user": "ann"}) == 1
    assert ids(client.tasks()) == ["b"]


def test_a_worker_survives_the_purge_of_its_task_and_starts_no_more_of_it(postgres):
    with Sandbox(app, server=postgres.dsn) as box:
        box.start(slow, task_id="t")
        assert entered.wait(30)
        assert box.purge("t") == 1
        release.set()
        assert box.result(box.start(quick, task_id="t", options={"tenant": "acme"})) == "acme"
        box.advance(timedelta(days=2))
        assert box.prune(timedelta(days=3)) == box.prune(0, kind=slow) == 0
        assert box.prune(timedelta(days=1), kind=quick, tenant="acme") == 1
        with pytest.raises(NoSuchTask):
            box.purge("t")
    assert effects == []


def test_the_command_line_pages_and_asks_before_it_purges(client, dsn):
    def cli(*arguments, typed=None):
        return CliRunner().invoke(main, arguments, typed, env={"NOETA_DSN": dsn}, catch_exceptions=False)

    first = json.loads(cli("find", "--label", "user=ann", "--limit", "1", "--json").stdout)
    rest = cli("find", "--label", "user=ann", "--active-since", "1h", "--after", first["next"]).stdout
    assert (first["tasks"][0]["task_id"], rest.splitlines()[-1].split()[0]) == ("a", "z")
    assert cli("purge", "--yes").exit_code == cli("purge", "a", "--label", "user=ann", "--yes").exit_code == 2
    assert cli("purge", "a", typed="n\n").exit_code == cli("purge", "a").exit_code == 1
    assert "Deleted 0 tasks." in cli("prune", "--older-than", "0s", "--idle", "--label", "user=ann").stdout
    assert "Deleted 1 task." in cli("purge", "a", typed="y\n").stdout
    assert json.loads(cli("purge", "--of-tenant", "acme", "--yes", "--json").stdout) == {"deleted": 1}
    assert ids(client.tasks()) == ["z"]


@pytest.mark.parametrize("erasing", [False, True])
async def test_the_api_erases_only_if_the_application_opts_in(client, dsn, erasing):
    api = create_app(dsn, token=None, erasing=erasing)
    transport = httpx2.ASGITransport(api)
    async with (
        api.router.lifespan_context(api),
        httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http,
    ):
        page = (await http.get("/api/find", params={"tenant": "acme"})).json()
        assert [task["task_id"] for task in page["tasks"]] == ["a", "b"]
        calls = [("tasks/a/purge", {}), ("purge_many", {"tenant": "zeta"}), ("prune", {"older_than": 0})]
        replies = [await http.post(f"/api/{path}", json=body) for path, body in [*calls, ("purge_many", {})]]
    assert [reply.status_code for reply in replies] == ([200, 200, 200, 422] if erasing else [404] * 4)
    assert len(client.tasks()) == (1 if erasing else 3)


def test_a_page_reads_few_buffers_however_many_tasks_match_or_do_not(db):
    db.execute("""
        select noeta.start('k', options => jsonb_build_object(
          'tenant', case when n <= 10 then 'small' else 'big' end,
          'labels', jsonb_build_object('plan', 'free', 'user', n / 10)
        )) from generate_series(1, 1200) n
    """)
    db.execute("analyze")
    middle = db.execute("select cursor from noeta.find(max_tasks => 600) offset 599").fetchone()["cursor"]
    for filters in [
        {},
        {"tenant": "small"},
        {"tenant": "big"},
        {"labels": {"user": 0}},
        {"labels": {"plan": "free"}},
        {"tenant": "small", "labels": {"plan": "free"}},
    ]:
        for after in (middle, None):
            call = "explain (analyze, buffers, format json) select * from noeta.find(%s, %s, 5)"
            plan = [db.execute(call, [json.dumps(filters), after]).fetchone() for _ in range(2)][1]["QUERY PLAN"][0][
                "Plan"
            ]
            assert plan["Actual Rows"] == 5
            assert plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] < 50, filters
