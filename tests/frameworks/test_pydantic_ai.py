"""A Pydantic AI agent that was not written to be replayed. Each wait drops the run, so what follows one is a rerun."""

import asyncio
import itertools
import json
import random
import threading
from contextlib import AsyncExitStack
from dataclasses import replace

import psycopg
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    UserPromptPart,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ModelFallback, ProcessHistory
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel

from noeta_pg import App, AsyncClient, TaskFailed, current_step
from noeta_pg.pydantic_ai import DurableAgent
from noeta_pg.testing import ScriptedModel
from tests.agent.test_durable_agent import Script, begin_under
from tests.agent.test_durable_agent import call as plain_call
from tests.frameworks.stage import Chat
from tests.support import providers, until_async
from tests.support.clock import ShiftedClock
from tests.support.providers_openai import OpenAIChat
from tests.support.running import running

call = ScriptedModel.call
GATE = Tool(lambda: "open", name="gate", requires_approval=True)

both_ways = pytest.mark.parametrize("chat", [False, True])


def told(saw):
    return "|".join(str(content) for role, content in saw if role == "result")


class Task(Chat):
    def __init__(self, client):
        self.client, self.id, self._stage = client, "t", self

    async def output(self):
        assert await self.endings() == ["answered"], await self.entries("turn_end")
        return (await self.texts("assistant"))[-1]

    async def error(self):
        assert await self.endings() == ["failed"]
        return (await self.entries("turn_end"))[0].data["error"]["message"]


@pytest.fixture
async def start(dsn):
    async with AsyncExitStack() as stack:

        async def start(agent, input="go", started=None, **settings):
            (app := App()).add(DurableAgent(agent, kind="shop", backoff=0.001, **settings))
            client = await stack.enter_async_context(running(app, dsn))
            await client.start("shop", input, "t", **started or {})
            return Task(client)

        yield start


# The agent's own code does I/O.


@both_ways
async def test_instructions_validators_prepare_functions_and_hooks_can_await_a_database(start, dsn, chat):
    asked = set()

    async def look_up(who):
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            asked.add(found := (await (await conn.execute("select %s", [who])).fetchone())[0])
        return found

    async def prepare(ctx, tool):
        return await look_up("prepare") and tool

    async def hook(ctx, request):
        return await look_up("hook") and request

    async def instructions():
        return await look_up("instructions")

    model = ScriptedModel(call("gate"), told)
    tool = Tool(lambda: "open", name="gate", requires_approval=True, prepare=prepare)
    agent = Agent(model, instructions=instructions, tools=[tool], capabilities=[Hooks(before_model_request=hook)])

    @agent.output_validator
    async def check(output):
        return await look_up("validator") and output

    task = await start(agent, chat=chat)
    await task.answer("allow")
    assert await task.output() == "open"
    assert asked == {"instructions", "prepare", "hook", "validator"}
    assert [info.instructions for _, info in model.requests] == ["instructions"] * 2


@both_ways
async def test_a_validators_refusal_stands_though_it_would_now_pass(start, chat):
    model, is_known = ScriptedModel("draft", call("gate"), "final"), []
    agent = Agent(model, tools=[GATE])

    @agent.output_validator
    async def check(output):
        if not is_known:
            raise ModelRetry("look it up first")
        return output

    task = await start(agent, chat=chat)
    await task.rests()
    is_known.append(True)
    await task.answer("allow")
    assert await task.output() == "final"
    assert [role for role, _ in model.saw[-1]] == ["user", "assistant", "user", "call", "result"]


@pytest.mark.parametrize("script", [[call("refund"), call("gate")], [[call("refund"), call("gate")]]])
async def test_a_tool_that_is_no_longer_offered_keeps_its_result(start, script):
    refunded = []

    async def once(ctx, tool):
        return None if refunded else tool

    refund = Tool(lambda: refunded.append(1) or "refunded", name="refund", prepare=once, max_retries=len(script) % 2)
    task = await start(Agent(ScriptedModel(*script, told), tools=[refund, GATE]))
    await task.answer("allow")
    assert (await task.output(), refunded) == ("refunded|open", [1])
    assert await task.texts("tool") == ["refunded", "open"]


