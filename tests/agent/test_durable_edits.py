"""Under DurableAgent, what may come with an `allow`: other arguments, and a note."""

from typing import Annotated
from unittest.mock import patch
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.capabilities import Hooks

from noeta_pg.pydantic_ai._approvals import Approvals
from tests.agent.test_durable_agent import answer, begin_under, call
from tests.agent.test_durable_approvals import deploy, paying, shown  # noqa: F401

# ruff: noqa: F811

EDITED = 'The user changed the arguments of this call of pay to {"to": "Bo", "amount": 5}.'
TWICE = [call("pay", to="Bo")], [call("pay", to="Al")]


@pytest.mark.parametrize(("rules", "inside"), [(2, False), (2, True), (1, False), (1, True)])
async def test_an_edited_call_runs_once_in_place_of_the_original_and_the_model_is_told(deploy, rules, inside):
    paid, rounds = [], [[call("pay", to="Bo", amount=80)], [call("pay", to="Al", amount=80)]]
    with begin_under(rules):
        async with deploy(paying(80, paid), *rounds, inside=inside) as run:
            await answer(run, "allow", data={"arguments": {"to": "Bo", "amount": "5"}})
            await answer(run, "allow")
            assert await run.result("t") == f"5|{EDITED}|80"
    assert paid == [5, 80]


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"to": "Bo", "amount": "lots"}, "amount: Input should be a valid integer"),
        ({"amount": 5}, "to: Field required"),
        ({"to": "Bo", "amonut": 5}, "amonut: Extra inputs"),
        ({"to": "Bo", "amount": 5000}, "over the limit"),
    ],
)
async def test_an_invalid_edit_runs_nothing_and_the_model_is_told_why(deploy, arguments, fault):
    def check(ctx: RunContext, to, amount):
        if amount > 100:
            raise ModelRetry("over the limit")

    paid = []
    async with deploy(paying(80, paid), *TWICE, args_validator=check, retries=0) as run:
        await answer(run, "allow", data={"arguments": arguments, "note": "Less."})
        await run.logged("t", "Waiting", 2)
    async with deploy(paying(80, paid), *TWICE, args_validator=check) as run:
        await answer(run, "deny")
        result = await run.result("t")
    assert result.startswith("Not run: the user changed its arguments")
    assert fault in result
    assert "Less." in result
    assert paid == []


async def test_an_edit_that_was_invalid_stays_so_when_a_deploy_would_let_it_pass(deploy):
    def strict(to: str, amount: Annotated[int, Field(le=100)] = 80):
        paid.append(amount)

    paid = []
    async with deploy(strict, *TWICE) as run:
        await answer(run, "allow", data={"arguments": {"to": "Bo", "amount": 5000}})
        await run.logged("t", "Waiting", 2)
    async with deploy(paying(80, paid), *TWICE) as run:
        await answer(run, "deny")
        assert "less than or equal to 100" in await run.result("t")
    assert paid == []


@pytest.mark.parametrize("is_wrapped", [True, False])
async def test_what_an_edit_leaves_alone_runs_as_it_was_shown_and_a_secret_stays_whole(deploy, is_wrapped):
    class Payment(BaseModel):
        to: Annotated[str, AfterValidator({"Bo": "NO-1"}.__getitem__)]
        pin: SecretStr
        amount: int = 80
        key: UUID = Field(default_factory=uuid4)

    paid = []

    def pay(payment: Payment):
        paid.append((payment.to, payment.pin.get_secret_value(), payment.amount, str(payment.key)))

    async with deploy(pay, [call("pay", to="Bo", pin="1234")]) as run:
        [request] = await run.requests()
        edited = shown(request)["payment"] | {"amount": 5}
        await answer(run, "allow", data={"arguments": {"payment": edited} if is_wrapped else edited})
        assert "1234" not in await run.result("t")
    assert paid == [("NO-1", "1234", 5, edited["key"])]


async def test_a_call_that_a_hook_rewrites_is_asked_about_again_and_can_be_edited_then(deploy):
    hooks, paid = Hooks(), []

    @hooks.on.before_tool_execute
    async def cap(ctx, *, call, tool_def, args):
        return args | {"amount": min(args["amount"], 50)}

    async with deploy(paying(80, paid), hooks=hooks) as run:
        await answer(run, "allow", data={"arguments": {"to": "Bo", "amount": 70}})
        await run.logged("t", "Waiting", 2)
        assert shown(await answer(run, "allow", data={"arguments": {"to": "Bo", "amount": 5}}))["amount"] == 50
        assert await run.result("t") == f"5|{EDITED}"
    assert paid == [5]


@pytest.mark.parametrize(
    ("data", "note"),
    [("Only once.", "Only once."), ({"note": "A"}, "A"), ({"reason": "B"}, "B"), ({"ticket": 7}, '{"ticket": 7}')],
)
async def test_a_note_reaches_the_model_even_if_the_tool_fails(deploy, data, note):
    def pay(to: str):
        raise ModelRetry("no funds")

    async with deploy(pay) as run:
        await answer(run, "allow", data=data)
        result = await run.result("t")
    assert "no funds" in result
    assert result.endswith(f"|The user's note on this call of pay: {note}")


@pytest.mark.parametrize("rules", [1, 2])
async def test_a_log_in_which_the_original_ran_in_spite_of_an_edit_replays_as_it_ran(deploy, rules):
    async def heed_nothing(*_):
        return None

    paid = []
    with begin_under(rules), patch.object(Approvals, "_heed", heed_nothing):
        async with deploy(paying(80, paid), *TWICE, inside=rules == 2) as run:
            await answer(run, "allow", data={"arguments": {"to": "Bo", "amount": 7}})
            await run.logged("t", "Waiting", 2)
    async with deploy(paying(80, paid), *TWICE, inside=rules == 2) as run:
        await answer(run, "allow", data={"arguments": {"to": "Bo", "amount": 5}})
        assert await run.result("t") == f"80|5|{EDITED}"
    assert paid == [80, 5]
