"""What a person sees in the real clients of both protocols."""

import asyncio
import base64
import itertools
from pathlib import Path

from noeta_pg import App, Attachment, current_step
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import AskUser, Subagents
from noeta_pg.testing import ScriptedModel
from tests.support import until_async
from tests.support.console import TOKEN, console_process
from tests.support.processes import Workers
from tests.ui.bots import NO, YES, bot, call, echo, paying, thinking
from tests.ui.pages import AgUiTab, AiSdkTab


async def same_after_a_reload(site, tab):
    fresh = site.tab(type(tab))
    await fresh.reload()
    assert await fresh.shows() == await tab.shows()
    if isinstance(tab, AiSdkTab):  # The resumed stream has replaced the last reply.
        await fresh.call("load")
        assert await fresh.shows() == await tab.shows()
    assert [message["id"] for message in await fresh.messages()] == [message["id"] for message in await tab.messages()]


async def test_thinking_text_and_calls_stream_and_a_closed_tab_stops_nothing(site, protocol):
    def add(a: int, b: int) -> int:
        return a + b

    def crash():
        raise ValueError("no")

    go = asyncio.Event()
    script = [thinking("Sums."), "Let me see.", call("add", a=1, b=2)], call("crash"), ["It is ", go, "3 <b>."], echo
    await site.open(bot(*script, tools=[add, crash]))
    first, second = site.tab(protocol), site.tab(protocol)
    await first.reload()
    assert (await first.shows(), await first.error()) == ([], None)

    sent = first.send("1 + 2?")
    so_far = [("user", "1 + 2?"), ("thinking", "Sums."), ("assistant", "Let me see."), ("add", {"a": 1, "b": 2})]
    so_far += [("result", "3"), ("crash", {}), ("result", "failed")]
    await first.until(*so_far, ("assistant", "It is "))
    await first.close()
    await sent
    following = asyncio.ensure_future(second.reload())
    await second.until(*so_far, ("assistant", "It is "))
    go.set()
    await following
    await first.call("resumeStream" if protocol is AiSdkTab else "runAgent")  # As after a lost connection.
    assert await first.shows() == await second.shows() == [*so_far, ("assistant", "It is 3 <b>.")]

    await second.send("Thanks")
    assert await second.shows() == [
        *so_far,
        ("assistant", "It is 3 <b>."),
        ("user", "Thanks"),
        ("assistant", "Re: Thanks"),
    ]
    await same_after_a_reload(site, second)


async def test_a_killed_worker_leaves_one_copy_of_the_reply_or_says_that_a_call_was_cut_off(site, tmp_path):
    def reply(worker, *rest):
        return [("thinking", f"I am {worker.pid}."), ("assistant", "".join([f"{worker.pid} says ", *rest]))]

    await site.open()
    tabs = [site.tab(AiSdkTab, id="a"), site.tab(AgUiTab, id="b")]
    with Workers(Path(__file__).with_name("killable.py"), site.dsn, tmp_path, lease=2) as workers:
        doomed, sent = workers.start(), [tab.send("Hi") for tab in tabs]
        payment = (payer := site.tab(AiSdkTab, kind="payer")).send("Pay")
        for tab in tabs:
            await tab.until(*reply(doomed))
        await until_async(lambda: asyncio.to_thread((tmp_path / "paid").exists))
        doomed.sigkill()
        heir = workers.start()
        for tab in tabs:
            await tab.until(*reply(heir))
        (tmp_path / "go").touch()
        await asyncio.gather(*sent)
        assert "needs a person" in (await payment)["error"]
        state = await payer.send("Well?")
    assert [message["role"] for message in state["messages"]] == ["user", "assistant"] * 2
    assert ((await payer.shows())[-1], state["error"]) == (("assistant", "I do not know."), None)
    for tab in tabs:
        assert await tab.shows() == [("user", "Hi"), ("look", {}), ("result", "seen"), *reply(heir, "hello.")]
        assert await tab.error() is None


async def test_calls_are_approved_denied_and_edited_one_by_one(site, protocol):
    paid = []
    agent = bot([call("pay", amount=n) for n in (1, 2, 3)], "Done.", tools=[paying(paid)])
    await site.open(agent)
    await site.tab(protocol).send("Pay")
    tab = site.tab(protocol)
    await tab.reload()
    assert (await tab.requests(), paid) == (["call-1"], [])
    await tab.answer(YES)
    await tab.answer(NO)
    await tab.answer({"approved": True, "editedArgs": {"amount": 30}})

    shown = await tab.shows()
    assert [it for role, it in shown if role == "pay"] == [{"amount": 1}, {"amount": 2}, {"amount": 30}]
    assert [it.splitlines()[-1] for role, it in shown if role == "result"] == ["paid 1", "denied", "paid 30"]
    assert (shown[-1], paid, await tab.requests()) == (("assistant", "Done."), [1, 30], [])
    assert "Too much." in next(e.text for e in await site.client.transcript("c") if e.data.get("outcome") == "denied")
    await same_after_a_reload(site, tab)


