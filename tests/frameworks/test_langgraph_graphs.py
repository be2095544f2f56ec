"""The shapes that graphs have, and what becomes of them when a worker is lost."""

import asyncio
import operator
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from noeta_pg import TaskFailed, current_step
from noeta_pg.langgraph import DurableGraph
from tests.frameworks.graphs import Notes, chain, graph_stage, side_by_side  # noqa: F401
from tests.frameworks.stage import forever
from tests.support import until_async


class Trip(BaseModel):
    city: str
    day: date | None = None
    stops: Annotated[list[str], operator.add] = []


async def test_a_graph_without_messages_takes_the_input_and_gives_its_state_and_is_not_changed(graphs):
    threads = []

    def plan(trip: Trip):
        threads.append(threading.current_thread())
        return Command(update=[("day", date(2030, 5, 1)), ("stops", [current_step().name])], goto="book")

    async def book(trip: Trip):
        return Trip(city=trip.city.upper(), stops=[f"book for {trip.day:%A}"])

    own = InMemorySaver()
    graph = chain(Trip, plan).add_node(book).compile(checkpointer=own, interrupt_after=["plan", "book"])
    nodes = {name: node.bound for name, node in graph.nodes.items()}
    run = await graphs.run(graph, {"city": "Oslo"})
    prompts = [(await run.answer("allow")).detail["prompt"] for _ in range(2)]

    assert prompts == ["Go on after plan?", "Go on after book?"]  # So both updates were read back from the log.
    assert await graphs.result(run) == {"city": "OSLO", "day": "2030-05-01", "stops": ["plan", "book for Wednesday"]}
    assert [thread is threading.main_thread() for thread in threads] == [False]
    assert {name: node.bound for name, node in graph.nodes.items()} == nodes
    assert (graph.checkpointer, list(own.list(None)), graph.interrupt_after_nodes) == (own, [], ["plan", "book"])


async def test_nodes_get_the_deps_the_store_and_the_tasks_id_and_may_pass_on_what_cannot_be_stored(graphs):
    @dataclass
    class Customer:
        name: str

    class Visit(TypedDict):
        lock: Annotated[object, UntrackedValue]
        seen: str

    def enter(state, runtime: Runtime[Customer], config):
        runtime.store.put(("visits",), runtime.context.name, {"thread": config["configurable"]["thread_id"]})
        return {"lock": threading.Lock(), "messages": AIMessage("Hi.")}

    store = InMemoryStore()
    graph = chain(Visit, enter, leave=lambda state: {"seen": type(state["lock"]).__name__}).compile(store=store)
    run = await graphs.run(graph, deps=lambda turn: Customer("Ann"))
    assert await graphs.result(run) == {"seen": "lock"}
    assert store.get(("visits",), "Ann").value == {"thread": run.id}


@pytest.mark.parametrize("how", ["safe", "retry", "result"])
async def test_only_the_branch_that_was_cut_off_in_a_subgraph_runs_again_and_an_effect_only_if_told(graphs, how):
    keys, ran = [], Counter()

    async def write(state):
        ran[state["topic"]] += 1
        if state["topic"] == "owls":
            keys.append(current_step().idempotency_key)
            if len(keys) == 1:
                await forever().wait()
        return {"notes": [f"on {state['topic']}"]}

    def outline(state):
        ran["outline"] += 1

    chapters = StateGraph(Notes).add_node(write)
    chapters.add_conditional_edges(START, lambda state: [Send("write", {"topic": it}) for it in state["topic"].split()])
    graph = chain(Notes, outline, chapters=chapters.compile())
    run = await graphs.run(graph, {"topic": "cats owls bees"}, retry_safe=["write"] * (how == "safe"))
    await graphs.client.logged(run.id, "turn/finished", 3)
    await until_async(lambda: keys)
    graphs.lose_worker()
    if how != "safe":
        assert "write" in (await graphs.client.stopped(run.id)).notice
        assert ran["owls"] == 1
        await graphs.client.resume(run.id, how, *[{"notes": ["on owls"]}] * (how == "result"))

    assert (await graphs.result(run))["notes"] == ["on cats", "on owls", "on bees"]
    assert ran == {"outline": 1, "cats": 1, "bees": 1, "owls": 1 if how == "result" else 2}
    assert len(set(keys)) == 1


@pytest.mark.parametrize("is_sync", [False, True])
async def test_a_graph_that_a_node_calls_goes_on_from_its_own_checkpoint(graphs, is_sync):
    ran, released = [], threading.Event()

    def first(state):
        ran.append("first")
        return {"notes": ["one"]}

    def second(state):
        ran.append("second")
        if ran.count("second") == 1:
            released.wait(60)
            raise RuntimeError("its worker is long gone")
        return {"notes": ["two"]}

    inner = chain(Notes, first, second).compile()

    async def outer(state):
        return await inner.ainvoke({"topic": "x"})

    run = await graphs.run(chain(Notes, outer=(lambda state: inner.invoke({"topic": "x"})) if is_sync else outer))

    async def is_logged():
        return "second" in ran and "branch:to:second" in str(await graphs.client.logged(run.id, "turn/remembered"))

    try:
        await until_async(is_logged)
        graphs.lose_worker()
        assert "outer" in (await graphs.client.stopped(run.id)).notice
        await graphs.client.resume(run.id)
        assert (await graphs.result(run))["notes"] == ["one", "two"]
        assert ran == ["first", "second", "second"]
    finally:
        released.set()


