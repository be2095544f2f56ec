"""The plugin interface, and the two plugins that signals control."""

import asyncio

import pytest

from noeta_pg.agent import Plugin, Verdict, tool
from noeta_pg.agent.plugins import ModelSwitch, PermissionMode
from tests.support import until_async
from tests.support.scripted import Scripted, call

send = tool(lambda: "Sent.", name="send", approval=True)
look = tool(lambda: "Seen.", name="look")


def plugin(name="Custom", **methods):
    return type(name, (Plugin,), {key: staticmethod(method) for key, method in methods.items()})()


class Tally(Plugin):
    def initial(self):
        return []

    def fold(self, state, event):
        return [*state, event.data["n"]] if event.type == "tally/added" else state

    async def on_event(self, ctx, event):
        if event.type == "External":
            ctx.record("tally/added", {"n": sum(ctx.state) + event.data["data"]})

    async def tools(self, ctx):
        return [tool(lambda ctx: ctx.state, name="tally")]


async def test_on_event_acts_once_for_each_signal_and_sees_the_state_that_the_last_one_left(converse, db):
    chat = await converse(model := Scripted(call("tally"), "Done."), None, plugins=[Tally()])
    db.execute("select noeta.signal('t', 'add', to_jsonb(n)) from generate_series(1, 3) n")
    await chat.rests()
    await chat.signal("add", 4)
    await chat.rests()
    assert model.saw == []

    await chat.say("total?")
    await chat.turns()
    assert model.results == ["[1,3,7,15]"]


async def test_a_hook_that_is_cut_off_runs_again_and_what_it_asks_for_is_done_once(converse):
    seen = []

    async def on_event(ctx, event):
        seen.append(event.type)
        ctx.notify(event.type)
        if len(seen) == 1:
            await asyncio.Event().wait()

    chat = await converse(Scripted("Hi."), None, plugins=[plugin(on_event=on_event)])
    await chat.signal("poke")
    await until_async(lambda: seen)
    await chat.stop()
    await chat.say("hello")
    await chat.rests()
    assert seen == ["External", "External", "TurnEnded"]
    assert await chat.texts("notice") == ["External", "TurnEnded"]


async def test_on_start_runs_once_a_claim_and_what_it_says_comes_before_the_model_and_from_no_person(converse):
    epochs = []

    async def on_start(ctx):
        epochs.append(ctx.epoch)
        if not ctx.messages:
            ctx.say("It is Friday.")

    chat = await converse(model := Scripted(call("send"), "Done."), tools=[send], plugins=[plugin(on_start=on_start)])
    await chat.answer("allow")
    await chat.rests()
    assert len(set(epochs)) == len(epochs) == 2
    assert model.saw[0] == [("user", "hello"), ("user", "[System notice]\nIt is Friday.")]


async def test_what_before_model_and_gate_ask_for_is_done_once_a_call(converse):
    async def before_model(ctx, call):
        assert len(call.instructions) < 10
        call.instructions += " Really."
        ctx.notify("model")

    async def gate(ctx, tool, input, verdict):
        ctx.notify(tool.name)
        return Verdict("deny", "not today") if tool is send else verdict

    model = Scripted([call("look"), call("send")], "Done.")
    audit = plugin(before_model=before_model, gate=gate)
    chat = await converse(model, tools=[look, send], plugins=[audit], instructions="Be brief.")
    await chat.turns()
    assert await chat.texts("notice") == ["model", "look", "send", "model"]
    assert model.results == ["Seen.", "Denied: not today"]
    assert model.requests[1][0][-1].instructions == "Be brief. Really."


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
async def test_a_listener_that_raises_leaves_a_notice_and_harms_neither_the_turn_nor_other_plugins(converse, error):
    raised = []

    async def broken(ctx, *event):
        raised.append(event[0].type if event else "start")
        ctx.say("never sent")
        raise error

    plugins = [plugin("Broken", on_start=broken, on_event=broken, fold=lambda state, event: 1 / 0), Tally()]
    chat = await converse(model := Scripted(call("tally"), "Done."), None, plugins=plugins)
    await chat.signal("add", 1)
    await chat.say("total?")
    await chat.rests()
    assert model.saw[-1] == [("user", "total?"), ("call", "tally"), ("result", "[1]")]
    assert await chat.texts("notice") == [f"Plugin Broken failed: {error.__name__}()"] * len(raised)
    assert set(raised) == {"start", "External", "TurnEnded"}


async def test_what_the_kernel_refuses_of_a_listener_leaves_a_notice(converse):
    async def on_event(ctx, event):
        ctx.say("hello", timing="later")

    chat = await converse(Scripted("Hi."), plugins=[plugin(on_event=on_event)])
    await chat.rests()
    [notice] = await chat.texts("notice")
    assert "timing must be next_turn or now" in notice


async def returns(value):
    return value


async def clears_the_model(ctx, call):
    call.model = None


@pytest.mark.parametrize(
    ("methods", "code"),
    [
        ({"before_model": lambda ctx, call: 1 / 0}, "plugin_error"),
        ({"before_model": clears_the_model}, "unexpected_error"),
        ({"tools": lambda ctx: returns([len])}, "plugin_error"),
        ({"tools": lambda ctx: returns([look])}, "plugin_error"),
    ],
    ids=["raises", "no model", "no tool", "same name"],
)
async def test_a_broken_hook_that_the_turn_needs_fails_the_turn_and_not_the_task(converse, methods, code):
    chat = await converse(Scripted("Hi."), tools=[look], plugins=[plugin(**methods)])
    assert (await chat.rests()).wait == {"on": "input"}
    assert await chat.endings() == [code]


async def test_a_gate_that_gives_no_verdict_denies(converse):
    model = Scripted(call("look"), "Oh.")
    chat = await converse(model, tools=[look], plugins=[plugin(gate=lambda *_: returns(None))])
    await chat.turns()
    assert await chat.outcomes() == ["denied"]
    assert "plugin Custom gave None" in model.results[0]


async def test_a_signal_switches_the_model_in_the_middle_of_a_turn(converse):
    switch = ModelSwitch({"big": Scripted("Big.")})
    chat = await converse(Scripted(call("send"), "Small."), tools=[send], plugins=[switch])
    await chat.rests()
    await chat.signal("set_model", "big")
    await chat.signal("set_model", ["huge"])
    await chat.answer("allow")
    await chat.turns()
    assert (await chat.texts("assistant"))[-1] == "Big."
    [notice] = await chat.texts("notice")
    assert "set_model was ignored: it takes one of big" in notice


async def test_a_signal_switches_the_permission_mode_unless_a_task_sent_it(converse):
    async def waive(ctx):
        ctx.signal("set_permission_mode", "allow")

    model = Scripted(lambda saw: "Done." if saw[-1][0] == "result" else [call("waive"), call("send")])
    chat = await converse(model, None, tools=[waive, send], plugins=[PermissionMode()])
    for mode in ("allow", "deny", "ask"):
        await chat.signal("set_permission_mode", mode)
        await chat.say("send it")
        await chat.rests()
    assert await chat.outcomes() == ["ok", "ok", "ok", "denied", "ok"]
    assert await chat.open_requests() == ["call-6"]