async def test_the_first_of_two_tabs_answers_stands(site, protocol):
    paid = []
    await site.open(bot(call("pay", amount=1), "Done.", tools=[paying(paid)]))
    first, second = site.tab(protocol), site.tab(protocol)
    await first.send("Pay")
    await second.reload()
    await first.answer(YES)
    await second.answer(NO)
    expected = [("user", "Pay"), ("pay", {"amount": 1}), ("result", "paid 1"), ("assistant", "Done.")]
    assert (await first.shows(), await second.shows(), paid) == (expected, expected, [1])


async def test_a_question_and_a_subagents_approval_are_answered(site, protocol):
    paid = []
    clerk = Agent(
        "clerk", model=ScriptedModel(call("pay", amount=5), "Paid."), tools=[paying(paid)], description="Pays"
    )
    ask = call("AskUserQuestion", questions=[{"question": "Which?", "options": ["Red", "Blue"]}])
    delegate = call("Agent", prompt="Pay")
    await site.open(bot(ask, delegate, echo, plugins=[AskUser(), Subagents([clerk])]))
    tab = site.tab(protocol)
    assert "Which?" in str(await tab.send("Buy one"))
    await tab.answer("Blue")
    assert "Blue" in next(it for role, it in await tab.shows() if role == "result")
    assert paid == []
    await tab.answer(YES)
    assert (paid, (await tab.shows())[-1], await tab.requests()) == ([5], ("assistant", "Re: Paid."), [])
    await same_after_a_reload(site, tab)


async def test_stop_keeps_the_text_so_far_and_regenerate_replaces_it(site, protocol):
    lines = iter([[thinking("Hm."), "Once ", asyncio.Event()], "Second.", "Third."])
    await site.open(bot(lambda _: next(lines)))
    tab = site.tab(protocol)
    sent = tab.send("A story")
    await tab.until(("assistant", "Once "))
    await tab.press_stop()
    state = await sent
    assert [pair for pair in await tab.shows() if pair[0] != "thinking"] == [
        ("user", "A story"),
        ("assistant", "Once "),
    ]
    if protocol is AiSdkTab:
        assert state["messages"][-1]["metadata"]["outcome"] == "interrupted"
    else:
        assert state["events"][-1]["outcome"] == {"type": "cancelled"}
    for text in ("Second.", "Third."):
        await tab.regenerate()
        assert await tab.shows() == await site.said() == [("user", "A story"), ("assistant", text)]


async def test_a_failed_turn_is_an_error_and_regenerating_it_repeats_no_call(site, protocol):
    counter, lines = itertools.count(1), iter([["Half", ValueError("the model broke")], "Fine."])

    def count() -> int:
        return next(counter)

    await site.open(bot(call("count"), lambda _: next(lines), tools=[count]))
    tab = site.tab(protocol)
    await tab.send("Go")
    assert "the model broke" in await tab.error()
    assert await tab.shows() == (before := [("user", "Go"), ("count", {}), ("result", "1")])
    await tab.regenerate()
    assert (await tab.shows(), await tab.error()) == ([*before, ("assistant", "Fine.")], None)


async def test_an_edit_forgets_all_after_it_however_far_back(site, protocol):
    await site.open(bot(echo))
    history = [{"role": role, "text": f"{role} {n}"} for n in range(20) for role in ("user", "assistant")]
    await site.client.start("bot", task_id="c", history=history)
    tab = site.tab(protocol)
    await tab.reload()
    await tab.send("cats")
    for text in ("dogs", "cats"):
        await tab.edit(40, text)
        assert (await tab.shows())[39:] == [("assistant", "assistant 19"), ("user", text), ("assistant", f"Re: {text}")]
    await tab.edit(2, "user 1")
    expected = [("user", "user 0"), ("assistant", "assistant 0"), ("user", "user 1"), ("assistant", "Re: user 1")]
    assert await tab.shows() == await site.said() == expected
    await same_after_a_reload(site, tab)


async def test_files_go_both_ways_and_outlast_an_edit(site, protocol):
    def draw():
        return Attachment(b"picture", "image/png", "a.png")

    model = ScriptedModel(call("draw"), "Here.")
    await site.open(Agent("bot", model=model, tools=[draw]))
    tab = site.tab(protocol)
    await tab.send("Draw this", ("my notes.txt", f"data:text/plain;base64,{base64.b64encode(b'a kettle').decode()}"))
    assert "a kettle" in str(model.saw[0])
    [result] = [entry.text for entry in await site.client.transcript("c") if entry.role == "tool"]
    reply = [("draw", {}), ("result", result), ("file", "image/png"), ("assistant", "Here.")]
    assert await tab.shows() == [("file", "text/plain"), ("user", "Draw this"), *reply]
    await same_after_a_reload(site, tab)

    history = (await site.http.get("/api/chat/bot/c")).json()
    notes, picture = (part for message in history for part in message["parts"] if part["type"] == "file")
    assert [(await site.http.get(part["url"])).content for part in (notes, picture)] == [b"a kettle", b"picture"]
    await tab.send("Again", (notes["filename"], notes["url"]))
    assert str(model.saw[-1]).count("a kettle") == 2


