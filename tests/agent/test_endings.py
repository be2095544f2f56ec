"""A reply that is refused, cut off or paused, through the providers' real clients."""

import pytest
from pydantic_ai.models.fallback import FallbackModel

from noeta_pg.agent import Plugin, tool
from noeta_pg.agent.plugins import Compaction, ModelSwitch
from tests.support import until_async
from tests.support.providers import OUTPUT_TOKENS, Break, Found, Search, Thought, call
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIChat, OpenAIResponses
from tests.support.scripted import Scripted

each_provider = pytest.mark.parametrize("provider", [OpenAIChat, OpenAIResponses, Anthropic])


@tool
async def echo(text: str = "the default") -> str:
    return text


@each_provider
async def test_nothing_of_a_reply_that_ends_in_a_refusal_is_run_or_kept(provider, serve, converse):
    server = await serve(provider, ["Sure.", call("echo", text="a"), Break.FILTER], ["First,", Break.FILTER], "Yes.")
    chat = await converse(server.model(), tools=[echo])
    for count in (1, 2):
        await chat.turns(count)
        await chat.run.retry("t")

    assert await chat.endings(3) == ["model_error", "model_error", "answered"]
    assert await chat.texts("assistant", "tool") == ["Yes."]
    assert (await chat.run.usage("t"))["output_tokens"] == 3 * OUTPUT_TOKENS


@each_provider
async def test_a_call_that_is_cut_off_never_runs_however_its_arguments_look(provider, serve, converse):
    cut = [[call("echo", text), Break.LENGTH] for text in (" ", "{}", '{"text": "pay 8"}')]
    server = await serve(provider, [call("echo", text="whole"), call("echo", ""), " ", Break.LENGTH], *cut, "Sorry.")
    chat = await converse(server.model(), tools=[echo])

    assert await chat.endings() == ["answered"]
    assert await chat.outcomes() == ["ok", "failed", "failed", "failed", "failed"]
    assert "limit on tokens" in server.saw[-1][-1][1]


@each_provider
async def test_half_a_sentence_fails_a_one_shot_task(provider, serve, converse):
    server = await serve(provider, ["The total is 1", Break.LENGTH])
    chat = await converse(server.model(), one_shot=True)

    task = await chat.run.task_once("t", lambda task: task.status == "ended")
    assert (task.result, task.error["code"]) == (None, "model_error")
    assert "max_tokens" in task.error["message"]


async def test_half_a_sentence_stays_in_a_conversation_with_a_notice(serve, converse):
    server = await serve(Anthropic, ["The total is 1", Break.LENGTH], "20.")
    chat = await converse(server.model())
    await chat.say("Go on")

    await chat.turns(2)
    assert server.saw[-1][1] == ("assistant", "The total is 1")
    [notice] = await chat.texts("notice")
    assert "cut off" in notice


@each_provider
@pytest.mark.parametrize(("ending", "cause"), [(Break.LENGTH, "cut off"), (Break.FILTER, "refused")])
async def test_a_summary_that_is_cut_off_or_refused_replaces_nothing(provider, ending, cause, serve, converse):
    server = await serve(provider, ["The user wa", ending])
    chat = await converse(model := Scripted("OK."), "x" * 800, plugins=[Compaction(100, model=server.model())])

    await chat.turns()
    assert (model.saw, await chat.texts("summary")) == ([[("user", "x" * 800)]], [])
    assert cause in (await chat.texts("notice"))[0]


async def test_a_reply_that_fills_the_context_is_asked_for_again_after_a_compaction(serve, converse):
    server = await serve(Anthropic, "OK.", ["Well", call("echo", ""), Break.WINDOW], "Whole.")
    chat = await converse(server.model(), "x" * 800, tools=[echo], plugins=[Compaction(model=Scripted("In short."))])
    await chat.say("And?")

    assert await chat.endings(2) == ["answered"] * 2
    assert await chat.texts("assistant", "tool", "summary") == ["OK.", "In short.", "Whole."]


@pytest.mark.parametrize("wrap", [lambda model: model, FallbackModel], ids=["plain", "fallback"])
async def test_a_paused_reply_is_continued_and_its_pieces_are_one_answer(serve, converse, wrap):
    pauses = ["Looking. ", Search("a"), Break.PAUSE], [Found("One. "), Search("b"), Break.PAUSE]
    server = await serve(Anthropic, *pauses, Found("Two."))
    chat = await converse(wrap(server.model()), one_shot=True)

    assert await chat.run.result("t") == "Looking. One. Two."
    assert [role for role, _ in server.saw[-1]] == ["user", "assistant", "search", "found", "assistant", "search"]
    assert (await chat.count("ModelFailed"), (await chat.run.usage("t"))["requests"]) == (0, 3)


async def test_a_message_waits_for_the_rest_of_a_paused_reply(serve, converse):
    class Steer(Plugin):
        async def before_model(self, ctx, call):
            if len(ctx.messages) == 1:
                await ctx.client.say(ctx.task_id, "Hurry", "now")

    server = await serve(Anthropic, [Search("a"), Break.PAUSE], Found("One."), "Yes.")
    chat = await converse(server.model(), plugins=[Steer()])

    assert await chat.endings() == ["answered"]
    assert [role for role, _ in server.saw[-1]] == ["user", "search", "found", "assistant", "user"]


async def test_a_pause_that_is_never_continued_does_not_spoil_the_conversation(serve, converse):
    pause = [Thought("Hm."), Search("a"), Break.PAUSE]
    server = await serve(Anthropic, pause, [Found("One."), *pause], pause, ["Half", Break.HANG], "Yes.")
    chat = await converse(server.model(), max_steps=2)
    await chat.say("Again")
    await until_async(lambda: len(server.saw) == 4)
    await chat.shows_live("Half")
    await chat.stop()
    await chat.say("There?")

    assert await chat.endings(3) == ["step_limit", "interrupted", "answered"]


async def test_a_providers_own_tools_go_back_to_it_and_harm_no_other(serve, converse):
    searches = [Thought("Hm."), Search("a"), Found("One.")]
    servers = [await serve(provider, searches, "Yes.") for provider in (OpenAIResponses, Anthropic)]
    servers.append(await serve(OpenAIChat, "Yes."))
    models = {server.name: server.model() for server in servers}
    chat = await converse(servers[0].model(), None, plugins=[ModelSwitch(models)])

    for count, name in enumerate([*models, *models], 1):
        await chat.signal("set_model", name)
        await chat.say("Next")
        assert await chat.endings(count) == ["answered"] * count
    assert [server.saw[-1].count(("search", "a")) for server in servers] == [1, 1, 0]
