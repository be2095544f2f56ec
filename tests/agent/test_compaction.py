"""Each turn of `talk` is about 110 tokens, so with a limit of 500 the fourth is past `ahead`, and the fifth over."""

import asyncio
import random
from copy import deepcopy
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from pydantic_ai.exceptions import ModelContextWindowExceededError
from pydantic_ai.models.fallback import FallbackModel

from noeta_pg import Event
from noeta_pg.agent import Agent, Plugin, tool
from noeta_pg.agent._messages import to_request
from noeta_pg.agent.plugins import AskUser, Compaction, ModelSwitch, PermissionMode, Schedule, Shell, Subagents, Title
from noeta_pg.cli import main
from noeta_pg.cli._terminal import err
from noeta_pg.cli._transcript import Transcript
from tests.support import until_async
from tests.support.scripted import Scripted, call, flattened

SUMMARY = ("user", "[A summary of the conversation so far]\nIn short.")


def said(n):
    return f"Message {n} " + "x" * 380


def length(saw):
    return sum(len(text) for _, text in saw)


def with_window(characters, reply):
    too_long = ModelContextWindowExceededError("scripted", "the prompt is too long")
    return Scripted(lambda saw: too_long if length(saw) > characters else reply)


async def talk(chat, *numbers):
    for n in numbers:
        await chat.say(said(n))
        await chat.rests()


async def compacting(converse, summariser=None, model=None, limit=500, **options):
    model, summariser = model or Scripted("OK."), summariser or Scripted("In short.")
    chat = await converse(model, None, plugins=[Compaction(limit, model=summariser, **options)])
    return chat, model, summariser


async def test_a_summary_is_written_ahead_of_need_and_used_at_the_limit_and_the_full_log_stays(converse, dsn, capsys):
    chat, model, summariser = await compacting(converse)
    await talk(chat, 1, 2, 3)
    assert summariser.saw == []
    await talk(chat, 4)
    await chat.run.waiting("t")
    assert (len(summariser.saw), await chat.count("Compacted")) == (1, 0)

    await talk(chat, 5)
    kept = [("assistant", "OK."), ("user", said(4)), ("assistant", "OK."), ("user", said(5))]
    assert (model.saw[-1], len(summariser.saw)) == ([SUMMARY, *kept], 1)
    assert all(said(n) in summariser.saw[0][0][1] for n in (1, 2, 3))
    assert await chat.texts("user", "summary") == [*map(said, range(1, 6)), "In short."]
    assert (await chat.run.usage("t"))["requests"] == 6

    tail = CliRunner().invoke(main, ["tail", "t", "--no-follow"], env={"NOETA_DSN": dsn, "COLUMNS": "200"})
    assert ": In short." in tail.output
    screen = Transcript(err, streams=False)
    for entry in await chat.run.transcript("t"):
        screen.show(entry)
    shown = capsys.readouterr().err
    assert ("Message 1" in shown, "summarised" in shown, "In short." in shown) == (True, True, False)


@pytest.mark.parametrize("ready", [True, False])
async def test_an_idle_task_is_compacted_with_no_turn_whether_or_not_the_summary_is_ready(converse, ready):
    model = Scripted("OK.", "OK.", "OK.", "y" * 400)
    chat, _, _ = await compacting(converse, model=model, idle_after=0.05, ahead=0.75 if ready else 1)
    await talk(chat, 1, 2, 3, 4)
    await chat.run.logged("t", "Compacted")
    types = await chat.run.types("t")
    assert (types.index("compaction/job") < len(types) - types[::-1].index("TurnEnded")) == ready
    assert (len(model.saw), await chat.count("UsageRecorded")) == (4, 1)
    await talk(chat, 5)
    assert model.saw[-1][0] == SUMMARY


async def test_at_the_limit_it_compacts_on_the_spot_and_the_late_summary_counts_only_for_its_cost(converse):
    go = asyncio.Event()
    summariser = Scripted(lambda _: [go, "Late."] if len(summariser.saw) == 1 else "In short.")
    chat, model, _ = await compacting(converse, summariser)
    await talk(chat, 1, 2, 3, 4, 5)
    assert model.saw[-1][0] == SUMMARY
    go.set()
    await chat.run.waiting("t")
    assert await chat.texts("summary") == ["In short."]
    assert (await chat.run.usage("t"))["requests"] == 5 + len(summariser.saw)


