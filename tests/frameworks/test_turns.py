"""TurnHandler, under adapters that are only a function. What every runtime must do is in the suite."""

import ast
import asyncio
import json
import random
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

import noeta_pg
from noeta_pg import App, AsyncClient, InvalidArgument, TaskFailed, current_step
from noeta_pg.turns import TurnHandler, _memory, price, transient
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.running import running

APPROVAL = {"prompt": "Pay?", "tool": "pay", "arguments": {"amount": 1}}


@pytest.fixture
async def start(dsn):
    async with AsyncExitStack() as stack:

        async def start(function, input="hi", task=None, **options):
            app = App()
            app.add(type("Adapter", (TurnHandler,), {"run": staticmethod(function)})("adapter", **options))
            run = await stack.enter_async_context(running(app, dsn))
            await run.start("adapter", input, "t", options=task)
            return run

        yield start


def returning(value, calls=None):
    async def work(conversation):
        if calls is not None:
            calls.append(value)
        if isinstance(value, BaseException):
            raise value
        return value

    return work


async def allow(run, **options):
    [request] = await run.requests("t")
    await run.answer("t", request.request_id, "allow", **options)
    return request


@pytest.mark.parametrize(
    "value", [{"b": 1, "a": "\0 é"}, 'é"\\' + "x" * 8_500_000], ids=["order and NUL", "over 8 MiB"]
)
async def test_a_record_and_the_memory_come_back_as_they_were(start, value):
    calls = []

    async def turn(turn):
        result = await turn.step("read", returning(value, calls))
        turn.memory.setdefault("kept", result)
        await turn.ask({"pay": APPROVAL})
        return [json.dumps(each) == json.dumps(value) for each in (result, turn.memory["kept"])]

    run = await start(turn)
    await allow(run)
    assert (await run.result("t"), len(calls)) == ([True, True], 1)


async def test_a_failure_that_was_caught_is_raised_again_and_a_retry_repeats_only_the_last(start):
    calls, outcomes = [], [ConnectionError("down"), "shipped"]

    async def turn(turn):
        with pytest.raises(KeyError):
            await turn.step("look", returning(KeyError("x"), calls))
        return await turn.step("ship", returning(outcomes.pop(0)))

    run = await start(turn)
    with pytest.raises(TaskFailed, match="down"):
        await run.result("t")
    await run.retry("t")
    assert (await run.result("t"), len(calls)) == ("shipped", 1)


async def test_a_wait_lets_a_running_effect_finish_and_no_framework_can_catch_it(start):
    calls, asked = [], asyncio.Event()

    async def slow(conversation):
        await asked.wait()
        await asyncio.sleep(0.05)
        calls.append("slow")

    async def ask(turn):
        asked.set()
        try:
            return (await turn.ask({"pay": APPROVAL}))["pay"].allowed
        except BaseException:
            return await turn.step("swallowed", returning("swallowed", calls))

    run = await start(lambda turn: asyncio.gather(turn.step("slow", slow), ask(turn)))
    await allow(run)
    assert (await run.result("t"), calls) == ([None, True], ["slow"])


async def test_an_error_lets_a_running_effect_finish(start):
    calls = []

    async def slow(conversation):
        await asyncio.sleep(0.05)
        calls.append("slow")

    run = await start(lambda turn: asyncio.gather(turn.step("slow", slow), turn.step("bad", returning(ValueError()))))
    with pytest.raises(TaskFailed):
        await run.result("t")
    assert calls == ["slow"]


def asking_within(calls, effect=True):
    """Two requests in the middle of a step, and one beside it."""

    async def turn(turn):
        async def work(conversation):
            calls.append("before")
            try:
                return [(await turn.ask({key: APPROVAL}))[key].allowed for key in "ab"]
            finally:
                calls.append("after")

        beside = turn.ask({"c": {"questions": [{"id": "q", "question": "Who?"}]}})
        allowed, answers = await asyncio.gather(turn.step("outer", work, effect=effect), beside)
        return [allowed, answers["c"].value]

    return turn


