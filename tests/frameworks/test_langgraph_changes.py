"""Retries, deploys in the middle of a run, and nodes that change what they were given."""

import asyncio
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, after_agent
from langchain.tools import BaseTool, tool
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy, Send, interrupt

from noeta_pg import TaskFailed, current_step
from noeta_pg.langgraph import DurableGraph
from tests.frameworks.graphs import Notes, chain, graph_stage  # noqa: F401
from tests.frameworks.rig import Call
from tests.frameworks.stage import Till, calling
from tests.support import until_async


def logged(db):
    return db.execute("select string_agg(data::text, '') as it from noeta.events").fetchone()["it"]


async def test_a_node_has_one_idempotency_key_through_its_retries_and_interrupts(graphs):
    keys = []

    def charge(state):
        keys.append(current_step().idempotency_key)
        if len(keys) <= 3:
            raise ConnectionError("no answer")
        interrupt("Was that right?")

    twice = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)
    graph = StateGraph(Notes).add_node(charge, retry_policy=twice).add_edge(START, "charge")
    graph.add_node("after", lambda state: keys.append(current_step().idempotency_key)).add_edge("charge", "after")
    run = await graphs.run(graph)
    with pytest.raises(TaskFailed, match="no answer"):
        await graphs.result(run)
    await graphs.client.retry(run.id)  # It has both of its attempts again.
    await run.answer(data=True)
    await graphs.result(run)
    assert [key == keys[0] for key in keys] == [True] * 5 + [False]


async def test_a_retry_runs_a_failed_node_again_though_another_began_after_it(graphs):
    down, ran = [True], []

    async def first(state):
        if down:
            raise OSError("it is down")
        return {"notes": ["first"]}

    async def second(state):
        await graphs.client.logged(current_step().task_id, "turn/finished")
        ran.append("second")

    @tool
    async def send(number: int):
        """Send a parcel."""
        return str(await (first if number == 1 else second)({}))

    calls = [{"id": f"c{number}", "name": "send", "args": {"number": number}} for number in (1, 2)]
    graph = chain(
        MessagesState, think=lambda state: {"messages": AIMessage("", tool_calls=calls)}, tools=ToolNode([send])
    )
    run = await graphs.run(graph.compile().with_config(max_concurrency=1), "go")
    with pytest.raises(TaskFailed, match="it is down"):
        await graphs.result(run)
    down.clear()
    await graphs.client.retry(run.id)
    await graphs.result(run)
    assert ran == ["second"]


async def test_a_later_call_with_the_id_of_one_that_was_stopped_runs(graphs):
    till = Till(hangs_at=1)

    def think(state):
        amount = (len(state["messages"]) + 1) // 2
        calls = [{"id": "call_0", "name": "pay", "args": {"amount": amount}}] * (amount < 3)
        return {"messages": AIMessage("Well.", tool_calls=calls)}

    graph = chain(MessagesState, think).add_node(ToolNode([tool(till.pay)])).add_edge("tools", "think")
    chat = await graphs.run(graph.add_conditional_edges("think", tools_condition), "go", chat=True)
    await until_async(lambda: till.paid)
    await graphs.client.stop_turn(chat.id)
    await chat.endings()
    await graphs.client.retry(chat.id)
    await chat.endings(2)
    assert (till.paid, await chat.outcomes()) == ([1, 2], ["interrupted", "ok"])


