"""Images and PDFs in messages and results, and messages that a provider refuses."""

import pytest
from pydantic_ai.exceptions import ModelContextWindowExceededError
from pydantic_ai.messages import BinaryContent, ToolReturn

from noeta_pg import Attachment
from noeta_pg.agent import ToolOutput, tool
from noeta_pg.agent.plugins import Compaction, ModelSwitch, Title
from noeta_pg.worker import Claim
from tests.agent.conftest import Conversation
from tests.support import providers
from tests.support.providers import Status
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIChat, OpenAIResponses
from tests.support.scripted import Scripted, call

each_provider = pytest.mark.parametrize("provider", [OpenAIChat, OpenAIResponses, Anthropic])

PNG = Attachment(b"\x89PNG" + bytes(299_996), "image/png", "chart.png")
PDF = Attachment(b"%PDF-1.7", "application/pdf")
BROKEN = Attachment(b"no image", "image/png")
AS_PNG, AS_PDF = "<image/png, 300000 bytes>", "<application/pdf, 8 bytes>"


def returning(value, **options):
    return tool(lambda: value, name="draw", **options)


def last_seen(server):
    return " ".join(text for _, text in server.saw[-1])


@each_provider
async def test_a_messages_files_reach_the_provider_as_files_in_every_request(provider, serve, converse):
    server = await serve(provider, "OK.")
    chat = await converse(server.model(), None)
    await chat.say("Look", attachments=[PNG, Attachment(b"a,b", "text/plain; charset=utf-8")])
    await chat.say("", attachments=[PDF, Attachment(b"\xff\xd8", "image/jpg")])

    assert await chat.endings(2) == ["answered"] * 2
    assert all(text in last_seen(server) for text in ("Look", "chart.png", AS_PNG, "a,b", AS_PDF, "<image/jpeg"))
    assert len(str(await chat.run.events("t"))) < 20_000


@each_provider
@pytest.mark.parametrize("error", [False, True])
async def test_a_tools_files_reach_the_provider_as_files(provider, error, serve, converse):
    server = await serve(provider, providers.call("draw"), "OK.")
    result = ToolOutput({"rows": 3, "files": [PNG, BinaryContent(PDF.data, media_type=PDF.media_type)]}, error=error)
    chat = await converse(server.model(), tools=[returning(result)])

    assert await chat.endings() == ["answered"]
    assert all(text in last_seen(server) for text in ("rows", "chart.png", AS_PNG, AS_PDF))
    [entry] = await chat.entries("tool")
    assert entry.text == '{"rows":3,"files":["[file chart.png, image/png]","[file, application/pdf]"]}'
    assert [await chat.run.attachment("t", file["id"]) for file in entry.data["attachments"]] == [PNG.data, PDF.data]


async def test_pydantic_ais_tool_return_has_its_files_sent_too(converse):
    value = ToolReturn("Drawn.", content=[BinaryContent(PDF.data, media_type=PDF.media_type)])
    chat = await converse(model := Scripted(call("draw"), "OK."), tools=[returning(value)])
    await chat.turns()
    [[text, file]] = model.results
    assert ("Drawn." in text, file.data) == (True, PDF.data)


@pytest.mark.parametrize(("size", "cause"), [(64 * 2**20 + 1, "64 MiB"), (0, "empty")])
async def test_a_tools_file_that_cannot_be_stored_fails_only_its_call(converse, size, cause):
    draw = returning(BinaryContent(bytes(size), media_type="image/png"))
    chat = await converse(model := Scripted(call("draw"), "OK."), tools=[draw])
    assert (await chat.endings(), await chat.outcomes()) == (["answered"], ["failed"])
    assert cause in model.results[0]


async def test_bytes_are_read_once_for_a_turns_calls_and_never_for_a_claim_that_makes_none(converse, monkeypatch):
    reads, read = [], Claim._read

    async def counted(claim, query, arguments):
        reads.extend(["noeta.attachment("] if "noeta.attachment(" in query else [])
        return await read(claim, query, arguments)

    monkeypatch.setattr(Claim, "_read", counted)
    chat = await converse(Scripted(call("draw"), call("draw"), "OK."), None, tools=[returning(PNG)])
    await chat.say("Look", attachments=[PNG])
    await chat.turns()
    await chat.rests()
    await chat.signal("nudge")
    await chat.rests()
    assert len(reads) == 1


