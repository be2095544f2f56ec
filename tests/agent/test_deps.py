"""An agent's deps, and its options that are functions of the context."""

import asyncio

import pytest

from noeta_pg import NonRetryable
from noeta_pg.agent import Agent, Plugin, Tool, tool
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.scripted import Scripted, call

HOUR = 3600


@tool(approval=True)
def whose(ctx):
    return ctx.deps


class Vault:
    """Makes deps, and fails while it has an `error`."""

    def __init__(self, error=None):
        self.error, self.attempts = error, 0

    async def __call__(self, ctx):
        self.attempts += 1
        if self.error:
            raise self.error
        return f"deps {self.attempts}"


class Listener(Plugin):
    async def on_event(self, ctx, event):
        pass


async def waits_for_deps(chat):
    await chat.run.logged("t", "DepsFailed")
    await chat.rests()


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
async def test_deps_are_made_once_at_each_claim_and_are_never_stored(converse, tables_with, is_async):
    epochs = []

    def make(ctx):
        epochs.append(ctx.epoch)
        return {"who": f"{ctx.tenant}/{ctx.context['user']}/{len(epochs)}", "other": "kept in memory"}

    async def make_async(ctx):
        return make(ctx)

    now, later = (tool(lambda ctx: ctx.deps["who"], name=name, approval=name == "later") for name in ("now", "later"))
    model = Scripted([call("now"), call("now"), call("later")], "Done.")
    options = {"tenant": "acme", "context": {"user": 7}}
    chat = await converse(model, tools=[now, later], deps=make_async if is_async else make, options=options)
    await chat.answer("allow")
    await chat.turns()

    assert model.results == ["acme/7/1", "acme/7/1", "acme/7/2"]
    assert len(set(epochs)) == 2
    assert (tables_with("kept in memory"), tables_with("acme/7/2")) == ([], ["_event"])


async def test_two_tenants_on_one_worker_each_have_their_own_model_instructions_and_deps(converse):
    both = asyncio.Barrier(2)
    models = {name: Scripted(call("meet"), lambda saw: saw[-1][1]) for name in ("acme", "bolt")}

    async def meet(ctx):
        await both.wait()
        return ctx.deps

    async def instructions(ctx):
        return f"You work for {ctx.deps}."

    chat = await converse(
        lambda ctx: models[ctx.tenant],
        instructions=instructions,
        deps=lambda ctx: ctx.tenant.upper(),
        tools=[meet],
        one_shot=True,
        options={"tenant": "acme", "context": {"plan": "platinum"}},
    )
    await chat.run.start("agent-t", "hello", "b", options={"tenant": "bolt"})

    assert [await chat.run.result("t"), await chat.run.result("b")] == ["ACME", "BOLT"]
    for name, model in models.items():
        assert [offer.instructions for _, offer in model.requests] == [f"You work for {name.upper()}."] * 2
        assert "platinum" not in str(model.requests)


async def is_big(input, ctx):
    return input["amount"] > ctx.deps


class Raw(Tool):
    name, schema = "pay", {"type": "object"}

    async def needs_approval(self, input, ctx):
        return input["amount"] > ctx.deps

    async def run(self, input, ctx):
        return "paid"


def pay(amount: int):
    return "paid"


@pytest.mark.parametrize(
    "pay",
    [
        tool(pay, approval=is_big),
        tool(pay, approval=lambda ctx, input: input["amount"] > ctx.deps),
        tool(pay, approval=lambda input, *, ctx: input["amount"] > ctx.deps),
        tool(pay, approval=lambda input, margin=0, ctx=None: input["amount"] > ctx.deps + margin),
        tool(pay, approval=lambda ctx: len(ctx.messages) > 2),
        Raw(),
    ],
    ids=["async", "first", "keyword", "after a default", "alone", "subclass"],
)
async def test_an_approval_can_depend_on_the_context(converse, pay):
    chat = await converse(Scripted([call("pay", amount=50), call("pay", amount=51)]), tools=[pay], deps=lambda _: 50)
    assert (await chat.request()).detail["arguments"] == {"amount": 51}
    assert await chat.outcomes() == ["ok"]


@pytest.mark.parametrize(
    ("option", "value", "problem"),
    [("model", None, "must return a Model or its name"), ("instructions", 7, "must be a string, not int")],
)
async def test_a_function_that_returns_the_wrong_thing_fails_only_the_turn(converse, option, value, problem):
    chat = await converse(**{"model": Scripted("Hi."), option: lambda ctx: value})
    [turn] = await chat.turns()
    assert problem in turn["error"]["message"]
    await chat.rests()


@pytest.mark.parametrize("option", ["deps", "redact"])
def test_deps_and_redact_must_be_functions(option):
    with pytest.raises(TypeError, match=f"{option} must be a"):
        Agent("a", model="test", **{option: {"key": 1}})


@pytest.mark.parametrize("error", [ConnectionError("down"), asyncio.CancelledError()], ids=repr)
async def test_a_transient_error_is_retried_with_no_worker_and_other_wakes_use_up_no_attempts(converse, db, error):
    vault = Vault(error)
    chat = await converse(Scripted("Hi."), deps=vault, backoff=HOUR, worker={"poll": 0.05})
    await waits_for_deps(chat)
    await chat.say("anyone?")
    assert ((await chat.rests()).holder, vault.attempts) == (None, 1)

    vault.error = None
    ShiftedClock(db).jump(hours=2)
    assert await chat.endings(2) == ["answered"] * 2
    assert await chat.texts("user", "assistant", "notice") == ["hello", "Hi.", "anyone?", "Hi."]


