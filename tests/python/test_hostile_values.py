"""Each hostile value, in each place that takes one, is stored as documented or refused at once."""

import asyncio
import functools
import json
import math

import pytest

from noeta_pg import App, InvalidArgument, KernelError, LimitExceeded, StepFailed, TaskFailed
from noeta_pg.agent import Agent, Park, tool
from tests.support.running import running
from tests.support.scripted import Scripted, call


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), 0)


# A name, the value, and what is stored in its place, or the refusal.
TEXTS = [
    ("nul", "a\0b", "a\ufffdb"),
    ("half_an_emoji", "a\ud83db", "a\ufffdb"),
    ("oversized", "x" * (8 << 20) + "x", LimitExceeded),
]
DATA = [
    *TEXTS,
    ("odd_key", {"\0\udc00": 1}, {"\ufffd\ufffd": 1}),
    ("nan", math.nan, InvalidArgument),
    ("infinity", [-math.inf], InvalidArgument),
    ("deep", nested(250), nested(250)),
    ("too_deep", nested(300), LimitExceeded),
    ("too_deep_for_python", nested(50_000), InvalidArgument),
    ("huge", 10**999, 10**999),
    ("too_huge", 10**1000, LimitExceeded),
    ("too_huge_for_python", 10**5000, InvalidArgument),
]
VALUES = {name: value for name, value, _ in DATA}


@pytest.fixture
async def work(dsn):
    """`await work(*handlers)` gives a client, with a worker that runs them."""
    entered = []

    async def start(*functions):
        app = App()
        for function in functions:
            app.add(function) if isinstance(function, Agent) else app.workflow(function, kind=function.__name__)
        entered.append(running(app, dsn))
        return await entered[-1].__aenter__()

    yield start
    for worker in entered:
        await worker.__aexit__(None, None, None)


@pytest.fixture(autouse=True)
def _nothing_is_left_behind(db):
    yield
    assert db.execute("select * from noeta.check()").fetchall() == []
    assert db.execute("select task_id from noeta.events where type = 'StepAttemptAbandoned'").fetchall() == []


async def outcome(awaitable):
    """A result, or the name of what was raised here or in the task."""
    try:
        return await awaitable
    except TaskFailed as failure:
        return failure.error["type"]
    except KernelError as refusal:
        return type(refusal).__name__


def expected(table):
    return {name: want.__name__ if isinstance(want, type) else want for name, _, want in table}


# From an application


async def echo(ctx, input):
    return input


async def signalled(ctx, name):
    return await ctx.signal(name)


async def told(ctx):
    return await ctx.message()


async def asks(ctx):
    return await ctx.ask("What?")


async def sent(run, kind, input, send):
    task_id = await run.start(kind, input)
    await send(task_id)
    return await run.result(task_id)


async def as_input(run, value):
    return await run.result(await run.start("echo", value))


async def as_signal(run, value):
    return await sent(run, "signalled", "s", lambda id: run.signal(id, "s", value))


async def as_label(run, value):
    return (await run.task(await run.start("other", options={"labels": {"l": value}}))).labels["l"]


async def as_message(run, value):
    return await sent(run, "told", None, lambda id: run.say(id, value, dedupe_key=value))


async def as_signal_name(run, value):
    return await sent(run, "signalled", value, lambda id: run.signal(id, value, value))


async def as_answer(run, value):
    async def answer(id):
        await run.answer(id, (await run.requests(id))[0].request_id, data=value, on_behalf_of=value)

    return await sent(run, "asks", None, answer)


async def as_reason(run, value):
    await run.cancel(task_id := await run.start("told"), value)
    with pytest.raises(TaskFailed) as failure:
        await run.result(task_id)
    return failure.value.error["message"]


async def as_id(run, value):
    await run.start(value, None, value, value, {"concurrency": {"key": value, "limit": 1}})
    task = await run.task(value)
    [stored] = {task.task_id, task.kind, task.queue, task.concurrency_key}
    return stored


SENT = dict.fromkeys([as_input, as_signal, as_label], DATA)
SENT |= dict.fromkeys([as_message, as_signal_name, as_answer, as_reason, as_id], TEXTS)


@pytest.mark.parametrize("place", SENT)
async def test_what_an_application_sends_arrives_or_is_refused(work, place):
    run = await work(echo, signalled, told, asks)
    assert {name: await outcome(place(run, value)) for name, value, _ in SENT[place]} == expected(SENT[place])


async def test_numbers_that_only_sql_can_send_reach_a_worker_as_the_nearest_that_python_has(work, db):
    async def show(ctx, input):
        return repr([input, await ctx.signal("s")])

    run = await work(show, Agent("agent", model=Scripted("Seen.")))
    huge_fraction = "1" + "0" * 999 + ".5"
    for text, number in {"1e-5000": 0.0, "1e-16383": 0.0, "1e999": 10**999, huge_fraction: math.inf}.items():
        for kind in ("show", "agent"):
            task_id = db.execute("select noeta.start(%s, %s) as id", [kind, text]).fetchone()["id"]
            db.execute("select noeta.signal(%s, 's', %s)", [task_id, text])
            if kind == "show":
                assert await run.result(task_id) == repr([number, number])
            else:
                assert (await run.logged(task_id, "TurnEnded"))[0]["outcome"] == "answered"
    assert len(await run.tasks()) == 8


# From a workflow


async def returned(ctx, value):
    return value


async def from_a_step(ctx, value):
    return await ctx.step("s", lambda: value, retries=5, backoff=60)