async def test_a_summary_and_a_title_get_a_files_name_and_the_model_no_longer_its_bytes(converse):
    model, summariser, namer = Scripted("OK."), Scripted("In short."), Scripted("A chart")
    chat = await converse(model, None, plugins=[Compaction(100, model=summariser), Title(namer)])
    await chat.say("", attachments=[PNG])
    await chat.run.logged("t", "title/set")
    await chat.say("x" * 800)
    await chat.turns(2)

    assert "chart.png" in namer.saw[0][0][1]
    assert "chart.png" in summariser.saw[0][0][1]
    assert ["BinaryContent" in str(saw) or "BinaryImage" in str(saw) for saw in model.saw] == [True, False]


async def test_a_fork_still_has_its_files_when_the_original_is_purged(serve, converse):
    server = await serve(Anthropic, providers.call("draw"), "OK.")
    chat = await converse(server.model(), None, tools=[returning(PDF)])
    await chat.say("Look", attachments=[PNG])
    await chat.turns()
    await chat.run.fork("t", (await chat.entries("assistant"))[-1].seq, "f")
    await chat.run.cancel("t")
    await chat.run.logged("t", "TaskEnded")
    await chat.run.purge("t")

    await chat.run.retry("f")
    assert await Conversation(chat.run, "f").endings() == ["answered"]
    assert server.bodies[-1] == server.bodies[-2]


# Refusals


@each_provider
@pytest.mark.parametrize("file", [BROKEN, Attachment(b"PK", "application/zip")], ids=["by it", "by its client"])
async def test_a_message_that_is_refused_fails_only_its_own_turn(provider, file, serve, converse):
    server = await serve(provider, "OK.")
    chat = await converse(server.model(), None)
    await chat.say("Good", attachments=[PNG])
    await chat.say("Bad", attachments=[file])
    await chat.say("Next")
    await chat.say("Last")

    assert await chat.endings(4) == ["answered", "model_error", "answered", "answered"]
    assert [text in last_seen(server) for text in (AS_PNG, "Bad", "Left out", "Next")] == [True, False, True, True]
    assert (await chat.count("ModelFailed"), len(await chat.texts("notice"))) == (2, 1)


@each_provider
async def test_a_result_that_is_refused_fails_only_its_own_turn(provider, serve, converse):
    server = await serve(provider, providers.call("draw"), "OK.")
    chat = await converse(server.model(), tools=[returning(BROKEN)])
    await chat.say("Next")

    assert await chat.endings(2) == ["model_error", "answered"]
    assert server.saw[-1][0] == ("user", "hello")


async def test_files_that_only_the_last_model_could_read_fail_one_turn_after_a_switch(converse):
    blind = Scripted(lambda saw: "OK." if all(isinstance(said, str) for _, said in saw) else ValueError("no images"))
    chat = await converse(Scripted("A chart."), None, plugins=[ModelSwitch({"blind": blind})])
    await chat.say("Look", attachments=[PNG])
    await chat.turns()
    await chat.signal("set_model", "blind")
    for message in "abc":
        await chat.say(message)

    assert await chat.endings(4) == ["answered", "model_error", "answered", "answered"]
    assert blind.saw[-1][0][1].startswith("Look\n[Its files are left out")


async def test_nothing_is_left_out_if_that_does_not_help(serve, converse):
    server = await serve(Anthropic, Status(400), Status(400), Status(400), Status(401), "OK.")
    chat = await converse(server.model(), "a")
    for message in "bcd":
        await chat.say(message)

    assert await chat.endings(4) == ["model_error"] * 3 + ["answered"]
    assert (last_seen(server), await chat.texts("notice")) == ("a b c d", [])


async def test_a_message_too_long_for_the_model_fails_only_its_own_turn(converse):
    model = Scripted(lambda saw: ModelContextWindowExceededError("m", "too long") if len(str(saw)) > 500 else "OK.")
    chat = await converse(model, "x" * 800)
    await chat.say("Next")
    assert await chat.endings(2) == ["context_overflow", "answered"]


async def test_a_tool_that_returns_a_files_bare_bytes_is_told_what_to_return(converse):
    def draw():
        return b"\x89PNG" * 1000

    chat = await converse(model := Scripted(Scripted.call("draw"), "Oh."), tools=[draw])
    await chat.turns()
    assert model.results == ["(4000 bytes that cannot be shown: the tool should return an Attachment)"]
