"""Handoffs, guardrails, agents as tools, and the context, in the shapes that the SDK's documentation has."""

import asyncio
import itertools
import threading

import pytest
from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolOutputImage,
    ToolsToFinalOutputResult,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic import BaseModel

from noeta_pg.openai_agents import DurableAgent, ask_user
from tests.frameworks.openai_stage import error_of, model, open_desk
from tests.frameworks.rig import Call, ProviderError
from tests.frameworks.stage import Till, calling, echo, forever, results, words
from tests.support import until_async

desk = pytest.fixture(open_desk)

PAY = Call("pay", {"amount": 80})


def paying(till, **options):
    return function_tool(till.pay, **{"needs_approval": True, **options})


class Verdict(BaseModel):
    is_homework: bool


class Trip(BaseModel):
    seat: str | None = None
    bags: list[int] = []


async def test_handoffs_go_round_and_each_turn_begins_with_the_agent_that_had_the_last(desk):
    def says(name, other):
        return model(lambda seen: Call(f"transfer_to_{other}") if seen[-1].text == "over" else name)

    triage = Agent("triage", model=says("Triage here.", "billing"))
    billing = Agent("billing", model=says("Billing here.", "triage"), handoffs=[triage])
    triage.handoffs.append(billing)
    before = [dict(vars(agent)) for agent in (triage, billing)]

    chat = await desk.open(triage)
    answers = [await chat.turn(text) for text in ("hi", "over", "still?", "over", "now?")]
    assert answers == ["Triage here.", "Billing here.", "Billing here.", "Triage here.", "Triage here."]
    assert await chat.texts("tool") == ['{"assistant": "billing"}', '{"assistant": "triage"}']
    assert [vars(agent) for agent in (triage, billing)] == before
    assert (triage.handoffs, billing.handoffs[0] is triage) == ([billing], True)

    await desk.client.rewind(chat.id, (await chat.entries("user"))[3].seq)
    assert await chat.turn("who?") == "Billing here."


async def test_a_handoff_holds_when_its_turn_is_stopped(desk):
    billing = Agent("billing", model=model([["Let me", forever()], "Billing here."]))
    chat = await desk.open(Agent("triage", model=model([Call("transfer_to_billing")]), handoffs=[billing]))
    await chat.say("refund")
    await chat.shows("Let me")
    await desk.client.cancel(chat.id, turn_only=True)
    await chat.endings()
    assert await chat.turn("hello?") == "Billing here."


async def test_a_handoffs_callback_and_the_hooks_run_once_though_the_turn_waits(desk):
    class Reason(BaseModel):
        why: str

    class Watch(RunHooks):
        async def on_handoff(self, context, from_agent, to_agent):
            heard.append(f"{from_agent.name} to {to_agent.name}")

    class Start(AgentHooks):
        async def on_llm_end(self, context, agent, response):
            heard.append(context.usage.requests)

    till, heard = Till(), []
    billing = Agent("billing", model=model([PAY, "Paid."]), tools=[paying(till)], hooks=Start())
    escalate = handoff(
        billing, on_handoff=lambda _, it: heard.append(it.why), input_type=Reason, input_filter=remove_all_tools
    )
    triage = Agent("triage", model=model([Call("transfer_to_billing", {"why": "angry"})]), handoffs=[escalate])
    chat = await desk.open(triage, hooks=Watch())
    await chat.say("refund")
    await chat.answer("allow")
    assert await chat.endings() == ["answered"]
    assert (heard, till.paid) == (["angry", "triage to billing", 2, 3], [80])
    assert words(billing.model.saw[0]) == [("user", "refund")]
    assert await chat.outcomes() == ["ok", "ok"]


def homework_guard(judge):
    @input_guardrail
    async def no_homework(ctx, agent, input):
        result = await Runner.run(judge, input, context=ctx.context)
        return GuardrailFunctionOutput(result.final_output, result.final_output.is_homework)

    return no_homework


def judging():
    script = model(lambda seen: Verdict(is_homework="solve" in seen[-1].text).model_dump_json())
    return Agent("judge", model=script, output_type=Verdict)


