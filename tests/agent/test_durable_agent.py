"""Someone else's Pydantic AI agent, as a task. Each wait drops the run, so what follows one is a replay."""

import asyncio
import gc
import logging
import sys
import threading
import weakref
from contextlib import AsyncExitStack, contextmanager, nullcontext
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic import BaseModel
from pydantic_ai import (
    AbstractToolset,
    Agent,
    ApprovalRequired,
    CallDeferred,
    ConcurrencyLimiter,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelHTTPError,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolDefinition,
    UsageLimits,
    UserError,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, ModelFallback, Toolset
from pydantic_ai.exceptions import ModelRateLimitError
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import DynamicToolset

from noeta_pg import App, AsyncClient, TaskFailed, current_step
from noeta_pg.cli._asking import describe_request
from noeta_pg.pydantic_ai import DurableAgent
from noeta_pg.workflow import _replay
from tests.support import providers, until_async
from tests.support.clock import ShiftedClock
from tests.support.providers_openai import OpenAIChat
from tests.support.running import running

SHORT = timedelta(microseconds=10)


def call(name, **arguments):
    return name, arguments


class Script:
    """A model that makes each round of calls in turn, with the same ids each round, then repeats what it was told."""

    def __init__(self, *rounds):
        self.rounds, self.asked = rounds, []
        self.model = FunctionModel(self.reply)

    def agent(self, **options):
        return Agent(self.model, name="shop", **options)

    async def reply(self, messages, info):
        self.asked.append(messages[-1])
        done = sum(message.kind == "response" for message in messages)
        if done < len(self.rounds):
            return ModelResponse([ToolCallPart(*each, f"id{n}") for n, each in enumerate(self.rounds[done])])
        parts = [part for message in messages[1:] if message.kind == "request" for part in message.parts]
        return ModelResponse([TextPart("|".join(str(part.content) for part in parts) or "hello")])


@pytest.fixture
async def start(dsn, caplog):
    """`await start(agent, input, **settings)` starts the task "t", and returns a client."""
    async with AsyncExitStack() as stack:

        async def start(agent, input="go", options=None, **settings):
            app = App()
            app.add(DurableAgent(agent, **{"backoff": SHORT} | settings))
            run = await stack.enter_async_context(running(app, dsn))
            await run.start("shop", input, "t", options=options)
            return run

        yield start
    gc.collect()  # A run that was dropped untidily complains when it is collected.
    await asyncio.sleep(0)
    errors = [record for record in caplog.get_records("call") + caplog.records if record.levelno >= logging.ERROR]
    assert [record for record in errors if "'t' failed" not in record.getMessage()] == []


@contextmanager
def begin_under(rules):
    """While this is entered, new tasks begin under these rules. Those of 0.1.0 are 1, and its tasks are workflows."""
    as_workflow = patch.object(DurableAgent, "initial", lambda _: []) if rules == 1 else nullcontext()
    with patch.object(_replay, "RULES", rules), as_workflow:
        yield


@pytest.fixture
def from_0_1_0():
    with begin_under(1):
        yield


async def answer(run, *decision, **options):
    [request] = await run.requests()
    assert (await run.waiting("t")).holder is None
    await run.answer("t", request.request_id, *decision, **options)
    return request


async def failure(run):
    with pytest.raises(TaskFailed) as failed:
        await run.result("t")
    return failed.value.error


async def test_an_approval_holds_no_worker_and_no_finished_call_is_repeated(start):
    script, ran = Script([call("quote")], [call("refund", cents="5")]), []
    agent = script.agent()

    @agent.tool_plain
    def quote() -> int:
        ran.append(current_step().name)
        return 5

    @agent.tool_plain(requires_approval=True)
    async def refund(cents: int) -> str:
        ran.append(cents)
        return "refunded"

    run = await start(agent)
    await run.waiting("t")
    assert ran == ["quote"]
    request = await answer(run, "allow")
    [made] = (await run.transcript("t"))[3].data["calls"]
    shown = {"prompt": "Run refund?", "tool": "refund", "arguments": {"cents": 5}}
    assert request.detail == shown | {"call_id": made["call_id"]}
    assert await run.result("t") == "5|refunded"
    assert (ran, len(script.asked)) == (["quote", 5], 3)


async def test_a_denial_gives_its_reason_and_always_covers_later_calls_though_ids_are_reused(start):
    agent = Script(*[[call("pay", cents=cents)] for cents in (100, 200, 300)]).agent(
        output_type=[str, DeferredToolRequests]
    )

    @agent.tool
    def pay(ctx: RunContext, cents: int) -> int:
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "large"})
        return cents

    run = await start(agent)
    assert (await answer(run, "deny", data="too much")).detail["metadata"] == {"why": "large"}
    await answer(run, "allow", always=True)
    assert await run.result("t") == "Denied: too much|200|300"