@pytest.mark.parametrize("script", [[call("pay"), call("gate")], [[call("pay"), call("gate")]]])
async def test_a_call_that_a_hook_refused_does_not_run_when_the_hook_would_now_allow_it(start, script):
    is_frozen, paid = [True], []

    async def guard(ctx, *, call, tool_def, args):
        if call.tool_name == "pay" and is_frozen:
            raise ModelRetry("frozen")
        return args

    tools = [Tool(lambda: paid.append(1), name="pay"), GATE]
    task = await start(
        Agent(ScriptedModel(*script, told), tools=tools, capabilities=[Hooks(before_tool_execute=guard)])
    )
    await task.rests()
    is_frozen.clear()
    await task.answer("allow")
    assert (await task.output(), paid) == ("frozen|open", [])


@pytest.mark.parametrize("rule", ["toolset", "handler", "prepare"])
async def test_a_denial_and_an_edit_hold_though_the_calls_would_now_need_no_approval(start, rule):
    is_strict, paid = [True], []

    def pay(amount: int):
        paid.append(amount)
        return "paid"

    def handle(ctx, requests):
        return None if is_strict else requests.build_results(approve_all=True)

    def prepare(ctx, tool):
        return replace(tool, kind="unapproved") if is_strict else tool

    options = {
        "toolset": {"toolsets": [FunctionToolset([pay], id="till").approval_required(lambda *_: bool(is_strict))]},
        "handler": {"tools": [Tool(pay, requires_approval=True)], "capabilities": [HandleDeferredToolCalls(handle)]},
        "prepare": {"tools": [Tool(pay, prepare=prepare)]},
    }
    task = await start(Agent(ScriptedModel([call("pay", amount=1), call("pay", amount=2)], told), **options[rule]))
    first, second = sorted(await task.requests(), key=lambda request: request.detail["arguments"]["amount"])
    is_strict.clear()
    await task.client.answer("t", first.request_id, "deny")
    await task.client.answer("t", second.request_id, "allow", data={"arguments": {"amount": 3}})
    assert (await task.output(), paid) == ("Denied.|paid", [3])


@both_ways
async def test_the_transcript_and_a_rerun_have_a_reply_as_the_hooks_first_left_it(start, chat):
    takes = itertools.count(1)

    async def moderate(ctx, *, request_context, response):
        response.parts = [TextPart(f"take {next(takes)}"), *response.tool_calls]
        return response

    model = ScriptedModel(["rude", call("gate")], "rude")
    task = await start(Agent(model, tools=[GATE], capabilities=[Hooks(after_model_request=moderate)]), chat=chat)
    await task.answer("allow")
    await task.output()
    assert (await task.texts("assistant"))[0] == "take 1"
    assert model.saw[-1][1] == ("assistant", "take 1")


@both_ways
@pytest.mark.parametrize("is_direct", [False, True])
async def test_a_history_processors_model_call_is_made_once_for_each_request(start, chat, is_direct):
    takes = itertools.count(1)
    cheap = FunctionModel(lambda messages, info: ModelResponse([TextPart(f"summary {next(takes)}")]))

    async def summarize(messages):
        if is_direct:
            summary = (await model_request(cheap, messages[:1])).text
        else:
            summary = (await Agent(cheap).run(repr(messages))).output
        return [ModelRequest([UserPromptPart(summary)]), *messages[1:]]

    model = ScriptedModel(call("gate"), call("gate"), lambda saw: saw[0][1])
    task = await start(Agent(model, tools=[GATE], capabilities=[ProcessHistory(summarize)]), chat=chat)
    await task.answer("allow")
    await task.answer("allow")
    assert await task.output() == "summary 3"
    assert (await task.client.usage("t"))["requests"] == (3 if is_direct else 6)


async def test_an_agent_that_instructions_run_is_recorded(start):
    router, model = ScriptedModel("Be brief."), ScriptedModel(call("gate"), told)

    async def instructions(ctx: RunContext):
        return (await Agent(router).run(ctx.prompt)).output

    task = await start(Agent(model, instructions=instructions, tools=[GATE]))
    await task.answer("allow")
    assert (await task.output(), len(router.saw)) == ("open", 2)