async def test_a_guardrails_own_agent_is_called_once_is_paid_for_and_is_not_in_the_transcript(desk):
    judge, till = judging(), Till()
    agent = Agent("a", model=model(calling(PAY)), tools=[paying(till)], input_guardrails=[homework_guard(judge)])
    chat = await desk.open(agent)
    await chat.say("go")
    await chat.answer("allow")
    assert await chat.endings() == ["answered"]
    assert (len(judge.model.saw), await desk.tokens(chat), await chat.said()) == (1, 3300, ["go", "Done."])


async def test_a_message_that_a_guardrail_blocks_never_reaches_the_model(desk):
    agent = Agent("a", model=model(echo), input_guardrails=[homework_guard(judging())])
    chat = await desk.open(agent)
    await chat.say("solve x")
    await chat.say("solve y")
    assert await chat.endings(2) == ["failed", "failed"]
    assert "no_homework" in await error_of(chat)
    await chat.turn("hello")
    await chat.turn("again")
    assert not [part for seen in agent.model.saw for part in seen if "solve" in part.text]


async def test_an_answer_that_a_guardrail_refuses_is_never_shown(desk):
    @output_guardrail
    def no_numbers(ctx, agent, output):
        return GuardrailFunctionOutput(None, "555" in output)

    written = asyncio.Event()

    class Written(asyncio.Event):
        async def wait(self):
            written.set()
            await forever().wait()

    agent = Agent("a", model=model([["Call 555", Written()], "I cannot say."]), output_guardrails=[no_numbers])
    chat = await desk.open(agent)
    await chat.say("number?")
    await written.wait()
    await desk.client.cancel(chat.id, turn_only=True)  # What was live would be kept as a reply.
    assert await chat.endings() == ["interrupted"]

    agent.model = model(lambda seen: "Call 555" if seen[-1].text == "number?" else "I cannot say.")
    await chat.say("number?")
    assert (await chat.endings(2))[-1] == "failed"
    await chat.turn("well?")
    assert await chat.texts("assistant") == ["I cannot say."]
    assert "555" not in str(agent.model.saw[-1])


async def test_a_tools_result_that_is_the_answer_is_shown_only_if_the_guardrail_passes_it(desk):
    @output_guardrail
    def small(ctx, agent, output):
        return GuardrailFunctionOutput(None, "80" in output)

    script, tools = model([PAY, Call("pay", {"amount": 5})]), [function_tool(Till().pay)]
    agent = Agent("a", model=script, tools=tools, tool_use_behavior="stop_on_first_tool", output_guardrails=[small])
    chat = await desk.open(agent)
    await chat.say("go")
    assert await chat.endings() == ["failed"]
    assert await chat.turn("less") == "paid 5"
    assert "paid 80" not in await chat.texts("tool")


async def test_tool_guardrails_judge_the_edited_call_and_keep_a_refused_result_out_of_the_transcript(desk):
    @tool_input_guardrail
    def at_most_100(data):
        too_much = "500" in data.context.tool_arguments
        return ToolGuardrailFunctionOutput.reject_content("Too much.") if too_much else allow

    @tool_output_guardrail
    def no_sevens(data):
        return ToolGuardrailFunctionOutput.reject_content("Withheld.") if "7" in data.output else allow

    till, allow = Till(), ToolGuardrailFunctionOutput.allow()
    pay = paying(till, tool_input_guardrails=[at_most_100], tool_output_guardrails=[no_sevens])
    agent = Agent("a", model=model(calling(PAY)), tools=[pay])
    chat = await desk.open(agent)
    for turns, amount in enumerate([500, 7, 8], 1):
        await chat.say("go")
        await chat.answer("allow", data={"arguments": {"amount": amount}})
        await chat.endings(turns)
    assert (till.paid, await chat.outcomes()) == ([7, 8], ["denied", "failed", "ok"])
    assert [text.split("\n")[0] for text in await chat.texts("tool")] == ["Too much.", "Withheld.", "paid 8"]
    assert results(agent.model.saw[-1]) == await chat.texts("tool")


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_approvals_of_agents_that_are_tools_are_requests_and_nothing_is_repeated(desk, streamed):
    def clerk_says(seen):
        return f"Clerk: {seen[-1].text}" if seen[-1].role == "result" else Call("pay", {"amount": int(seen[0].text)})

    till, events = Till(), []
    clerk = Agent("clerk", model=model(clerk_says), tools=[paying(till)])
    tool = clerk.as_tool("clerk", "Pays.", on_stream=events.append if streamed else None)
    boss = Agent("boss", model=model(calling(*(Call("clerk", {"input": it}) for it in "12"))), tools=[tool])
    chat = await desk.open(boss)
    await chat.say("go")
    one, two = sorted(await chat.requests(), key=lambda request: request.detail["arguments"]["amount"])
    assert (one.detail["tool"], one.detail["agent"]) == ("pay", "clerk")
    await desk.client.answer(chat.id, one.request_id, "allow", data={"arguments": {"amount": 9}})
    await desk.client.answer(chat.id, two.request_id, "deny", data="Not today.")
    assert await chat.endings() == ["answered"]

    entries = {entry.data["call_id"]: entry.text for entry in await chat.entries("tool")}
    assert entries.keys() == {one.detail["call_id"], two.detail["call_id"]}
    assert entries[one.detail["call_id"]].startswith("Clerk: paid 9")
    assert entries[two.detail["call_id"]].endswith("Not today.")
    assert (till.paid, len(clerk.model.saw), await desk.tokens(chat)) == ([9], 4, 6600)
    assert await chat.said() == ["go", "Done."]
    assert (
        any(getattr(getattr(it["event"], "data", None), "delta", "").startswith("Clerk") for it in events) == streamed
    )