async def test_deferred_and_external_calls_are_questions_that_are_open_together(start):
    external = ExternalToolset([ToolDefinition(name="locate")])
    agent = Script([call("render", page=2), call("locate", who="Bo")]).agent(toolsets=[external])

    @agent.tool_plain
    def render(page: int):
        raise CallDeferred({"job": 7})

    run = await start(agent)
    requests = {request.detail["tool"]: request for request in await run.requests()}
    assert describe_request(requests["locate"]) == 'What is the result of locate? {"who": "Bo"}'
    assert requests["render"].detail["metadata"] == {"job": 7}
    await run.answer("t", requests["locate"].request_id, data="Oslo")
    await run.waiting("t")
    await run.answer("t", requests["render"].request_id, data="done")
    assert await run.result("t") == "done|Oslo"


async def test_the_agents_own_handler_of_deferred_calls_comes_first(start):
    handler = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
    agent = Script([call("pay")]).agent(capabilities=[handler])
    agent.tool_plain(name="pay", requires_approval=True)(lambda: "paid")
    assert await (await start(agent)).result("t") == "paid"


async def test_parallel_calls_overlap_and_keep_their_own_results_on_replay(start):
    agent, ran = Script([call("work", n=n) for n in range(3)], [call("gate")]).agent(), []
    agent.tool_plain(name="gate", requires_approval=True)(lambda: "open")
    turn = [threading.Event() for _ in range(3)]
    turn[2].set()

    @agent.tool_plain
    def work(n: int) -> int:
        assert turn[n].wait(20)
        ran.append(n)
        turn[n - 1].set()
        return n

    run = await start(agent)
    await answer(run, "allow")
    assert (await run.result("t"), ran) == ("0|1|2|open", [2, 1, 0])


async def test_retries_of_arguments_tools_and_output_replay_and_the_output_is_json(start):
    class Booking(BaseModel):
        day: date

    script = Script(
        [call("find", n="x")],
        [call("find", n=0)],
        [call("final_result", day="soon")],
        [call("final_result", day="2020-01-01")],
        [call("gate")],
        [call("final_result", day="2030-01-02")],
    )
    agent, ran = script.agent(output_type=Booking, retries=3), []
    agent.tool_plain(name="gate", requires_approval=True)(lambda: float("nan"))

    @agent.tool_plain
    def find(n: int):
        ran.append(n)
        raise ModelRetry("try another")

    @agent.output_validator
    def in_future(booking):
        if booking.day.year < 2030:
            raise ModelRetry("past")
        return booking

    run = await start(agent)
    await answer(run, "allow")
    assert await run.result("t") == {"day": "2030-01-02"}
    assert (ran, len(script.asked)) == ([0], 6)
    assert [script.asked[n].parts[0].content for n in (2, 4)] == ["try another", "past"]