async def answer_all(run):
    while (await run.task_once("t", lambda task: task.status in ("waiting", "ended"))).status != "ended":
        for request in await AsyncClient.requests(run, "t"):
            answer = {"decision": "allow"} if request.kind == "approval" else {"data": "Ann"}
            await run.answer("t", request.request_id, **answer)
    return await run.result("t")


@pytest.mark.parametrize(("effect", "runs"), [(False, 3), (True, 1)])
async def test_an_effect_that_asks_is_not_run_again(start, effect, runs):
    calls = []
    run = await start(asking_within(calls, effect))
    assert (await answer_all(run), calls.count("before")) == ([[True, True], "Ann"], runs)


async def test_an_effect_that_asks_stops_the_task_if_its_worker_goes(start, db):
    calls = []
    run = await start(asking_within(calls))
    await run.requests("t")
    ShiftedClock(db).jump(hours=1)
    await run.stopped("t")
    await until_async(lambda: calls == ["before", "after"])
    await run.resume("t")
    assert (await answer_all(run), calls.count("before")) == ([[True, True], "Ann"], 2)


async def test_a_stop_ends_an_effect_that_asks_and_lets_the_worker_go(start):
    calls = []
    run = await start(asking_within(calls), chat=True)
    await run.requests("t")
    await run.stop_turn("t")
    [ended] = await run.logged("t", "TurnEnded")
    await run.waiting("t")
    assert (ended["outcome"], calls, await AsyncClient.requests(run, "t")) == ("interrupted", ["before", "after"], [])


async def test_always_does_not_answer_a_request_that_opts_out(start):
    async def turn(turn):
        return [(await turn.ask({key: APPROVAL}, always=key != "c"))[key].standing for key in "abc"]

    run = await start(turn)
    await allow(run, always=True)
    await allow(run)
    assert await run.result("t") == [False, True, False]
    assert (await run.types("t")).count("turn/asked") == 2


async def test_deps_that_fail_once_there_is_work_to_lose_stop_the_task(start):
    errors = []

    def deps(turn):
        if errors:
            raise errors.pop()
        return turn.input

    async def turn(turn):
        await turn.ask({"pay": APPROVAL})
        return turn.deps

    run = await start(turn, {"reset_token": "no secret"}, deps=deps, backoff=0.0001)
    await run.requests("t")
    errors += [KeyError("cache")] * 12
    await allow(run)
    assert (await run.stopped("t")).stopped == "deps_failed"
    await run.resume("t")
    assert await run.result("t") == {"reset_token": "no secret"}


async def test_a_call_that_has_changed_is_asked_about_again(start):
    amounts = iter([1, 100, 100])

    async def turn(turn):
        amount = next(amounts)
        await turn.ask({"pay": {**APPROVAL, "arguments": {"amount": amount}}})
        return amount

    run = await start(turn)
    shown = [(await allow(run)).detail["arguments"]["amount"] for _ in range(2)]
    assert (shown, await run.result("t")) == ([1, 100], 100)


async def test_an_effect_that_the_code_timed_out_is_not_repeated(start):
    calls = []

    async def hang(conversation):
        calls.append("hang")
        timeout.reschedule(0)
        await asyncio.Event().wait()

    async def turn(turn):
        nonlocal timeout
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                await turn.step("hang", hang)
        await turn.ask({"pay": APPROVAL})

    timeout = None
    run = await start(turn)
    await allow(run)
    assert (await run.result("t"), calls) == (None, ["hang"])


@pytest.mark.parametrize(("action", "result", "attempts"), [("retry", "paid", 2), ("result", "by hand: 7", 1)])
async def test_a_crash_in_an_effect_waits_for_a_resume(start, db, action, result, attempts):
    keys = []

    async def pay(conversation):
        keys.append(current_step().idempotency_key)
        await asyncio.sleep(0 if keys[1:] else 3600)
        return "paid"

    run = await start(lambda turn: turn.step("pay", pay, supplied=lambda _, data: f"by hand: {data}"))
    await until_async(lambda: keys)
    ShiftedClock(db).jump(hours=1)
    await run.stopped("t")
    await run.resume("t", action, *[7][: action == "result"])
    assert (await run.result("t"), keys) == (result, keys[:1] * attempts)


