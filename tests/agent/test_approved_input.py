"""What runs is what was approved, whatever has changed during the wait."""

import asyncio
from collections.abc import Iterable
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from noeta_pg.agent import RUN_AGAIN, Park, Plugin, ToolOutput, Verdict, ask, read_answer, tool
from noeta_pg.agent._shown import show
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.scripted import Scripted, call


class Bank(Plugin):
    """Its tool `pay` can be replaced, as a deploy would."""

    def __init__(self):
        self.accounts, self.paid, self.frozen, self.hangs = {"ann": "A-1"}, [], False, 0

    def deploy(self, default=80, park=None, **options):
        async def pay(to: Annotated[str, AfterValidator(self.look_up)], amount: int = default):
            """Pay someone."""
            return park(self.ctx) if park else await self.send(to, amount)

        async def resume(input, ctx, outcome):
            await self.send(**input)
            return read_answer(outcome)["q1"]["other"] if outcome.on == "question" else "Paid."

        self.pay = tool(pay, **{"approval": True, "resume": resume, **options})

    def look_up(self, name):
        return self.accounts[name]

    async def send(self, to, amount):
        self.paid.append((to, amount))
        if len(self.paid) <= self.hangs:
            await asyncio.Event().wait()
        return "Paid."

    async def tools(self, ctx):
        self.ctx = ctx
        return [self.pay]

    async def gate(self, ctx, tool, input, verdict):
        return Verdict("deny", "frozen") if self.frozen else verdict


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def paying(converse, bank):
    async def start(*more, tools=(), **options):
        bank.deploy(**options)
        return await converse(Scripted([call("pay", to="ann"), *more], "Done."), plugins=[bank], tools=tools)

    return start


async def asked_again(chat, request_id="call-1.2"):
    await until_async(lambda: _is_open(chat, request_id))
    return next(r.detail for r in await chat.run.requests("t") if r.request_id == request_id)


async def _is_open(chat, request_id):
    return request_id in await chat.open_requests()


async def test_a_default_that_changes_during_the_wait_runs_as_it_was_shown(paying, bank):
    chat = await paying()
    assert (await chat.request()).detail["arguments"] == {"to": "A-1", "amount": 80}
    bank.deploy(default=800)
    await chat.answer("allow")
    await chat.turns()
    assert bank.paid == [("A-1", 80)]


@pytest.mark.parametrize("always", [False, True])
async def test_a_validator_that_now_finds_another_account_asks_again(paying, bank, always):
    chat = await paying()
    await chat.request()
    bank.accounts["ann"] = "B-2"
    await chat.answer("allow", always=always)
    assert ((await asked_again(chat))["arguments"], bank.paid) == ({"to": "B-2", "amount": 80}, [])
    assert await chat.texts("notice") == ["Asking about pay again, because its arguments have changed."]

    await chat.answer("allow")
    await chat.turns()
    assert bank.paid == [("B-2", 80)]


@pytest.mark.parametrize(
    ("change", "cause"), [({"description": "Pay, in cents."}, "the tool"), ({"approval": "Pay abroad?"}, "its prompt")]
)
async def test_a_changed_tool_or_prompt_asks_again(paying, bank, change, cause):
    chat = await paying()
    await chat.request()
    bank.deploy(**change)
    await chat.answer("allow")
    await asked_again(chat)
    assert cause in (await chat.texts("notice"))[0]
    await chat.answer("deny")
    await chat.turns()
    assert (bank.paid, await chat.outcomes()) == ([], ["denied"])


async def test_a_gate_that_closes_during_the_wait_denies_an_approved_call(paying, bank):
    chat = await paying()
    await chat.request()
    bank.frozen = True
    await chat.answer("allow")
    await chat.turns()
    assert (bank.paid, await chat.texts("tool")) == ([], ["Denied: frozen"])


class Line(BaseModel):
    pin: SecretStr
    key: UUID = Field(default_factory=uuid4)


class Order(BaseModel):
    lines: list[Line]
    tags: set[str]
    counts: Iterable[int]
    owner: Annotated[str, AfterValidator(lambda _: object())]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("alone", [True, False], ids=["the only parameter", "one of two"])
async def test_values_that_are_made_anew_or_hidden_run_as_approved_after_one_answer(converse, alone):
    got = []

    def one(order: Order):
        got.append(order)

    def two(order: Order, key: UUID = Field(default_factory=uuid4)):  # noqa: B008
        got.append(order)

    given = {"lines": [{"pin": "1234"}], "tags": ["b", "a"], "counts": [1, 2], "owner": "ann"}
    model = Scripted(call("buy", **given) if alone else call("buy", order=given), "Done.")
    chat = await converse(model, tools=[tool(one if alone else two, name="buy", approval=True)])
    shown = (await chat.answer("allow")).detail["arguments"]["order"]
    await chat.turns()
    [order] = got
    assert (str(order.lines[0].key), order.lines[0].pin.get_secret_value()) == (shown["lines"][0]["key"], "1234")
    assert list(order.counts) == shown["counts"] == [1, 2]


