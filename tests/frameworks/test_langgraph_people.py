"""Interrupts."""

from collections import Counter

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from noeta_pg import TaskFailed
from tests.frameworks.graphs import Notes, chain, graph_stage, side_by_side  # noqa: F401
from tests.frameworks.rig import Call
from tests.frameworks.stage import Till, calling, forever, results
from tests.support import until_async


def with_tools(model, *tools, state=MessagesState):
    async def think(state):
        return {"messages": await model.ainvoke(state["messages"])}

    graph = StateGraph(state).add_node(think).add_node(ToolNode(tools)).add_edge(START, "think")
    return graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think")


async def test_interrupts_at_any_depth_are_asked_together_and_each_gets_its_own_answer(graphs):
    ran = Counter()

    def legal(state):
        return {"notes": [interrupt({"question": "Is it legal?", "draft": [1, 2]})]}

    def name_and_age(state):
        return {"notes": [[interrupt("Name?"), interrupt("Age?")]]}

    def quiet(state):
        ran["quiet"] += 1

    graph = side_by_side(Notes, legal, quiet).add_node("form", chain(Notes, name_and_age).compile())
    run = await graphs.run(graph.add_edge(START, "form"))
    asked = {request.detail["questions"][0]["question"]: request for request in await run.requests()}
    assert {text: request.detail["value"] for text, request in asked.items()} == {
        "Is it legal?": {"question": "Is it legal?", "draft": [1, 2]},
        "Name?": "Name?",
    }
    await graphs.client.answer(run.id, asked["Name?"].request_id, data="Ann")
    await graphs.client.answer(run.id, asked["Is it legal?"].request_id, data=False)
    assert (await run.answer(data={"years": 30})).detail["value"] == "Age?"
    assert ((await graphs.result(run))["notes"], ran) == ([["Ann", {"years": 30}], False], {"quiet": 1})


async def test_an_answer_is_not_taken_for_the_next_question_after_a_crash(graphs):
    hung = []

    def twice(state):
        return {"notes": [[interrupt("First?"), interrupt("Second?")]]}

    inner = chain(Notes, twice).compile()

    async def outer(state):
        try:
            return await inner.ainvoke({})
        except Exception as stop:
            if "Second?" in str(stop) and not hung:
                hung.append(await graphs.client.events(run.id))  # By now its inner graph's writes are on their way.
                await forever().wait()
            raise

    run = await graphs.run(chain(Notes, outer), retry_safe=["outer"])
    await run.answer(data="a")
    await until_async(lambda: hung)
    graphs.lose_worker()
    assert (await run.answer(data="b")).detail["value"] == "Second?"
    assert (await graphs.result(run))["notes"] == [["a", "b"]]


async def test_an_answer_that_does_not_fit_the_schema_is_asked_for_again(graphs):
    class Age(BaseModel):
        years: int

    run = await graphs.run(chain(Notes, ask=lambda state: {"notes": [interrupt("Age?", response_schema=Age).years]}))
    first = await run.answer(data={"years": "many"})
    second = await run.answer(data={"years": 30})
    assert first.detail["response_schema"]["required"] == ["years"]
    assert ("error" in first.detail, "valid integer" in second.detail["error"]) == (False, True)
    assert (await graphs.result(run))["notes"] == [30]


async def test_a_breakpoint_is_an_approval_that_a_retry_asks_for_again(graphs):
    ran = []
    graph = chain(Notes, send=lambda state: ran.append(1)).compile(interrupt_before=["send"])
    run = await graphs.run(graph)
    assert (await run.answer("deny")).detail["prompt"] == "Run send?"
    with pytest.raises(TaskFailed, match="denied"):
        await graphs.result(run)
    await graphs.client.retry(run.id)
    await run.requests()
    assert ran == []
    await run.answer("allow")
    await graphs.result(run)
    assert ran == [1]