async def test_deps_are_made_from_the_input_and_reach_instructions_and_tools(start):
    script = Script([call("whose")])
    agent = script.agent()
    agent.instructions(lambda ctx: f"Serve {ctx.deps[0]}.")

    @agent.tool(requires_approval=True)
    async def whose(ctx: RunContext) -> str:
        return f"{ctx.deps[0]} {ctx.deps[1] is asyncio.get_running_loop()} {ctx.conversation_id}"

    async def deps(input):
        return input["user"], asyncio.get_running_loop()

    run = await start(agent, {"prompt": "go", "user": "Ada"}, deps=deps)
    await answer(run, "allow")
    assert await run.result("t") == "Ada True t"
    assert [request.instructions for request in script.asked] == ["Serve Ada."] * 2


@pytest.mark.usefixtures("from_0_1_0")
async def test_an_outage_in_deps_is_waited_out_with_no_worker_and_the_requests_stay_open(start, db):
    agent, down, clock = Script([call("gate"), call("gate")]).agent(), [], ShiftedClock(db)
    agent.tool_plain(name="gate", requires_approval=True)(lambda: "open")

    def deps(input):
        if down:
            raise down.pop()

    run = await start(agent, deps=deps, backoff=240)
    first, second = await run.requests()
    down += [KeyError("cache"), ConnectionError("no route")]
    await run.answer("t", first.request_id, "allow")
    await run.logged("t", "DepsFailed")
    assert ((await run.waiting("t")).stopped, await run.requests()) == (None, [second])
    await run.answer("t", second.request_id, "deny")
    await run.logged("t", "DepsFailed", 2)
    clock.jump(minutes=10)
    db.execute("select pg_notify(noeta.queue_channel('default'), '')")
    assert await run.result("t") == "open|Denied."


@pytest.mark.usefixtures("from_0_1_0")
async def test_deps_that_keep_failing_stop_the_task_with_their_own_error_until_it_is_resumed(start):
    agent, down = Script([call("gate"), call("gate")]).agent(), []
    agent.tool_plain(name="gate", requires_approval=True)(lambda: "open")

    async def deps(input):
        if down:
            raise ConnectionError("no route")

    run = await start(agent, deps=deps)
    first, _ = await run.requests()
    down.append(True)
    await run.answer("t", first.request_id, "allow")
    task = await run.stopped("t")
    assert (task.stopped, "11 attempts: ConnectionError: no route" in task.notice) == ("deps_failed", True)
    assert await AsyncClient.requests(run) == []
    down.clear()
    await run.resume("t")
    await answer(run, "allow")
    assert await run.result("t") == "open|open"


@pytest.mark.parametrize(("error", "calls"), [(KeyError("user"), 1), (ConnectionError("no route"), 4)])
async def test_deps_that_cannot_be_made_at_the_start_fail_the_task(start, error, calls):
    made = []

    def deps(input):
        made.append(input)
        raise error

    assert (await failure(await start(Script().agent(), deps=deps)))["type"] == type(error).__name__
    assert len(made) == calls


async def test_a_task_whose_deps_are_down_can_be_cancelled(start):
    def deps(input):
        raise ConnectionError("no route")

    run = await start(Script().agent(), deps=deps, backoff=240)
    await run.logged("t", "DepsFailed")
    await run.cancel("t")
    assert (await run.task_once("t", lambda task: task.status == "ended")).outcome == "cancelled"


async def test_results_arguments_and_schemas_keep_the_order_of_their_keys(start):
    ranking = {"zanzibar": [{"second": 1, "a": 2}, {"a": 1, "second": 2}], "oslo": {"é": 1, "bb": {"y": 1, "x": 2}}}
    seen = {}

    def rank(reasoning: str, by: dict):
        return ranking

    def reply(messages, info):
        saw = [list(info.function_tools[0].parameters_json_schema["properties"])]
        saw += [getattr(part, "args", None) or part.content for message in messages[1:3] for part in message.parts]
        seen[len(messages)] = repr(saw)
        calls = {1: ToolCallPart("rank", {"reasoning": "r", "by": ranking}), 3: ToolCallPart("gate")}
        return ModelResponse([calls.get(len(messages)) or TextPart("done")])

    tools = FunctionToolset([rank, Tool(lambda: "open", name="gate", requires_approval=True)])
    run = await start(Agent(FunctionModel(reply), name="shop", toolsets=[DynamicToolset(lambda _: tools, id="d")]))
    await answer(run, "allow")
    assert await run.result("t") == "done"
    assert seen[3] == seen[5] == repr([["reasoning", "by"], {"reasoning": "r", "by": ranking}, ranking])