async def from_a_transaction(ctx, value):
    return await ctx.transaction("t", lambda conn: value, retries=5, backoff=60)


async def to_a_child(ctx, value):
    return await ctx.join(await ctx.spawn("echo", value))


async def step_name(ctx, value):
    await ctx.step(value, lambda: None)
    await ctx.transaction(value, lambda conn: None)


async def prompt(ctx, value):
    await asyncio.gather(ctx.approve(value, timeout=0), ctx.ask(value, [value], timeout=0), return_exceptions=True)


async def notice(ctx, value):
    await ctx.notify(value)


async def child_id(ctx, value):
    await ctx.spawn(value, task_id=value + str(ord(value[1])), queue=value)


MADE = dict.fromkeys([returned, from_a_step, from_a_transaction, to_a_child], DATA)
MADE |= dict.fromkeys([step_name, prompt, notice, child_id], TEXTS)


@pytest.mark.parametrize("place", MADE)
async def test_what_a_workflow_makes_is_stored_and_replayed_or_fails_only_that_task(work, place):
    async def flow(ctx, name):
        result = await place(ctx, VALUES[name])
        await ctx.sleep(0)
        return VALUES[name] if MADE[place] is TEXTS else result

    run = await work(flow, echo)
    want = expected(MADE[place])
    if place in (
        from_a_step,
        from_a_transaction,
    ):  # A step's result that cannot be stored is one error, whatever the cause.
        want = {name: "InvalidArgument" if value == "LimitExceeded" else value for name, value in want.items()}
    ids = {name: await run.start("flow", name) for name in want}
    assert {name: await outcome(run.result(task_id)) for name, task_id in ids.items()} == want


# In exceptions


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


def carrying(value):
    error = ValueError(value)
    error.detail = value
    if isinstance(value, str):
        error.add_note(value)
        setattr(error, value, 1)
    return error


ERRORS = {name: functools.partial(carrying, value) for name, value in VALUES.items()} | {
    "unprintable": Unprintable,
    "bad_position": lambda: SyntaxError("m", ("file", "line", "column", 3)),
    "long_name": lambda: type("E" * (9 << 20), (ValueError,), {})(),
    "home_made": lambda: StepFailed("with no record"),
}


@pytest.mark.parametrize("where", ["workflow", "step", "transaction"])
async def test_any_exception_is_recorded_as_what_it_was(work, where):
    async def flow(ctx, name):
        def fail(*_):
            raise ERRORS[name]()

        await (fail() if where == "workflow" else getattr(ctx, where)("s", fail))

    run = await work(flow)
    ids = {name: await run.start("flow", name) for name in ERRORS}
    got = {name: (await outcome(run.result(task_id)))[:20] for name, task_id in ids.items()}
    assert got == {name: type(make()).__name__[:20] for name, make in ERRORS.items()}


# In an agent


def gives(name: str):
    return VALUES[name]


def raises(name: str):
    raise ERRORS[name]()


def labels(name: str, ctx):
    ctx.set_label("l", VALUES[name])


def parks(name: str):
    return Park("timer", timeout=0, data=VALUES[name])


@tool(approval=lambda input: False)
def takes(value: object = None):
    return value


REFUSED = [name for name, _, want in DATA if isinstance(want, type)]


@pytest.mark.parametrize(
    ("function", "names", "failing"),
    [(gives, VALUES, []), (raises, ERRORS, ERRORS), (labels, VALUES, REFUSED), (parks, VALUES, REFUSED)],
    ids=["gives", "raises", "labels", "parks"],
)
async def test_whatever_a_tool_does_the_model_gets_a_result(work, function, names, failing):
    model = Scripted([call(function.__name__, name=name) for name in names], "Done.")
    run = await work(Agent("agent", model=model, tools=[function]))
    task_id = await run.start("agent", "go")
    assert (await run.logged(task_id, "TurnEnded"))[0]["outcome"] == "answered"
    results = {result["call_id"]: result["outcome"] for result in await run.logged(task_id, "ToolFinished")}
    assert {name: results[f"call-{n}"] for n, name in enumerate(names, 1)} == {
        name: "failed" if name in failing else "ok" for name in names
    }


ARGUMENTS = ['"\\u0000"', '"\\ud83d"', "NaN", "1e999", "1e-5000", "9" * 5000, "[" * 50_000, json.dumps(nested(300))]
REPLIES = {
    "text": [(value, want) for _, value, want in TEXTS],
    "tool_name": [(call(value), want) for _, value, want in TEXTS],
    "arguments": [(call("takes", f'{{"value": "{value}"}}'), want) for _, value, want in TEXTS]
    + [(call("takes", f'{{"value": {text}}}'), None) for text in ARGUMENTS],
    "error": [(make(), Exception) for make in ERRORS.values()],
}


@pytest.mark.parametrize("part", REPLIES)
async def test_whatever_a_model_replies_costs_at_most_that_turn(work, part):
    def reply(saw):
        role, text = saw[-1]
        return REPLIES[part][int(text)][0] if role == "user" and text.isdigit() else "Fine."

    run = await work(Agent("agent", model=Scripted(reply), tools=[takes], retries=0))
    for number, (_, want) in enumerate(REPLIES[part]):
        await run.say(task_id := await run.start("agent", str(number)), "And now?")
        first, second = await run.logged(task_id, "TurnEnded", 2)
        code = "refused" if want is LimitExceeded else "model_error" if want is Exception else None
        assert (first["error"] and first["error"]["code"], second["outcome"]) == (code, "answered"), number