async def test_a_breakpoint_in_a_graph_that_a_node_calls_is_not_taken_for_the_end(graphs):
    inner = chain(Notes, send=lambda state: {"notes": ["sent"]}).compile(interrupt_before=["send"])
    run = await graphs.run(chain(Notes, outer=lambda state: inner.invoke({})))
    await run.answer("allow")
    assert (await graphs.result(run))["notes"] == ["sent"]


async def test_the_calls_of_one_tool_node_have_their_own_interrupts_and_none_that_finished_is_repeated(graphs):
    sent = []

    @tool
    def send(to: str, questions: int):
        """Send a letter."""
        answers = [interrupt(f"{to} {number}") for number in range(questions)]
        sent.append(to)
        return f"{to}: {answers}"

    calls = [Call("send", {"to": to, "questions": count}) for count, to in enumerate(["ann", "bob", "cy"])]
    graph = with_tools(graphs.llm(calling(*calls)), send).compile().with_config(max_concurrency=1)
    chat = await graphs.run(graph, "go", chat=True)
    rounds = []
    while requests := await chat.requests():
        rounds.append(sorted(request.detail["value"] for request in requests))
        for request in requests:
            await graphs.client.answer(chat.id, request.request_id, data=request.detail["value"].upper())

    assert (rounds, sent) == ([["bob 0", "cy 0"], ["cy 1"]], ["ann", "bob", "cy"])
    assert results(graphs.model.saw[-1]) == ["ann: []", "bob: ['BOB 0']", "cy: ['CY 0', 'CY 1']"]
    assert await chat.texts("tool") == results(graphs.model.saw[-1])
    assert request.detail["call_id"] == (await chat.entries("tool"))[-1].data["call_id"]


async def test_a_stop_among_a_tool_nodes_calls_keeps_the_results_and_a_retry_repeats_no_call(graphs):
    till = Till(hangs_at=2)
    model = graphs.llm(calling(*(Call("pay", {"amount": n}) for n in (1, 2))))
    await graphs.run(with_tools(model, tool(till.pay)), chat=True)
    for going_on in ("retry", "say"):
        chat = await graphs.start("go")
        await graphs.client.logged(chat.id, "ToolFinished")
        await until_async(lambda: 2 in till.paid)
        await graphs.client.stop_turn(chat.id)
        await chat.endings()
        await (graphs.client.retry(chat.id) if going_on == "retry" else chat.say("well?"))
        assert await chat.endings(2) == ["interrupted", "answered"]
        assert (sorted(till.paid), await chat.outcomes()) == ([1, 2], ["ok", "interrupted"])
        assert results(graphs.model.saw[-1]) == await chat.texts("tool")
        till.paid.clear()