def test_a_set_is_shown_in_the_same_order_by_every_worker():
    assert show({"tags": [set("hgfedcba")]}) == {"tags": [list("abcdefgh")]}


RETRIES = {"retry_safe": {"retry_safe": True}, "recover": {"recover": lambda input, ctx: RUN_AGAIN}, "operator": {}}


@pytest.fixture
def crashing(paying, bank, db):
    """Lose the worker during an approved payment, and bring about a retry once `change` is made."""

    async def start(how, change):
        bank.hangs = 1
        chat = await paying(**RETRIES[how])
        await chat.answer("allow")
        await until_async(lambda: bank.paid)
        change()
        ShiftedClock(db).jump(hours=1)
        return chat

    return start


@pytest.mark.parametrize("how", RETRIES)
async def test_a_retry_after_a_crash_runs_what_was_shown(crashing, bank, how):
    chat = await crashing(how, lambda: bank.deploy(default=800, **RETRIES[how]))
    if how == "operator":
        await chat.run.stopped("t")
        await chat.run.resume("t", "retry")
    await chat.turns()
    assert bank.paid == [("A-1", 80)] * 2


@pytest.mark.parametrize(
    ("how", "decision", "outcome"),
    [("retry_safe", "deny", "unknown"), ("recover", "allow", "ok"), ("operator", "allow", "ok")],
)
async def test_a_retry_that_would_pay_another_account_asks_again(crashing, bank, how, decision, outcome):
    chat = await crashing(how, lambda: bank.accounts.update(ann="B-2"))
    if how != "retry_safe":
        await chat.run.stopped("t")
        await chat.run.resume("t", "retry")
    assert ((await asked_again(chat))["arguments"]["to"], len(bank.paid)) == ("B-2", 1)
    await chat.answer(decision)
    await chat.turns()
    assert (bank.paid[1:], await chat.outcomes()) == ([("B-2", 80)] * (decision == "allow"), [outcome])


async def test_a_retry_that_now_needs_approval_asks_though_the_first_attempt_did_not(paying, bank, db):
    options = {"approval": lambda input: input["amount"] > 100, "retry_safe": True}
    bank.hangs = 1
    chat = await paying(**options)
    await until_async(lambda: bank.paid)
    bank.deploy(default=800, **options)
    ShiftedClock(db).jump(hours=1)
    assert ((await chat.request()).detail["arguments"]["amount"], bank.paid) == (800, [("A-1", 80)])
    await chat.stop()
    await chat.turns()
    assert "may or may not" in (await chat.texts("tool"))[0]


@pytest.mark.parametrize("approval", [True, False])
async def test_a_parked_call_resumes_with_the_input_that_it_parked_with(paying, bank, approval):
    chat = await paying(approval=approval, park=lambda _: Park("signal", ["go"]))
    if approval:
        await chat.answer("allow")
    await chat.run.logged("t", "core/parked")
    bank.deploy(default=800, approval=approval)
    await chat.signal("go")
    await chat.turns()
    assert bank.paid == [("A-1", 80)]


async def test_a_parked_call_that_is_asked_about_again_keeps_its_answer_and_later_calls_their_requests(paying, bank):
    which = tool(lambda: ask("Which?"), name="which")
    chat = await paying(call("which"), tools=[which], approval=False, park=lambda _: ask("Reference?"))
    assert await chat.open_requests() == ["call-1", "call-2"]
    bank.accounts["ann"] = "B-2"
    await chat.run.answer("t", "call-1", data="rent")
    await asked_again(chat)
    assert (await chat.open_requests(), bank.paid) == (["call-1.2", "call-2"], [])

    await chat.run.answer("t", "call-2", data="this")
    await chat.run.logged("t", "ToolFinished")
    await chat.answer("allow")
    await chat.turns()
    assert (bank.paid, (await chat.texts("tool"))[-1]) == ([("B-2", 80)], "rent")


async def test_a_parked_call_that_the_gate_now_denies_is_not_resumed_and_its_kept_work_ends(paying, bank):
    lost = []
    chat = await paying(park=lambda ctx: ToolOutput(park=ask("Sure?"), kept=ctx.keep(lambda: lost.append(1))))
    await chat.answer("allow")
    await chat.run.logged("t", "core/parked")
    bank.frozen = True
    await chat.answer(data="yes")
    await chat.turns()
    assert (bank.paid, lost) == ([], [1])
    assert await chat.texts("tool") == ["The call began, but was not resumed. Denied: frozen"]


async def test_an_approval_that_the_first_release_opened_is_held_to_what_it_showed(paying, bank, db):
    chat = await paying()
    await chat.run.waiting("t")
    db.execute("update noeta._event set data = data - 'definition' where type = 'ApprovalAsked'")
    bank.deploy(default=800)
    await chat.answer("allow")
    await chat.turns()
    assert bank.paid == [("A-1", 80)]