async def test_an_agent_two_tools_deep_can_ask_a_question(desk):
    def relay(call):
        return model(lambda seen: seen[-1].text if seen[-1].role == "result" else call)

    question = Call("ask_user", {"question": "Which?", "options": ["Red", "Blue"]})
    inner = Agent("inner", model=relay(question), tools=[ask_user])
    middle = Agent("middle", model=relay(Call("inner", {"input": "x"})), tools=[inner.as_tool("inner", "")])
    outer = Agent("outer", model=relay(Call("middle", {"input": "x"})), tools=[middle.as_tool("middle", "")])
    chat = await desk.open(outer)
    await chat.say("go")
    request = await chat.answer(data={"answers": {"q1": {"selected": ["Blue"]}}})
    assert await chat.endings() == ["answered"]
    assert [option["label"] for option in request.detail["questions"][0]["options"]] == ["Red", "Blue"]
    assert (await chat.said(), await chat.texts("tool")) == (["go", "Blue"], ["Blue"])


async def test_the_agents_that_tools_run_by_hand_are_paid_for(desk):
    poet = Agent("poet", model=model(echo))

    @function_tool
    async def both():
        runs = await asyncio.gather(Runner.run(poet, "a"), Runner.run(poet, "b"))
        return " ".join(run.final_output for run in runs)

    @function_tool
    def in_a_thread():
        return Runner.run_sync(poet, "c").final_output

    agent = Agent("a", model=model(calling(Call("both"), Call("in_a_thread"))), tools=[both, in_a_thread])
    chat = await desk.open(agent)
    await chat.turn("go")
    assert results(agent.model.saw[-1]) == ["You said: a You said: b", "You said: c"]
    assert await desk.tokens(chat) == 5500
    assert (await Runner.run(poet, "outside")).last_agent is poet


async def test_a_denial_holds_and_a_used_tool_stays_used_when_their_rules_change_during_a_wait(desk):
    till, is_strict, notes = Till(), [True], []

    async def rule(ctx, arguments, call_id):
        return is_strict[0]

    @function_tool(is_enabled=lambda ctx, agent: not notes)
    def note():
        notes.append("once")

    agent = Agent("a", model=model([Call("note"), PAY, "No."]), tools=[note, paying(till, needs_approval=rule)])
    chat = await desk.open(agent)
    await chat.say("go")
    await chat.requests()
    is_strict[0] = False
    await chat.answer("deny")
    assert await chat.endings() == ["answered"]
    assert (notes, till.paid, await chat.outcomes()) == (["once"], [], ["ok", "denied"])


async def test_arguments_that_validation_would_change_cannot_slip_past_an_approval_rule(desk):
    async def large(ctx, arguments, call_id):
        return arguments["amount"] == 80

    till = Till()
    script = model([Call("pay", {"amount": 1}), Call("pay", {"amount": "80"})])
    chat = await desk.open(Agent("a", model=script, tools=[paying(till, needs_approval=large)]))
    await chat.say("go")
    assert (len(await chat.requests()), till.paid) == (1, [1])


