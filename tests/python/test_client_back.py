"""Retry, fork, label and call, from both clients, the command line and HTTP."""

import asyncio
import inspect
import json
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from click.testing import CliRunner

from noeta_pg import App, AsyncClient, Client, InvalidArgument, NoetaError, TaskEnded, TaskFailed, WaitTimeout, Worker
from noeta_pg._moments import past_moment
from noeta_pg.cli import main
from noeta_pg.cli._conversation import _Sitting
from noeta_pg.client import _back, _filters
from noeta_pg.console import _shapes, create_app
from noeta_pg.testing import Sandbox
from tests.python.test_http import claimed, messages, served
from tests.support import connect, until_async
from tests.support.console import TOKEN

app = App()
outage = set()


def act(name):
    if name in outage:
        raise ConnectionError(name)
    return name


@app.workflow
async def order(ctx):
    await ctx.step("reserve", act, "reserve")
    ctx.publish(stage="reserved")
    return await ctx.step("charge", act, "charge")


@app.workflow
async def counter(ctx, total):
    call = await ctx.next_call("add")
    if call.data == "close":
        await ctx.close_inbox()
        await call.reply(date(2027, 1, 31).isoformat())
        return
    if call.data != "ignore":
        total += call.data
        await call.reply(total)
    await ctx.restart(total)


