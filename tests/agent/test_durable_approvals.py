"""Under DurableAgent, what runs is what was approved. A new agent on a new worker stands for a deploy."""

import itertools
from contextlib import asynccontextmanager
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field
from pydantic_ai import ApprovalRequired, ModelRetry, RunContext
from pydantic_ai.capabilities import Hooks

from noeta_pg import App, AsyncClient
from noeta_pg.pydantic_ai import DurableAgent
from tests.agent.test_durable_agent import Script, answer, begin_under, call, failure
from tests.support.running import running


@pytest.fixture
def deploy(dsn):
    """`async with deploy(tool, ...)` runs a worker with that tool as "pay", and starts the task "t" the first time."""

    @asynccontextmanager
    async def deploy(tool, *rounds, inside=False, hooks=None, **options):
        app, agent = App(), Script(*rounds or [[call("pay", to="Bo")]]).agent(capabilities=[hooks] if hooks else [])
        register = agent.tool if "ctx" in tool.__annotations__ else agent.tool_plain
        register(name="pay", **{"requires_approval": True, **options})(tool)
        durable = DurableAgent(agent)

        async def shop(ctx, prompt):
            return (await durable.run(ctx, prompt)).output

        app.workflow(shop) if inside else app.add(durable)
        async with running(app, dsn) as run:
            await run.start("shop", "go", "t")
            yield run

    return deploy


def paying(default, paid):
    def pay(to: str, amount: int = default):
        paid.append(amount)
        return amount

    return pay


def shown(request):
    return request.detail["arguments"]


@pytest.mark.parametrize(("rules", "inside"), [(2, False), (2, True), (1, False)])
async def test_a_default_that_a_deploy_has_changed_runs_as_it_was_shown(deploy, rules, inside):
    paid, rounds = [], [[call("pay", to="Bo"), call("pay", to="Bo", amount=800)], [call("pay", to="Al")]]
    with begin_under(rules):
        async with deploy(paying(80, paid), *rounds, inside=inside) as run:
            await run.waiting("t")
    async with deploy(paying(800, paid), *rounds, inside=inside) as run:
        for request in sorted(await run.requests(), key=lambda request: -shown(request)["amount"]):
            await run.waiting("t")  # So the other request is declared again, by the new code.
            await run.answer("t", request.request_id, "allow")
        assert shown(await answer(run, "allow")) == {"to": "Al", "amount": 800}
        assert await run.result("t") == "80|800|800"
    assert sorted(paid) == [80, 800, 800]


async def test_an_old_request_inside_a_workflow_is_asked_again_unless_it_is_just_what_the_model_sent(deploy):
    paid, rounds = [], [[call("pay", to="Bo")], [call("pay", to="Bo", amount=5)]]
    with begin_under(1):
        async with deploy(paying(80, paid), *rounds, inside=True) as run:
            await run.waiting("t")
    async with deploy(paying(800, paid), *rounds, inside=True) as run:
        assert [shown(await answer(run, "allow"))["amount"] for _ in range(3)] == [80, 800, 5]
        assert await run.result("t") == "800|5"


async def test_a_value_that_is_new_at_every_replay_runs_as_it_was_shown(deploy):
    class Payment(BaseModel):
        to: str
        tags: set[str] = {"a", "b", "c"}
        key: UUID = Field(default_factory=uuid4)

    def pay(payment: Payment):
        return payment.key.hex

    async with deploy(pay) as run:
        request = await answer(run, "allow")
        assert await run.result("t") == UUID(shown(request)["payment"]["key"]).hex


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize(("decision", "result"), [("allow", "NO-2"), ("deny", "Denied.")])
async def test_a_validator_that_now_finds_another_account_is_asked_about_again(deploy, rules, decision, result):
    accounts, paid = {"Bo": "NO-1"}, []

    def look_up(name):
        if name not in accounts:
            raise ValueError("no such payee")
        return accounts[name]

    def pay(to: Annotated[str, AfterValidator(look_up)]):
        paid.append(to)
        return to

    with begin_under(rules):
        async with deploy(pay) as run:
            await run.waiting("t")
    accounts["Bo"] = "NO-2"
    async with deploy(pay) as run:
        first = await answer(run, "allow", always=True)
        second = await answer(run, decision)
        assert await run.result("t") == result
    assert (shown(first), shown(second), paid) == ({"to": "NO-1"}, {"to": "NO-2"}, ["NO-2"] * (decision == "allow"))
    assert "have changed" in second.detail["prompt"]


async def test_an_account_that_an_args_validator_fills_in_is_held_to_as_well(deploy):
    class Payment(BaseModel):
        to: str
        account: str = ""

    accounts = {"Bo": "NO-1"}

    def fill_in(ctx, payment):
        payment.account = accounts[payment.to]

    def pay(payment: Payment):
        return payment.account

    async with deploy(pay, args_validator=fill_in) as run:
        await run.waiting("t")
        accounts["Bo"] = "NO-2"
        assert [shown(await answer(run, "allow"))["payment"]["account"] for _ in range(2)] == ["NO-1", "NO-2"]
        assert await run.result("t") == "NO-2"