@function_tool
def check_in(ctx: RunContextWrapper[Trip], seat: str):
    ctx.context.seat = seat
    ctx.context.bags.append(len(ctx.context.bags))


async def test_the_contexts_state_outlasts_waits_and_turns_and_follows_a_rewind(desk):
    def script(seen):
        if seen[-1].text.startswith("seat"):
            return Call("check_in", {"seat": seen[-1].text})
        return PAY if seen[-2:][0].text == "check_in" else "Done."

    tools = [check_in, paying(Till())]
    agent = Agent("a", instructions=lambda ctx, _: str(ctx.context), model=model(script), tools=tools)
    chat = await desk.open(agent, deps=lambda turn: Trip(), state=["seat", "bags"])
    for turns, seat in enumerate(["seat 1", "seat 2"], 1):
        await chat.say(seat)
        await chat.answer("allow")
        await chat.endings(turns)
    assert agent.model.requests[-1][0] == "seat='seat 2' bags=[0, 1]"
    await desk.client.rewind(chat.id, (await chat.entries("user"))[1].seq)
    await chat.turn("where?")
    assert agent.model.requests[-1][0] == "seat='seat 1' bags=[0]"


async def test_a_change_to_the_context_that_would_be_lost_is_an_error(desk):
    agent = Agent("a", model=model(calling(Call("check_in", {"seat": "1"}))), tools=[check_in])
    chat = await desk.open(agent, deps=lambda turn: Trip())
    await chat.say("go")
    assert await chat.endings() == ["failed"]
    assert "state=['bags', 'seat']" in await error_of(chat)
    assert await (await desk.open(agent, deps=lambda turn: Trip(), state=[])).turn("go") == "Done."


async def test_a_typed_output_is_the_tasks_result_and_instructions_may_await(desk):
    async def instructions(ctx, agent):
        await asyncio.sleep(0)
        return f"Help {ctx.context}."

    script = model(['{"is_homework": true}'])
    agent = Agent("a", instructions=instructions, output_type=Verdict)
    task = await desk.open(agent, "2+2?", chat=False, deps=lambda turn: "Ann", run_config=RunConfig(model=script))
    assert await desk.client.result(task.id) == {"is_homework": True}
    assert script.requests[0][0] == "Help Ann."


async def test_max_turns_counts_across_waits_and_an_error_handler_can_answer(desk):
    till, amounts = Till(), itertools.count(1)
    agent = Agent("a", model=model(lambda _: Call("pay", {"amount": next(amounts)})), tools=[paying(till)])
    chat = await desk.open(agent, max_turns=2, error_handlers={"max_turns": lambda _: "That is enough."})
    await chat.say("go")
    await chat.answer("allow")
    await chat.answer("allow")
    assert await chat.endings() == ["answered"]
    assert (till.paid, await chat.said()) == ([1, 2], ["go", "That is enough."])


async def test_a_tools_object_is_an_object_again_after_a_wait(desk):
    @function_tool
    def book():
        return Trip(seat="3A")

    def first(ctx, done):
        kinds.extend(type(each.output) for each in done if each.tool.name == "book")
        return ToolsToFinalOutputResult(False)

    kinds = []
    agent = Agent("a", model=model([Call("book"), PAY, "Done."]), tools=[book, paying(Till())], tool_use_behavior=first)
    chat = await desk.open(agent)
    await chat.say("go")
    await chat.answer("allow")
    assert await chat.endings() == ["answered"]
    assert kinds == [Trip, Trip]


async def test_a_deploy_during_a_wait_repeats_nothing_and_cannot_undo_a_denial(desk):
    till, tips = Till(), Till()
    tip = function_tool(tips.pay, name_override="tip")
    chat = await desk.open(Agent("a", model=model([Call("tip", {"amount": 1}), PAY]), tools=[tip, paying(till)]))
    await chat.say("go")
    await chat.requests()

    newer = model(["Very well."])
    newer.model = "gpt-4.1"
    await desk.open(Agent("a", model=newer, tools=[tip, paying(till, needs_approval=False)]))
    await chat.answer("deny")
    assert await chat.endings() == ["answered"]
    assert (tips.paid, till.paid, results(newer.saw[0])) == ([1], [], ["paid 1", "The user denied this call."])


