"""What is secret in an agent's deps, and what its `redact` takes out, is nowhere in the database."""

import asyncio
import json
import re
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import httpx2
import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

from noeta_pg import Attachment
from noeta_pg.agent import Park, Plugin, Verdict, ask, tool
from noeta_pg.agent.plugins import Title
from tests.support import until_async
from tests.support.scripted import Scripted, call

#: No way of spelling the secret changes this part of it.
MARK = "zq81xv"
KEY = f'{MARK}/é "+\\{MARK}'


def deps(ctx):
    return {"api_key": KEY}


def fail(*_):
    raise RuntimeError(f"bad key {KEY}")


def fetch(key):
    def refuse(request):
        return httpx2.Response(401)

    with httpx2.Client(transport=httpx2.MockTransport(refuse)) as http:
        http.get("https://api.example.com/orders", params={"api_key": key}).raise_for_status()


def without_queries(error):
    return re.sub(r"\?\S+", "?…", str(error))


@dataclass(slots=True)
class Account:
    password: str


@dataclass(slots=True)
class Customer(Account):
    name: str = "Acme"


class Settings(BaseModel):
    stripe: SecretStr


class Login(NamedTuple):
    access_token: str


class Lazy:
    """As a framework's proxy for something that it has yet to load."""

    def __getattribute__(self, name):
        raise RuntimeError("it is loaded")


def in_a_cycle():
    found = {"rows": list(range(100_000)), "lazy": Lazy(), "db": {"password": KEY}}
    found["self"] = found
    return found


