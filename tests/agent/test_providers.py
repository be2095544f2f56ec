"""The real OpenAI and Anthropic clients, against loopback servers that refuse what the providers refuse."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise

import pytest
from pydantic_ai import ModelHTTPError
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream

from noeta_pg import App
from noeta_pg.agent import Agent, Park, tool
from noeta_pg.agent.plugins import ModelSwitch
from tests.support import until_async
from tests.support.providers import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, Break, Status, Thought, call
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIChat, OpenAIResponses
from tests.support.running import running

PROVIDERS = [OpenAIChat, OpenAIResponses, Anthropic]
each_provider = pytest.mark.parametrize("provider", PROVIDERS)

# Neither jsonb nor sorting would leave these keys in this order.
ARGUMENTS = '{"reason":"cassé","order":7}'


@tool(approval=True)
def refund(order: int, reason: str) -> dict:
    """Refund an order."""
    return {"refunded": order, "for": reason}


@tool
async def echo(text: str = "") -> str:
    return text


@tool(resume=lambda input, ctx, outcome: input["signal"])
async def wait_for(signal: str) -> Park:
    return Park("signal", [signal])


TOOLS = [refund, echo, wait_for]


async def endings(chat, count=1):
    return [turn["error"]["message"] if turn["error"] else turn["outcome"] for turn in await chat.turns(count)]


def texts(server, role):
    return [text for its_role, text in server.saw[-1] if its_role == role]


@each_provider
async def test_an_approved_call_goes_back_with_its_thinking_and_its_arguments_in_order(provider, serve, converse):
    server = await serve(provider, [Thought("It broke."), "One moment.", call("refund", ARGUMENTS)], "Refunded.")
    chat = await converse(server.model(), "Refund 7", tools=TOOLS)
    await chat.answer("allow")

    assert await endings(chat) == ["answered"]
    assert server.saw[-1] == [
        ("user", "Refund 7"),
        *([] if provider is OpenAIChat else [("thought", "It broke.")]),
        ("assistant", "One moment."),
        ("call", ARGUMENTS),
        ("result", '{"refunded":7,"for":"cassé"}'),
    ]
    assert await chat.texts("assistant") == ["One moment.", "Refunded."]
    assert await chat.run.usage("t") == {
        "requests": 2,
        "input_tokens": 2 * INPUT_TOKENS,
        "output_tokens": 2 * OUTPUT_TOKENS,
        "cache_read_tokens": 2 * CACHED_TOKENS,
        "cache_write_tokens": 0,
    }


@each_provider
async def test_a_new_worker_sends_the_same_bytes_and_each_request_extends_the_last(provider, serve, dsn):
    script = (
        [Thought("First."), call("echo", text="a")],
        [Thought("Second."), "Now this.", call("echo", text="b"), call("refund", ARGUMENTS)],
        [Thought("Third."), "Refunded."],
    )

    def app_for(server, approval):
        app = App()
        tools = [echo, tool(refund._function, approval=approval)]
        app.add(Agent("shop", model=server.model(), instructions="Be brief.", tools=tools))
        return app

    straight, resumed = await serve(provider, *script), await serve(provider, *script)
    async with running(app_for(straight, False), dsn) as run:
        await run.start("shop", "Refund 7", "straight")
        await run.say("straight", "Thanks")
        await run.logged("straight", "TurnEnded", 2)
        await run.waiting("straight")
    async with running(app_for(resumed, True), dsn) as run:
        await run.start("shop", "Refund 7", "resumed")
        [request] = await run.requests("resumed")
    async with running(app_for(resumed, True), dsn) as run:
        await run.answer("resumed", request.request_id, "allow")
        await run.say("resumed", "Thanks")
        await run.logged("resumed", "TurnEnded", 2)

    assert len(resumed.bodies) == 4
    assert resumed.bodies == straight.bodies
    key = "input" if provider is OpenAIResponses else "messages"
    for earlier, later in pairwise(map(json.loads, resumed.bodies)):
        later.pop("prompt_cache_options", None)  # It names the last response, and is no part of the prompt.
        assert "Be brief." in json.dumps(later)
        assert json.dumps(later | {key: later[key][: len(earlier[key])]}) == json.dumps(earlier)


@each_provider
async def test_a_stop_closes_the_stream_and_the_next_request_is_accepted(provider, serve, converse):
    half_a_call = [Thought("Hm."), "Once upon", call("echo", '{"te'), Break.HANG]
    server = await serve(provider, half_a_call, [Thought("Hm."), Break.HANG], "Yes.")
    chat = await converse(server.model(), tools=TOOLS)
    await chat.shows_live("Once upon")
    await chat.stop()
    await until_async(lambda: server.hang_ups == 1)
    await chat.say("Again")
    await until_async(lambda: len(server.saw) == 2)
    await chat.stop()
    await until_async(lambda: server.hang_ups == 2)
    await chat.say("There?")

    assert await endings(chat, 3) == ["interrupted", "interrupted", "answered"]
    stopped = ("user", "[Request interrupted by user]")
    said = [("user", "hello"), ("assistant", "Once upon"), stopped, ("user", "Again"), stopped, ("user", "There?")]
    assert server.saw[-1] == said


@each_provider
async def test_results_go_back_in_the_order_of_their_calls_however_they_end(provider, serve, converse):
    calls = [call("wait_for", signal=name) for name in "abc"]
    server = await serve(provider, [Thought("All three."), *calls], "Done.")
    chat = await converse(server.model(), tools=TOOLS)
    await chat.run.logged("t", "core/parked", 3)
    await chat.say("Hurry", "now")
    for count, name in enumerate("ca", 1):
        await chat.run.signal("t", name)
        await chat.run.logged("t", "ToolFinished", count)
    await chat.stop()

    assert await endings(chat, 2) == ["interrupted", "answered"]
    first, second, third = texts(server, "result")
    assert (first, third) == ("a", "c")
    assert "interrupted" in second
    assert server.saw[-1][-1] == ("user", "Hurry")


async def test_a_provider_may_use_one_id_for_every_call(serve, converse):
    a, b, c = (call("echo", id="call_0", text=text) for text in "abc")
    server = await serve(OpenAIChat, a, [b, c], "Done.")
    chat = await converse(server.model(), tools=TOOLS)

    assert await endings(chat) == ["answered"]
    assert texts(server, "result") == ["a", "b", "c"]


@each_provider
async def test_no_odd_reply_spoils_the_conversation(provider, serve, converse):
    calls = [call("echo", text) for text in ("", '{"text": ', "[1]", '{"text": "\\u0000"}')]
    silent = [[], [Thought("Only this.")], [Thought("Hm?"), " "]]
    unfinished = ["a\0b", Thought("And"), Break.LENGTH]
    server = await serve(provider, [Thought("Hm."), "\n\n", *calls], *silent, unfinished, "Yes.")
    chat = await converse(server.model(), tools=TOOLS)
    for _ in range(4):
        await chat.say("Well?")

    assert await endings(chat, 5) == ["answered"] * 5
    assert await chat.outcomes() == ["ok", "failed", "failed", "ok"]


async def test_a_conversation_moves_from_any_provider_to_any_other(serve, converse):
    # Each provider's ids break a rule of another's.
    ids = {OpenAIChat: "functions.echo:{}", OpenAIResponses: "call_{}" + "x" * 50, Anthropic: "toolu_{}" + "y" * 70}
    servers = {}
    for provider in PROVIDERS:
        calls = [[Thought("Hm."), call("echo", id=ids[provider].format(n), text=provider.name)] for n in range(2)]
        servers[provider.name] = await serve(provider, calls[0], "Done.", calls[1], "Done.")
    models = {name: server.model() for name, server in servers.items()}
    chat = await converse(models[OpenAIChat.name], None, tools=TOOLS, plugins=[ModelSwitch(models)])

    route = [*servers, *servers]
    for count, name in enumerate(route, 1):
        await chat.run.signal("t", "set_model", name)
        await chat.say("Next")
        assert await endings(chat, count) == ["answered"] * count
        assert texts(servers[name], "result") == route[:count]
    for provider in PROVIDERS:
        assert ids[provider].format(0).encode() in servers[provider.name].bodies[-1], "its own ids go back unchanged"


@each_provider
async def test_a_rate_limit_is_waited_out_with_no_worker_for_as_long_as_the_provider_asks(provider, serve, converse):
    server = await serve(provider, Status(429, retry_after=50))
    chat = await converse(server.model(), backoff=0.001)

    task = await chat.run.waiting("t")
    [called] = [event for event in await chat.run.events("t") if event.type == "ModelCalled"]
    assert timedelta(seconds=49) < datetime.fromisoformat(task.wait["until"]) - called.at < timedelta(seconds=75)
    assert len(server.bodies) == 1


@each_provider
async def test_a_server_error_or_a_broken_stream_is_retried_and_leaves_no_trace(provider, serve, converse):
    broken = [["Half", call("echo", text="x"), how] for how in (Break.DROP, Break.END, Break.ERROR)]
    failures = [Status(500), Status(529), *broken, Break.END]
    server = await serve(provider, *failures, "Whole.")
    chat = await converse(server.model(), tools=TOOLS, retries=len(failures), backoff=0.001)

    assert await endings(chat) == ["answered"]
    assert await chat.texts("assistant", "tool", "live") == ["Whole."]
    assert len(await chat.run.logged("t", "ModelFailed")) == len(failures)
    assert server.bodies == server.bodies[:1] * (len(failures) + 1)


@each_provider
async def test_a_refusal_fails_the_turn_at_once_and_the_worker_serves_the_next(provider, serve, converse):
    server = await serve(provider, Status(400), Status(401), Break.FILTER, [Thought("And so"), Break.LENGTH], "Yes.")
    chat = await converse(server.model())
    for count in range(1, 5):
        await chat.turns(count)
        await chat.run.retry("t")

    bad_request, bad_key, filtered, too_long, last = await endings(chat, 5)
    assert "400" in bad_request
    assert "as the script says" in bad_request
    assert "401" in bad_key
    assert "refused" in filtered
    assert "max_tokens" in too_long
    assert (last, len(server.bodies)) == ("answered", 5)


@pytest.mark.parametrize(
    ("provider", "prefix", "variable", "path", "cause"),
    [
        (OpenAIChat, "openai-chat", "OPENAI_BASE_URL", "/v1", "Incorrect API key"),
        (Anthropic, "anthropic", "ANTHROPIC_BASE_URL", "", "ANTHROPIC_API_KEY"),
    ],
)
async def test_a_model_named_with_no_key_fails_the_turn_and_says_why(
    provider, prefix, variable, path, cause, serve, converse, monkeypatch, tmp_path
):
    server = await serve(provider, "Never said.")
    monkeypatch.setenv(variable, server.url + path)
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    chat = await converse(f"{prefix}:{provider.name}")

    [turn] = await chat.turns()
    assert turn["error"]["code"] == "model_error"
    assert cause in turn["error"]["message"]
    assert len(await chat.run.logged("t", "ModelFailed")) == 1
    assert (await chat.rests()).wait == {"on": "input"}


@each_provider
async def test_the_servers_refuse_a_malformed_conversation(provider, serve):
    server = await serve(provider, [Thought("Hm."), call("echo", id="call_1")])
    model = server.model()

    async def send(*messages):
        async with model_request_stream(model, [ai.ModelRequest.user_text_prompt("Hi"), *messages]) as stream:
            async for _ in stream:
                pass
        return stream.get()

    reply = await send()
    *thinking, called = reply.parts
    result = ai.ModelRequest([ai.ToolReturnPart("echo", "x", "call_1")])
    malformed = [[reply, ai.ModelRequest.user_text_prompt("And?")], [result], [reply, result, reply, result]]
    for thought in thinking:
        malformed.append([replace(reply, parts=[replace(thought, signature="forged"), called]), result])
        malformed.append([replace(reply, parts=[called]), result])
    await send(reply, result)
    for messages in malformed:
        with pytest.raises(ModelHTTPError, match="400"):
            await send(*messages)
    assert len(server.refused) == len(malformed)