async def test_the_stop_button_reaches_a_delegates_sync_tool(desk):
    started, released = threading.Event(), threading.Event()

    @function_tool
    def dig():
        started.set()
        released.wait()

    digger = Agent("digger", model=model([Call("dig")]), tools=[dig])
    script = model(calling(Call("digger", {"input": "x"})))
    chat = await desk.open(Agent("a", model=script, tools=[digger.as_tool("digger", "")]))
    await chat.say("go")
    try:
        await until_async(lambda: started.is_set())
        await desk.client.cancel(chat.id, turn_only=True)
        assert await chat.endings() == ["interrupted"]
    finally:
        released.set()
    assert (await chat.turn("hi"), await chat.outcomes()) == ("You said: hi", ["interrupted"])


async def test_state_that_changes_after_a_handoff_and_before_a_wait_lasts(desk):
    script, tools = model([Call("check_in", {"seat": "1"}), PAY, "Paid.", "In 1."]), [check_in, paying(Till())]
    seats = Agent("seats", instructions=lambda ctx, _: str(ctx.context.seat), model=script, tools=tools)
    triage = Agent("triage", model=model([Call("transfer_to_seats")]), handoffs=[seats])
    chat = await desk.open(triage, deps=lambda turn: Trip(), state=["seat", "bags"])
    await chat.say("go")
    await chat.answer("allow")
    await chat.endings()
    await chat.turn("where?")
    assert script.requests[-1][0] == "1"


async def test_a_wait_for_the_provider_cannot_hide_a_change_to_the_context(desk):
    agent = Agent(
        "agent", model=model([Call("check_in", {"seat": "1"}), ProviderError(503), "Done."]), tools=[check_in]
    )
    await desk.serve(DurableAgent(agent, chat=True, deps=lambda turn: Trip(), backoff=0.5))
    chat = await desk.start("go")
    assert (await chat.endings(), await chat.outcomes()) == (["failed"], ["ok"])
    assert "state=['bags', 'seat']" in await error_of(chat)


async def never(*_):
    return False


@pytest.mark.parametrize(("before", "after"), [(False, True), (never, True), (False, never)])
async def test_a_deploy_that_changes_who_needs_approval_applies_only_to_new_calls(desk, before, after):
    def agent(script, tip_rule, pay_rule):
        tip = function_tool(tips.pay, name_override="tip", needs_approval=tip_rule)
        return Agent("a", model=model(script), tools=[tip, paying(till, needs_approval=pay_rule)])

    till, tips = Till(), Till()
    chat = await desk.open(agent([Call("tip", {"amount": 1}), PAY], before, True))
    await chat.say("go")
    await chat.requests()
    await desk.open(agent([Call("tip", {"amount": 2}), "Done."], after, never))
    await chat.answer("deny")
    if after is True:
        assert (await chat.answer("allow")).detail["arguments"] == {"amount": 2}
    assert (await chat.endings(), tips.paid, till.paid) == (["answered"], [1, 2], [])


async def test_the_model_is_told_what_a_delegate_had_done_before_it_was_stopped(desk):
    tools = [function_tool(Till().pay, name_override="tip"), paying(Till())]
    clerk = Agent("clerk", model=model([Call("tip", {"amount": 1}), PAY]), tools=tools)
    boss = Agent("boss", model=model(calling(Call("clerk", {"input": "x"}))), tools=[clerk.as_tool("clerk", "")])
    chat = await desk.open(boss)
    await chat.say("go")
    await chat.requests()
    await desk.client.cancel(chat.id, turn_only=True)
    await chat.endings()
    await chat.turn("well?")
    assert results(boss.model.saw[-1])[0].endswith("may have taken effect: tip.")


@pytest.mark.parametrize("fault", ["tool", "guardrail"])
async def test_a_retry_tells_the_model_of_a_call_that_ran_but_has_no_result(desk, fault):
    @tool_output_guardrail
    def refuse(data):
        return ToolGuardrailFunctionOutput.raise_exception()

    @function_tool(failure_error_function=None, tool_output_guardrails=[refuse])
    def pay(amount: int):
        if fault == "tool":
            raise ConnectionError
        return "card 4242"

    agent = Agent("a", model=model(calling(PAY)), tools=[pay])
    chat = await desk.open(agent)
    await chat.say("go")
    assert await chat.endings() == ["failed"]
    await desk.client.retry(chat.id)
    await chat.endings(2)
    [result] = results(agent.model.saw[-1])
    assert (result.endswith("may have taken effect: pay."), "4242" in result) == (True, False)