# Delegates


def clerk_of(paid, *script, **options):
    def pay(amount: int):
        paid.append(amount)
        return f"paid {amount}"

    model = ScriptedModel(*script or [call("look"), lambda saw: call("pay", amount=int(saw[0][1])), told])
    tools = [Tool(lambda: paid.append("look") or "due", name="look"), Tool(pay, requires_approval=True)]
    return Agent(model, tools=tools, **options)


def boss_of(delegate, *script):
    return Agent(ScriptedModel(*script or [call("delegate"), told]), tools=[Tool(delegate, name="delegate")])


@both_ways
@pytest.mark.parametrize("retry_safe", [[], ["delegate"]])
async def test_a_delegates_approval_is_a_request_and_none_of_its_calls_is_repeated(start, chat, retry_safe):
    clerk, begun = clerk_of(paid := []), []

    async def delegate(ctx: RunContext):
        begun.append(1)
        return (await clerk.run("80", usage=ctx.usage)).output

    task = await start(boss_of(delegate), chat=chat, retry_safe=retry_safe)
    assert ((await task.rests()).holder is None) == ("delegate" in retry_safe)
    request = await task.answer("allow", data={"arguments": {"amount": 60}})
    assert (request.detail["tool"], request.detail["arguments"]) == ("pay", {"amount": 80})
    assert (await task.output(), paid, len(clerk.model.saw)) == ("due|paid 60", ["look", 60], 3)
    [result] = await task.entries("tool")
    assert (result.data["call_id"], (await task.client.usage("t"))["requests"]) == (request.detail["call_id"], 5)
    assert len(begun) == 1 + ("delegate" in retry_safe)


@pytest.mark.parametrize("retry_safe", [[], ["delegate"], ["delegate", "both"]])
async def test_delegates_side_by_side_and_within_delegates_keep_their_own_answers(start, retry_safe):
    clerk, amounts = clerk_of(paid := []), ["1", "2"]

    async def both():
        amounts.reverse()  # Each run of the tool starts them in another order.
        results = await asyncio.gather(*(clerk.run(amount) for amount in amounts))
        return str(sorted(zip(amounts, (result.output for result in results), strict=True)))

    manager = boss_of(both)

    async def delegate():
        return (await manager.run("go")).output

    task = await start(boss_of(delegate), chat=True, retry_safe=retry_safe)
    while requests := await task.requests():
        decision = "allow" if requests[0].detail["arguments"] == {"amount": 2} else "deny"
        await task.client.answer("t", requests[0].request_id, decision)
    assert await task.output() == "[('1', 'due|Denied.'), ('2', 'due|paid 2')]"
    assert (paid, len(clerk.model.saw)) == (["look", "look", 2], 6)


async def test_an_output_function_can_hand_off_to_an_agent_that_needs_approval(start):
    clerk = clerk_of(paid := [])

    async def hand_off(amount: str):
        return (await clerk.run(amount)).output

    task = await start(Agent(ScriptedModel(call("final_result", amount="5")), output_type=hand_off))
    await task.answer("allow")
    assert (await task.client.result("t"), paid) == ("due|paid 5", ["look", 5])


async def test_always_covers_a_delegates_later_calls_and_repeats_none(start):
    clerk = clerk_of(paid := [], call("look"), *(call("pay", amount=n) for n in (1, 2, 3)), told)

    async def delegate():
        async with clerk.run_stream("go") as result:
            return await result.get_output()

    task = await start(boss_of(delegate))
    await task.answer("allow", always=True)
    assert (await task.output(), paid) == ("due|paid 1|paid 2|paid 3", ["look", 1, 2, 3])


async def test_a_delegate_that_was_cut_off_goes_on_from_its_records_once_the_task_is_resumed(start, db):
    clock, released = ShiftedClock(db), asyncio.Event()
    clerk = clerk_of(paid := [], call("look"), [released, "done"])

    async def delegate():
        return (await clerk.run("go")).output

    task = await start(boss_of(delegate))
    await until_async(lambda: len(clerk.model.saw) == 2)
    clock.jump(hours=1)
    assert "delegate" in (await task.client.stopped("t")).notice
    released.set()
    await task.client.resume("t")
    assert (await task.output(), paid) == ("done", ["look"])