async def test_a_summary_of_messages_that_have_since_changed_is_not_used(converse):
    class Forget(Plugin):
        async def on_event(self, ctx, event):
            if event.data.get("name") == "forget":
                ctx.compact(1, said(0))

    summariser = Scripted(lambda _: "Stale." if len(summariser.saw) == 1 else "In short.")
    chat = await converse(Scripted("OK."), None, plugins=[Compaction(500, model=summariser), Forget()])
    await talk(chat, 1, 2, 3, 4)
    await chat.run.waiting("t")
    await chat.signal("forget")
    await chat.rests()
    await talk(chat, 5)
    assert await chat.texts("summary") == [said(0), "In short."]


@pytest.mark.parametrize("wrap", [lambda model: model, FallbackModel], ids=["plain", "fallback"])
async def test_the_providers_own_overflow_is_compacted_even_by_a_summariser_with_a_smaller_window(converse, wrap):
    model, summariser = with_window(1000, "OK."), with_window(400, "In short.")
    chat, _, _ = await compacting(converse, wrap(summariser), wrap(model), limit=100_000)
    await talk(chat, 1, 2, 3)
    assert await chat.endings(3) == ["answered"] * 3
    assert (model.saw[-1][0], model.saw[-1][-1]) == (SUMMARY, ("user", said(3)))


async def test_an_overflow_that_nothing_cures_fails_the_turn(converse):
    class Stubborn(Plugin):
        async def before_model(self, ctx, call):
            ctx.compact(1, "no shorter")

    cases = {"none": [], "ours": [Compaction(model=Scripted("In short."))], "stubborn": [Stubborn()]}
    chats = [await converse(with_window(0, ""), task_id=id, plugins=them, max_steps=3) for id, them in cases.items()]
    assert [await chat.endings() for chat in chats] == [["context_overflow"], ["context_overflow"], ["step_limit"]]


async def test_a_huge_message_or_result_is_read_whole_in_pieces(converse):
    huge = "".join(f"{n}水" for n in range(2000))
    model = Scripted(lambda saw: call("read") if saw[-1] == ("user", "read") else "OK.")
    summariser = Scripted("In short.")
    plugins = [Compaction(500, model=summariser)]
    chat = await converse(model, huge, tools=[tool(lambda: huge, name="read")], plugins=plugins)
    await chat.say("read")
    assert await chat.endings(2) == ["answered"] * 2
    assert model.saw[0] == model.saw[-1] == [SUMMARY]
    pieces = [saw[0][1].removeprefix("Summary of what came before: In short.\n\n") for saw in summariser.saw]
    assert "".join(pieces).count(huge) == 2
    assert max(len(piece.encode()) for piece in pieces) <= 1500


@pytest.mark.parametrize("obeys", [True, False])
async def test_a_summary_that_would_fill_the_context_is_written_again_and_never_cut(converse, obeys):
    def summarise(_):
        return "In short." if obeys and "at most" in summariser.requests[-1][1].instructions else "z" * 9000

    chat, model, _ = await compacting(converse, summariser := Scripted(summarise))
    await talk(chat, 1, 2, 3, 4, 5)
    assert model.saw[-1][0] == (SUMMARY if obeys else ("user", said(1)))
    assert ["longer than half" in notice for notice in await chat.texts("notice")] == [True] * (not obeys)


async def test_a_summariser_that_fails_loses_nothing_and_is_tried_once_a_turn(converse):
    broken = [ValueError("no such model")]
    summariser = Scripted(lambda _: broken or "In short.")
    model = Scripted(lambda saw: call("look") if saw[-1][0] == "user" else "OK.")
    plugins = [Compaction(100, model=summariser)]
    chat = await converse(model, said(1) * 2, tools=[tool(lambda: "", name="look")], plugins=plugins)
    assert await chat.endings() == ["answered"]
    assert (model.saw[-1][0], len(summariser.saw)) == (("user", said(1) * 2), 1)
    [notice] = await chat.texts("notice")
    assert "no such model" in notice

    broken.clear()
    await talk(chat, 2)
    assert model.saw[-1][0] == SUMMARY


def context(plugin, messages, counted=None):
    return SimpleNamespace(messages=messages, state=plugin.initial() | {"counted": counted})


def test_the_providers_count_decides_how_much_stays():
    plugin = Compaction(1000)
    messages = [{"role": "user", "seq": seq, "text": "x" * 78} for seq in range(1, 9)]  # 25 tokens each, by estimate.
    basis, _ = plugin.prepare(context(plugin, messages, {"seq": 8, "tokens": 1000}))
    assert basis["messages"] == 6


