"""`noeta-pg replay` and `assert_replays`."""

import asyncio
import threading
from decimal import Decimal

import pytest
from click.testing import CliRunner
from pydantic_ai import Agent, ModelResponse, RunContext, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from noeta_pg import App, Client, Context
from noeta_pg.cli import main
from noeta_pg.errors import InvalidArgument
from noeta_pg.pydantic_ai import DurableAgent
from noeta_pg.testing import assert_replays
from noeta_pg.testing._replay import _live, _rehearsal
from tests.agent.test_durable_agent import begin_under
from tests.support import connect
from tests.support.roles import as_role
from tests.upgrades import app as released
from tests.upgrades.finishing import DUMPS, restore


@pytest.fixture
def replay(monkeypatch):
    def run(app, *arguments):
        monkeypatch.setattr("noeta_pg.cli.replay.load_app", lambda _: app)
        monkeypatch.setattr("noeta_pg.cli.replay.log_to_stderr", lambda _: None)
        return CliRunner().invoke(main, ["replay", "app", *map(str, arguments)], catch_exceptions=False)

    return run


@pytest.fixture
def sandbox(noeta, postgres, monkeypatch):
    monkeypatch.setenv("NOETA_TEST_DSN", postgres.dsn)
    return noeta


def app_of(function, typed=False):
    app = App(typed=typed)
    app.workflow(kind="order")(function)
    return app


def shop(step, effects):
    async def order(ctx):
        await ctx.step(step, effects.append, step)
        await ctx.signal("go")

    return app_of(order)


def verdicts(result):
    return {line.split("\t")[0]: line.split("\t")[2] for line in result.stdout.splitlines()}


def test_a_reader_is_told_which_tasks_would_stop_and_nothing_happens(sandbox, replay, monkeypatch, tmp_path):
    effects, file = [], tmp_path / "logs.jsonl"
    old, new = shop("charge", effects), shop("bill\x1b[2J", effects)
    box = sandbox(old)
    for task_id in "abcde":
        box.start("order", task_id=task_id)
    box.signal("e", "go")
    box.settle()
    box.start("order", task_id="new", queue="later")
    box.start("gone", task_id="lost")
    reader = ["--dsn", as_role(box.dsn, "replay_reader", "reader")]
    for name, value in {"_WINDOW": 4, "_BATCH": 3, "_BATCH_CHARACTERS": 1}.items():
        monkeypatch.setattr(_live, name, value)

    same = replay(old, *reader)
    assert (same.exit_code, same.stdout) == (0, "")
    assert "5 fit" in same.stderr
    assert "gone (1)" in same.stderr
    changed = replay(new, *reader)
    assert (changed.exit_code, verdicts(changed)) == (1, dict.fromkeys("abcd", "would stop"))
    assert "charge" in changed.stdout
    assert "\x1b" not in changed.output
    assert replay(new, *reader, "--queue", "later").exit_code == 0
    assert verdicts(replay(new, *reader, "--task", "e\r")) == {"e": "would stop"}
    assert "No such task" in replay(old, *reader, "--task", "a", "--task", "typo").stderr
    for asked in (["--all-kinds"], ["--kind", "gone"]):
        assert verdicts(result := replay(old, *reader, *asked)) == {"lost": "would wait"}
        assert result.exit_code == 1

    assert replay(old, *reader, "--ended", "--save", file).exit_code == 0
    assert replay(old, *reader, "--queue", "typo", "--save", file).exit_code == 1
    assert replay(old, *reader, "--queue", "typo", "--allow-empty").exit_code == 0
    assert "Cannot write" in replay(old, *reader, "--save", tmp_path / "no" / "file").stderr
    assert verdicts(replay(new, "--from", file)) == dict.fromkeys("abcde", "would stop")
    assert_replays(old, file)
    with pytest.raises(AssertionError, match="6 would wait"):
        assert_replays(App(), file)
    assert effects == ["charge"] * 5


def test_a_saved_log_has_what_a_restart_carried_over_and_every_digit(sandbox, replay, tmp_path):
    exact = "0.12345678901234567890123"

    async def order(ctx: Context, amount: Decimal) -> None:
        await ctx.step(f"input {amount}", int)
        if await ctx.signal("restart"):
            await ctx.restart(Decimal(1))
        await ctx.step(f"signal {await ctx.signal('pay', type=Decimal)}", int)
        await ctx.signal("never")

    box = sandbox(app := app_of(order, typed=True))
    with connect(box.dsn) as db, db.transaction():
        for task_id, restarts in {"a": [False], "b": [True, False]}.items():
            db.execute("select noeta.start('order', %s::jsonb, task_id => %s)", [exact, task_id])
            db.execute("select noeta.signal(%s, 'pay', %s::jsonb)", [task_id, exact])
            for restart in restarts:
                db.execute("select noeta.signal(%s, 'restart', to_jsonb(%s))", [task_id, restart])
    box.settle()
    assert "Tasks: 2 fit." in replay(app, "--save", tmp_path / "logs").stderr
    assert (tmp_path / "logs").read_text().count(f'"signal {exact}"') == 4
    assert_replays(app, tmp_path / "logs")