class Custom(AbstractToolset):
    id = "custom"

    def __init__(self, inner):
        self.inner = inner

    async def get_tools(self, ctx):
        return await self.inner.get_tools(ctx)

    async def call_tool(self, *args):
        return await self.inner.call_tool(*args)


async def test_every_sort_of_toolset_is_recorded(start, tmp_path):
    ran = []

    def tools(name, **options):
        return FunctionToolset([Tool(lambda: ran.append(name) or name, name=name)], **options)

    server = [str(Path(__file__).with_name("mcp_server.py")), "stdio"]
    transport = StdioTransport(sys.executable, server, {"PIDS": str(tmp_path / "pids")}, log_file=tmp_path / "log")
    server_tools = partial(MCPToolset, transport, init_timeout=60)  # A busy machine is slow to start the server.
    toolsets = [
        DynamicToolset(lambda ctx: server_tools().prefixed("own"), id="own", per_run_step=False),
        DynamicToolset(lambda ctx: Custom(tools("b")), id="b", per_run_step=False),
        server_tools(id="mcp").filtered(lambda ctx, tool: tool.name == "echo"),
        tools("c", id="c").approval_required(),
    ]
    first = [call("my_a"), call("b"), call("echo", touch=str(tmp_path / "x")), call("own_echo", n=1)]
    agent = Script(first, [call("c")]).agent(
        toolsets=toolsets, capabilities=[Toolset(tools("a", id="a").prefixed("my"))]
    )
    try:
        run = await start(agent)
        await run.waiting("t")
        (tmp_path / "x").unlink()
        await answer(run, "allow")
        a, b, echo, own, c = (await run.result("t")).split("|")
    finally:
        await transport.close()
    assert (a, b, c, sorted(ran)) == ("a", "b", "c", ["a", "b", "c"])
    assert "touch" in echo
    assert "1" in own
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("tool", "type", "message"),
    [
        (lambda: {}["sku"], "KeyError", "sku"),
        (object, "PydanticSerializationError", "object"),
    ],
)
async def test_a_tool_that_raises_or_returns_what_cannot_be_stored_fails_the_task(start, tool, type, message):
    agent = Script([call("work")]).agent()
    agent.tool_plain(name="work")(lambda: tool())
    error = await failure(await start(agent))
    assert error["type"] == type
    assert message in error["message"]


async def test_usage_limits_count_what_came_before_a_wait(start):
    script = Script([call("gate")], [call("gate")])
    agent = script.agent()
    agent.tool_plain(name="gate", requires_approval=True)(lambda: "x" * 1_000_000)
    run = await start(agent, usage_limits=UsageLimits(request_limit=2))
    await answer(run, "allow", always=True)
    assert ((await failure(run))["type"], len(script.asked)) == ("UsageLimitExceeded", 2)


@pytest.mark.parametrize(("statuses", "calls"), [([429, 503, 400], 3), ([500] * 9, 4)])
async def test_a_provider_error_is_retried_only_while_it_may_pass(start, statuses, calls):
    made = []

    def reply(messages, info):
        made.append(statuses[len(made)])
        raise ModelHTTPError(made[-1], "m", headers={"retry-after": "0"})

    run = await start(Agent(FunctionModel(reply), name="shop"))
    assert f"status_code: {statuses[calls - 1]}" in (await failure(run))["message"]
    assert len(made) == calls


@pytest.mark.parametrize(("settings", "requests"), [(None, 2), ({"max_retries": 1}, 4)])
async def test_the_sdk_retries_only_if_the_user_has_told_it_to(start, settings, requests):
    async with OpenAIChat(providers.Status(429, 0)) as server:
        run = await start(Agent(server.model(), name="shop", model_settings=settings), provider_retries=1)
        assert (await failure(run))["type"] == "ModelRateLimitError"
    assert (len(server.bodies), (await run.types("t")).count("ModelFailed")) == (requests, 1)