@pytest.mark.parametrize("seed", range(3))
def test_a_call_is_never_separated_from_its_result(seed):
    rng, cuts = random.Random(seed), 0
    plugin = Compaction(200, keep=rng.choice([0, 0.25, 0.7]))
    agent = Agent("a", model="test", plugins=[plugin])
    state, due = agent.initial(), None

    def text():
        return "x" * rng.choice([1, 20, 100, 300, 2000])

    def log(type, **data):
        """After any event a summary may be begun, and one begun earlier may be used."""
        nonlocal due, cuts
        agent.fold(state, Event(type, data, state.seq + 1))
        if due and rng.random() < 0.5:
            agent.fold(state, Event("Compacted", {"through": due, "summary": "s"}, state.seq + 1))
            due, cuts = None, cuts + 1
        elif not due and rng.random() < 0.3 and (prepared := plugin.prepare(context(plugin, state.messages))):
            due = state.messages[prepared[0]["messages"] - 1]["seq"]

    for step in range(300):
        if step == 0 or state.messages[-1]["role"] == "assistant" or rng.random() < 0.2:
            log("MessageAdded", text=text())
        flattened(to_request(state.messages, "", "t"))  # It asserts what a provider would.
        ids = [f"call-{step}-{n}" for n in range(rng.randrange(4))]
        calls = [{"type": "call", "call_id": id, "name": "f", "arguments": "{}"} for id in ids]
        log("ModelReplied", parts=[{"type": "text", "text": text()}, *calls], usage={})
        for id in rng.sample(ids, len(ids)):
            log("ToolFinished", call_id=id, name="f", content=text(), outcome="ok")
    assert cuts > 50


async def test_a_snapshot_holds_what_the_whole_log_does_and_gives_the_same_request(converse, db, monkeypatch):
    loaded, load = [], Agent.load
    monkeypatch.setattr(Agent, "snapshot_every", 1)
    monkeypatch.setattr(Agent, "load", lambda self, data: loaded.append(deepcopy(data)) or load(self, data))
    calls = {
        "cron": call("CronCreate", cron="0 0 1 1 *", prompt="New year."),
        "delegate": call("Agent", prompt="Go.", run_in_background=True),
        "shell": call("Bash", command="true", run_in_background=True),
        "ask": call("AskUserQuestion", questions=[{"question": "Size?", "options": [{"label": "S"}, {"label": "L"}]}]),
    }
    model = Scripted(lambda saw: calls.get(saw[-1][1], "OK."))
    plugins = [
        *(AskUser(), Schedule(), Shell(), PermissionMode(), ModelSwitch({"same": model}), Title(Scripted("Name"))),
        *(Subagents([Agent("child", model=Scripted("Done."))]), Compaction(1500, model=Scripted("In short."))),
    ]
    agent = Agent("twin", model=model, plugins=plugins)
    chat = await converse(model, "x" * 8000, plugins=plugins)
    await chat.signal("set_permission_mode", "allow")
    await chat.signal("set_model", "same")
    for message, done in {"cron": "schedule/created", "delegate": "subagents/reported", "shell": "shell/told"}.items():
        await chat.say(message)
        await chat.run.logged("t", done)
        await chat.run.waiting("t")
    await chat.say("ask")
    await chat.request()
    await chat.run.waiting("t")
    before = len(loaded)
    await chat.answer(data="S")

    async def answered():
        return len(await chat.outcomes()) == 4

    await until_async(answered)
    await chat.run.waiting("t")
    assert (await chat.outcomes(), len(loaded) > before) == (["ok"] * 4, True)
    assert await chat.count("Compacted")

    state, requests, snapshots = agent.initial(), [], {data["seq"]: data for data in loaded}
    for event in await chat.run.events("t"):
        state = agent.fold(state, Event(event.type, event.data, event.seq))
        if event.seq in snapshots:
            assert load(agent, snapshots.pop(event.seq)) == state
        if event.type == "ModelCalled":
            requests.append(flattened(to_request(state.messages, "", "t")))
    assert (snapshots, requests) == ({}, model.saw)


def test_a_snapshot_is_ignored_once_an_option_that_the_fold_reads_has_changed():
    def version(*plugins):
        return Agent("a", model="test", plugins=[Compaction(), *plugins]).snapshot_version

    assert version(PermissionMode()) == version(PermissionMode()) != version(PermissionMode(modes=["ask"]))
    assert version(ModelSwitch({"a": "test"})) != version(ModelSwitch({"b": "test"}))
