"""The gate: which calls wait for a person, and what comes of the answer."""

import asyncio

import pytest

from noeta_pg.agent import Park, ask, tool
from tests.support.scripted import Scripted, call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=lambda input: input["amount"] > 10 and f"Pay {input['amount']}?")
    async def pay(amount: int):
        paid.append(amount)
        return "Paid."

    return pay


def payments(*amounts):
    return [call("pay", amount=amount) for amount in amounts]


async def test_the_gate_stops_at_the_first_ask_and_later_calls_are_neither_run_nor_denied(converse, pay, paid):
    chat = await converse(Scripted([*payments(1, 20, 2), call("unknown"), *payments(30)], "Done."), tools=[pay])
    assert await chat.open_requests() == ["call-2"]
    assert (paid, await chat.outcomes()) == ([1], ["ok"])
    task = await chat.rests()
    assert (task.wait["on"], task.holder) == ("approval", None)

    request = await chat.answer("allow")
    assert request.detail == {"prompt": "Pay 20?", "tool": "pay", "arguments": {"amount": 20}}
    assert await chat.open_requests() == ["call-5"]
    assert paid == [1, 20, 2]

    await chat.answer("deny")
    await chat.turns()
    assert (paid, await chat.outcomes()) == ([1, 20, 2], ["ok", "ok", "ok", "failed", "denied"])


async def test_a_denials_reason_reaches_the_model_and_request_ids_are_never_reused(converse, pay, paid, db):
    chat = await converse(model := Scripted(payments(20), payments(20), payments(20), "Fine."), tools=[pay])
    first = await chat.answer("deny", data={"reason": "too much"})
    second = await chat.answer("deny", data="still too much")
    third = await chat.request()
    db.execute("select noeta.answer('t', %s, 'deny')", [third.request_id])
    await chat.turns()
    denied = "The user denied this call"
    assert model.results == [f"{denied}: too much", f"{denied}: still too much", f"{denied}."]
    assert len({first.request_id, second.request_id, third.request_id}) == 3
    assert paid == []


@pytest.mark.parametrize(("decision", "outcome"), [("allow", "ok"), ("deny", "denied")])
async def test_always_is_remembered_for_that_tool_in_that_task(converse, pay, decision, outcome):
    other = tool(lambda: "Sent.", name="send", approval=True)
    chat = await converse(Scripted(payments(20, 30), "Done.", [*payments(40), call("send")]), tools=[pay, other])
    await chat.answer(decision, always=True)
    await chat.turns()
    await chat.say("more")
    assert (await chat.request()).detail["prompt"] == "Run send?"
    assert await chat.outcomes() == [outcome] * 3

    await chat.run.start("agent-t", "hello", "stranger")
    assert (await chat.run.requests("stranger"))[0].detail["tool"] == "pay"


async def test_always_passes_to_children_and_theirs(converse, pay, paid):
    async def delegate(ctx):
        return Park("children", [ctx.spawn(ctx.agent, "go")]) if ctx.depth < 2 else "Deep enough."

    chat = await converse(Scripted([*payments(20), call("delegate")], "Done."), tools=[pay, delegate])
    await chat.answer("allow", always=True)
    await chat.turns()
    assert paid == [20, 20, 20]


async def test_no_signal_from_outside_stands_in_for_always(converse, pay, paid):
    chat = await converse(Scripted(payments(20), "Done."), None, tools=[pay])
    await chat.signal("core/always", {"pay": "allow"})
    await chat.say("pay")
    assert (await chat.open_requests(), paid) == (["call-1"], [])


@pytest.mark.parametrize("error", [KeyError("limit"), SystemExit(), asyncio.CancelledError()], ids=repr)
async def test_a_gate_that_throws_denies(converse, error):
    async def check(input):
        raise error

    chat = await converse(model := Scripted(call("send"), "Oh."), tools=[tool(lambda: 1, name="send", approval=check)])
    assert await chat.endings() == ["answered"]
    assert (await chat.outcomes(), await chat.count("ToolStarted")) == (["denied"], 0)
    assert type(error).__name__ in model.results[0]


async def test_an_approval_that_times_out_is_denied_and_a_tools_own_timeout_comes_first(converse, pay, paid):
    patient = tool(lambda: "Sent.", name="send", approval=True, approval_timeout=3600)
    model = Scripted([*payments(20), call("send")], "Done.")
    chat = await converse(model, tools=[pay, patient], approval_timeout=0.05)
    await chat.run.logged("t", "ApprovalAsked", 2)
    request = await chat.answer("allow")
    await chat.turns()
    assert (request.until - request.opened_at).total_seconds() > 3000
    assert model.results == ["Denied, because nobody answered the request for approval in time.", "Sent."]
    assert paid == []


@pytest.mark.parametrize("needs_a_person", [call("pay", amount=20), call("which")], ids=["approval", "question"])
async def test_an_unattended_task_fails_the_turn_instead_of_waiting(converse, pay, paid, needs_a_person):
    model = Scripted([*payments(1), needs_a_person], "Fine.")
    chat = await converse(model, tools=[pay, tool(lambda: ask("Which?"), name="which")], options={"unattended": True})
    assert await chat.endings() == ["needs_human"]
    assert (await chat.open_requests(), paid, await chat.outcomes()) == ([], [1], ["ok", "interrupted"])

    await chat.say("never mind")
    assert await chat.endings(2) == ["needs_human", "answered"]
