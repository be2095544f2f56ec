"""What surrounds a conversation: its tenant, its files, and its parent."""

import base64
import random
from dataclasses import dataclass

import pytest

from noeta_pg import App, Attachment
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Subagents
from noeta_pg.testing import ScriptedModel
from tests.frameworks.rig import Call, Tool
from tests.frameworks.stage import Till, calling, echo, results

PHOTO = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(200_000)


@dataclass
class Shop:
    name: str
    api_key: str = "sk-acme-4f9a"


def stored(db):
    """All that the kernel's tables have, as text."""
    tables = [row["tablename"] for row in db.execute("select tablename from pg_tables where schemaname = 'noeta'")]
    return "".join(row["it"] for table in tables for row in db.execute(f"select t::text as it from noeta.{table} t"))


def logged_bytes(db):
    return db.execute("select sum(octet_length(data::text)) as bytes from noeta.events").fetchone()["bytes"]


def files(seen):
    return [tuple(file) for part in seen for file in part.files]


@pytest.mark.feature("deps")
async def test_each_tenants_tools_get_its_own_deps_made_afresh_after_a_wait(stage):
    names = {"acme": "Acme", "globex": "Globex"}

    async def load(ctx):
        return Shop(f"{ctx.context['user']} of {names[ctx.tenant]}")

    async def whoami(deps):
        return deps.name

    await stage.serve(stage.build(calling(Call("whoami")), Tool(whoami, approval=True), deps=load))
    users = {"acme": "Ann", "globex": "Bob"}
    chats = [await stage.start("go", options={"tenant": it, "context": {"user": user}}) for it, user in users.items()]
    for chat in chats:
        await chat.rests()
    names["acme"] = "Acme Ltd"
    for chat in chats:
        await chat.answer("allow")
    for chat, name in zip(chats, ["Ann of Acme Ltd", "Bob of Globex"], strict=True):
        assert await chat.endings() == ["answered"]
        assert await chat.texts("tool") == [name]
    assert (await stage.client.spent(tenant="acme"))["tokens"] == 2200


@pytest.mark.feature("deps")
async def test_deps_that_cannot_be_made_fail_the_turn_and_not_the_conversation(stage):
    shops = {}
    await stage.serve(stage.build(echo, deps=lambda ctx: shops[ctx.tenant]))
    chat = await stage.start("one", options={"tenant": "acme"})
    assert await chat.endings() == ["failed"]
    assert stage.model.saw == []
    await chat.rests()
    shops["acme"] = Shop("Acme")
    assert (await chat.turn("two")).endswith("two")


@pytest.mark.feature("secrets")
async def test_a_secret_that_a_tool_returns_or_raises_is_stored_nowhere(stage, db):
    async def tell(deps):
        return f"the key of {deps.name} is {deps.api_key}"

    async def fail(deps):
        raise ValueError(f"no reply from /refunds?key={deps.api_key}")

    chat = await stage.chat(calling(Call("tell"), Call("fail")), Tool(tell), Tool(fail), deps=lambda ctx: Shop("Acme"))
    await chat.turn("go")
    await chat.turn("thanks")
    await chat.rests()

    assert "the key of Acme is [redacted]" in await chat.texts("tool")
    everything, secret = stored(db), Shop.api_key.encode()
    assert "/refunds?key=[redacted]" in everything
    # A framework's own serializer may hide it from the scrubbing, in any of base64's three alignments.
    spellings = [secret, secret.hex().encode(), *(base64.b64encode(secret[n : n + 9]) for n in range(3))]
    assert [it for it in spellings if it.decode() in everything] == []
    assert not any(Shop.api_key in result for seen in stage.model.saw for result in results(seen))


@pytest.mark.feature("files")
async def test_the_model_gets_a_messages_file_in_every_turn_and_the_log_never_has_it(stage, db):
    chat = await stage.chat(lambda seen: "A kettle.")
    await chat.turn("What is this?", attachments=[Attachment(PHOTO, "image/png", "kettle.png")])
    await chat.turn("Are you sure?")
    assert [files(seen) == [("image/png", PHOTO)] for seen in stage.model.saw] == [True, True]
    assert "What is this?" in stage.model.saw[-1][0].text
    assert logged_bytes(db) < len(PHOTO) / 2


@pytest.mark.feature("tool_files")
async def test_a_tools_file_reaches_the_model_and_the_transcript_and_not_the_log(stage, db):
    async def photograph():
        return Attachment(PHOTO, "image/png", "kettle.png")

    chat = await stage.chat(lambda seen: Call("photograph") if len(seen) == 1 else "A kettle.", Tool(photograph))
    await chat.turn("go")
    await chat.turn("Are you sure?")
    assert [files(seen) == [("image/png", PHOTO)] for seen in stage.model.saw] == [False, True, True]
    [result] = await chat.entries("tool")
    [file] = result.data["attachments"]
    assert await stage.client.attachment(chat.id, file["id"]) == PHOTO
    assert logged_bytes(db) < len(PHOTO) / 2


@pytest.mark.feature("subagent")
async def test_a_subagent_asks_through_its_tree_and_reports_to_its_parent(stage):
    till = Till()
    clerk = stage.build(calling(Call("pay", {"amount": 80})), till.tool(approval=True), description="Pays people.")
    model = ScriptedModel(ScriptedModel.call("Agent", prompt="go"), "The clerk has paid.")
    await stage.serve(Agent("boss", model=model, plugins=[Subagents([clerk])]))
    boss = await stage.start("Refund them.", "boss", options={"tenant": "acme"})

    [request] = await stage.client.requests(tree=boss.id)
    await stage.client.answer(request.task_id, request.request_id, "allow")
    assert await boss.endings() == ["answered"]
    assert (till.paid, model.results) == ([80], ["Done."])
    child = await stage.client.task(request.task_id)
    assert (child.parent_id, child.tenant, child.outcome) == (boss.id, "acme", "completed")
    assert (await stage.client.usage(boss.id))["requests"] == 4
    assert any("Pays people." in tool.description for tool in model.requests[0][1].function_tools)


@pytest.mark.feature("subagent")
async def test_a_workflow_gets_the_answers_of_agents_that_it_runs_side_by_side(stage):
    agent = stage.build(echo)

    @App().workflow
    async def both(ctx):
        children = [await ctx.spawn(agent, text) for text in ("one", "two")]
        return [await ctx.join(child) for child in children]

    await stage.serve(agent, both)
    assert await stage.client.result(await stage.client.start(both)) == ["You said: one", "You said: two"]