async def test_a_failure_lets_a_running_effect_finish_and_a_retry_runs_only_what_failed(graphs):
    ran, began, failed = [], asyncio.Event(), asyncio.Event()

    async def charge(state):
        began.set()
        await failed.wait()
        ran.append("charge")
        return {"notes": ["charged"]}

    async def ship(state):
        await began.wait()
        ran.append("ship")
        if ran.count("ship") == 1:
            raise ConnectionError("shipping is down")
        return {"notes": ["shipped"]}

    run = await graphs.run(side_by_side(Notes, charge, ship))
    await graphs.client.logged(run.id, "turn/finished")
    await graphs.client.task(run.id)
    failed.set()
    with pytest.raises(TaskFailed, match="shipping is down"):
        await graphs.result(run)
    assert ran == ["ship", "charge"]
    await graphs.client.retry(run.id)
    assert (await graphs.result(run))["notes"] == ["charged", "shipped"]
    assert ran == ["ship", "charge", "ship"]


async def test_a_nodes_own_retry_policy_timeout_and_error_handler_work(graphs):
    attempts = []

    def flaky(state):
        attempts.append(1)
        if len(attempts) < 3:
            raise ConnectionError("not yet")
        return {"notes": ["third time"]}

    async def slow(state):
        await forever().wait()

    graph = StateGraph(Notes).add_node(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph.add_node(slow, timeout=0.05, error_handler=lambda state: {"notes": ["gave up"]})
    run = await graphs.run(graph.add_edge(START, "flaky").add_edge("flaky", "slow"), retry_safe=["flaky"])
    assert (await graphs.result(run))["notes"] == ["third time", "gave up"]
    assert "ModelFailed" not in await graphs.client.types(run.id)


async def test_a_task_within_a_node_is_not_repeated_when_the_node_is_resumed(graphs):
    sent = []

    @task
    def send(text):
        sent.append(text)
        return len(sent)

    def confirm(state):
        return {"notes": [send("hello").result(), interrupt("Did it arrive?")]}

    run = await graphs.run(chain(Notes, confirm))
    await run.answer(data="yes")
    assert ((await graphs.result(run))["notes"], sent) == ([1, "yes"], ["hello"])


async def test_a_subgraph_that_remembers_takes_each_turns_input_even_after_a_wait(graphs):
    def count(state):
        return {"notes": [state["topic"]]}

    inner = chain(Notes, count).compile(checkpointer=True)

    def answer(state):
        interrupt("Sure?")
        return {"messages": [("ai", " ".join(inner.invoke({"topic": state["messages"][-1].text})["notes"]))]}

    chat = await graphs.run(chain(MessagesState, answer), chat=True)
    for turns, text in enumerate(["one", "two"], 1):
        await chat.say(text)
        await chat.answer(data="yes")
        await chat.endings(turns)
    assert await chat.said() == ["one", "one", "two", "one two"]


async def test_a_cached_reply_reaches_the_transcript_and_caches_do_not_mix_graphs_up(graphs):
    cache, ran = InMemoryCache(), []

    def english(state):
        ran.append("english")
        return {"messages": [("ai", "Hello.")]}

    def french(state):
        return {"messages": [("ai", "Bonjour.")]}

    def cached(node):
        graph = StateGraph(MessagesState).add_node("greet", node, cache_policy=CachePolicy(key_func=lambda _: "all"))
        return DurableGraph(graph.add_edge(START, "greet").compile(cache=cache, name=node.__name__))

    await graphs.serve(cached(english), cached(french))
    for kind, reply in [("english", "Hello."), ("english", "Hello."), ("french", "Bonjour.")]:
        run = await graphs.start("hi", kind)
        assert (await graphs.result(run), await run.said()) == (reply, ["hi", reply])
    assert ran == ["english"]


@pytest.mark.parametrize("channel", [list, Annotated[list, operator.add]])
async def test_a_chat_works_without_add_messages(graphs, channel):
    def reply(state):
        new = [{"role": "assistant", "content": f"{len(state['messages'])} so far"}]
        return {"messages": state["messages"] + new if channel is list else new}

    chat = await graphs.run(chain(TypedDict("Plain", {"messages": channel}), reply), chat=True)
    await chat.turn("a")
    await chat.turn("b")
    assert await chat.said() == ["a", "1 so far", "b", "3 so far"]


def test_what_cannot_work_is_refused_at_once():
    graph = chain(Notes, write=lambda state: None)
    for options, error, words in [
        ({}, ValueError, "give a kind"),
        ({"kind": "k", "chat": True}, ValueError, "`messages`"),
        ({"kind": "k", "retry_safe": ["wirte"]}, ValueError, "'wirte'.*: write"),
        ({"kind": "k", "retry_safe": "write"}, TypeError, "collection"),
    ]:
        with pytest.raises(error, match=words):
            DurableGraph(graph, **options)
    with pytest.raises(TypeError, match="StateGraph"):
        DurableGraph(print, kind="k")
