"""Editing, regenerating and branching a conversation: `rewind`, `retry`, `fork`, and an imported history."""

import asyncio
import json
import random
from contextlib import AsyncExitStack, suppress

import pytest

from noeta_pg import App, AsyncClient, InvalidArgument
from noeta_pg.agent import Agent, Plugin, tool
from noeta_pg.agent.plugins import AskUser, Compaction, ModelSwitch, Schedule, Shell, Subagents, Title
from tests.agent.conftest import Conversation
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIChat, OpenAIResponses
from tests.support.running import running
from tests.support.scripted import Scripted, call

HISTORY = [
    {"role": "user", "text": "Where is 7?"},
    {"role": "assistant", "text": "", "calls": [{"call_id": "x", "name": "pay", "arguments": {"order": 7}}]},
    {"role": "tool", "call_id": "x", "text": "lost"},
    {"role": "assistant", "text": "It is lost."},
]


def parrot(**lines):
    """Answers a message with the line of that name, or else repeats it."""

    def reply(saw):
        role, text = saw[-1]
        return lines.get(text, f"re {text}") if role == "user" else "Done."

    return Scripted(reply)


def paying(**options):
    keys = []
    return tool(lambda ctx: keys.append(ctx.idempotency_key) or "paid", name="pay", **options), keys


async def seq_of(chat, text):
    return [entry.seq for entry in await chat.entries("user", "assistant") if entry.text == text][-1]


async def rewind(chat, text):
    await chat.run.rewind(chat.task_id, await seq_of(chat, text))


async def fork(chat, text, task_id="f"):
    return Conversation(chat.run, await chat.run.fork(chat.task_id, await seq_of(chat, text), task_id))


async def settled(chat):
    async def check():
        live = (await chat.run.transcript(chat.task_id, pending=True))[-1].data
        return not live["busy"] or live["requests"]

    await until_async(check)
    return await chat.rests()


async def talk(chat, *messages):
    for message in messages:
        await chat.say(message)
        await settled(chat)


async def agrees(chat, model):
    """The next request is the transcript, which is returned without the message that asked for it."""
    await talk(chat, "probe")
    read = []
    for entry in await chat.entries("user", "assistant", "tool"):
        read += [("result" if entry.role == "tool" else entry.role, entry.text)] if entry.text else []
        read += [("call", made["name"]) for made in entry.data.get("calls", ())]
    saw = [(role, text.rpartition("]\n")[2]) for role, text in model.saw[-1]]
    assert saw == read[:-1]
    return [text for _, text in saw[:-1]]


async def test_a_rewind_and_a_message_are_an_edit(converse):
    chat = await converse(model := parrot(), None)
    await talk(chat, "a", "b", "c")
    await rewind(chat, "b")
    await settled(chat)
    assert len(model.saw) == 3

    await talk(chat, "B")
    assert await agrees(chat, model) == ["a", "re a", "B", "re B"]


async def test_a_rewind_and_a_retry_make_the_same_request_again(converse):
    chat = await converse(model := Scripted(lambda _: f"take {len(model.saw)}"))
    for take in (1, 2):
        await settled(chat)
        with pytest.raises(InvalidArgument, match="rewind"):
            await chat.run.retry("t")
        await rewind(chat, f"take {take}")
        await chat.run.retry("t")

    assert await agrees(chat, model) == ["hello", "take 3"]
    assert model.saw[:3] == [[("user", "hello")]] * 3


async def test_a_call_that_is_made_again_has_a_new_key_and_needs_a_new_approval(converse):
    pay, keys = paying(approval=True)
    chat = await converse(model := parrot(hello=call("pay")), tools=[pay])
    asked = [await chat.request()]
    for _ in range(2):
        await rewind(chat, "")
        assert await AsyncClient.requests(chat.run) == []
        await chat.run.retry("t")
        asked.append(await chat.answer("allow"))
        await settled(chat)

    assert (len({request.request_id for request in asked}), len(keys), len(set(keys))) == (3, 2, 2)
    assert await agrees(chat, model) == ["hello", "pay", "paid", "Done."]


