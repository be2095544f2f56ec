"""An approval that comes with other arguments, or with a note."""

import asyncio
import json
from itertools import count

import pytest
from pydantic import BaseModel, Field, SecretStr

from noeta_pg import App, Event
from noeta_pg.agent import Agent, Plugin, Tool, Verdict, tool
from noeta_pg.errors import InvalidArgument
from tests.support.scripted import Scripted, call

MASK = "*" * 10


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    lines: list[Line]
    rush: bool = False


class Login(BaseModel):
    user: str
    password: SecretStr


class Payment(BaseModel):
    amount: int = Field(validation_alias="Amount")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def edit(converse, ran):
    """The model makes a call, and a person allows it with other arguments."""
    numbers = count()

    def refund(order: int, amount: int = 100, reference: int = Field(default_factory=lambda: next(numbers))):
        ran.append((order, amount, reference))

    def place(order: Order):
        ran.append(order.model_dump())

    def pay(payment: Payment):
        ran.append(payment.amount)

    def connect(host: str, logins: list[Login], key: SecretStr = SecretStr("default")):  # noqa: B008
        ran.append((host, [login.user + login.password.get_secret_value() for login in logins], key.get_secret_value()))

    class Raw(Tool):
        name, schema = "raw", {"type": "object", "properties": {}}

        async def needs_approval(self, input):
            return True

        async def run(self, input, ctx):
            ran.append(input)

    def prompt(input):
        return f"Really {input.get('amount')}?"

    tools = [Raw(), *(tool(function, approval=prompt) for function in (refund, place, pay, connect))]

    async def edit(made, arguments, always=False, **options):
        chat = await converse(model := Scripted(made, "Done."), tools=tools, **options)
        await chat.answer("allow", data={"arguments": arguments}, always=always)
        return chat, model

    return edit


async def asked_again(chat):
    await chat.run.logged("t", "ApprovalAsked", 2)
    return (await chat.request()).detail["arguments"]


async def test_the_edit_runs_in_place_of_the_original_and_the_model_and_the_transcript_are_told(edit, ran):
    arguments = {"order": 7, "amount": 20, "reference": 0}
    chat, model = await edit(call("refund", order=7, amount=80), arguments)
    await chat.turns()
    assert ran == [(7, 20, 0)]
    told = model.results[0].partition("\n")[0].removeprefix("[The user changed this call's arguments to ")
    assert json.loads(told[:-1]) == arguments
    assert (await chat.entries("tool"))[0].data["arguments"] == arguments


async def test_arguments_that_are_sent_back_unchanged_are_no_edit(edit, ran):
    chat, model = await edit(call("refund", order=7), {"reference": 0, "amount": 100, "order": 7})
    await chat.turns()
    assert (ran, model.results) == ([(7, 100, 0)], ["(no output)"])


@pytest.mark.parametrize("always", [False, True])
async def test_a_person_who_leaves_an_argument_out_is_asked_about_its_default(edit, ran, always):
    chat, _ = await edit(call("refund", order=7, amount=80), {"order": 8, "reference": 0}, always)
    assert (await asked_again(chat), ran) == ({"order": 8, "amount": 100, "reference": 0}, [])
    await chat.answer("allow")
    await chat.turns()
    assert ran == [(8, 100, 0)]


async def test_an_edit_can_be_edited(edit, ran):
    chat, _ = await edit(call("refund", order=7, amount=80), {"order": 8, "reference": 0})
    await chat.answer("allow", data={"arguments": await asked_again(chat) | {"amount": 5}})
    await chat.turns()
    assert ran == [(8, 5, 0)]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"amount": 20}, "order: Field required"),
        ({"order": 7, "amount": "some"}, "amount: Input should be a valid integer"),
        ({"order": 7, "ammount": 20}, "ammount: Extra inputs are not permitted"),
    ],
)
async def test_an_edit_that_is_not_valid_runs_nothing(edit, ran, arguments, problem):
    chat, model = await edit(call("refund", order=7, amount=80), arguments)
    await chat.turns()
    assert (ran, await chat.outcomes()) == ([], ["failed"])
    assert (model.results[0].startswith("Not run. The user changed"), problem in model.results[0]) == (True, True)


async def test_arguments_that_are_no_object_are_refused_and_the_request_stays_open(converse):
    chat = await converse(Scripted(call("pay")), tools=[tool(lambda: 1, name="pay", approval=True)])
    with pytest.raises(InvalidArgument, match="must be a JSON object"):
        await chat.answer("allow", data={"arguments": [20]})
    assert await chat.open_requests() == ["call-1"]


@pytest.mark.parametrize("wrapped", [False, True], ids=["as the model writes it", "as the request shows it"])
async def test_a_single_model_parameter_is_edited_in_either_form(edit, ran, wrapped):
    order = {"lines": [{"sku": "a", "count": 5}, {"sku": "c", "count": 2}], "rush": False}
    chat, _ = await edit(call("place", lines=[{"sku": "a"}]), {"order": order} if wrapped else order)
    await chat.turns()
    assert ran == [order]