def failing(*errors):
    """A model that raises each of these in turn, and then answers."""
    left = list(errors)

    def reply(messages, info):
        if left:
            raise left.pop(0)
        return ModelResponse([TextPart("up")])

    return FunctionModel(reply)


async def test_a_fallback_model_is_retried_when_the_first_of_its_models_is_due_back(start, db):
    clock = ShiftedClock(db)
    limited = [failing(ModelHTTPError(429, "m", headers={"retry-after": after})) for after in ("7200", "9000")]
    run = await start(Agent(FallbackModel(failing(*[ModelHTTPError(400, "m")] * 2), *limited), name="shop"))
    await run.waiting("t")
    [wait] = await run.logged("t", "ModelFailed")
    assert (datetime.fromisoformat(wait["retry_at"]) - clock.now()).total_seconds() == pytest.approx(7200, abs=100)
    clock.jump(hours=2)
    db.execute("select pg_notify(noeta.queue_channel('default'), '')")
    assert await run.result("t") == "up"


@pytest.mark.parametrize(("rules", "result"), [(1, "caught"), (2, "up")])
async def test_a_lost_connection_is_retried_unless_an_old_log_says_otherwise(dsn, rules, result):
    agent = Agent(failing(ModelHTTPError(503, "m"), ConnectionError()), name="shop")
    app, durable = App(), DurableAgent(agent, backoff=SHORT)

    @app.workflow
    async def flow(ctx):
        try:
            return (await durable.run(ctx, "go")).output
        except ConnectionError:
            return "caught"

    with begin_under(rules):
        async with running(app, dsn) as run:
            assert await run.result(await run.start(flow)) == result


async def test_a_real_clients_error_keeps_its_classes_and_its_streamed_reply_is_recorded(dsn):
    app = App()

    async def drain(ctx, events):
        async for _ in events:
            pass

    @app.workflow
    async def flow(ctx):
        try:
            await durable.run(ctx, "go", event_stream_handler=drain)
        except ModelHTTPError as error:
            caught = [error.status_code, isinstance(error, ModelRateLimitError)]
        return [*caught, (await durable.run(ctx, "go", event_stream_handler=drain)).output]

    async with OpenAIChat(providers.Status(429, 0), providers.call("gate"), "done") as server, running(app, dsn) as run:
        model = server.model()
        agent = Agent(model, name="shop")
        agent.tool_plain(name="gate", requires_approval=True)(lambda: "open")
        durable = DurableAgent(agent, provider_retries=0)
        await run.start(flow, None, "t")
        await answer(run, "allow")
        assert await run.result("t") == [429, True, "done"]


async def test_a_run_falls_back_to_another_model(start):
    def down(messages, info):
        raise ModelHTTPError(500, "m")

    spare = Script().model
    agent = Agent(FunctionModel(down), name="shop", capabilities=[ModelFallback(spare)])
    run = await start(agent, provider_retries=0, models={"spare": spare})
    assert await run.result("t") == "hello"


async def test_a_replay_waits_for_the_agents_limit_on_concurrent_runs(start):
    limiter, inside, release = ConcurrencyLimiter(1), asyncio.Event(), asyncio.Event()
    agent = Script([call("gate")]).agent(max_concurrency=limiter)

    @agent.tool_plain(requires_approval=True)
    async def gate():
        inside.set()
        await release.wait()
        return "open"

    run = await start(agent)
    await run.waiting("t")
    await run.waiting(await run.start("shop", "go", "u"))
    first, second = await run.requests()
    await run.answer(first.task_id, first.request_id, "allow")
    await inside.wait()
    await run.answer(second.task_id, second.request_id, "allow")

    async def queued():
        assert not (await run.task(second.task_id)).stopped
        return limiter.waiting_count

    await until_async(queued)
    release.set()
    assert [await run.result(task_id) for task_id in "tu"] == ["open", "open"]