@pytest.mark.parametrize("during", ["reply", "tool"])
async def test_a_rewind_ends_a_running_turn_and_forgets_what_is_queued(converse, during):
    began, ended = asyncio.Event(), asyncio.Event()

    async def hang():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async def reply(saw):
        if saw[-1][1] != "b":
            return "OK."
        return await hang() if during == "reply" else call("hang")

    chat = await converse(model := Scripted(reply), "a", tools=[hang])
    await chat.say("b")
    await until_async(began.is_set)
    await chat.say("queued")
    await rewind(chat, "b")

    await until_async(ended.is_set)
    assert await agrees(chat, model) == ["a", "OK."]


async def test_a_rewind_frees_a_task_that_a_crash_has_stopped(converse, db):
    clock, began = ShiftedClock(db), asyncio.Event()

    async def pay():
        began.set()
        await asyncio.Event().wait()

    chat = await converse(model := parrot(hello=call("pay")), tools=[pay])
    await until_async(began.is_set)
    clock.jump(hours=1)
    await chat.run.stopped("t")
    await rewind(chat, "hello")
    assert await agrees(chat, model) == []


async def test_a_retry_goes_on_with_a_failed_turn_and_repeats_no_call(converse):
    pay, keys = paying()
    model = Scripted(call("pay"), lambda _: ValueError("down") if len(model.saw) == 2 else "Done.")
    chat = await converse(model, tools=[pay])
    await settled(chat)
    await chat.run.retry("t")

    assert await chat.endings(2) == ["model_error", "answered"]
    assert (model.saw[2], len(keys)) == (model.saw[1], 1)


@pytest.mark.parametrize("one_shot", [False, True])
@pytest.mark.parametrize("turn_only", [False, True])
async def test_a_retry_goes_on_after_a_stop_or_a_cancel(converse, turn_only, one_shot):
    chat = await converse(model := Scripted(["Hal", asyncio.Event()], "Whole."), one_shot=one_shot)
    await chat.shows_live("Hal")
    await chat.run.cancel("t", turn_only=turn_only)
    await (settled(chat) if turn_only and not one_shot else chat.run.logged("t", "TaskEnded"))
    await chat.run.retry("t")

    assert await chat.endings(2) == ["interrupted", "answered"]
    assert "try again" in model.saw[-1][-1][1]
    if one_shot:
        assert await chat.run.result("t") == "Whole."
    else:
        await agrees(chat, model)


async def test_a_conversation_that_was_cancelled_and_retried_keeps_its_turns_apart_and_can_be_rewound(converse):
    chat = await converse(Scripted(lambda saw: f"re: {saw[-1][1]}"))
    await chat.turns()
    await chat.run.cancel("t")
    await chat.run.logged("t", "TaskEnded")
    await chat.run.retry("t")
    for turn, said in [(0, "hello"), (await chat.run.say("t", "b"), "b")]:
        events = [event async for event in chat.run.watch_turn("t", turn)]
        assert "".join(event.text for event in events if event.type == "text") == f"re: {said}"
        assert events[-1].data["outcome"] == "answered"

    await rewind(chat, "b")
    await talk(chat, "c")
    assert await chat.texts("assistant") == ["re: hello", "re: c"]


async def test_a_one_shot_task_that_failed_is_retried_to_a_result(converse):
    model = Scripted(lambda _: ValueError("down") if len(model.saw) == 1 else "42")
    chat = await converse(model, one_shot=True)
    await chat.run.logged("t", "TaskEnded")
    await chat.run.retry("t")
    assert await chat.run.result("t") == "42"


async def test_a_retry_after_a_crash_that_ended_the_task_does_not_repeat_the_call(converse, db):
    clock, attempts = ShiftedClock(db), []

    async def pay():
        attempts.append(1)
        await asyncio.Event().wait()

    chat = await converse(model := parrot(hello=[call("pay"), call("pay")]), tools=[pay], options={"unattended": True})
    await until_async(lambda: attempts)
    clock.jump(hours=1)
    await chat.run.logged("t", "TaskEnded")
    await chat.run.retry("t")

    assert (await agrees(chat, model))[-1] == "Done."
    assert (attempts, await chat.outcomes()) == ([1], ["unknown"] * 2)


async def test_a_fork_rests_at_its_entry_and_has_keys_of_its_own(converse):
    pay, keys = paying()
    chat = await converse(model := parrot(b=call("pay")), None, tools=[pay])
    await talk(chat, "a", "b")
    edited, again = await fork(chat, "b"), await fork(chat, "", "g")
    await settled(again)
    assert len(keys) == 1

    await chat.run.retry("g")
    await settled(again)
    assert await agrees(edited, model) == ["a", "re a"]
    assert await agrees(again, model) == await agrees(chat, model) == ["a", "re a", "b", "pay", "paid", "Done."]
    assert len(set(keys)) == 2