SHAPES = {
    "SecretStr": lambda: SecretStr(KEY),
    "SecretBytes": lambda: [SecretBytes(KEY.encode())],
    "model": lambda: Settings(stripe=KEY),
    "inherited slot": lambda: Customer(KEY),
    "named tuple": lambda: Login(KEY),
    "header": lambda: SimpleNamespace(headers=MappingProxyType({"Authorization": f"Bearer {KEY}"})),
    "last of many": lambda: {f"setting{n}": "value" for n in range(500)} | {"PRIVATE_KEY": KEY + "\n"},
    "client": lambda: {"http": httpx2.Client(params={"api_key": KEY}, transport=httpx2.MockTransport(fail))},
    "cycle": in_a_cycle,
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_secret_is_found_in_deps_of_any_usual_shape(converse, shape):
    model = Scripted(call("fail"), "Sorry.")
    chat = await converse(model, tools=[tool(lambda: fail(), name="fail")], deps=lambda ctx: SHAPES[shape]())
    await chat.turns()
    assert model.results == ["RuntimeError: bad key [redacted]"]


async def test_what_is_not_secret_is_left_alone(converse):
    model = Scripted(call("show"), "Done.")
    plain = {"user": "alice@example.com", "cache_key": "orders-7", "token": "abc"}
    chat = await converse(model, tools=[tool(lambda ctx: ctx.deps, name="show")], deps=lambda ctx: plain)
    await chat.turns()
    assert json.loads(model.results[0]) == plain


def asks_for_everything(ctx):
    ctx.notify(KEY)
    ctx.record("mine/saved", {KEY: [KEY]})
    ctx.say(KEY)
    ctx.signal("saved", KEY)
    ctx.set_timer("later", 3600, KEY)
    ctx.set_label("key", KEY)
    ctx.spawn("elsewhere", {"key": KEY})


async def posts(ctx):
    await ctx.post_signal("posted", [KEY])
    await ctx.post_message(KEY)


def raises_with_repr():
    return {}[KEY]


TOOLS = {
    "an httpx error": lambda ctx: fetch(ctx.deps["api_key"]),
    "a repr": raises_with_repr,
    "a result": lambda ctx: ctx.deps,
    "a file's name": lambda: Attachment(b"x", "text/plain", KEY),
    "a park's data": lambda: Park("timer", timeout=0, data={"key": KEY}),
    "a question": lambda: ask(f"Is it {KEY}?", timeout=0.01),
    "a refusal": lambda: Park("children", [KEY]),
    "the context": asks_for_everything,
    "posts": posts,
}


@pytest.mark.parametrize("way", TOOLS)
async def test_no_secret_gets_from_a_tool_into_the_database(converse, tables_with, way):
    chat = await converse(Scripted(call("leak"), "Done."), tools=[tool(TOOLS[way], name="leak")], deps=deps)
    await chat.turns()
    assert tables_with(MARK) == []
    assert "_event" in tables_with("[redacted]")


@pytest.mark.parametrize("hook", ["tools", "on_start", "on_event", "before_model", "gate"])
@pytest.mark.parametrize("options", [{"deps": deps}, {"redact": lambda _: "[redacted]"}], ids=["deps", "redact"])
async def test_no_secret_gets_from_a_hooks_exception_into_the_database(converse, tables_with, hook, options):
    async def raises(*_):
        try:
            fail()
        except RuntimeError as cause:
            raise OSError(KEY) from cause

    plugin = type("Leaky", (Plugin,), {hook: raises})()
    chat = await converse(
        Scripted(call("ok"), "Done."), tools=[tool(lambda: 1, name="ok")], plugins=[plugin], **options
    )
    await chat.turns()
    await until_async(lambda: tables_with("[redacted]"))
    assert tables_with(MARK) == []


@pytest.mark.parametrize("decision", ["ask", "deny"])
async def test_a_prompt_or_a_reason_has_no_secret(converse, tables_with, decision):
    class Guard(Plugin):
        async def gate(self, ctx, tool, input, verdict):
            return Verdict(decision, f"It uses {ctx.deps['api_key']}")

    model = Scripted(call("ok"), "Done.")
    chat = await converse(model, tools=[tool(lambda: "ran", name="ok")], plugins=[Guard()], deps=deps)
    if decision == "ask":
        assert (await chat.answer("allow")).detail["prompt"] == "It uses [redacted]"
    await chat.turns()
    assert (model.results, tables_with(MARK)) == (["ran" if decision == "ask" else "Denied: It uses [redacted]"], [])


@pytest.mark.parametrize("where", ["model", "model function", "instructions"])
@pytest.mark.parametrize("options", [{"deps": deps}, {"redact": lambda _: "[redacted]"}], ids=["deps", "redact"])
async def test_no_secret_gets_from_a_failed_turn_into_the_database(converse, tables_with, where, options):
    options = {
        "model": fail if where == "model function" else Scripted(ConnectionError(KEY)),
        "instructions": fail if where == "instructions" else "",
        **options,
    }
    chat = await converse(**options, retries=1, backoff=0.001, one_shot=True)
    task = await chat.run.task_once("t", lambda task: task.status == "ended")
    assert ("[redacted]" in task.error["message"], tables_with(MARK)) == (True, [])


async def test_no_secret_gets_from_a_background_call_into_the_database(converse, tables_with):
    chat = await converse(Scripted("Hi."), plugins=[Title(Scripted(ValueError(KEY)))], deps=deps)
    await until_async(lambda: tables_with("[redacted]"))
    await chat.turns()
    assert tables_with(MARK) == []


async def test_no_secret_gets_from_a_recovery_into_the_notice(converse, crash, tables_with):
    begun = []

    @tool(recover=fail)
    async def pay():
        begun.append(True)
        await asyncio.Event().wait()

    chat = await converse(Scripted(call("pay")), tools=[pay], deps=deps)
    await crash(lambda: begun)
    assert (await chat.run.stopped("t")).notice.endswith("bad key [redacted]")
    assert tables_with(MARK) == []


async def test_redact_words_a_tools_exception_for_the_model_and_the_log(converse, tables_with):
    model = Scripted(call("look"), "Sorry.")
    chat = await converse(model, tools=[tool(lambda: fetch(KEY), name="look")], redact=without_queries)
    await chat.turns()
    assert model.results[0].startswith("HTTPStatusError: Client error '401 Unauthorized' for url")
    assert ("/orders?…" in model.results[0], tables_with(MARK)) == (True, [])


async def test_redact_covers_the_errors_of_the_deps_function(converse, tables_with):
    chat = await converse(Scripted("Hi."), deps=lambda _: fetch(KEY), redact=without_queries, retries=1, backoff=0.001)
    assert await chat.endings() == ["deps_error"]
    assert (tables_with("/orders?…"), tables_with(MARK)) == (["_event"], [])


@pytest.mark.parametrize("redact", [fail, lambda error: None], ids=["raises", "returns nothing"])
async def test_a_broken_redact_hides_the_whole_message(converse, redact):
    model = Scripted(call("fail"), "Sorry.")
    chat = await converse(model, tools=[tool(lambda: fail(), name="fail")], redact=redact)
    await chat.turns()
    assert model.results == ["RuntimeError: [redacted]"]


async def test_a_plugin_can_redact_a_text_or_an_exception_itself(converse):
    seen = []

    def look(ctx):
        seen.extend([ctx.redact(f"key {KEY}"), ctx.redact(OSError("/orders?user=7"))])

    chat = await converse(Scripted(call("look"), "Done."), tools=[look], deps=deps, redact=without_queries)
    await chat.turns()
    assert seen == ["key [redacted]", "OSError: /orders?…"]