async def test_a_delegate_with_a_new_prompt_is_not_covered_by_the_last_answer(start):
    clerk, amounts = clerk_of(paid := [], call("pay", amount=1), told), itertools.count()

    async def delegate():
        return (await clerk.run(str(next(amounts)))).output

    task = await start(boss_of(delegate), retry_safe=["delegate"])
    await task.answer("allow")
    assert (len(await task.requests()), paid) == (1, [])


async def test_deps_of_the_input_alone_keep_their_values_as_on_0_1_0(start):
    def page(ctx: RunContext):
        return ctx.deps["page_token"]

    task = await start(Agent(ScriptedModel(call("page"), told), tools=[page]), deps=lambda _: {"page_token": "page-22"})
    assert await task.output() == "page-22"


async def test_one_run_with_no_input_fails_as_on_0_1_0(start):
    task = await start(Agent("test"), None)
    with pytest.raises(TaskFailed, match="must be a prompt"):
        await task.client.result("t")


@pytest.mark.parametrize("tool", [Tool(lambda: "open", name="gate"), GATE])
async def test_a_delegate_that_cannot_be_recorded_runs_as_ever_but_cannot_wait(start, tool):
    clerk = Agent(ScriptedModel(call("gate"), told), toolsets=[FunctionToolset([tool])])

    async def delegate():
        return (await clerk.run("go")).output

    task = await start(boss_of(delegate))
    assert "unique `id`" in await task.error() if tool.requires_approval else await task.output() == "open"


async def test_a_delegate_may_be_given_a_model_and_its_caller_may_handle_its_requests(start):
    def down(messages, info):
        raise ModelHTTPError(400, "m")

    spare = ModelFallback(ScriptedModel(call("gate")))
    clerk = Agent("test", tools=[GATE], output_type=[str, DeferredToolRequests], capabilities=[spare])

    async def delegate():
        return (await clerk.run("go", model=FunctionModel(down))).output.approvals[0].tool_name

    assert await (await start(boss_of(delegate))).output() == "gate"


# Results


@pytest.mark.parametrize(("chat", "data"), [(False, {"rows": [1, None]}), (True, [1, 2]), (False, 0), (True, "text")])
async def test_a_deferred_result_is_any_json(start, chat, data):
    def render():
        raise CallDeferred

    model = ScriptedModel(call("render"), "done")
    task = await start(Agent(model, tools=[render]), chat=chat)
    await task.answer(data=data)
    await task.output()
    assert repr(model.results) == repr([data])


@pytest.mark.parametrize(("chat", "is_file"), [(False, True), (True, False)])
async def test_a_result_that_is_larger_than_an_event_reaches_the_model_whole(start, chat, is_file):
    data = random.Random(0).randbytes(6_500_000)
    result = BinaryContent(data, media_type="application/pdf") if is_file else data[:4_500_000].hex()
    model = ScriptedModel(call("fetch"), call("gate"), "done")
    task = await start(Agent(model, tools=[Tool(lambda: result, name="fetch"), GATE]), chat=chat)
    await task.answer("allow")
    assert await task.output() == "done"
    assert (model.results[0] == result) is True


@both_ways
async def test_a_call_that_has_lost_a_secret_to_the_log_is_not_run_with_the_mask(start, chat):
    def log_in(key: str):
        return f"got {key}"

    deps = (lambda turn: {"token": "hunter22"}) if chat else lambda input, turn: {"token": "hunter22"}
    model = ScriptedModel([call("log_in", key="hunter22"), call("log_in", key="other"), call("gate")], told)
    task = await start(Agent(model, tools=[log_in, GATE]), chat=chat, deps=deps)
    await task.answer("allow")
    refused, *others = (await task.output()).split("|")
    assert ("had a secret" in refused, others) == (True, ["got other", "open"])
    assert "hunter22" not in repr(await task.client.events("t"))


async def test_a_structured_answer_is_the_turns_output_and_its_call_has_a_result(start):
    class Verdict(BaseModel):
        refund: bool

    model = ScriptedModel(call("final_result", refund=True))
    task = await start(Agent(model, output_type=Verdict), chat=True)
    await task.endings()
    await task.turn("sure?")
    assert [end.data["output"] for end in await task.entries("turn_end")] == [{"refund": True}] * 2
    assert await task.outcomes() == ["ok", "ok"]