@pytest.mark.parametrize("shape", ["edge", "send", "join", "sibling", "subgraph"])
async def test_a_run_whose_next_node_has_gone_fails_and_goes_on_once_it_is_back(graphs, shape):
    def version(name):
        graph = StateGraph(Notes).add_node(name, lambda state: {"notes": [interrupt("Well?")]})
        if shape == "sibling":  # One that has finished leads to it.
            graph = chain(Notes, done=lambda state: None, **{name: lambda state: None})
            graph.add_node("ask", lambda state: {"notes": [interrupt("Well?")]}).add_edge(START, "ask")
        elif shape == "send":
            graph.add_conditional_edges(START, lambda state: [Send(name, {})])
        elif shape == "join":
            for before in "ab":
                graph.add_node(before, lambda state: None).add_edge(START, before)
            graph.add_edge(["a", "b"], name)
        else:
            graph.add_edge(START, name)
        return DurableGraph(chain(Notes, inner=graph.compile()) if shape == "subgraph" else graph, kind="agent")

    await graphs.serve(version("review"))
    run = await graphs.start({})
    await run.requests()
    await graphs.serve(version("check"))
    await run.answer(data="lost")
    with pytest.raises(TaskFailed, match=r"review.*no longer has"):
        await graphs.result(run)
    await graphs.serve(version("review"))
    await graphs.client.retry(run.id)
    await run.answer(data="fine")
    assert (await graphs.result(run))["notes"] == ["fine"]


@pytest.mark.parametrize(("mode", "decision"), [("batched", "deny"), ("per_call", "deny"), ("batched", "allow")])
async def test_a_call_that_was_denied_or_edited_does_not_run_as_it_was_if_the_graph_stops_asking(
    graphs, mode, decision
):
    till, model = Till(), graphs.llm(calling(Call("pay", {"amount": 80})))

    def version(asks):
        middleware = [HumanInTheLoopMiddleware({"pay": asks}, interrupt_mode=mode)]
        return DurableGraph(create_agent(model, [tool(till.pay)], middleware=middleware), kind="agent")

    await graphs.serve(version(asks=True))
    run = await graphs.start("go")
    await run.requests()
    await graphs.serve(version(asks=False))
    await run.answer(decision, data={"arguments": {"amount": 8}} if decision == "allow" else None)
    with pytest.raises(TaskFailed, match="took no notice"):
        await graphs.result(run)
    assert till.paid == []


async def test_replies_that_are_appended_in_place_reach_the_transcript(graphs):
    def reply(state):
        state["messages"].append(AIMessage(current_step().name))
        return state

    run = await graphs.run(chain(MessagesState, one=reply, two=reply), "go")
    await graphs.result(run)
    assert await run.said() == ["go", "one", "two"]


@pytest.mark.parametrize("in_place", [False, True])
async def test_the_last_reply_is_the_one_that_a_guardrail_left(graphs, in_place):
    @after_agent
    def guard(state, runtime):
        reply = state["messages"][-1] if in_place else state["messages"][-1].model_copy()
        reply.content = "I cannot say."
        return None if in_place else {"messages": [reply]}

    run = await graphs.run(create_agent(graphs.llm(lambda seen: "Rude."), middleware=[guard]), "go")
    assert (await graphs.result(run), await run.said()) == ("I cannot say.", ["go", "Rude.", "I cannot say."])


async def test_what_the_pii_middleware_takes_from_replies_and_results_is_never_logged(graphs, db):
    @tool
    def look():
        """Look."""
        return "bob@example.com"

    model = graphs.llm(lambda seen: Call("look") if len(seen) == 1 else "Try ann@example.com")
    pii = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    run = await graphs.run(create_agent(model, [look], middleware=[pii]), "go")
    assert await graphs.result(run) == "Try [REDACTED_EMAIL]"
    assert "@example.com" not in logged(db)


async def test_a_text_that_grows_is_logged_once_and_neither_it_nor_the_config_leaks_a_secret(graphs, db):
    def write(state, config):
        assert config["configurable"]["api_key"] == "sk-of-the-config"
        topic = state.get("topic", "." * 1990 + "sk-of-the-deps-123456")
        return {"topic": topic + "".join(f"{len(topic) + n:010}" for n in range(400))}

    graph = chain(Notes, write).add_conditional_edges(
        "write", lambda state: ["write"] * (len(state["topic"]) < 100_000)
    )
    graph = graph.compile().with_config(configurable={"api_key": "sk-of-the-config"})
    run = await graphs.run(graph, deps=lambda turn: {"api_key": "sk-of-the-deps-123456"})
    topic = (await graphs.result(run))["topic"]
    assert (len(topic), topic[1990:2000]) == (102_000, "[redacted]")
    assert "sk-of" not in logged(db)
    assert len(logged(db)) < 600_000  # A copy for each step would make 1,300,000.