async def test_a_fork_from_before_a_rewind_has_what_that_forgot(converse):
    chat = await converse(model := parrot(), None)
    await talk(chat, "a", "b", "c")
    forgotten = await seq_of(chat, "c")
    await rewind(chat, "b")
    await talk(chat, "B", "C")

    revived = Conversation(chat.run, await chat.run.fork("t", forgotten))
    assert await agrees(revived, model) == ["a", "re a", "b", "re b"]
    assert await agrees(await fork(chat, "C"), model) == ["a", "re a", "B", "re B"]


async def test_a_fork_shows_the_model_the_tasks_own_notices_as_they_were(converse):
    chat = await converse(model := parrot(hello=call("note")), tools=[tool(lambda ctx: ctx.say("Psst"), name="note")])
    await talk(chat, "b")
    await talk(await fork(chat, "b"), "b")
    assert ("user", "[System notice]\nPsst") in model.saw[-1]
    assert model.saw[-1] == model.saw[-2]


async def test_a_fork_in_the_middle_of_a_call_does_not_wait_for_the_originals_subagent(converse):
    model = parrot(hello=call("Agent", prompt="work"), work=asyncio.Event())
    chat = await converse(model, plugins=[Subagents()])
    await chat.run.logged("t", "core/parked")
    forked = Conversation(chat.run, await chat.run.fork("t", (await chat.rests()).seq + 1))

    assert (await forked.endings(), await forked.outcomes()) == (["answered"], ["unknown"])


@pytest.mark.parametrize("seed", range(3))
async def test_the_transcript_is_the_request_after_any_mix_of_them(converse, seed):
    chance, (pay, keys) = random.Random(seed), paying()
    model = parrot(pay=[call("pay"), call("pay")])
    chat = await converse(model, None, tools=[pay])
    for step in range(25):
        verb, entries = chance.choice("sssrrft"), await chat.entries("user", "assistant")
        if verb == "s" or not entries:
            await chat.say(chance.choice(["pay", f"m{step}"]), chance.choice(["now", "next_turn"]))
        elif verb == "r":
            await chat.run.rewind(chat.task_id, chance.choice(entries).seq)
        elif verb == "f":
            chat = Conversation(chat.run, await chat.run.fork(chat.task_id, chance.choice(entries).seq))
        else:
            await chat.stop()
        if chance.random() < 0.6:
            await settled(chat)
            with suppress(InvalidArgument):
                await chat.run.retry(chat.task_id)
        if step % 8 == 0:
            await settled(chat)
            await agrees(chat, model)

    ids = [event.data["call_id"] for event in await chat.run.events(chat.task_id) if event.type == "ToolStarted"]
    assert (len(set(ids)), len(set(keys))) == (len(ids), len(keys))


# Plugins


async def test_a_rewind_keeps_a_summary_from_before_it_and_undoes_one_from_after_it(converse, db):
    chat = await converse(model := Scripted("OK."), None, plugins=[Compaction(100, model=Scripted("In short."))])
    await talk(chat, "a", "x" * 800, *"bcdefghijklmnop")
    await until_async(lambda: db.execute("select from noeta._snapshot").rowcount)
    await rewind(chat, "c")
    await talk(chat, "C")
    assert [text.split("\n")[-1] for _, text in model.saw[-1]] == ["In short.", "OK.", "b", "OK.", "C"]

    await rewind(chat, "x" * 800)
    assert (await agrees(chat, model), await chat.texts("summary")) == (["a", "OK."], [])


async def test_plugins_states_and_remembered_answers_go_back_and_their_hooks_are_told(converse):
    seen = []

    class Listener(Plugin):
        async def on_event(self, ctx, event):
            seen.append(event.type)

    (pay, _), other = paying(approval=True), parrot(b=call("pay"))
    plugins = [ModelSwitch({"other": other}), AskUser(), Listener()]
    model = parrot(b=call("pay"), c=call("AskUserQuestion", questions=[{"question": "Which?"}]))
    chat = await converse(model, "a", tools=[pay], plugins=plugins)
    await chat.say("b")
    await chat.answer("allow", always=True)
    await talk(chat, "c")
    await chat.signal("set_model", "other")
    await chat.rests()
    await rewind(chat, "b")

    await chat.say("b")
    assert ((await chat.request()).detail["tool"], other.saw, seen.count("TaskRewound")) == ("pay", [], 1)