async def test_a_waiting_run_is_not_kept_in_memory(start):
    agent, made = Script([call("gate")]).agent(), weakref.WeakSet()
    agent.tool_plain(name="gate", requires_approval=True)(lambda: "open")

    def deps(input):
        made.add(token := threading.Event())
        return token

    run = await start(agent, deps=deps)
    await run.waiting("t")

    async def freed():
        gc.collect()
        return not made

    await until_async(freed)


@pytest.mark.parametrize("during", ["model", "tool", "approval"])
async def test_a_cancel_interrupts_what_is_in_flight(start, during):
    reached, unwound = asyncio.Event(), asyncio.Event()

    async def hang(*_):
        reached.set()
        try:
            await asyncio.Event().wait()
        finally:
            unwound.set()

    agent = Agent(FunctionModel(hang), name="shop") if during == "model" else Script([call("hang")] * 2).agent()

    @agent.tool_plain(name="hang", requires_approval=during == "approval")
    async def tool():
        await hang()

    run = await start(agent)
    await (run.requests() if during == "approval" else reached.wait())
    await run.cancel("t")
    task = await run.task_once("t", lambda task: task.status == "ended")
    assert (task.outcome, unwound.is_set()) == ("cancelled", during != "approval")


async def test_an_unattended_task_fails_where_it_would_ask(start):
    agent, ran = Script([call("pay")]).agent(), []
    agent.tool_plain(name="pay", requires_approval=True)(lambda: ran.append(1))
    run = await start(agent, options={"unattended": True})
    assert ((await failure(run))["code"], ran) == ("needs_human", [])


async def test_an_input_without_a_prompt_fails_the_task(start):
    assert "must be a prompt" in (await failure(await start(Script().agent(), {"text": "hi"})))["message"]


async def test_a_workflow_can_hold_a_conversation_and_the_agent_still_works_alone(dsn):
    app, script, seen = App(), Script(), []
    agent = script.agent()
    durable = DurableAgent(agent)

    @app.workflow
    async def chat(ctx):
        first = await durable.run(ctx, "one")
        seen.append(first.run_id)
        second = await durable.run(ctx, await ctx.message(), message_history=first.all_messages())
        return [first.output, second.output, second.conversation_id]

    async with running(app, dsn) as run:
        await run.waiting(await run.start(chat, None, "t"))
        await run.say("t", "two")
        assert await run.result("t") == ["hello", "two", "t"]
    assert (len(script.asked), len(seen), len(set(seen))) == (2, 2, 1)
    assert (await agent.run("alone")).output == "hello"


async def test_tools_that_come_with_one_run_are_refused_since_a_replay_would_repeat_them(dsn):
    app, durable, ran = App(), DurableAgent(Script([call("pay")]).agent()), []

    @app.workflow
    async def flow(ctx):
        await durable.run(ctx, "go", toolsets=[FunctionToolset([Tool(lambda: ran.append(1), name="pay")], id="x")])

    async with running(app, dsn) as run:
        await run.start(flow, None, "t")
        assert "would not be recorded" in (await failure(run))["message"]
    assert ran == []


@pytest.mark.parametrize(
    ("agent", "settings", "error", "message"),
    [
        (Agent("test"), {}, ValueError, "no name"),
        (Agent("test", name="a"), {"retry_safe": "look_up"}, TypeError, "list of tools' names"),
        (Agent("test", name="a"), {"deps": 7}, TypeError, "must be a function"),
        (Agent("test", name="a", toolsets=[FunctionToolset()]), {}, UserError, "unique `id`"),
        (Agent("test", name="a", toolsets=[Custom(None)]), {}, UserError, "would not be recorded"),
    ],
)
def test_what_cannot_be_made_durable_is_refused_at_once(agent, settings, error, message):
    with pytest.raises(error, match=message):
        DurableAgent(agent, **settings)