async def test_typing_on_after_a_crash_leaves_the_outcome_unknown(start, db):
    begun = []

    async def call(conversation):
        conversation.add_reply(calls=[{"call_id": "c", "name": "pay"}])

    async def pay(conversation):
        begun.append(1)
        await asyncio.Event().wait()

    async def turn(turn):
        if len(turn.messages) > 1:
            return [message.get("outcome", message["role"]) for message in turn.messages]
        await turn.step("model", call, effect=False)
        return await turn.step("pay", pay)

    run = await start(turn, chat=True)
    await until_async(lambda: begun)
    ShiftedClock(db).jump(hours=1)
    await run.stopped("t")
    await run.say("t", "well?")
    [_, second] = await run.logged("t", "TurnEnded", 2)
    assert (second["output"], begun) == (["user", "assistant", "unknown", "user"], [1])


async def test_a_fork_in_the_middle_of_an_effect_stops(start):
    calls = []
    run = await start(lambda turn: turn.step("pay", returning("paid", calls)))
    await run.result("t")
    [finished] = [event.seq for event in await run.events("t") if event.type == "turn/finished"]
    await run.stopped(await run.fork("t", finished))
    assert calls == ["paid"]


@pytest.mark.parametrize("within_an_effect", [False, True])
async def test_a_transient_error_is_retried_and_its_usage_stays(start, within_an_effect):
    errors = [ConnectionError(), TimeoutError()]

    async def model(conversation):
        conversation.record_usage("m", input_tokens=5)
        conversation.add_reply("ok")
        if errors:
            raise errors.pop()
        return "ok"

    async def turn(turn):
        def call(_):
            return turn.step("model", model, effect=False, transient=transient)

        return await turn.step("tool", call, effect=within_an_effect)

    run = await start(turn, backoff=0.01)
    assert await run.result("t") == "ok"
    types = await run.types("t")
    assert (types.count("ModelReplied"), (await run.spent(root_id="t"))["tokens"]) == (1, 15)
    assert ("Waiting" in types) is not within_an_effect


async def test_deps_are_retried_and_their_secrets_stay_out_of_the_log(start):
    errors = [ConnectionError()]

    def deps(turn):
        if errors:
            raise errors.pop()
        return {"api_key": "sk-very-secret"}

    async def turn(turn):
        turn.memory["key"] = await turn.step(turn.deps["api_key"], returning(turn.deps))
        turn.memory["raw"] = turn.deps["api_key"]
        await turn.step("fail", returning(OSError(turn.deps["api_key"])))

    run = await start(turn, deps=deps, backoff=0.01)
    with pytest.raises(TaskFailed, match="redacted"):
        await run.result("t")
    assert "very-secret" not in repr(await run.events("t"))


async def test_a_message_that_is_refused_does_not_fail_later_turns(start):
    async def turn(turn):
        texts = [message["text"] for message in turn.messages]
        refuses = "bad" in texts or texts[-1] == "outage"
        return await turn.step("model", returning(ValueError("refused") if refuses else texts), effect=False)

    run = await start(turn, "bad", chat=True)
    for text in ["good", "outage", "well?"]:
        await run.say("t", text)
    ended = await run.logged("t", "TurnEnded", 4)
    assert [turn.get("output") for turn in ended] == [None, ["good"], None, ["outage", "well?"]]
    assert [entry.role for entry in await run.transcript("t")].count("notice") == 1


async def test_an_unattended_task_cannot_ask(start):
    run = await start(lambda turn: turn.ask({"pay": APPROVAL}), task={"unattended": True})
    with pytest.raises(TaskFailed) as failed:
        await run.result("t")
    assert failed.value.error["code"] == "needs_human"