def test_a_task_that_would_fail_at_once_is_listed_unless_it_has_failed(sandbox, replay):
    async def order(ctx: Context, amount: int) -> None:
        pass

    box = sandbox(app := app_of(order, typed=True))
    box.start("order", "many", task_id="failed")
    box.settle()
    box.start("order", "many", task_id="queued", queue="later")
    result = replay(app, "--ended")
    assert verdicts(result) == {"queued": "would stop"}
    assert "valid integer" in result.stdout


def test_a_task_that_is_already_stopped_is_listed_and_fails_nothing(sandbox, replay):
    steps = ["charge"]

    async def order(ctx):
        await ctx.step(steps[-1], int)
        await ctx.signal("go")

    box = sandbox(app := app_of(order))
    box.start("order", task_id="a")
    box.settle()
    steps.append("bill")
    box.signal("a", "go")
    box.settle()
    result = replay(app)
    assert (result.exit_code, verdicts(result)) == (0, {"a": "already stopped"})
    steps.pop()
    assert "1 fit" in replay(app).stderr


@pytest.mark.parametrize("how", ["awaits", "blocks", "loops"])
def test_code_that_never_goes_on_is_not_checked_and_is_no_pass(dsn, replay, monkeypatch, how):
    release, entered = threading.Event(), []

    async def order(ctx):
        entered.append(ctx.task_id)
        if how == "awaits":
            await asyncio.Event().wait()
        while not release.is_set():
            if how == "blocks":
                release.wait()

    with Client(dsn) as client:
        for task_id in "abcde":
            client.start("order", task_id=task_id)
    monkeypatch.setattr(_rehearsal, "_GRACE_SECONDS", 0.02)
    try:
        result = replay(app_of(order), "--dsn", dsn, "--timeout", 0.02, "--allow-empty")
    finally:
        release.set()
    assert (result.exit_code, verdicts(result)) == (1, dict.fromkeys("abcde", "not checked"))
    assert len(entered) <= 3


def test_a_durable_agent_is_replayed_with_no_model_call_and_no_tool_call(sandbox, replay):
    calls = []

    def model(messages, info):
        calls.append("model")
        return ModelResponse([ToolCallPart("look" if len(messages) == 1 else "pay", {})])

    def app_with(deps, approval=False):
        agent = Agent(FunctionModel(model, model_name="fake"), name="clerk", deps_type=str)

        @agent.tool(requires_approval=approval)
        def look(ctx: RunContext[str]) -> str:
            calls.append(ctx.deps)
            return "seen"

        agent.tool_plain(name="pay", requires_approval=True)(lambda: calls.append("pay"))
        app = App()
        app.add(DurableAgent(agent, deps=deps))
        return app

    box = sandbox(app := app_with(str.upper))
    with begin_under(1):
        box.start("clerk", "hello", task_id="a")
        box.settle()
    box.start("clerk", "hello", task_id="new")
    box.settle()
    assert "replay no code: clerk (1).\nTasks: 1 fit." in replay(app).stderr
    assert verdicts(replay(app_with(str.upper, approval=True))) == {"a": "would stop"}
    assert verdicts(replay(app_with(int))) == {"a": "not checked"}
    assert calls == ["model", "HELLO", "model"] * 2


def test_the_first_releases_logs_fit_even_before_the_schema_is_upgraded(postgres, empty_dsn, replay):
    assert "noeta-pg install" in replay(released.app, "--dsn", empty_dsn).stderr
    restore(postgres, empty_dsn, DUMPS[0].read_text(encoding="utf-8"))
    result = replay(released.app, "--dsn", empty_dsn, "--ended")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "replay no code" in result.stderr


HEADER, END = b'{"format": "noeta-pg logs", "version": 1}\n', b'{"end": true}\n'
TASK = (
    b'{"task_id": "a", "kind": "order", "queue": "default", "stopped": null, "unread": [], '
    b'"events": [{"seq": 1, "type": "TaskCreated", "data": {"input": null}}]}\n'
)


async def test_files_may_be_joined_and_come_from_windows(tmp_path):
    (tmp_path / "logs").write_bytes((b"\xef\xbb\xbf" + HEADER + TASK + END + b"\n").replace(b"\n", b"\r\n") * 2)
    assert_replays(shop("charge", []), tmp_path / "logs")


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (None, InvalidArgument, "Cannot read"),
        (b"", InvalidArgument, "is empty"),
        (TASK, InvalidArgument, "line 1: this is not"),
        (HEADER.decode().encode("utf-16"), InvalidArgument, "UTF-16"),
        (HEADER.replace(b"1", b"2") + END, InvalidArgument, "version 2"),
        (HEADER + TASK, InvalidArgument, "cut short"),
        (HEADER + TASK[:50], InvalidArgument, "line 2, is damaged: it is not JSON"),
        (HEADER + b"\xff\n" + END, InvalidArgument, "line 2, is damaged"),
        (HEADER + b"[]\n" + END, InvalidArgument, '"task_id" is missing'),
        (HEADER + TASK.replace(b"}}]", b'}}, {"seq": 3, "type": "x"}]') + END, InvalidArgument, "event 2 is missing"),
        (HEADER + TASK.replace(b"}}]", b'}}, {"seq": 2, "type": "InputTaken"}]') + END, AssertionError, "not checked"),
        (HEADER + END, AssertionError, "nothing has been checked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_empty_file_is_no_pass(tmp_path, content, error, message):
    if content is not None:
        (tmp_path / "logs").write_bytes(content)
    with pytest.raises(error, match=message):
        assert_replays(shop("charge", []), tmp_path / "logs")
