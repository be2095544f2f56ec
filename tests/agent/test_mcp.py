"""The Mcp plugin, against real server processes. Most tests share one over HTTP, since each costs a second to start."""

import asyncio
import json
import logging
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp.client import stdio as sdk_stdio
from pydantic import SecretStr

from noeta_pg import App, AsyncClient
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Mcp
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.jobs import is_alive
from tests.support.processes import Workers
from tests.support.running import Running, running
from tests.support.scripted import Scripted, call

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
ERAS = pytest.mark.parametrize("era", ["mcp", "handshake"])


def form(*optional, **fields):
    return {"type": "object", "properties": fields, "required": [name for name in fields if name not in optional]}


NAME = form(name={"type": "string"})


def use(tool, **arguments):
    return call(f"mcp__s__{tool}", **arguments)


def replies(model):
    return [json.loads(result)["replies"] for result in model.results]


async def answer(chat, *answers):
    """Answer the open question, and return what it asked."""
    request = await chat.answer(data={"answers": {f"q{number}": one for number, one in enumerate(answers, 1)}})
    return request.detail["questions"]


@pytest.fixture(scope="module")
def url():
    with subprocess.Popen([*SERVER, "http"], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture
def talk(converse, url):
    """Start a conversation whose model follows a script, over HTTP."""

    async def talk(*script, era="mcp", server=None, options=None, **settings):
        model = Scripted(*script, "Done.")
        plugin = Mcp("s", server or f"{url}/{era}", **{"approval": False, **settings})
        return await converse(model, plugins=[plugin], options=options), model

    return talk


class Stdio:
    def __init__(self, file):
        self._file = file

    def settings(self, mode="stdio"):
        return {"server": [*SERVER, mode], "env": {"PIDS": str(self._file)}}

    @property
    def pids(self):
        return self._file.read_text().split()

    @property
    def living(self):
        return list(filter(is_alive, self.pids))


@pytest.fixture
def stdio(tmp_path):
    return Stdio(tmp_path / "pids")


# Calls


async def test_a_servers_tools_are_offered_and_ask_for_approval_by_default(converse, url, tmp_path):
    allowed, denied = tmp_path / "allowed", tmp_path / "denied"
    model = Scripted([use("echo", touch=str(allowed)), use("echo", touch=str(denied))], "Done.")
    chat = await converse(model, plugins=[Mcp("s", f" {url}/mcp\n")])
    assert (await chat.request()).detail["tool"] == "mcp__s__echo"
    await chat.run.waiting("t")
    assert not allowed.exists()
    await chat.answer("allow")
    await chat.answer("deny")
    await chat.turns()
    assert (await chat.outcomes(), allowed.exists(), denied.exists()) == (["ok", "denied"], True, False)
    offered = {tool.name: tool.description for tool in model.requests[0][1].function_tools}
    assert (len(offered), offered["mcp__s__whoami"]) == (10, "Does whoami.")


async def test_a_function_can_say_which_calls_need_approval(talk):
    chat, _ = await talk([use("echo"), use("echo", n=2)], approval=lambda name, input: input and f"{name} {input}?")
    assert (await chat.request()).detail["prompt"] == "echo {'n': 2}?"
    assert await chat.outcomes() == ["ok"]


async def test_a_name_that_no_model_would_take_is_changed_and_odd_content_is_harmless(talk):
    def read(_):
        return call(next(tool.name for tool in model.requests[0][1].function_tools if "files_read" in tool.name))

    chat, model = await talk(read)
    await chat.turns()
    assert await chat.outcomes() == ["ok"]
    assert model.results[0][0].endswith("b\n[file, image/png]")


async def test_images_and_files_reach_the_model_and_a_broken_one_costs_nothing_else(talk):
    pdf = {"uri": "https://example.com/a/bill.pdf?signature=x/y", "mimeType": "application/pdf", "blob": "JVBERg=="}
    content = [
        {"type": "text", "text": "Here."},
        {"type": "image", "mimeType": "image/png", "data": "iVBORw=="},
        {"type": "image", "mimeType": "image/png", "data": "A"},
        {"type": "image", "mimeType": "image/png", "data": ""},
        {"type": "resource", "resource": pdf},
    ]
    chat, model = await talk(use("echo", result={"content": content}))
    await chat.turns()

    [[text, image, document]] = model.results
    assert (text.startswith("Here."), text.count("a file that cannot be shown")) == (True, 2)
    assert (image.media_type, image.data, document.data) == ("image/png", b"\x89PNG", b"%PDF")
    [entry] = await chat.entries("tool")
    assert [file["name"] for file in entry.data["attachments"]] == [None, "bill.pdf"]


async def test_each_tenant_has_its_own_headers_tools_and_approvals(converse, url, tables_with):
    tokens = {"acme": "Bearer token-of-acme", "bolt": SecretStr("Bearer token-of-bolt")}
    plugin = Mcp(
        "s",
        f"{url}/mcp?pages=by-tenant",
        headers=lambda ctx: {"Authorization": tokens[ctx.tenant], "X-Tenant": ctx.tenant},
        approval=lambda name, input, ctx: ctx.tenant == "bolt" and f"{name}?",
    )
    model = Scripted(use("echo", headers=["x-tenant", "authorization"]), lambda saw: saw[-1][1])
    chat = await converse(model, "acme", plugins=[plugin], one_shot=True, options={"tenant": "acme"})
    await chat.run.start("agent-t", "bolt", "b", options={"tenant": "bolt"})
    [request] = await chat.run.requests()
    assert (request.task_id, request.detail["prompt"]) == ("b", "echo?")
    await chat.run.answer("b", request.request_id, "allow")

    assert json.loads(await chat.run.result("t")) == ["acme", "Bearer [redacted]"]
    assert json.loads(await chat.run.result("b")) == ["bolt", "Bearer [redacted]"]
    for saw, (_, offer) in zip(model.saw, model.requests, strict=True):
        assert [tool.name for tool in offer.function_tools] == [f"mcp__s__{saw[0][1]}", "mcp__s__echo"]
    assert tables_with("token-of") == []


@pytest.mark.parametrize(
    ("headers", "problem"),
    [(None, "must return a dict, not NoneType"), ({"X-Key": "s3\ncret"}, "header X-Key must be one line")],
)
async def test_a_function_that_makes_bad_headers_fails_the_turn_and_says_why(talk, headers, problem):
    chat, _ = await talk(headers=lambda ctx: headers)
    [turn] = await chat.turns()
    assert (turn["error"]["code"], problem in turn["error"]["message"]) == ("plugin_error", True)


async def test_a_missing_failing_or_dead_server_gives_a_clear_error_and_then_works(talk, stdio, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "s3cret")
    names = ["whoami", "fail", "refuse", "whoami", "die", "whoami", "environment"]
    python = tmp_path / "my python"
    chat, model = await talk(list(map(use, names)), **stdio.settings() | {"server": f"'{python}' '{SERVER[1]}' stdio"})
    [turn] = await chat.turns()
    assert f"there is no program {python}" in turn["error"]["message"]

    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    python.chmod(0o755)
    await chat.say("again")
    assert await chat.endings(2) == ["plugin_error", "answered"]
    first, failed, refused, same, died, second, environment = model.results
    assert await chat.outcomes() == ["ok", "failed", "failed", "ok", "failed", "ok", "ok"]
    assert ([first, second], same) == (stdio.pids, first)
    assert (failed, refused) == ("No such order.", "MCPError: order must be a number")
    assert "MCP server s failed: Connection closed" in died
    assert ("PIDS" in environment, "s3cret" in environment) == (True, False)
    await until_async(lambda: not stdio.living)


@pytest.mark.parametrize("pages", ["empty-leads-on", "empty-starts-over", "empty-is-refused"])
async def test_every_tool_is_offered_once_whatever_a_server_means_by_an_empty_cursor(talk, pages):
    chat, model = await talk(era=f"mcp?pages={pages}")
    assert await chat.endings() == ["answered"]
    assert len(model.requests[0][1].function_tools) == 10


async def test_an_error_from_the_server_or_a_gateway_does_not_cost_the_session(talk):
    refusals = [use("refuse", code=code) for code in (-32603, -32601, -32000, -32001, -32042, 7)]
    first, last = use("echo", session=True), use("echo", session=True)
    chat, model = await talk([first, *refusals, use("echo", then=[503]), use("echo"), last], era="handshake")
    await chat.turns()
    assert await chat.outcomes() == ["ok", *["failed"] * 6, "ok", "failed", "ok"]
    assert model.results[1:7] == ["MCPError: order must be a number"] * 6
    assert "HTTP 503" in model.results[-2]
    assert model.results[0] == model.results[-1]


async def test_a_call_that_meets_an_expired_session_runs_once_in_a_new_one(talk, tmp_path):
    """The tool is on the list's second page, so the SDK lists again after each call, and is the first to meet a 404."""
    counted = {"session": True, "count": str(tmp_path / "count")}
    chat, model = await talk([use("whoami", then=[404], **counted), use("whoami", **counted)], era="handshake")
    await chat.turns()
    assert (await chat.outcomes(), len(set(model.results))) == (["ok", "ok"], 2)
    assert (tmp_path / "count").read_text() == "xx"


async def test_a_session_that_is_refused_with_a_400_is_replaced_for_the_next_call(talk):
    chat, _ = await talk([use("echo", then=[400, 400]), use("echo"), use("echo")], era="handshake")
    await chat.turns()
    assert await chat.outcomes() == ["ok", "failed", "ok"]


async def test_structured_content_is_shown_unless_the_text_says_the_same(talk):
    cases = [
        (["Found 1."], {"city": "Zürich"}, 'Found 1.\n{"city": "Zürich"}'),
        (['{\n "n": 1}'], {"n": 1}, '{\n "n": 1}'),
        (["7"], {"result": "7"}, "7"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        (["Left:"], 0, "Left:\n0"),
    ]
    results = [
        {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": structured}
        for texts, structured, _ in cases
    ]
    chat, model = await talk([use("echo", result=result) for result in results])
    await chat.turns()
    assert model.results == [shown for _, _, shown in cases]


async def test_a_call_that_hangs_times_out_and_the_next_one_works(talk, tmp_path, monkeypatch):
    busy, loop = tmp_path / "busy", asyncio.get_running_loop()
    chat, model = await talk([use("hang", touch=str(busy)), use("echo")], timeout=20)
    await until_async(busy.exists)
    monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 20)
    await chat.turns()
    assert await chat.outcomes() == ["failed", "ok"]
    assert "MCP server s did not answer in 20 s" in model.results[0]


async def test_an_address_where_nothing_listens_fails_the_turn(talk):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        chat, _ = await talk(server=f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp?key=it's-s3cret")
        [turn] = await chat.turns()
    assert "MCP server s failed" in turn["error"]["message"]
    assert "connect" in turn["error"]["message"]
    assert "s3cret" not in str(turn)


@pytest.mark.parametrize(("token", "ending"), [("s3cret\n", "answered"), ("stale-s3cret", "plugin_error")])
async def test_headers_are_sent_and_reach_no_log(talk, caplog, token, ending):
    caplog.set_level(logging.DEBUG)
    chat, _ = await talk(use("echo"), era="locked", headers={"Authorization": f"Bearer {token}"})
    assert await chat.endings() == [ending]
    logged = str(await chat.run.events("t"))
    assert ("HTTP 401" in logged) == (ending == "plugin_error")
    assert "s3cret" not in logged + caplog.text


def test_bad_settings_are_refused_at_once_without_showing_a_secret():
    for settings, why in [
        ({"name": "my server"}, "name"),
        ({"server": " "}, "a URL or a command"),
        ({"headers": {"Key": "s3cret\nmore"}}, "header Key"),
        ({"headers": {"Key": None}}, "header Key"),
        ({"server": "run", "env": {"KEY": b"s3cret"}}, "variable KEY"),
        ({"server": "run", "headers": {"Key": "s3cret"}}, "headers are for a URL"),
        ({"retry_safe": "echo"}, "list"),
        ({"timeout": 0}, "timeout"),
    ]:
        with pytest.raises(ValueError, match=why) as refusal:
            Mcp(**{"name": "s", "server": "http://127.0.0.1/mcp", **settings})
        assert "s3cret" not in str(refusal.value)


# Questions


@ERAS
async def test_a_servers_questions_keep_the_claim_until_the_last_is_answered(talk, era):
    chat, model = await talk(use("ask", forms=[NAME, NAME]), era=era)
    for name in ("Zoë", "Al"):
        await chat.request()
        task = await chat.rests()
        assert (task.wait["on"], task.holder) == ("question", chat.run.worker.name)
        assert (await answer(chat, name))[0]["question"] == "s asks: Well?\nname"
    await chat.turns()
    assert json.loads(model.results[0]) == {"modern": era == "mcp", "replies": [{"name": "Zoë"}, {"name": "Al"}]}
    await chat.run.waiting("t")


async def test_a_form_takes_every_type_of_field_and_is_asked_again_after_a_wrong_answer(talk):
    titled = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]
    fields = {
        "name": ({"type": "string", "minLength": 2}, " Zoë ", "Zoë"),
        "age": ({"type": "integer", "minimum": 0}, " 41", 41),
        "price": ({"type": "number"}, "1.5", 1.5),
        "sure": ({"type": "boolean"}, "no", False),
        "day": ({"type": "string", "format": "date"}, "2030-01-31", "2030-01-31"),
        "size": ({"type": "string", "enum": ["s", "l"], "enumNames": ["Small", "Large"]}, "large", "l"),
        "colour": ({"type": "string", "oneOf": titled}, "Red", "r"),
        "colours": ({"type": "array", "items": {"anyOf": titled}}, {"selected": ["Red", "Green"]}, ["r", "g"]),
        "extras": ({"type": "array", "items": {"type": "string", "enum": ["ham"]}}, "(none)", []),
    }
    schema = form("note", **{name: field for name, (field, _, _) in fields.items()}, note={"type": "string"})
    right = {name: typed for name, (_, typed, _) in fields.items()} | {"note": "(skip)"}
    wrong = [("name", "Z"), ("age", "old"), ("age", "-1"), ("price", "nan"), ("day", "31/1"), ("size", "huge")]

    chat, model = await talk(use("ask", forms=[schema]))
    asked = [await answer(chat, *(right | dict([one])).values()) for one in wrong]
    asked.append(await answer(chat, *right.values()))
    await chat.turns()
    assert [again[0]["question"].split()[0].strip(":") for again in asked[1:]] == [name for name, _ in wrong]
    assert replies(model) == [[{name: value for name, (_, _, value) in fields.items()}]]


async def test_a_person_can_decline_a_form_confirm_an_empty_one_and_be_sent_to_a_url(talk, url):
    chat, model = await talk(use("ask", forms=[NAME, form(), f"{url}/pay"]))
    await answer(chat, "(decline)")
    await answer(chat, "perhaps")
    await answer(chat, "accept")
    assert (await answer(chat, "Accept"))[0]["question"].endswith(f"\n{url}/pay")
    await chat.turns()
    assert replies(model) == [["decline", "accept", "accept"]]


@ERAS
async def test_a_forms_defaults_are_shown_and_a_skipped_field_sends_its_own(talk, era):
    schema = form(
        "sure",
        "note",
        "extras",
        seats={"type": "integer", "default": 0},
        sure={"type": "boolean", "default": False},
        colour={"type": "string", "oneOf": [{"const": "r", "title": "Red"}], "default": "r"},
        note={"type": "string"},
        extras={"type": "array", "items": {"type": "string", "enum": ["ham"]}, "default": ["ham"]},
    )
    chat, model = await talk(use("ask", forms=[schema]), era=era)
    asked = await answer(chat, *["(skip)"] * 4, "(none)")
    await chat.turns()
    assert [one["question"].split()[-1] for one in asked] == ["0)", "No)", "Red)", "note", "ham)"]
    assert replies(model) == [[{"seats": 0, "sure": False, "colour": "r", "extras": []}]]


@pytest.mark.parametrize("meanwhile", [[], [404]])
async def test_a_call_that_needs_a_visit_shows_the_url_and_is_made_again_after_it(talk, url, tmp_path, meanwhile):
    visited = tmp_path / "visited"
    needy = use("echo", visit=f"{url}/login", until=str(visited), then=meanwhile, count=str(tmp_path / "count"))
    chat, model = await talk(needy, needy, era="handshake")
    assert (await answer(chat, "(decline)"))[0]["question"].endswith(f"\n{url}/login")
    await answer(chat, "Accept")  # Too soon.
    await chat.request()
    visited.touch()
    await answer(chat, "Accept")
    await chat.turns()
    assert (await chat.outcomes(), (tmp_path / "count").read_text()) == (["failed", "ok"], "x")
    assert f"declined to visit {url}/login" in model.results[0]


async def test_an_unattended_task_cannot_be_asked_and_keeps_nothing(talk):
    chat, _ = await talk(use("ask", forms=[NAME]), options={"unattended": True})
    assert await chat.endings() == ["needs_human"]
    await chat.run.waiting("t")


@ERAS
async def test_two_calls_wait_at_once_and_each_gets_its_own_answer(talk, era):
    chat, model = await talk([use("ask", forms=[NAME]), use("ask", forms=[form(city={"type": "string"})])], era=era)
    await chat.request()
    requests = {request.detail["questions"][0]["question"][-4:]: request for request in await chat.run.requests()}
    for field, value in {"city": "Oslo", "name": "Zoë"}.items():
        assert (await chat.rests()).holder
        await chat.run.answer("t", requests[field].request_id, data={"answers": {"q1": value}})
    await chat.turns()
    assert replies(model) == [[{"name": "Zoë"}], [{"city": "Oslo"}]]
    await chat.run.waiting("t")


# Stops and crashes


@ERAS
async def test_a_stop_reaches_the_server_and_the_next_turn_works(talk, era, tmp_path):
    busy = tmp_path / "busy"
    chat, _ = await talk([use("ask", forms=[NAME]), use("hang", touch=str(busy))], use("echo"), era=era)
    await until_async(busy.exists)
    await chat.stop()
    await until_async(lambda: not busy.exists())
    await chat.run.waiting("t")
    assert await chat.open_requests() == []
    await chat.say("go on")
    assert await chat.endings(2) == ["interrupted", "answered"]
    assert await chat.outcomes() == ["interrupted", "interrupted", "ok"]


async def test_a_cancel_withdraws_the_question(talk):
    chat, _ = await talk(use("ask", forms=[NAME]))
    await chat.request()
    await chat.run.cancel("t")
    task = await chat.run.task_once("t", lambda task: task.holder is None)
    assert (task.status, await chat.outcomes()) == ("ended", ["interrupted"])
    assert await AsyncClient.requests(chat.run) == []


async def test_a_worker_that_stops_waits_until_even_a_deaf_server_is_gone(dsn, stdio, tmp_path, monkeypatch):
    """A stop has begun to end the server, and the end of the claim must not cut that short."""
    ending, stop_process = asyncio.Event(), sdk_stdio._stop_server_process
    monkeypatch.setattr(sdk_stdio, "_stop_server_process", lambda process: ending.set() or stop_process(process))
    monkeypatch.setattr(sdk_stdio, "PROCESS_TERMINATION_TIMEOUT", 0.5)
    app, busy = App(), tmp_path / "busy"
    plugin = Mcp("s", approval=False, **stdio.settings("stdio-handshake"))
    agent = app.add(Agent("a", model=Scripted(use("block", touch=str(busy)), asyncio.Event()), plugins=[plugin]))
    async with running(app, dsn) as run:
        await run.start(agent, "hello", "t")
        await until_async(busy.exists)
        await run.say("t", "never mind")
        await run.cancel("t", turn_only=True)
        await until_async(ending.is_set)
    assert (len(stdio.pids), stdio.living) == (1, [])


async def test_a_retry_safe_call_that_is_lost_after_its_answer_starts_over(talk, db, tmp_path):
    busy = tmp_path / "busy"
    chat, model = await talk(use("ask", forms=[NAME], hang_until=str(busy)), retry_safe=["ask"])
    await answer(chat, "Zoë")
    await chat.run.logged("t", "ToolStarted", 2)
    ShiftedClock(db).jump(hours=1)
    await chat.request()
    busy.touch()
    await answer(chat, "Al")
    await chat.turns()
    assert replies(model) == [[{"name": "Al"}]]


KILLABLE = """
import sys
sys.path.insert(0, {root!r})
from noeta_pg import App
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Mcp
from tests.support.scripted import Scripted, call

model = Scripted(call("mcp__s__ask", forms=[{form}], linger=True, touch="called"))
app = App()
app.add(Agent("a", model=model, plugins=[Mcp("s", approval=False, **{settings})]))
"""


async def test_a_killed_worker_takes_its_server_along_and_its_question_is_withdrawn(dsn, db, stdio, tmp_path):
    file, root = tmp_path / "killable.py", str(Path(__file__).parents[2])
    file.write_text(KILLABLE.format(root=root, form=NAME, settings=stdio.settings()))
    with Workers(file, dsn, tmp_path) as workers:
        async with Running(dsn) as run:
            await run.start("a", "hello", "t")
            worker = workers.start()
            await until_async(lambda: (tmp_path / "called").exists(), timeout=60)
            await run.requests()
        assert stdio.living
        worker.sigkill()
    ShiftedClock(db).jump(hours=1)

    app, model = App(), Scripted("I will check.")
    app.add(Agent("a", model=model))
    async with running(app, dsn) as run:
        await run.logged("t", "TurnEnded")
        assert await AsyncClient.requests(run) == []
        await run.say("t", "and now?")
        await run.logged("t", "TurnEnded", 2)
        assert str(model.saw[-1]).count("outcome is unknown") == 1
    await until_async(lambda: not stdio.living)


async def test_after_a_shutdown_the_answer_wakes_the_task_and_the_outcome_is_unknown(dsn, url):
    app, model = App(), Scripted(use("ask", forms=[NAME]), "I will check.")
    agent = app.add(Agent("a", model=model, plugins=[Mcp("s", f"{url}/handshake", approval=False)]))
    async with running(app, dsn) as run:
        await run.start(agent, "hello", "t")
        [request] = await run.requests()
    async with running(app, dsn) as run:
        await run.answer("t", request.request_id, data={"answers": {"q1": "Zoë"}})
        await run.logged("t", "TurnEnded")
    assert "outcome is unknown" in model.results[0]