@pytest.mark.parametrize(
    "bad", [lambda: sys.exit(1), object, lambda: "x" * 9_000_000], ids=["exit", "no JSON", "large"]
)
async def test_bad_code_costs_only_its_turn(start, bad):
    async def turn(turn):
        return [bad()] if turn.messages[-1]["text"] == "hi" else None

    run = await start(turn, chat=True)
    await run.say("t", "again")
    assert [turn["outcome"] for turn in await run.logged("t", "TurnEnded", 2)] == ["failed", "answered"]


@pytest.mark.parametrize(
    ("data", "value"),
    [
        ("yes", "yes"),
        ({"answers": {"q": {"other": "yes"}}}, "yes"),
        (False, False),
        ({"answers": [1]}, {"answers": [1]}),
    ],
)
async def test_a_free_question_takes_any_json(start, data, value):
    async def turn(turn):
        detail = {"questions": [{"id": "q", "question": "Go?"}], "free": True}
        return [(await turn.ask({"q": detail}))["q"].value]

    run = await start(turn)
    [request] = await run.requests("t")
    with pytest.raises(InvalidArgument):
        await run.answer("t", request.request_id)
    await run.answer("t", request.request_id, data=data)
    assert await run.result("t") == [value]


async def test_the_memory_outlasts_snapshots(start, db):
    async def turn(turn):
        turn.memory["said"] = said = [*turn.memory.get("said", []), turn.messages[-1]["text"]]
        return [len(said), said[0]]

    run = await start(turn, chat=True)
    for number in range(2, 21):
        await run.waiting("t")
        await run.say("t", "more")
        ended = await run.logged("t", "TurnEnded", number)
    assert ended[-1]["output"] == [20, "hi"]
    assert db.execute("select from noeta._snapshot").rowcount == 1


def test_changes_to_the_memory_add_up_to_it_and_cost_only_what_is_new():
    chance, logged, expected = random.Random(1), {}, {}
    memory = _memory.Memory(logged, lambda value: value)
    for _ in range(500):
        items = chance.choices(range(6), k=chance.randrange(6))
        name = chance.choice("ab")
        expected[name] = memory[name] = chance.choice([items, dict.fromkeys(map(str, items)), str(items) * 200, None])
        if chance.random() < 0.2:
            del expected[name], memory[name]
        if chance.random() < 0.5:
            _memory.apply(logged, json.loads(json.dumps(memory.take_changes())))
            read = _memory.Memory(logged, None)
            assert {name: json.dumps(read[name]) for name in read} == {k: json.dumps(v) for k, v in expected.items()}

    memory["window"] = list(range(1000))
    memory.take_changes()
    memory["window"] = list(range(1, 1001))
    assert memory.take_changes() == {"window": {"shape": "list", "pieces": [[1, 1000], "1000"]}}


def test_prices_and_transient_errors():
    import httpx2
    import openai

    def error(status, body=None, **headers):
        response = httpx2.Response(status, headers=headers, request=httpx2.Request("GET", "http://localhost"))
        return openai.APIStatusError("no", response=response, body=body)

    errors = [error(429, **{"retry-after": "7"}), error(503), error(400), error(429, {"code": "insufficient_quota"})]
    assert list(map(transient, [*errors, ValueError()])) == [7, 0, None, None, None]
    assert (price("gpt-4o", input_tokens=1_000_000), price("nobody's", input_tokens=1)) == (2.5, None)


@pytest.mark.parametrize("adapter", ["langgraph", "openai_agents", "pydantic_ai"])
def test_an_adapter_imports_only_public_names(adapter):
    """But for the part that runs a Pydantic AI agent as a workflow, as 0.1.0 did."""
    files = [file for file in (Path(noeta_pg.__file__).parent / adapter).rglob("*.py") if "_workflow" not in file.parts]
    imported = [
        f"{node.module}.{alias.name}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("noeta_pg")
        for alias in node.names
    ]
    assert "noeta_pg.turns.TurnHandler" in imported
    assert [name for name in imported if "._" in name and not name.startswith(f"noeta_pg.{adapter}.")] == []