@pytest.mark.parametrize(
    ("made", "arguments"),
    [
        (call("place", lines=[{"sku": "a", "count": 0}]), {"lines": [{"sku": "a"}], "rush": False}),
        (call("place", lines=[], rush=True), {"lines": [], "rush": True, "Rush": False}),
        (call("pay", Amount=80), {"amount": 20}),
    ],
    ids=["a default in a list", "a misspelt field", "an alias"],
)
async def test_an_edit_that_would_not_run_as_it_was_written_is_asked_about(edit, ran, made, arguments):
    chat, _ = await edit(made, arguments)
    await asked_again(chat)
    assert ran == []


def logins(users, password=None):
    return [{"user": user, "password": password or f"-{user}"} for user in users]


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (logins("ab", MASK), ["a-a", "b-b"]),
        (logins("ba", MASK), ["b-b", "a-a"]),
        (logins("b", MASK), ["b-b"]),
        (logins("az", MASK), ["a-a", "z-b"]),
        (logins("a", "-new") + logins("b", MASK), ["a-new", "b-b"]),
        (logins("ab", MASK) + logins("c"), ["a-a", "b-b", "c-c"]),
    ],
    ids=["kept", "moved", "one removed", "renamed", "replaced", "one added"],
)
async def test_a_secret_that_is_left_as_asterisks_keeps_its_value(edit, ran, edited, expected):
    chat, _ = await edit(call("connect", host="x", logins=logins("ab")), {"host": "y", "logins": edited, "key": MASK})
    await chat.turns()
    assert ran == [("y", expected, "default")]


async def test_asterisks_that_could_stand_for_either_of_two_secrets_run_nothing(edit, ran):
    chat, model = await edit(call("connect", host="x", logins=logins("ab")), {"host": "x", "logins": logins("z", MASK)})
    await chat.turns()
    assert (ran, "not clear which secret" in model.results[0]) == ([], True)


async def test_a_tool_with_a_raw_schema_gets_exactly_the_edit(edit, ran):
    chat, _ = await edit(call("raw", filter={"old": True, "by": "me"}), {"filter": {"old": False}})
    await chat.turns()
    assert ran == [{"filter": {"old": False}}]


async def test_the_gate_judges_the_edit(edit, ran):
    class Ceiling(Plugin):
        async def gate(self, ctx, tool, input, verdict):
            return Verdict("deny", "too much") if input["amount"] > 100 else verdict

    chat, model = await edit(call("refund", order=7), {"order": 7, "amount": 900, "reference": 0}, plugins=[Ceiling()])
    await chat.turns()
    assert (ran, await chat.outcomes()) == ([], ["denied"])
    assert ("900" in model.results[0], model.results[0].endswith("Denied: too much")) == (True, True)


@pytest.mark.parametrize("where", ["gate", "tool"])
async def test_after_a_crash_it_is_still_the_edit_that_runs(converse, crash, where):
    hung, paid = [], []

    async def hang_once(place):
        if place == where and not hung:
            hung.append(place)
            await asyncio.Event().wait()

    async def approval(input):
        return input["amount"] != 20 or await hang_once("gate") or True

    @tool(approval=approval, retry_safe=True)
    async def pay(amount: int):
        await hang_once("tool")
        paid.append(amount)

    chat = await converse(model := Scripted(call("pay", amount=80), "Done."), tools=[pay])
    await chat.answer("allow", data={"arguments": {"amount": 20}, "note": "Less."})
    await crash(lambda: hung)
    await chat.turns()
    assert (paid, await chat.count("CallEdited"), await chat.count("ApprovalAsked")) == ([20], 1, 1)
    assert model.results == [
        '[The user changed this call\'s arguments to {"amount": 20}]\n'
        "[The user allowed this call, and said: Less.]\n(no output)"
    ]


def test_a_call_that_an_earlier_release_began_in_spite_of_an_edit_keeps_its_own_arguments():
    agent = App().add(Agent("a", model="test"))
    detail = {"call-1": {"prompt": "Run pay?", "tool": "pay", "arguments": {"amount": 80}}}
    answer = {"type": "Answer", "request_id": "call-1", "decision": "allow", "always": False}
    part = {"type": "call", "call_id": "call-1", "name": "pay", "arguments": '{"amount": 80}'}
    log = {
        "TaskCreated": {"input": "pay"},
        "MessageAdded": {"inbox_seq": 0},
        "ModelReplied": {"parts": [part], "usage": {}},
        "ApprovalAsked": {"call_id": "call-1", "wait": {"on": "approval", "ids": ["call-1"], "detail": detail}},
        "InputTaken": {"items": [{**answer, "seq": 1, "data": {"arguments": {"amount": 20}}}]},
        "ToolStarted": {"call_id": "call-1", "name": "pay", "retry_safe": True},
    }
    state = agent.initial()
    for seq, (type, data) in enumerate(log.items(), 1):
        state = agent.fold(state, Event(type, data, seq))
    [begun] = state.turn.calls
    assert (begun.arguments, begun.edit, begun.edited) == ('{"amount": 80}', None, False)


@pytest.mark.parametrize(
    ("data", "said"),
    [({"note": "Once."}, "Once."), ({"reason": "Once."}, "Once."), ("Once.", "Once."), ({"by": 7}, None), (" ", None)],
)
async def test_a_note_with_an_allow_reaches_the_model(converse, data, said):
    model = Scripted(call("pay"), "Done.")
    chat = await converse(model, tools=[tool(lambda: "paid", name="pay", approval=True)])
    await chat.answer("allow", data=data)
    await chat.turns()
    assert model.results == [f"[The user allowed this call, and said: {said}]\npaid" if said else "paid"]