async def test_a_crash_among_a_tool_nodes_calls_keeps_the_update_of_one_that_finished(graphs):
    class Shop(MessagesState):
        topic: str
        notes: list

    till, noted = Till(hangs_at=2), []

    @tool
    def note(runtime: ToolRuntime):
        """Note the topic."""
        noted.append(runtime.state["topic"])
        return Command(update={"notes": noted[:], "messages": [ToolMessage("ok", tool_call_id=runtime.tool_call_id)]})

    model = graphs.llm(calling(Call("note"), Call("pay", {"amount": 2})))
    run = await graphs.run(with_tools(model, note, tool(till.pay), state=Shop), {"messages": ["go"], "topic": "tea"})
    await graphs.client.logged(run.id, "ToolFinished")
    await until_async(lambda: till.paid)
    graphs.lose_worker()
    assert "pay" in (await graphs.client.stopped(run.id)).notice
    await graphs.client.resume(run.id, "result", "it went through")
    assert ((await graphs.result(run))["notes"], noted, till.paid) == (["tea"], ["tea"], [2])
    assert results(graphs.model.saw[-1]) == ["ok", "it went through"]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_each_call_is_allowed_edited_denied_or_answered_as_the_middleware_permits(graphs, mode):
    till = Till()

    @tool
    def ask_user(question: str):
        """Ask the customer."""

    rules = {"pay": True, "ask_user": {"allowed_decisions": ["respond"]}}
    calls = [*(Call("pay", {"amount": n}) for n in (1, 2, 3)), Call("ask_user", {"question": "Which card?"})]
    middleware = [HumanInTheLoopMiddleware(rules, interrupt_mode=mode)]
    agent = create_agent(graphs.llm(calling(*calls)), [tool(till.pay), ask_user], middleware=middleware)
    chat = await graphs.run(agent, "go", chat=True)
    answers = [("allow", None), ("allow", {"arguments": {"amount": 20}}), ("deny", None), (None, "The blue one.")]
    requests = {request.detail["call_id"]: request for request in await chat.requests()}
    ids = [call["call_id"] for call in (await chat.entries("assistant"))[0].data["calls"]]
    assert requests[ids[3]].detail["questions"][0]["question"] == "Which card?"
    for id, (decision, data) in zip(ids, answers, strict=True):
        await graphs.client.answer(chat.id, requests[id].request_id, decision, data=data)

    assert await chat.endings() == ["answered"]
    entries = {entry.data["call_id"]: entry for entry in await chat.entries("tool")}
    assert [entries[id].data["outcome"] for id in ids] == ["ok", "ok", "denied", "ok"]
    assert (sorted(till.paid), entries[ids[3]].text) == ([1, 20], "The blue one.")


async def test_an_edit_that_the_middleware_does_not_permit_runs_nothing_and_is_asked_again(graphs):
    till, rules = Till(), {"pay": {"allowed_decisions": ["approve", "reject"]}}
    model = graphs.llm(calling(Call("pay", {"amount": 1})))
    chat = await graphs.run(create_agent(model, [tool(till.pay)], middleware=[HumanInTheLoopMiddleware(rules)]), "go")
    await chat.answer("allow", data={"arguments": {"amount": 9}})
    assert "not edit" in (await chat.answer("allow")).detail["error"]
    assert (await graphs.result(chat), till.paid) == ("Done.", [1])
    assert "arguments" not in (await chat.entries("tool"))[0].data


async def test_a_retry_after_a_stop_asks_nobody_to_allow_a_call_that_will_not_run(graphs):
    till, model = Till(), graphs.llm(calling(Call("pay", {"amount": 1})))
    agent = create_agent(model, [tool(till.pay)], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    chat = await graphs.run(agent, "go", chat=True)
    await chat.rests()
    await graphs.client.stop_turn(chat.id)
    await chat.endings()
    await graphs.client.retry(chat.id)
    assert await chat.endings(2) == ["interrupted", "answered"]
    assert (till.paid, await chat.outcomes()) == ([], ["interrupted"])
    assert "stopped" in results(graphs.model.saw[-1])[0]


async def test_an_agent_that_is_a_tool_asks_for_approval_and_keeps_its_talk_to_itself(graphs):
    till, middleware = Till(), [HumanInTheLoopMiddleware({"pay": True})]
    clerk = create_agent(graphs.llm(calling(Call("pay", {"amount": 5}))), [tool(till.pay)], middleware=middleware)

    @tool
    async def delegate():
        """Have the clerk pay."""
        return "The clerk says: " + (await clerk.ainvoke({"messages": ["go"]}))["messages"][-1].text

    chat = await graphs.run(create_agent(graphs.llm(calling(Call("delegate"))), [delegate]), "go")
    request = await chat.answer("allow")
    assert (await graphs.result(chat), till.paid, request.detail["tool"]) == ("Done.", [5], "pay")
    [result] = await chat.entries("tool")
    assert (result.text, result.data["call_id"]) == ("The clerk says: Done.", request.detail["call_id"])
    assert (await graphs.client.usage(chat.id))["requests"] == 4