@pytest.mark.parametrize("hook", ["after_tool_validate", "before_tool_execute"])
async def test_what_a_hook_rewrites_is_shown_before_it_runs_and_is_rewritten_once(deploy, hook):
    rate, paid = [1], []

    async def convert(ctx, *, call, tool_def, args):
        return args | {"amount": args["amount"] * rate[0]}

    async with deploy(paying(80, paid), hooks=Hooks(**{hook: convert})) as run:
        await run.waiting("t")
        rate[0] = 3
        assert [shown(await answer(run, "allow"))["amount"] for _ in range(2)] == [80, 240]
        assert (await run.result("t"), paid) == ("240", [240])


async def test_a_credential_that_a_hook_adds_at_the_last_is_neither_shown_nor_asked_about(deploy):
    async def sign(ctx, *, call, tool_def, args):
        return args | {"token": "s3cret"}

    def pay(to: str, **more):
        return len(more["token"])

    async with deploy(pay, hooks=Hooks(before_tool_execute=sign)) as run:
        await answer(run, "allow")
        assert await run.result("t") == "6"
        assert "s3cret" not in str(await run.events("t"))


async def test_a_new_parameter_is_asked_about_when_the_tool_itself_wants_approval(deploy):
    def before(ctx: RunContext, to: str):
        raise ApprovalRequired({"why": "new payee"})

    def after(ctx: RunContext, to: str, fee: int = 5):
        return fee

    async with deploy(before, requires_approval=False) as run:
        await run.waiting("t")
    async with deploy(after, requires_approval=False) as run:
        await answer(run, "allow")
        again = await answer(run, "allow")
        assert (shown(again), again.detail["metadata"]) == ({"to": "Bo", "fee": 5}, {"why": "new payee"})
        assert await run.result("t") == "5"


async def test_arguments_that_never_settle_fail_the_task_by_name(deploy):
    counter, paid = itertools.count(), []

    def pay(to: Annotated[str, AfterValidator(lambda to: f"{to}-{next(counter)}")]):
        paid.append(to)

    async with deploy(pay) as run:
        for _ in range(3):
            await answer(run, "allow")
        assert "changed after each of 3 approvals (to)" in (await failure(run))["message"]
    assert paid == []


@pytest.mark.parametrize("waits", [1, 2])
async def test_a_gate_that_has_closed_during_a_wait_refuses_the_call(deploy, waits):
    world, paid = {"account": "NO-1", "frozen": False}, []

    def gate(ctx, to):
        if world["frozen"]:
            raise ModelRetry(f"{to} is frozen")

    def pay(to: Annotated[str, AfterValidator(lambda _: world["account"])]):
        paid.append(to)

    async with deploy(pay, args_validator=gate) as run:
        await run.waiting("t")
        if waits == 2:
            world["account"] = "NO-2"
            await answer(run, "allow")
            await run.requests()
        world["frozen"] = True
        await answer(run, "allow")
        assert (await run.result("t"), paid) == (f"NO-{waits} is frozen", [])


async def test_a_gate_judges_the_value_that_was_shown(deploy):
    limit, paid = [1000], []

    def gate(ctx, to, amount):
        if amount > limit[0]:
            raise ModelRetry(f"{amount} is too much")

    async with deploy(paying(800, paid), args_validator=gate) as run:
        await run.waiting("t")
    limit[0] = 100
    async with deploy(paying(80, paid), args_validator=gate) as run:
        await answer(run, "allow")
        assert (await run.result("t"), paid) == ("800 is too much", [])


@pytest.mark.parametrize("inside", [False, True])
async def test_a_call_that_always_allows_is_held_to_nothing(deploy, inside):
    paid, stamps = [], itertools.count()

    async def stamp(ctx, *, call, tool_def, args):
        return args | {"amount": next(stamps)} if args["to"] == "Al" else args

    rounds, hooks = [[call("pay", to="Bo")], [call("pay", to="Al")]], Hooks(before_tool_execute=stamp)
    async with deploy(paying(80, paid), *rounds, hooks=hooks, inside=inside) as run:
        await answer(run, "allow", always=True)
        assert await run.result("t") == "80|0"


async def test_in_a_workflow_deny_with_always_holds_for_open_requests_and_later_calls(deploy):
    paid, rounds = [], [[call("pay", to="A"), call("pay", to="B")], [call("pay", to="C")]]
    async with deploy(paying(1, paid), *rounds, inside=True) as run:
        first, second = await run.requests()
        await run.answer("t", first.request_id, "deny", always=True, data="never")
        await run.answer("t", second.request_id, "allow", always=True)
        assert (await run.result("t"), paid) == ("|".join(["Denied: never"] * 3), [])
        assert await AsyncClient.requests(run) == []


async def test_an_old_task_that_asked_again_after_deny_with_always_replays_as_it_ran(deploy):
    rounds = [[call("pay", to="A")], [call("pay", to="B")]]
    with begin_under(1):
        async with deploy(paying(1, []), *rounds) as run:
            await answer(run, "deny", always=True)
            await run.requests()
    async with deploy(paying(1, []), *rounds) as run:
        await answer(run, "allow")
        assert await run.result("t") == "Denied.|1"
