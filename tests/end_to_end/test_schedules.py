"""A schedule, from its declaration to its runs, and through each front end."""

import json
from datetime import UTC, date, datetime, timedelta

import httpx2 as httpx
import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from noeta_pg import App, InvalidArgument, Worker
from noeta_pg.cli import main
from noeta_pg.console import create_app
from noeta_pg.testing import Sandbox
from tests.support import until_async


class Report(BaseModel):
    since: date


def reporting(cron):
    app = App(typed=True)

    @app.workflow
    async def report(ctx, what: Report) -> list[str]:
        return [what.since.strftime("%B"), ctx.context["scheduled_for"]]

    app.schedule("nightly", report, cron=cron, input=Report(since=date(2030, 5, 1)))
    return app


async def test_workers_declare_a_schedule_and_catch_up_its_missed_run_once(dsn, db):
    app = reporting("@yearly")
    async with Worker(app, dsn):
        pass
    db.execute("update noeta._timetable set next_at = '2020-01-01Z', due_at = '2020-01-01Z'")
    async with Worker(app, dsn, poll=60), Worker(app, dsn, poll=60):
        await until_async(lambda: db.execute("select from noeta.schedules where last_status = 'completed'").rowcount)
    [run] = db.execute("select result from noeta.tasks")
    assert run["result"] == ["May", f"{datetime.now(UTC).year}-01-01T00:00:00+00:00"]


async def test_a_worker_does_not_start_with_a_bad_schedule(dsn):
    with pytest.raises(InvalidArgument, match="schedule nightly: cron: the hour"):
        await Worker(reporting("0 25 * * *"), dsn).run()


def test_a_sandbox_stops_at_each_run(postgres):
    with Sandbox(reporting("0 3 * * *"), server=postgres.dsn) as sandbox:
        [nightly] = sandbox.schedules()
        sandbox.advance(nightly.next_run_at - sandbox.now())
        assert sandbox.schedules()[0].last_status == "completed"
        sandbox.advance(timedelta(days=2))
        assert [task.outcome for task in sandbox.tasks(labels={"schedule": "nightly"})] == ["completed"] * 3


def test_the_command_line_passes_each_verb_on(dsn):
    def cli(*arguments):
        return CliRunner().invoke(main, arguments, env={"NOETA_DSN": dsn}, catch_exceptions=False).output

    assert "Next run" in cli("schedule", "nightly", "report", "0 3 * * *", "--options", '{"tenant": "acme"}')
    assert cli("pause-schedule", "nightly", "--tenant=acme") == "Paused.\n"
    run = cli("run-schedule", "nightly", "--tenant=acme").strip()
    assert {"acme", "nightly", "paused", "ready"} <= set(cli("schedules").split())
    assert json.loads(cli("schedules", "--json"))[0]["last_task_id"] == run
    assert "no such schedule" in cli("unschedule", "nightly")
    assert cli("unschedule", "nightly", "--tenant=acme") == ""


async def test_the_api_passes_each_verb_on(dsn):
    app, named = create_app(dsn, token=None, user=lambda _: "ada"), {"name": "a/b"}
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost/api") as http,
    ):
        assert (await http.post("/schedule", json={**named, "kind": "k", "cron": "daily"})).status_code == 422
        assert (await http.post("/schedule", json={**named, "kind": "k", "cron": "@daily"})).json()["next_run_at"]
        assert (await http.post("/pause_schedule", json=named)).json() == {"next_run_at": None}
        run = (await http.post("/run_schedule", json=named)).json()["task_id"]
        [shown] = (await http.get("/schedules")).json()
        assert (shown["last_task_id"], shown["changed_by"]["on_behalf_of"]) == (run, "ada")
        assert (await http.post("/unschedule", json=named)).json() == {"deleted": True}
        assert (await http.post("/run_schedule", json=named)).status_code == 404