async def test_requests_stay_open_and_an_answer_is_kept_while_the_deps_are_down(converse, db):
    vault, model = Vault(), Scripted([call("whose"), call("whose")], "Done.")
    together = tool(whose._function, approval=True, parallel=True)
    chat = await converse(model, tools=[together], deps=vault, backoff=HOUR, worker={"poll": 0.05})
    await chat.request()
    vault.error = TimeoutError()
    await chat.answer("allow")
    await waits_for_deps(chat)
    assert await chat.open_requests() == ["call-2"]
    await chat.answer("allow")
    await chat.rests()

    vault.error = None
    ShiftedClock(db).jump(hours=2)
    await chat.turns()
    assert model.results == ["deps 3", "deps 3"]


@pytest.mark.parametrize("begun", [False, True], ids=["before the turn", "in the turn"])
async def test_a_stop_does_not_wait_for_the_deps(converse, begun):
    vault = Vault(None if begun else OSError())
    chat = await converse(Scripted(call("whose")), tools=[whose], deps=vault, backoff=HOUR, plugins=[Listener()])
    if begun:
        await chat.request()
        vault.error = OSError()
        await chat.answer("allow")
    await waits_for_deps(chat)

    await chat.stop()
    assert (await chat.endings(), await chat.outcomes()) == (["interrupted"], ["interrupted"] * begun)


async def test_a_cancel_does_not_wait_for_the_deps(converse):
    chat = await converse(Scripted("Hi."), deps=Vault(OSError()), backoff=HOUR, plugins=[Listener()])
    await waits_for_deps(chat)
    await chat.run.cancel("t")
    assert (await chat.run.task_once("t", lambda task: task.status == "ended")).outcome == "cancelled"


@pytest.mark.parametrize(
    ("error", "attempts"), [(OSError("down"), 3), (KeyError("down"), 1), (NonRetryable("down"), 1)], ids=repr
)
async def test_deps_that_cannot_be_made_cost_one_turn_and_the_next_has_all_its_attempts(converse, error, attempts):
    vault = Vault(error)
    chat = await converse(Scripted("Hi."), deps=vault, retries=2, backoff=0.001, plugins=[Listener()])
    [turn] = await chat.turns()
    assert (turn["error"]["code"], "down" in turn["error"]["message"]) == ("deps_error", True)
    await chat.rests()
    assert vault.attempts == attempts

    await chat.say("again")
    await chat.turns(2)
    await chat.rests()
    assert vault.attempts == 2 * attempts
    vault.error = None
    await chat.say("and again")
    assert await chat.endings(3) == ["deps_error", "deps_error", "answered"]


async def test_a_queued_message_does_not_fail_for_the_error_of_the_turn_before_it(converse):
    go, attempts = asyncio.Event(), []

    async def make(ctx):
        attempts.append(ctx.epoch)
        await go.wait()
        return 1 / (len(attempts) - 1)

    chat = await converse(Scripted("Hi."), deps=make, retries=0)
    await until_async(lambda: attempts)
    await chat.say("second")
    go.set()
    assert await chat.endings(2) == ["deps_error", "answered"]


async def test_failures_while_the_task_was_idle_leave_a_message_all_its_attempts(converse):
    vault = Vault(OSError())
    chat = await converse(Scripted("Hi."), None, deps=vault, retries=1, backoff=0.001, plugins=[Plugin()])
    await until_async(lambda: vault.attempts == 2)
    await chat.run.logged("t", "Waiting", 2)
    await chat.say("hello")
    assert (await chat.endings(), vault.attempts) == (["deps_error"], 4)


async def test_a_one_shot_task_fails_with_its_deps(converse):
    chat = await converse(Scripted("Hi."), deps=lambda ctx: ctx.context["user"], one_shot=True)
    task = await chat.run.task_once("t", lambda task: task.status == "ended")
    assert task.error == {"code": "deps_error", "message": "The deps could not be made: KeyError: 'user'"}


@pytest.mark.parametrize("how", ["say", "result", "retry"])
async def test_a_stopped_task_that_is_resumed_while_its_deps_are_down_repeats_nothing(converse, crash, how):
    vault, begun = Vault(), []

    @tool(parallel=True)
    async def send(to: str):
        begun.append(to)
        return "sent" if len(begun) > 2 else await asyncio.Event().wait()

    model = Scripted([call("send", to="a"), call("send", to="b")], "Done.")
    chat = await converse(model, tools=[send], deps=vault, backoff=HOUR, plugins=[Listener()], worker={"poll": 0.05})
    await crash(lambda: len(begun) == 2)
    await chat.run.stopped("t")
    await chat.signal("for the hooks")
    vault.error = OSError()
    if how == "say":
        await chat.say("go on")
    else:
        await chat.run.resume("t", how, "by hand" if how == "result" else None, activity="call-2")
        await chat.run.waiting("t")
        await chat.say("go on")
    await waits_for_deps(chat)

    vault.error = None
    await crash(lambda: True, hours=2)

    async def has_ended():
        if (await chat.run.task("t")).stopped:  # The first call is still in doubt.
            await chat.say("leave it")
        return await chat.count("TurnEnded")

    await until_async(has_ended)
    assert sorted(await chat.outcomes()) == (["unknown"] * 2 if how == "say" else ["ok", "unknown"])
    assert begun == ["a", "b", "b"][: 3 if how == "retry" else 2]