async def test_calls_without_ids_run_and_a_tool_that_is_a_class_has_a_thread_of_its_own(graphs):
    class Where(BaseTool):
        name: str = "where"
        description: str = "Say where it runs."

        def _run(self):
            return threading.current_thread().name

    reply = AIMessage("", tool_calls=[{"id": "", "name": "where", "args": {}}])
    run = await graphs.run(
        chain(MessagesState, think=lambda state: {"messages": reply}, tools=ToolNode([Where()])), "go"
    )
    assert not (await graphs.result(run)).startswith("asyncio")


@pytest.mark.parametrize(("cause", "has_handler"), [("outage", False), ("drain", True)])
async def test_a_timeout_does_not_count_while_a_node_is_postponed(graphs, cause, has_handler):
    ran, timed_out = [], asyncio.Event()

    async def slow(state):
        await timed_out.wait()
        await asyncio.sleep(0.05)  # For the error to reach the graph.

    async def prepare(state):
        ran.append("prepare")
        await graphs.client.logged(current_step().task_id, "turn/began", 2)
        graphs.client.worker._host.draining = cause == "drain"
        asyncio.get_running_loop().call_later(1.7, timed_out.set)

    async def fetch(state):
        ran.append("fetch")
        if cause == "outage" and not timed_out.is_set():
            raise ConnectionError("not yet")
        return {"notes": ["fetched"]}

    handler = (lambda state: {"notes": ["gave up"]}) if has_handler else None
    inner = chain(Notes, prepare).add_node(fetch, timeout=1.5, error_handler=handler).add_edge("prepare", "fetch")
    graph = chain(Notes, slow).add_node("inner", inner.compile()).add_edge(START, "inner")
    options = {"retry_safe": ["fetch"], "backoff": 0.01}
    run = await graphs.run(graph, **options)
    if cause == "drain":
        await graphs.client.logged(run.id, "turn/finished", 2)
        await graphs.serve(DurableGraph(graph, kind="agent", **options))
    assert ((await graphs.result(run))["notes"], ran.count("prepare")) == (["fetched"], 1)


async def test_a_stop_ends_a_graph_that_a_node_calls_in_its_thread(graphs):
    ran, released, ended = [], threading.Event(), threading.Event()

    def first(state):
        ran.append("first")
        released.wait(60)

    inner = chain(Notes, first, second=lambda state: ran.append("second")).compile()

    def outer(state):
        try:
            inner.invoke({})
        finally:
            ended.set()

    chat = await graphs.run(chain(MessagesState, outer), "go", chat=True)
    await until_async(lambda: ran)
    await graphs.client.stop_turn(chat.id)
    await chat.endings()
    released.set()
    await until_async(ended.is_set)
    assert ran == ["first"]


async def test_the_recursion_limit_counts_through_outages_and_an_inner_graph_has_all_of_it(graphs):
    limits, attempts = [], []

    def spin(state, config):
        attempts.append(1)
        assert len(attempts) < 20
        if len(attempts) % 3 == 0:
            raise ConnectionError("too many requests")
        limits.append(config["recursion_limit"])

    graph = chain(Notes, spin).add_edge("spin", "spin").compile().with_config(recursion_limit=6)
    run = await graphs.run(graph, retry_safe=["spin"], backoff=0.001)
    with pytest.raises(TaskFailed, match="GraphRecursionError"):
        await graphs.result(run)
    assert limits == [6] * 6
