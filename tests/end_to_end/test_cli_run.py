"""`noeta-pg run`, in a real terminal, and the embedded database that commands share."""

import json
import subprocess

import pexpect
import pytest

from noeta_pg import Client
from tests.support.processes import NOETA_PG

APP = """
from noeta_pg import App

app = App()

@app.workflow
async def order(ctx, thing):
    toppings = await ctx.ask("With what?", ["ham", "olives", "egg"], multi=True)
    return [thing, toppings, await ctx.join(await ctx.spawn(pay))]

@app.workflow
async def pay(ctx):
    return await ctx.approve("Pay 12?")

@app.workflow
async def broken(ctx):
    raise KeyError("price")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(APP)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def terminal(dsn):
    opened = []

    def spawn(*arguments):
        opened.append(pexpect.spawn(str(NOETA_PG), [*arguments, "--dsn", dsn], encoding="utf-8", timeout=30))
        return opened[-1]

    yield spawn
    for child in opened:
        child.close(force=True)


def ending(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def command(*arguments, **options):
    return subprocess.run([NOETA_PG, *arguments], capture_output=True, text=True, timeout=60, **options)


def test_ctrl_c_leaves_the_task_waiting_and_it_is_picked_up_later(terminal, dsn):
    first = terminal("run", "shop.py", "order", "pizza", "--id", "t")
    first.expect("own words: ")
    first.sendline("3, Ham")
    first.expect("Allow")
    first.sendintr()
    first.expect_exact("To pick it up: noeta-pg run shop.py --id t")
    assert ending(first) == 130

    with Client(dsn) as client:
        assert [(task.status, task.holder) for task in client.tasks()] == [("waiting", None)] * 2
        second = terminal("run", "shop.py", "--id", "t")
        second.expect("Allow")
        second.sendline("yes, but only half")
        second.expect("Allow")
        second.sendline("Y")
        assert ending(second) == 0
        assert client.result("t") == ["pizza", ["egg", "ham"], True]


def test_a_prompt_gives_way_to_an_answer_from_elsewhere(terminal, dsn):
    child = terminal("run", "shop.py", "order", "pizza", "--id", "t")
    child.expect("own words: ")
    with Client(dsn) as client:
        client.answer("t", "question-0", data="olives")
        child.expect("Allow")
        child.sendline("no")
        assert ending(child) == 0
        assert client.result("t") == ["pizza", ["olives"], False]


def test_a_script_can_pipe_answers_in_and_read_json(dsn):
    done = command("run", "shop.py", "order", "soup", "--json", "--dsn", dsn, input="lots of pepper\r\nyes\r\n")
    assert json.loads(done.stdout.splitlines()[-1])["data"]["result"] == ["soup", ["lots of pepper"], True]


def test_a_failed_task_shows_its_error_and_exits_with_1(dsn):
    done = command("run", "shop", "broken", "--dsn", dsn)
    assert done.returncode == 1
    assert done.stderr.endswith("failed: KeyError: 'price'\n")
    assert "order, pay, broken" in command("run", "shop.py", "ordr", "--dsn", dsn).stderr


def test_with_no_dsn_commands_share_an_embedded_database_that_survives_a_stop():
    try:
        assert "embedded Postgres" in command("start", "order", "--id", "t").stderr
        assert command("embedded", "stop").stdout == "Stopped.\n"
        with Client(command("embedded", "dsn").stdout) as client:
            assert client.task("t").status == "ready"
    finally:
        command("embedded", "stop")
