"""What model calls cost, and the plugins Budget and RateLimit."""

import asyncio
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.ollama import OllamaProvider

from noeta_pg import App, Attachment, Worker
from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import Budget, Compaction, RateLimit, Subagents, Title
from tests.agent.conftest import Conversation
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.providers import INPUT_TOKENS, OUTPUT_TOKENS, Status, call
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIChat, OpenAIResponses
from tests.support.roles import as_role
from tests.support.running import Running, running
from tests.support.scripted import Scripted

A_CALL = INPUT_TOKENS + OUTPUT_TOKENS


def noop():
    return "again"


def model_calls(db):
    return db.execute("select * from noeta.model_calls order by at, seq").fetchall()


async def another(chat, task_id, tenant=None):
    await chat.run.start("agent-t", "hello", task_id, options={"tenant": tenant} if tenant else None)
    return Conversation(chat.run, task_id)


async def retry_at(chat):
    async def read():
        return (await chat.run.transcript(chat.task_id, pending=True))[-1].data["retry_at"]

    return datetime.fromisoformat(await until_async(read))


@pytest.mark.parametrize("provider", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_each_call_has_a_row_with_its_model_and_cost(provider, serve, converse, db):
    server = await serve(provider, Status(500), "OK.")
    chat = await converse(server.model(), backoff=0.01, options={"tenant": "acme"})
    await chat.turns()

    failed, replied = model_calls(db)
    assert (failed["model"], failed["input_tokens"], failed["cost"]) == (server.name, 0, None)
    assert (replied["model"], replied["tenant"], replied["input_tokens"]) == (server.name, "acme", INPUT_TOKENS)
    assert 0 < replied["cost"] < 0.01
    assert await chat.run.spent(tenant="acme") == {"tokens": A_CALL, "cost": pytest.approx(float(replied["cost"]))}


async def test_plugins_calls_have_rows_with_their_costs_too(converse, db):
    plugins = [Compaction(100, model=Scripted("In short.", name="gpt-4.1")), Title(Scripted("T", name="gpt-4.1-mini"))]
    chat = await converse(Scripted("OK."), plugins=plugins)
    await chat.run.logged("t", "title/set")
    await chat.say("x" * 800)
    await chat.turns(2)

    priced = {(row["model"], bool(row["cost"])) for row in model_calls(db)}
    assert priced == {("scripted", False), ("gpt-4.1", True), ("gpt-4.1-mini", True)}


async def test_a_turn_that_runs_out_ends_with_its_own_code_and_words_and_goes_on_with_more(serve, converse):
    server, limit = await serve(OpenAIChat, *[call("noop")] * 3, "Done."), [2 * A_CALL]
    chat = await converse(server.model(), tools=[noop], plugins=[Budget(tokens=lambda ctx: limit[0])])
    [turn] = await chat.turns()
    assert turn["error"] == {"code": "budget_exceeded", "message": "This conversation has reached its usage limit."}
    assert len(server.saw) == 2

    limit[0] = None
    await chat.run.retry("t")
    assert await chat.endings(2) == ["budget_exceeded", "answered"]


async def test_a_rewind_gives_nothing_back_and_a_fork_has_a_budget_of_its_own(serve, converse):
    chat = await converse((await serve(OpenAIChat, "OK.")).model(), plugins=[Budget(tokens=A_CALL)])
    await chat.turns()
    [reply] = await chat.entries("assistant")
    await chat.run.retry(await chat.run.fork("t", reply.seq, "f"))
    await chat.run.rewind("t", reply.seq)
    await chat.run.retry("t")

    assert await chat.endings(2) == ["answered", "budget_exceeded"]
    assert await Conversation(chat.run, "f").endings() == ["answered"]


async def test_a_fan_out_of_other_kinds_overshoots_by_no_more_than_a_call_for_each_task(serve, converse):
    works = await serve(OpenAIChat, call("noop"))
    leaf = Agent("leaf", model=works.model(), tools=[noop])
    middle = Agent("middle", model=Scripted([Scripted.call("Agent", prompt="go")] * 3), plugins=[Subagents([leaf])])
    model = Scripted([Scripted.call("Agent", prompt="go")] * 2)
    chat = await converse(model, plugins=[Subagents([middle]), Budget(tokens=1000)])

    assert await chat.endings() == ["budget_exceeded"]
    assert 800 <= (await chat.run.spent(root_id="t"))["tokens"] < 1000 + 6 * A_CALL
    assert all("budget_exceeded" in text for text in await chat.texts("tool"))


async def test_a_request_that_would_use_up_the_tokens_by_itself_is_not_made(converse):
    reader = Agent("reader", model=(read := Scripted("Read.")), instructions="word " * 3000)
    model = Scripted([Scripted.call("Agent", prompt="go")] * 10, "None could.")
    chat = await converse(model, plugins=[Subagents([reader]), Budget(tokens=1000)])
    await chat.turns()
    assert (read.saw, await chat.outcomes()) == ([], ["failed"] * 10)


async def test_a_paste_that_there_is_no_room_for_fails_only_its_own_turn(converse):
    chat = await converse(model := Scripted("Hello."), "word " * 11_000, plugins=[Budget(tokens=10_000)])
    await chat.say("sorry")
    assert await chat.endings(2) == ["budget_exceeded", "answered"]
    assert model.saw == [[("user", "[Left out, because it could not be sent]"), ("user", "sorry")]]


async def test_no_summary_is_written_once_the_budget_is_spent(serve, converse):
    plugins = [Budget(tokens=A_CALL), Compaction(110, idle_after=0, model=(summariser := Scripted("In short.")))]
    chat = await converse((await serve(OpenAIChat, "OK.")).model(), "x" * 200, plugins=plugins)
    await chat.run.logged("t", "compaction/job")
    await chat.say("x" * 800)

    assert await chat.endings(2) == ["answered", "budget_exceeded"]
    await chat.run.waiting("t")
    assert summariser.saw == []


async def test_a_tenants_tasks_share_a_budget_of_money_which_begins_anew_each_day(serve, converse, db):
    clock = ShiftedClock(db)
    clock.jump_to(datetime.fromisoformat("2027-01-04T08:00Z"))
    budget = Budget(cost=Decimal("0.0001"), scope="tenant", per="day", message="Upgrade your plan.")
    chat = await converse((await serve(OpenAIChat, "OK.")).model(), plugins=[budget], options={"tenant": "acme"})
    await chat.turns()

    second = await another(chat, "second", "acme")
    assert await second.endings() == ["budget_exceeded"]
    assert await second.texts("turn_end") == ["Upgrade your plan."]
    for task_id, tenant in [("other", "initech"), ("none", None)]:
        assert await (await another(chat, task_id, tenant)).endings() == ["answered"]

    clock.jump(hours=16)
    await chat.run.retry("second")
    assert await second.endings(2) == ["budget_exceeded", "answered"]


@pytest.mark.parametrize("local", [False, True], ids=["an unknown name", "a known name at another provider"])
async def test_a_budget_of_money_refuses_a_model_whose_calls_would_never_count(serve, converse, local):
    server = await serve(OpenAIChat, "OK.")
    provider = OllamaProvider(base_url=f"{server.url}/v1", http_client=server.http)
    model = OpenAIChatModel("gpt-4.1", provider=provider) if local else Scripted("OK.")
    chat = await converse(model, plugins=[Budget(cost=1)])
    [turn] = await chat.turns()
    assert "no known price" in turn["error"]["message"]


@pytest.mark.parametrize(
    ("plugin", "options", "cause"),
    [
        (Budget, {}, "tokens or cost"),
        (Budget, {"tokens": -1}, "0 or more"),
        (Budget, {"cost": "5"}, "a number"),
        (Budget, {"cost": 1, "scope": "task"}, "tree or tenant"),
        (Budget, {"cost": 1, "per": "hour"}, "day, week or month"),
        (RateLimit, {"requests": 0}, "1 or more"),
        (RateLimit, {"per": 0}, "millisecond"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused_at_once(plugin, options, cause):
    with pytest.raises(ValueError, match=cause):
        plugin(**options)


async def test_a_workers_access_is_enough_for_budgets_rate_limits_and_files(serve, dsn):
    server = await serve(Anthropic, call("draw"), Status(429, 0), "OK.")
    draw = tool(lambda: Attachment(b"%PDF", "application/pdf"), name="draw")
    plugins = [Budget(cost=1, scope="tenant", per="week"), Budget(tokens=1000), RateLimit(tokens=10**9)]
    app = App()
    agent = app.add(Agent("a", model=server.model(), tools=[draw], plugins=plugins, one_shot=True, backoff=0.01))
    async with Worker(app, as_role(dsn, "budgeted_worker", "worker")), Running(dsn) as run:
        assert await run.result(await run.start(agent, "hello", options={"tenant": "acme"})) == "OK."
    assert "<application/pdf" in str(server.saw[-1])


# RateLimit


@pytest.mark.parametrize("fallback", [False, True])
async def test_after_one_429_every_worker_holds_off_until_its_retry_after(serve, dsn, db, fallback):
    clock = ShiftedClock(db)
    servers = [await serve(provider, Status(429, 600), "OK.") for provider in [Anthropic, OpenAIChat][: 1 + fallback]]
    model = FallbackModel(*(server.model() for server in servers)) if fallback else servers[0].model()
    app = App()
    agent = app.add(Agent("a", model=model, one_shot=True, plugins=[RateLimit()]))
    async with running(app, dsn, concurrency=3) as run, running(app, dsn, concurrency=3):
        await run.logged(await run.start(agent, "first", "first"), "ModelFailed")
        ids = [await run.start(agent, "hello") for _ in range(20)]
        for task_id in ids:
            assert await retry_at(Conversation(run, task_id)) > clock.now() + timedelta(seconds=500)
            await run.waiting(task_id)
        assert [len(server.saw) for server in servers] == [1] * len(servers)

        clock.jump(seconds=800)
        await run.start(agent, "This wakes the workers.")
        assert await asyncio.gather(*map(run.result, ["first", *ids])) == ["OK."] * 21


@pytest.mark.parametrize("limit", [{"requests": 1}, {"tokens": 150}], ids=["requests", "tokens"])
async def test_a_call_over_the_limit_waits_with_no_worker_and_can_be_stopped(converse, db, limit):
    clock, model = ShiftedClock(db), Scripted("OK.")
    chat = await converse(model, plugins=[RateLimit(**limit, per=3600)], model_settings={"max_tokens": 100})
    await chat.turns()
    second = await another(chat, "second")
    due = await retry_at(second)
    await chat.run.waiting("second")

    third = await another(chat, "third")
    await retry_at(third)
    await third.stop()
    assert (await third.endings(), len(model.saw)) == (["interrupted"], 1)

    clock.jump_to(due)
    await second.signal("nudge")
    assert await second.endings() == ["answered"]


async def test_each_key_has_a_limit_of_its_own_which_plugins_calls_share(converse):
    plugins = [RateLimit(requests=1, per=3600, key=lambda ctx: ctx.tenant), Compaction(100)]
    chat = await converse(model := Scripted("OK."), "x" * 110 * 4, plugins=plugins, options={"tenant": "acme"})
    await until_async(lambda: model.saw)

    await retry_at(await another(chat, "second", "acme"))
    assert await (await another(chat, "other", "initech")).endings() == ["answered"]
