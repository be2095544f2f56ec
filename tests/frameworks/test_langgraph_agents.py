"""LangChain's agents, their middleware, and teams of them."""

import asyncio
import json

import httpx2
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    before_model,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from noeta_pg import Attachment
from tests.frameworks.graphs import chain, graph_stage  # noqa: F401
from tests.frameworks.rig import Call, ProviderError
from tests.frameworks.stage import Till, calling, echo, words


class Contact(BaseModel):
    name: str


def openai_model(requests):
    """The real client, with a provider that always says the same."""

    def respond(request):
        requests.append(json.loads(request.content))
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
        deltas = [({"role": "assistant", "content": "A "}, None), ({"content": "kettle."}, "stop")]
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
        lines = [json.dumps({"model": "gpt-4o", **chunk}) for chunk in [*chunks, {"choices": [], "usage": usage}]]
        body = "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"])
        return httpx2.Response(200, text=body, headers={"content-type": "text/event-stream"})

    transport = httpx2.MockTransport(respond)
    clients = {"http_client": httpx2.Client(transport=transport)}
    clients["http_async_client"] = httpx2.AsyncClient(transport=transport)
    return ChatOpenAI(model="gpt-4o", api_key="none", base_url="http://127.0.0.1/v1", stream_usage=True, **clients)


async def effects(graphs, run):
    return {step["name"]: step["effect"] for step in await graphs.client.logged(run.id, "turn/began")}


async def test_middleware_of_plain_functions_runs_and_a_real_client_gets_files_and_is_priced(graphs):
    requests = []

    @wrap_model_call
    def polite(request, handler):
        return handler(request.override(system_prompt=f"Call them {request.runtime.context}."))

    agent = create_agent(openai_model(requests), middleware=[polite])
    chat = await graphs.run(agent, chat=True, deps=lambda turn: "Ann")
    files = [Attachment(b"%PDF", "application/pdf", "a.pdf"), Attachment(b"x,y\n" * 99, "text/csv")]
    assert await chat.turn("What is it?", attachments=files) == await chat.turn("Sure?") == "A kettle."

    system, user, *_ = requests[-1]["messages"]
    assert system["content"] == "Call them Ann."
    assert user["content"][1]["file"] == {"file_data": "data:application/pdf;base64,JVBERg==", "filename": "a.pdf"}
    assert user["content"][2] == {"type": "text", "text": "x,y\n" * 99}
    assert (await graphs.client.usage(chat.id))["cache_read_tokens"] == 800
    assert (await graphs.client.spent(root_id=chat.id))["cost"] == pytest.approx(2 * (0.0015 + 0.0005 + 0.001))
    assert await effects(graphs, chat) == {"model": True}


@pytest.mark.parametrize("has_own_code", [False, True])
async def test_only_nodes_with_none_of_the_users_code_are_safe_without_being_named(graphs, has_own_code):
    @before_model
    def audit(state, runtime):
        pass

    @dynamic_prompt
    def prompt(request):
        return "Be brief."

    @wrap_tool_call
    def shout(request, handler):
        return handler(request).model_copy(update={"content": "FOUND"})

    @tool
    def look():
        """Look."""

    middleware = [ModelRetryMiddleware(), *[prompt] * has_own_code, TodoListMiddleware(), audit, shout]
    run = await graphs.run(create_agent(graphs.llm(calling(Call("look"))), [look], middleware=middleware), "go")
    assert (await graphs.result(run), await run.texts("tool")) == ("Done.", ["FOUND"])
    expected = {"audit.before_model": True, "TodoListMiddleware.after_model": False, "look": True}
    assert await effects(graphs, run) == {"model": has_own_code, **expected}


async def test_a_structured_response_is_the_result_and_a_state_as_input_gives_the_state(graphs):
    agent = create_agent(
        graphs.llm(lambda seen: Call("Contact", {"name": "Ann"})), response_format=ToolStrategy(Contact)
    )
    assert await graphs.result(await graphs.run(agent, "I am Ann.")) == {"name": "Ann"}
    state = await graphs.result(await graphs.start({"messages": [{"role": "user", "content": "Ann here."}]}))
    assert (state["structured_response"], state["messages"][0]["content"]) == ({"name": "Ann"}, "Ann here.")
    await graphs.result(await graphs.start({"caller": "Ann"}))
    assert [seen[0].text for seen in graphs.model.saw] == ["I am Ann.", "Ann here.", '{"caller": "Ann"}']