async def test_a_stop_cannot_carry_a_message_past_a_guardrail_that_reads_only_the_last(desk):
    @input_guardrail
    async def no_homework(ctx, agent, input):
        if not checking.is_set():
            checking.set()
            await forever().wait()
        return GuardrailFunctionOutput(None, "solve" in (input if isinstance(input, str) else input[-1]["content"]))

    checking = asyncio.Event()
    agent = Agent("a", model=model(echo), input_guardrails=[no_homework])
    chat = await desk.open(agent)
    await chat.say("solve x")
    await checking.wait()
    await desk.client.cancel(chat.id, turn_only=True)
    await chat.endings()
    await chat.turn("hi")
    await chat.turn("again")
    assert "solve" not in str(agent.model.saw)


@pytest.mark.parametrize("guarded", [False, True])
async def test_the_answer_of_an_error_handler_is_the_last_reply(desk, guarded):
    content = [{"type": "refusal", "refusal": "No."}]
    refusal = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
    guardrails = [output_guardrail(lambda *_: GuardrailFunctionOutput(None, False))] * guarded
    agent = Agent("a", model=model([refusal]), output_guardrails=guardrails)
    chat = await desk.open(agent, error_handlers={"model_refusal": lambda _: "Ask a person."})
    await chat.turn("go")
    assert await chat.texts("assistant") == ["No."] * (not guarded) + ["Ask a person."]


async def test_a_server_may_number_its_calls_afresh_in_each_turn(desk):
    def pay(amount):
        return {"type": "function_call", "call_id": "call_0", "name": "pay", "arguments": f'{{"amount": {amount}}}'}

    agent = Agent("a", model=model([pay(1), "Done.", pay(2), "Done."]), tools=[function_tool(Till().pay)])
    chat = await desk.open(agent)
    await chat.turn("one")
    await chat.turn("two")
    assert results(agent.model.saw[-1]) == ["paid 1", "paid 2"]


async def test_a_deploy_that_makes_a_function_of_a_delegate_does_not_run_it_again(desk):
    tips = Till()
    tip = function_tool(tips.pay, name_override="clerk")
    clerk = Agent("clerk", model=model([Call("pay", {"amount": 1}), "Tipped."]), tools=[function_tool(tips.pay)])
    script = model([Call("clerk", {"input": "x", "amount": 1}), PAY])
    chat = await desk.open(Agent("a", model=script, tools=[clerk.as_tool("clerk", ""), paying(Till())]))
    await chat.say("go")
    await chat.requests()
    await desk.open(Agent("a", model=model(["Done."]), tools=[tip, paying(Till())]))
    await chat.answer("allow")
    assert (await chat.endings(), tips.paid) == (["failed"], [1])
    assert "clerk has changed" in await error_of(chat)


async def test_a_nested_history_is_as_in_a_plain_run_and_is_not_logged_again_at_each_handoff(desk, db):
    def config():
        calls = [[function_call(f"transfer_to_{'ba'[n % 2]}", {}, call_id=str(n))] for n in range(5)]
        replies = [[assistant_message(f"reply {n} " * 9)] for n in range(5)]
        script = ScriptedModel([line for pair in zip(calls, replies, strict=True) for line in pair])
        return RunConfig(model=script, nest_handoff_history=True)

    first, plain, durable, items = Agent("a"), config(), config(), []
    first.handoffs.append(Agent("b", handoffs=[first]))
    agent, chat = first, await desk.open(first, run_config=durable)
    for _ in range(5):
        result = await Runner.run(agent, [*items, {"content": "over", "role": "user"}], run_config=plain)
        agent, items = result.last_agent, result.to_input_list()
        await chat.turn("over")
    assert str(durable.model.calls[-1].input).count("reply") == str(plain.model.calls[-1].input).count("reply") == 36
    logged = db.execute("select from noeta.events where type = 'turn/remembered' and data::text like '%reply 0%'")
    assert len(logged.fetchall()) == 2


async def test_a_tool_may_return_an_empty_file(desk):
    @function_tool
    def photo():
        return ToolOutputImage(image_url="data:image/png;base64,")

    chat = await desk.open(Agent("a", model=model([Call("photo"), "Blank."]), tools=[photo]))
    assert await chat.turn("go") == "Blank."
