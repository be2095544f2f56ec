"""The Schedule plugin: wake-ups and cron jobs, on a database whose clock is not the worker's."""

import json
from datetime import datetime, timedelta

import pytest

from noeta_pg.agent import tool
from noeta_pg.agent.plugins import Schedule, Subagents
from tests.support.clock import ShiftedClock
from tests.support.scripted import Scripted, call


@pytest.fixture
def clock(db):
    clock = ShiftedClock(db)
    clock.jump_to(utc("2027-01-04T08:00"))
    return clock


def utc(text):
    return datetime.fromisoformat(text + "Z")


def wake_in(seconds, prompt="tick"):
    return call("ScheduleWakeup", delay_seconds=seconds, prompt=prompt)


def cron(expression, **options):
    return call("CronCreate", cron=expression, prompt="tick", **options)


async def next_due(chat, turns):
    await chat.turns(turns)
    return (await chat.rests()).ready_at


async def test_a_wake_up_waits_unheld_replaces_an_earlier_one_and_arrives_as_a_message(converse, clock):
    model = Scripted([wake_in(600, "stale"), wake_in(3600)], "Later.")
    chat = await converse(model, plugins=[Schedule()])
    due = await next_due(chat, 1)
    assert utc("2027-01-04T08:59") < due < utc("2027-01-04T09:01")

    clock.jump_to(due)
    assert await next_due(chat, 2) is None
    assert [(it.text, it.data["origin"]) for it in await chat.entries("user")] == [
        ("hello", "person"),
        ("tick", "timer"),
    ]
    assert "tick" in model.saw[-1][-1][1]


async def test_a_timer_that_falls_due_while_a_turn_waits_fires_once_when_the_turn_ends(converse, clock):
    model = Scripted([cron("* * * * *"), call("pay")], "Paid.", "Ticked.")
    chat = await converse(model, tools=[tool(lambda: "ok", name="pay", approval=True)], plugins=[Schedule()])
    await chat.request()
    clock.jump(hours=5)
    task = await chat.rests()
    assert (task.wait["on"], task.ready_at, len(model.saw)) == ("approval", None, 1)

    await chat.answer("allow")
    assert await next_due(chat, 2) == utc("2027-01-04T13:01")
    assert await chat.texts("user", "assistant") == ["hello", "", "Paid.", "tick", "Ticked."]


async def test_a_job_fires_once_after_downtime_and_then_keeps_its_schedule(converse, clock):
    chat = await converse(Scripted(cron("0 9 * * *"), "Ok."), plugins=[Schedule(timezone="Europe/Paris")])
    assert await next_due(chat, 1) == utc("2027-01-05T08:00")
    clock.jump_to(utc("2027-01-20T12:00"))
    assert await next_due(chat, 2) == utc("2027-01-21T08:00")
    assert await chat.texts("user") == ["hello", "tick"]


@pytest.mark.parametrize(
    ("expression", "start", "runs"),
    [
        ("30 2 * * *", "2027-03-13T00:00", ["2027-03-13T07:30", "2027-03-14T07:00", "2027-03-15T06:30"]),
        ("30 1 * * *", "2027-11-06T00:00", ["2027-11-06T05:30", "2027-11-07T05:30", "2027-11-08T06:30"]),
        ("30 * * * *", "2027-11-07T05:00", ["2027-11-07T05:30", "2027-11-07T06:30", "2027-11-07T07:30"]),
    ],
    ids=["the skipped hour", "the repeated hour", "hourly"],
)
async def test_new_york_jobs_run_once_on_the_days_when_the_clocks_change(converse, clock, expression, start, runs):
    clock.jump_to(utc(start))
    chat = await converse(Scripted(cron(expression, timezone="America/New_York"), "Ok."), plugins=[Schedule()])
    for turns, run in enumerate(runs, 1):
        assert await next_due(chat, turns) == utc(run)
        clock.jump_to(utc(run))


async def test_a_run_that_comes_late_in_the_repeated_hour_is_not_run_again(converse, clock):
    clock.jump_to(utc("2027-11-07T00:00"))
    chat = await converse(Scripted(cron("30 1 * * *"), "Ok."), plugins=[Schedule(timezone="America/New_York")])
    await next_due(chat, 1)
    clock.jump_to(utc("2027-11-07T06:10"))
    assert await next_due(chat, 2) == utc("2027-11-08T06:30")


async def test_jobs_are_listed_until_they_are_deleted_or_have_had_their_only_run(converse, clock):
    model = Scripted(
        [cron("0 10 * * *", timezone="Asia/Tokyo"), cron("0 9 * * *", recurring=False), call("CronList")],
        lambda _: call("CronDelete", id=json.loads(model.results[0])["id"]),
        "Ok.",
        call("CronList"),
        "Ok.",
    )
    chat = await converse(model, plugins=[Schedule()])
    clock.jump_to(await next_due(chat, 1))
    assert await next_due(chat, 2) is None
    assert [job["next_run"] for job in json.loads(model.results[2])] == [
        "2027-01-05T10:00:00+09:00",
        "2027-01-04T09:00:00Z",
    ]
    assert model.results[3:] == ["Deleted.", "[]"]


async def test_bad_schedules_go_back_to_the_model_with_their_cause(converse):
    bad = {
        "five fields": cron("* * * * * *"),
        "no cron expression": cron("61 * * * *"),
        "30 2": cron("0 0 30 2 *"),
        "no IANA time zone": cron("0 9 * * *", timezone="Eastern Time"),
        "'America'": cron("0 9 * * *", timezone="America"),
        "greater than 0": wake_in(-1),
        "too far": wake_in(1e30),
        "prompt": wake_in(5, " "),
        "no job": call("CronDelete", id="x"),
        "next_run": cron(" 0  9 * * MON-FRI "),
        "the limit": cron("0 9 * * *"),
    }
    model = Scripted(list(bad.values()), "Oh.")
    chat = await converse(model, plugins=[Schedule(max_jobs=1)])
    await chat.turns()
    for cause, result in zip(bad, model.results, strict=True):
        assert cause in result
    assert (await chat.outcomes()).count("ok") == 1


async def test_a_task_that_ends_with_its_answer_is_offered_no_schedule(converse):
    model = Scripted(lambda saw: call("Agent", prompt="help") if saw == [("user", "hello")] else "Done.")
    await (await converse(model, plugins=[Schedule(), Subagents()])).turns()
    await (await converse(model, "once", task_id="u", plugins=[Schedule()], one_shot=True)).turns()
    offered = ["CronCreate" in [it.name for it in info.function_tools] for _, info in model.requests]
    assert offered == [True, False, True, False]


@pytest.mark.parametrize("minutes", [-10, 10])
async def test_a_worker_whose_clock_is_ten_minutes_off_neither_fires_early_nor_spins(converse, db, minutes):
    clock = ShiftedClock(db)
    clock.jump(minutes=minutes)
    began = clock.now()
    chat = await converse(Scripted(wake_in(300), "Later."), plugins=[Schedule()])
    due = await next_due(chat, 1)
    assert timedelta(seconds=299) < due - began < timedelta(seconds=330)

    clock.jump_to(due - timedelta(seconds=0.5))
    readings = clock.readings()
    db.execute("select pg_notify(noeta.queue_channel('default'), 'ready')")  # It sleeps by the time before the jump.
    await chat.turns(2)
    [_, tick] = await chat.entries("user")
    assert tick.at >= due
    assert clock.readings() - readings < 100
