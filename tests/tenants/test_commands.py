"""Tenants, schedules, keys and throttles, as the command line and HTTP pass them on."""

import json
from datetime import UTC, datetime

import httpx2 as httpx
import pytest
from click.testing import CliRunner

from noeta_pg import Client, InvalidArgument
from noeta_pg.cli import main
from noeta_pg.console import create_app


@pytest.fixture
def run(dsn):
    return lambda *arguments: CliRunner().invoke(main, arguments, env={"NOETA_DSN": dsn}, catch_exceptions=False)


def minutes_until(moment):
    return round((datetime.fromisoformat(moment.strip()) - datetime.now(UTC)).total_seconds() / 60)


def test_every_command_that_reaches_tasks_takes_a_tenant():
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    without = {name for name, command in commands.items() if all(p.name != "tenant" for p in command.params)}
    assert without == {"install", "sql", "extension", "embedded", "worker", "demo", "doctor", "replay"}


def test_prune_holds_to_a_tenant_and_refuses_two_values_of_a_label(run, hidden, secrets):
    assert run("prune", "--older-than=0s", "--label=all=no", "--label=all=yes").exit_code == 2
    assert run("prune", "--older-than=0s", "--tenant=acme", "--outcome=failed").stdout == "Deleted 1 task.\n"


def test_a_blank_tenant_is_no_filter_and_purges_no_schedule(run, dsn):
    with Client(dsn) as client:
        client.schedule("nightly", "k", "@daily")
        for verb in (client.purge_many, client.find, client.tasks):
            with pytest.raises(InvalidArgument, match="not blank"):
                verb(tenant="")
        assert run("purge", "--of-tenant=", "--yes").exit_code == 1
        assert len(client.schedules()) == 1


def test_a_line_ending_makes_no_second_schedule_or_singleton(run):
    for ending in ("", "\r"):
        run("schedule", f"nightly{ending}", "k", "@daily")
        run("start", "k", f"--unique-key=only{ending}")
    assert [len(json.loads(run(listing, "--json").stdout)) for listing in ("schedules", "tasks")] == [1, 1]


def test_throttles_from_the_command_line(run):
    assert [minutes_until(run("throttle", key, "2", "--per=600").stdout) for key in ("k", "k\r")] == [0, 5]
    for key, then, minutes in [("paused", ["--for=1"], 60), ("resumed", ["--resume"], 0)]:
        assert run("pause-throttle", key, "--for=3600").exit_code == run("pause-throttle", key, *then).exit_code == 0
        assert minutes_until(json.loads(run("throttle", key, "1", "--json").stdout)["turn_at"]) == minutes
    assert run("pause-throttle", "k").exit_code == 2
    assert run("pause-throttle", "k", "--for=1e30").exit_code == 1


async def test_throttles_over_http(dsn):
    app = create_app(dsn, token=None)
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://console/api", trust_env=False)
    async with app.router.lifespan_context(app), http:
        assert (await http.post("/pause_throttle", json={"key": "k", "until": 3600})).json() == {}
        turns = [await http.post("/throttle", json={"key": "k", "rate": 2, "per": 600}) for _ in range(2)]
        assert [minutes_until(turn.json()["turn_at"]) for turn in turns] == [60, 65]
        for until, status in [("2020-01-01T00:00Z", 200), (None, 200), ("30", 422), ("2020-01-01T00:00", 422)]:
            assert (await http.post("/pause_throttle", json={"key": "k", "until": until})).status_code == status