async def test_a_second_tabs_message_waits_its_turn(site, protocol):
    go = asyncio.Event()
    await site.open(bot([thinking("Hm."), "One ", go, "moment."], echo))
    first, second = site.tab(protocol), site.tab(protocol)
    sent = first.send("A")
    await first.until(("assistant", "One "))
    queued = second.send("B")
    while len((await site.http.get("/api/chat/bot/c")).json()) < 3:
        await asyncio.sleep(0.02)
    go.set()
    state, _ = await asyncio.gather(sent, queued)
    earlier = [("user", "A"), ("thinking", "Hm."), ("assistant", "One moment.")]
    later = [("user", "B"), ("assistant", "Re: B")]
    assert await second.shows() == (later if protocol is AiSdkTab else earlier + later)
    assert protocol is AgUiTab or state["data"] == ["data-more"]
    await first.reload()
    assert await first.shows() == earlier + later


async def test_typing_on_at_an_approval_stops_its_turn(site, protocol):
    paid = []
    await site.open(bot(call("pay", amount=1), echo, tools=[paying(paid)]))
    await site.tab(protocol).send("Pay")
    tab = site.tab(protocol)
    await tab.send("Never mind")
    await tab.reload()
    expected = [
        ("user", "Pay"),
        ("pay", {"amount": 1}),
        ("result", "failed" if protocol is AiSdkTab else "interrupted"),
    ]
    assert await tab.shows() == [*expected, ("user", "Never mind"), ("assistant", "Re: Never mind")]
    assert (await tab.requests(), paid) == ([], [])


async def test_a_turn_that_is_edited_in_another_tab_ends_its_stream_with_an_error(site, protocol):
    await site.open(bot(lambda saw: ["Wait", asyncio.Event()] if saw[-1][1] == "A" else echo(saw)))
    first, second = site.tab(protocol), site.tab(AiSdkTab)
    sent = first.send("A")
    await first.until(("assistant", "Wait"))
    await second.call("load")
    await second.edit(0, "B")
    await sent
    assert "changed from elsewhere" in await first.error()
    await first.reload()
    assert await first.shows() == await second.shows() == [("user", "B"), ("assistant", "Re: B")]


async def test_a_workflow_with_a_conversation_works_too(site, protocol):
    def reply(text):
        current_step().conversation.add_reply(text.upper())

    @App().workflow
    async def bot(ctx):
        await ctx.step("reply", reply, await ctx.message())
        if await ctx.approve("Go on?"):
            await ctx.step("reply", reply, "bye")

    await site.open(bot)
    tab = site.tab(protocol)
    assert "Go on?" in str(await tab.send("hi"))
    await tab.answer(YES)
    assert await tab.shows() == [("user", "hi"), ("assistant", "HI"), ("assistant", "BYE")]
    assert await tab.error() is None


async def test_a_server_that_shuts_down_ends_its_streams_with_an_error(site):
    with console_process(site.dsn) as (server, address):
        await site.open(bot(["Once ", go := asyncio.Event()]))
        site.url = address.rstrip("/")
        tabs = [site.tab(it, id=it.route, Authorization=f"Bearer {TOKEN}") for it in (AiSdkTab, AgUiTab)]
        sent = [tab.send("Tell") for tab in tabs]
        for tab in tabs:
            await tab.until(("assistant", "Once "))
        server.terminate()
        await asyncio.gather(*sent)
    go.set()
    for tab in tabs:
        assert "shutting down" in await tab.error()


async def test_regenerating_in_a_tab_that_is_out_of_date_forgets_no_later_turn(site):
    await site.open(bot(echo, echo))
    first, stale = site.tab(AiSdkTab), site.tab(AiSdkTab)
    await first.send("A")
    await stale.reload()
    await first.send("B")
    assert "Load it again" in (await stale.regenerate())["error"]
    assert len(await site.said()) == 4
    await first.call("regenerate", {"messageId": (await first.messages())[1]["id"]})
    assert await site.said() == [("user", "A"), ("assistant", "Re: A")]


async def test_a_run_does_not_wait_for_a_message_that_begins_no_turn(site):
    await site.open(bot(echo))
    tab = site.tab(AgUiTab)
    await tab.send("A")
    await site.client.say("c", "By the way", wake=False)
    for _ in range(2):
        await asyncio.wait_for(tab.reload(), 20)
        assert await tab.shows() == [("user", "A"), ("assistant", "Re: A"), ("user", "By the way")]