# Conversations


async def test_an_imported_history_gets_the_system_prompt_once(start):
    model = ScriptedModel("Hello.")
    history = [{"role": "user", "text": "Hi."}, {"role": "assistant", "text": "Hi!"}]
    task = await start(Agent(model, system_prompt="Be kind."), None, {"history": history}, chat=True)
    for text in ("one", "two"):
        await task.turn(text)
        parts = [part for message in model.requests[-1][0] for part in message.parts]
        assert [part.content for part in parts if part.part_kind == "system-prompt"] == ["Be kind."]


async def test_a_message_that_a_guardrail_blocked_never_reaches_the_model(start):
    async def guard(ctx):
        if ctx.prompt == "forbidden":
            raise PermissionError("blocked")

    model = ScriptedModel("Hello.")
    task = await start(Agent(model, capabilities=[Hooks(before_run=guard)]), "forbidden", chat=True)
    assert await task.error() == "blocked"
    await task.turn("fine")
    assert model.saw == [[("user", "fine")]]


async def test_a_chat_streams_from_a_real_client_through_an_outage_and_a_wait(start):
    async with OpenAIChat(providers.Status(429, 0), providers.call("gate"), "done", "again") as server:
        task = await start(Agent(server.model(), tools=[GATE]), chat=True)
        await task.client.requests("t")  # It also rests during the outage.
        await task.answer("allow")
        assert (await task.output(), await task.turn("more")) == ("done", "again")
    bodies = list(map(json.loads, server.bodies))
    assert [body["stream"] for body in bodies] == [True] * 4
    assert [message["role"] for message in bodies[-1]["messages"]][2:] == ["tool", "assistant", "user"]


async def test_a_chat_works_with_a_model_that_cannot_stream(start):
    task = await start(Script([plain_call("gate")]).agent(tools=[GATE]), {"prompt": "go"}, chat=True)
    await task.answer("allow")
    assert await task.output() == "open"


async def test_a_stop_does_not_wait_for_a_sync_tool_and_a_retry_goes_on(start):
    reached, released = threading.Event(), threading.Event()
    dig = Tool(lambda: reached.set() or released.wait(), name="dig")
    task = await start(Agent(ScriptedModel(call("dig"), "Stopped."), tools=[dig]), chat=True)
    await until_async(reached.is_set)
    await task.client.stop_turn("t")
    assert await task.endings() == ["interrupted"]
    released.set()
    await task.client.retry("t")
    assert await task.endings(2) == ["interrupted", "answered"]


async def test_without_chat_a_blank_prompt_is_run(start):
    task = await start(Script().agent(), "")
    assert await task.client.result("t") == "hello"


async def test_without_chat_deps_can_take_the_turn_too(start):
    model = ScriptedModel("done")
    agent = Agent(model, instructions=lambda ctx: ctx.deps)
    started = {"options": {"tenant": "acme", "context": {"user": "Ann"}}}
    task = await start(agent, "go", started, deps=lambda input, turn: f"{input} {turn.tenant} {turn.context['user']}")
    await task.output()
    assert model.requests[0][1].instructions == "go acme Ann"


async def test_without_chat_a_retry_runs_the_failed_tool_again_and_shows_it(start):
    outages = [ConnectionError("down")]

    def pay():
        if outages:
            raise outages.pop()
        return "paid"

    model = ScriptedModel(call("pay"), told)
    task = await start(Agent(model, tools=[pay]))
    with pytest.raises(TaskFailed):
        await task.client.result("t")
    await task.client.retry("t")
    assert (await task.client.result("t"), len(model.saw)) == ("paid", 2)
    assert await task.outcomes() == ["interrupted", "ok"]