async def test_an_edit_of_the_first_message_changes_the_title(converse):
    chat = await converse(Scripted("OK."), "kettle", plugins=[Title(parrot())])
    await chat.run.logged("t", "title/set")
    await rewind(chat, "kettle")
    await chat.say("toaster")
    await chat.run.task_once("t", lambda task: task.labels["title"] == "re toaster")


async def test_timers_go_back_and_a_job_that_has_fired_since_neither_repeats_nor_dies(converse, db):
    clock = ShiftedClock(db)
    jobs = [call("CronCreate", cron="0 * * * *", prompt="tick", recurring=again) for again in (True, False)]
    later = [call("CronDelete", id="cron-1"), call("ScheduleWakeup", delay_seconds=60, prompt="forgotten")]
    model = parrot(hello=jobs, later=later, list=call("CronList"))
    chat = await converse(model, plugins=[Schedule()])
    await talk(chat, "b")
    clock.jump_to((await chat.rests()).ready_at)
    await chat.turns(4)
    await talk(chat, "later")
    await rewind(chat, "b")

    await talk(chat, "list")
    assert [(job["id"], bool(job["next_run"])) for job in json.loads(model.results[-1])] == [("cron-1", True)]
    clock.jump_to((await chat.rests()).ready_at)
    await chat.turns(7)
    assert await chat.texts("user") == ["hello", "list", "tick"]


async def test_a_rewind_cancels_the_subagents_that_it_forgets_and_no_other(converse):
    go = asyncio.Event()
    early, late = call("Agent", prompt="early", run_in_background=True), call("Agent", prompt="late")
    model = parrot(hello=early, b=late, early=[go, "Found."], late=asyncio.Event())
    chat = await converse(model, plugins=[Subagents()])
    await chat.say("b")
    _, forgotten = await chat.run.logged("t", "ChildSpawned", 2)
    await rewind(chat, "b")
    await chat.run.task_once(forgotten["child_id"], lambda task: task.outcome == "cancelled")

    go.set()
    await chat.turns(2)
    _, report = await chat.texts("user")
    assert report.endswith("Found.")


@pytest.mark.parametrize("back", [rewind, fork])
async def test_a_background_job_counts_as_lost_and_starts_no_turn(converse, back):
    model = parrot(hello=call("Bash", command="sleep 60", run_in_background=True), c=call("BashOutput", job_id="job-1"))
    chat = await converse(model, plugins=[Shell(approval=False)])
    await talk(chat, "b")
    chat = await back(chat, "b") or chat
    await settled(chat)

    await talk(chat, "c")
    assert await chat.texts("user") == ["hello", "c"]
    assert "no longer runs" in model.results[-1]


# Imported history


@pytest.fixture
async def imported(dsn):
    async with AsyncExitStack() as stack:

        async def start(model, input=None, **settings):
            app = App()
            agent = app.add(Agent("a", model=model, **settings))
            run = await stack.enter_async_context(running(app, dsn))
            return Conversation(run, await run.start(agent, input, "t", history=HISTORY))

        yield start


@pytest.mark.parametrize("provider", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_a_provider_gets_an_imported_history_and_then_the_input(provider, serve, imported):
    server = await serve(provider, "Sorry.")
    chat = await imported(server.model(), "Why?", one_shot=True)

    assert await chat.run.result("t") == "Sorry."
    assert [role for role, _ in server.saw[0]] == ["user", "call", "result", "assistant", "user"]
    assert (await chat.run.usage("t"))["requests"] == 1


async def test_an_imported_history_runs_nothing_and_can_be_rewound(imported):
    pay, keys = paying()
    chat = await imported(model := parrot(b=call("pay")), tools=[pay], plugins=[Compaction()])
    await settled(chat)
    assert (model.saw, keys) == ([], [])

    await talk(chat, "b")
    await rewind(chat, "It is lost.")
    await chat.run.retry("t")
    assert await agrees(chat, model) == ["Where is 7?", "pay", "lost", "Done."]