@pytest.fixture
def cli(dsn):
    def call(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, env={"NOETA_DSN": dsn}, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return call


def ended(db, task_id, outcome="failed", step="charge"):
    claimed(db, task_id)(end={"outcome": outcome, "error": {"message": "down", "step": step}})


def ready(client):
    return sorted(task.task_id for task in client.tasks(status="ready"))


def test_every_way_in_has_the_same_filters():
    names = set(_filters._FILTERS)
    assert set(_filters.Filters.__annotations__) == set(_shapes.TaskFilters.model_fields) | {"labels"} == names
    assert set(inspect.signature(Client.tasks).parameters) == names | {"self", "limit"}


def test_a_sandbox_retries_forks_and_calls(postgres):
    with Sandbox(app, server=postgres.dsn) as box:
        outage.add("charge")
        box.start(order, task_id="o")
        with pytest.raises(TaskFailed):
            box.result("o")
        outage.clear()
        assert box.task("o").published == {"stage": "reserved"}
        [forked] = box.fork_many(before_step="charge", step="charge")
        assert box.result(forked.new_task_id) == "charge"
        seq = box.retry("o", on_behalf_of="ann")
        assert box.result("o") == "charge"
        log = list(box.watch("o"))
        assert [event.type for event in log].count("TaskEnded") == 2
        assert log[seq - 1].data["on_behalf_of"] == "ann"
        assert box.result(box.fork("o", 2, "copy")) == "charge"
        assert box.label("o", {"task_id": 1, "team": "a"}) == {"task_id": 1, "team": "a"}

        box.start(counter, 0, "c")
        assert [box.call("c", "add", n, dedupe_key=str(n)) for n in (1, 2, 3, 1, 2, 3)] == [1, 3, 6] * 2
        with pytest.raises(TaskEnded, match='restarted without a reply to "add"'):
            box.call("c", "add", "ignore")
        with pytest.raises(WaitTimeout, match="has not replied: it waits for"):
            box.call("c", "other")
        with connect(box.dsn) as db:
            db.execute("select noeta.prune('0 s')")
        assert [event.type for event in box.events("c", limit=2)] == ["TaskCreated", "TaskRestarted"]
        assert box.call("c", "add", "close", dedupe_key="last", type=date) == date(2027, 1, 31)
        assert box.call("c", "add", "close", dedupe_key="last") == "2027-01-31"
        assert list(box.watch("c"))[-1].type == "TaskEnded"


def test_filters_choose_failed_roots_and_each_is_retried_once(client, db, monkeypatch):
    monkeypatch.setattr(_back, "_BATCH", 2)
    ended(db, "old")
    since = client.task("old").ended_at + timedelta(microseconds=1)
    for task_id in "abc":
        ended(db, task_id)
    ended(db, "other", step="it's 100%s")
    ended(db, "cancelled", "cancelled")

    assert [task.task_id for task in client.tasks(step="it's 100%s")] == ["other"]
    assert [(r.task_id, r.error) for r in client.retry_many(step="charge", since=since)] == [(t, None) for t in "abc"]
    results = client.retry_many(["old", "a", "old", "gone"])
    assert [(r.task_id, r.error_code) for r in results] == [("old", None), ("a", "22023"), ("gone", "NT001")]
    assert [r.task_id for r in client.retry_many(outcome="cancelled")] == ["cancelled"]
    assert client.retry_many([]) == []
    for wrong in [
        {},
        {"labels": {}, "kind": None},
        {"knid": "k"},
        {"task_ids": "other"},
        {"task_ids": [None]},
        {"task_ids": ["other"], "kind": "k"},
        {"since": datetime.now(UTC).replace(tzinfo=None)},
    ]:
        with pytest.raises(InvalidArgument):
            client.retry_many(**wrong)
    assert client.task("other").outcome == "failed"


def test_verbs_join_a_transaction_and_call_refuses_one_before_it_sends(client, db):
    ended(db, "t")
    with db.transaction(force_rollback=True):
        mine = Client(db)
        mine.fork("t", 2)
        mine.retry_many(kind="k")
        mine.label("t", {"a": 1})
        with pytest.raises(NoetaError, match="inside your transaction"):
            mine.call("t", "add")
        assert (len(ready(mine)), mine.task("t").inbox_seq) == (2, 0)
    assert (ready(client), client.task("t").labels) == ([], {})


async def test_calls_that_wait_across_restarts_each_get_their_own_reply(dsn):
    async with AsyncClient(dsn) as client:
        await client.start(counter, 0, "c")
        with pytest.raises(WaitTimeout, match='has not replied to "add"'):
            await client.call("c", "add", 1, 0, dedupe_key="first")
        calls = [asyncio.create_task(client.call("c", "add", 1)) for _ in range(5)]
        async with Worker(app, dsn):
            assert sorted(await asyncio.gather(*calls)) == [2, 3, 4, 5, 6]
            assert await client.call("c", "add", 1, dedupe_key="first") == 1


@pytest.mark.parametrize(
    ("events", "patch", "cause"),
    [
        ([], {"end": {"outcome": "failed"}}, r"ended \(failed\)"),
        ([{"type": "InboxClosed", "data": {"unread": {"add": [1, 1]}}}], {}, "closed its inbox"),
    ],
)
async def test_a_call_raises_once_no_reply_can_come(dsn, db, events, patch, cause):
    append = claimed(db)
    async with AsyncClient(dsn) as client:
        call = asyncio.create_task(client.call("t", "add"))

        async def is_sent():
            return (await client.task("t")).inbox_seq

        await until_async(is_sent)
        append({"type": "Replied", "data": {"to": "1"}}, *events, **patch)
        with pytest.raises(TaskEnded, match=f"{cause} without a reply"):
            await call


def test_the_command_line_shows_a_dry_run_and_fails_if_any_is_refused(cli, client, db):
    ended(db, "a\x1b")
    ended(db, "b")
    ended(db, "done", "completed")
    cli("retry", status=2)
    cli("retry", "b", "--kind", "k", status=2)
    cli("retry", "--since", "01/02/2027", status=2)
    cli("fork", "b", status=2)
    assert "2 would be retried, 1 would be refused" in cli("retry", "--status", "ended", "--dry-run", status=1)
    cli("fork", "b", "--before-seq", "2", "--dry-run")
    assert ready(client) == []

    assert cli("fork", "b\r", "--before-seq", "2", "--id", "copy", "--json")[0]["new_task_id"] == "copy"
    assert 'no step "x"' in cli("fork", "--kind", "k", "--before-step", "x", status=1)
    assert "a\\x1b\nb\n" in cli("retry", "--step", "charge", "--since", "1h", "--on-behalf-of", "ann")
    assert ready(client) == ["a\x1b", "b", "copy"]
    assert cli("label", "b", "team=a", "--json") == {"labels": {"team": "a"}}
    assert " for ann" in cli("show", "b")
    assert "from b before 2 by " in cli("tail", "copy", "--no-follow")
    assert "has not replied" in cli("call", "b", "add", "--timeout", "0.01", status=1)


def test_the_command_line_passes_its_rarer_options_on(cli, client, db):
    ended(db, "apple")
    ended(db, "pear")
    assert [task["task_id"] for task in cli("tasks", "--search", "PEA", "--json")] == ["pear"]
    assert cli("tasks", "--active-before", "1h", "--json") == []
    assert 'has a step "x"\n0 retried, 1 refused' in cli("retry", "--tree", "apple", "--from-step", "x", status=1)

    cli("schedule", "daily", "k", "0 9 * * *", "--timezone", "Asia/Tokyo")
    run = cli("run-schedule", "daily").strip()
    [daily] = client.schedules()
    assert (daily.next_run_at.astimezone(UTC).hour, daily.last_task_id) == (0, run)
    assert daily.last_run_at < daily.next_run_at

    def turn(key, *options):
        return datetime.fromisoformat(cli("throttle", key, "4", "--per", "86400", *options).strip())

    first, second = turn("costly", "--cost", "4"), turn("costly")
    assert second - first >= timedelta(days=1)
    cli("pause-throttle", "paused", "--until", second.isoformat())
    assert turn("paused") >= second
    cli("pause-throttle", "paused", "--resume")
    assert turn("paused", "--waited") < second < turn("paused")

    doubts = [{"id": name, "name": name, "effect": True, "in_doubt_until": "resume"} for name in ("charge", "email")]
    claimed(db, "stopped")(park={"reason": "effect_in_flight", "text": "cut off", "in_doubt": doubts})
    cli("resume", "stopped", "--activity", "email", "--result", "sent")
    assert [each["name"] for each in client.task("stopped").in_doubt] == ["charge"]


def test_times_are_read_as_people_type_them(monkeypatch):
    now = datetime(2027, 3, 28, 10, tzinfo=UTC)  # Central European clocks went forward in the night.
    meanings = {
        "03-28 00:30": ["01:30", " 1:30\r\n", "1:30 AM", "today 01:30", "00:30Z", "0:30 UTC", "2027-03-28T01:30+01:00"],
        "03-27 13:00": ["14:00", "2pm", "Yesterday, 14:00", "2027/3/27 14:00:00", "2027-03-27 14:00 +0100"],
        "03-26 23:00": ["yesterday", "2027-03-27", "yesterday 12am"],
        "03-28 08:30": ["90m", "90 min ago", "1h30m", "1.5 hours", "1 hour, 30 minutes"],
    }
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
            time.tzset()
            for meant, spellings in meanings.items():
                assert {f"{past_moment(each, now).astimezone(UTC):%m-%d %H:%M}" for each in spellings} == {meant}
    finally:
        time.tzset()
    for unclear in ["", "2", "utc", "01/02/2027", "25:00", "13pm", "2027-02-30", "6 months", "02:00 EST"]:
        with pytest.raises(ValueError):  # noqa: PT011
            past_moment(unclear, now)


async def test_http_passes_the_verbs_on_in_the_name_of_its_user(dsn, db):
    for task_id in ("a/b", "c"):
        ended(db, task_id)
    async with served(create_app(dsn, token=TOKEN, user=lambda _: "ann"), "/api") as http:

        async def post(path, status=200, key="k", **body):
            reply = await http.post(path, json=body, headers={"Idempotency-Key": key})
            assert reply.status_code == status, reply.text
            return reply.json()

        assert await post("/tasks/c/label", labels={"n": 1}) == {"labels": {"n": 1}}
        filters = {"step": "charge", "since": "2020-01-01T00:00:00Z"}
        listed = (await http.get("/tasks", params={**filters, "labels": '{"n": 1}'})).json()["tasks"]
        assert [task["task_id"] for task in listed] == ["c"]
        assert (await http.get("/tasks", params={"labels": "n=1"})).status_code == 422
        for wrong in [{}, {"knid": "k"}, {"since": "2020-01-01T00:00:00"}, {"stopped": "no"}]:
            await post("/retry_many", 422, **wrong)
        assert await post("/tasks/c/fork", before_seq=2) == await post("/tasks/c/fork", before_seq=2)
        assert [r["error_code"] for r in await post("/fork_many", task_ids=["c"], before_step="x")] == ["22023"]
        await post("/tasks/a%2Fb/retry", on_behalf_of="bob")
        assert [r["task_id"] for r in await post("/retry_many", **filters)] == ["c"]
        signed = db.execute(
            "select data ->> 'on_behalf_of' as name from noeta.events where type in ('TaskRetried', 'TaskForked')"
        )
        assert [row["name"] for row in signed] == ["ann"] * 3

        async with http.stream("GET", "/tasks/c/events/stream") as stream:
            types = []
            async for _, event in messages(stream):
                types.append(event["type"])
                if event["type"] == "TaskRetried":
                    db.execute(
                        "select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w', 'c', max_tasks => 9)",
                        [json.dumps({"end": {"outcome": "completed"}, "publish": {"n": 1}})],
                    )
        assert types.count("TaskEnded") == 2
        assert (await http.get("/tasks/c")).json()["published"] == {"n": 1}
        page = await http.get(http.base_url.copy_with(path="/ui/task/history"), params={"task_id": "c"})
        assert "TaskRetried" in [mark["type"] for mark in page.json()["marks"]]

        await post("/tasks", kind="counter", input=1, task_id="n")
        await post("/tasks/n/call", 504, name="add", data=2, timeout=0)
        async with Worker(app, dsn):
            assert await post("/tasks/n/call", name="add", data=2) == {"value": 3}


async def test_a_chat_goes_on_past_an_end_that_was_retried(dsn, db):
    ended(db, "t")
    async with AsyncClient(dsn) as client:
        await client.retry("t")
        sitting = _Sitting(client, await client.task("t"), (), streams=False)
        following = asyncio.create_task(sitting._follow())
        await sitting._catch_up()
        assert (sitting.ended, following.done()) == (False, False)
        end = "select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w', 't')"
        patch = json.dumps({"end": {"outcome": "completed"}})
        await until_async(lambda: db.execute(end, [patch]).rowcount)  # A claim skips a row that `watch` has locked.
        await following
        assert (sitting.ended, sitting.status) == (True, 0)