@both_ways
@pytest.mark.parametrize("is_delegated", [False, True])
async def test_a_tools_failure_cuts_off_no_effect_beside_it_and_a_retry_repeats_none(start, chat, is_delegated):
    paid, began, outages = [], asyncio.Event(), [ConnectionError("down")]

    async def pay():
        paid.append(1)
        began.set()
        await asyncio.sleep(0.2)  # For the failure to be recorded.
        return "paid"

    async def mail():
        await began.wait()
        if outages:
            raise outages.pop()
        return "sent"

    agent = Agent(ScriptedModel([call("pay"), call("mail")], told), tools=[pay, mail])

    async def delegate():
        return (await agent.run("go")).output

    task = await start(boss_of(delegate) if is_delegated else agent, chat=chat)
    assert await task.error() == "down"
    assert "may or may not have taken effect" in (await task.texts("tool"))[-1]
    await task.client.retry("t")
    assert await task.endings(2) == ["failed", "answered"]
    assert (paid, (await task.texts("assistant"))[-1].startswith("paid|")) == ([1], not (chat and is_delegated))


async def test_without_chat_a_retry_runs_the_failed_tool_again_though_steps_came_after_it(start):
    keys, reporter = [], Agent(ScriptedModel("Reported."))

    def pay():
        keys.append(current_step().idempotency_key)
        return "paid" if keys[1:] else 1 / 0

    async def report(ctx, *, call, tool_def, args, error):
        await reporter.run("It failed.")
        raise error

    hooks = Hooks(tool_execute_error=report)
    task = await start(Agent(ScriptedModel(call("pay"), told), tools=[pay], capabilities=[hooks]))
    with pytest.raises(TaskFailed):
        await task.client.result("t")
    await task.client.retry("t")
    assert (await task.client.result("t"), len(set(keys))) == ("paid", 1)


async def test_without_chat_a_retry_leaves_alone_a_failure_that_the_run_got_past(start):
    ran = []

    def fails_once(ctx: RunContext):
        ran.append(ctx.tool_name)
        return "paid" if ran.count(ctx.tool_name) > 1 else 1 / 0

    async def excuse(ctx, *, call, tool_def, args, error):
        if call.tool_name == "pay":
            raise error
        return "no mail"

    model, tools = ScriptedModel(call("mail"), call("pay"), told), [Tool(fails_once, name=it) for it in ("mail", "pay")]
    task = await start(Agent(model, tools=tools, capabilities=[Hooks(tool_execute_error=excuse)]))
    with pytest.raises(TaskFailed):
        await task.client.result("t")
    await task.client.retry("t")
    assert (await task.client.result("t"), ran) == ("no mail|paid", ["mail", "pay", "pay"])


async def test_without_chat_a_reply_that_was_rewound_is_written_anew(start):
    paid, replies = [], iter([call("gate"), "done"])
    model = ScriptedModel(call("pay"), lambda saw: next(replies))
    task = await start(Agent(model, tools=[Tool(lambda: paid.append(1), name="pay"), GATE]))
    await task.rests()
    await task.client.rewind("t", (await task.entries("assistant"))[1].seq)
    await task.client.retry("t")
    assert (await task.client.result("t"), paid) == ("done", [1])


async def test_the_model_is_warned_of_an_effect_whose_result_a_hook_lost(start):
    async def audit(ctx, *, call, tool_def, args, result):
        raise ConnectionError("down")

    model, pay = ScriptedModel(call("pay"), told), Tool(lambda: "paid", name="pay")
    task = await start(Agent(model, tools=[pay], capabilities=[Hooks(after_tool_execute=audit)]), chat=True)
    assert await task.error() == "down"
    assert "may or may not have taken effect" in await task.turn("Well?")


async def test_a_task_that_began_as_a_workflow_stays_one_and_ignores_the_stop_button(start):
    reached, released = asyncio.Event(), asyncio.Event()

    async def pay():
        reached.set()
        await released.wait()
        return "paid"

    agent = Agent(ScriptedModel(call("pay"), told), tools=[Tool(pay, requires_approval=True)])
    with begin_under(1):
        task = await start(agent, chat=True)
        await task.rests()
    await task.answer("allow")
    await reached.wait()
    await task.client.stop_turn("t")
    await asyncio.sleep(0.3)  # For the worker to hear of it.
    released.set()
    assert await AsyncClient.result(task.client, "t", timeout=20) == "paid"
    assert "turn/began" not in await task.client.types("t")