async def test_a_summary_shortens_what_the_model_sees_and_is_paid_for_but_not_shown(graphs):
    summaries = SummarizationMiddleware(
        graphs.llm(lambda seen: "Counting."), trigger=("messages", 5), keep=("messages", 1)
    )
    chat = await graphs.run(create_agent(graphs.llm(echo), middleware=[summaries]), chat=True)
    for text in "123":
        await chat.turn(text)
    assert await chat.said() == [line for text in "123" for line in (text, f"You said: {text}")]
    summary, last = graphs.model.saw[-1]
    assert ("Counting." in summary.text, last.text) == (True, "3")
    assert (await graphs.client.usage(chat.id))["requests"] == 4


async def test_a_call_that_is_tagged_nostream_is_not_shown(graphs):
    released, model = (
        asyncio.Event(),
        graphs.llm(lambda seen: ["spam"] if len(graphs.model.saw) == 1 else ["Hi", released]),
    )

    async def answer(state):
        await model.with_config(tags=["nostream"]).ainvoke(state["messages"])
        return {"messages": await model.ainvoke(state["messages"])}

    run = await graphs.run(chain(MessagesState, answer), "hello")
    await run.shows("Hi")
    released.set()
    assert (await graphs.result(run), await run.said()) == ("Hi", ["hello", "Hi"])


async def test_agents_that_hand_off_share_one_transcript_with_nothing_twice(graphs):
    till = Till()

    @tool
    def transfer(runtime: ToolRuntime):
        """Hand over to billing."""
        done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id, name="transfer")
        return Command(goto="billing", update={"messages": [*runtime.state["messages"], done]}, graph=Command.PARENT)

    desk = create_agent(graphs.llm(lambda seen: ["One moment.", Call("transfer")]), [transfer])
    model = graphs.llm(lambda seen: Call("pay", {"amount": 5}) if seen[-1].text == "Transferred." else "Refunded.")
    billing = create_agent(model, [tool(till.pay)], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    team = StateGraph(MessagesState).add_node("desk", desk).add_node("billing", billing).add_edge(START, "desk")
    chat = await graphs.run(team, "Refund me.", chat=True)
    await chat.rests()
    await graphs.client.stop_turn(chat.id)
    await chat.endings()
    await chat.say("Please.")
    request = await chat.answer("allow")

    assert await chat.endings(2) == ["interrupted", "answered"]
    assert await chat.said() == ["Refund me.", "One moment.", "Please.", "One moment.", "Refunded."]
    assert (till.paid, await chat.outcomes()) == ([5], ["ok", "interrupted", "ok", "ok"])
    assert request.detail["call_id"] == (await chat.entries("tool"))[-1].data["call_id"]
    assert [part.role for part in graphs.model.saw[-1]] == ["user", "assistant", "call", "result", "call", "result"] * 2


@pytest.mark.parametrize("is_called", [False, True])
async def test_a_subgraphs_reply_is_regenerated(graphs, is_called):
    agent = create_agent(graphs.llm(lambda seen: f"Take {len(graphs.model.saw)}."))

    async def call(state):
        return await agent.ainvoke(state)

    chat = await graphs.run(chain(MessagesState, inner=call if is_called else agent), chat=True)
    await chat.turn("go")
    await graphs.client.rewind(chat.id, (await chat.entries("assistant"))[0].seq)
    await graphs.client.retry(chat.id)
    await chat.rests()
    await chat.turn("more")
    assert [part.text for part in graphs.model.saw[-1]] == (await chat.said())[:-1] == ["go", "Take 2.", "more"]


@pytest.mark.parametrize("going_on", ["say", "retry"])
async def test_messages_that_were_left_out_in_vain_come_back(graphs, going_on):
    down = [True]
    chat = await graphs.run(create_agent(graphs.llm(lambda seen: ProviderError(401) if down else "Hi.")), chat=True)
    await chat.say("one")
    await chat.say("two")
    await chat.endings(2)
    assert words(graphs.model.saw[-1]) == [("user", "two")]
    down.clear()
    await (chat.say("three") if going_on == "say" else graphs.client.retry(chat.id))
    assert (await chat.endings(3))[-1] == "answered"
    assert [part.text for part in graphs.model.saw[-1]] == ["one", "two", *["three"] * (going_on == "say")]
