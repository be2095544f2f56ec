"""A call can wait for a person, a signal, a time or children, and holds no worker while it does."""

import asyncio

from noeta_pg.agent import Park, ToolOutput, ask, read_answer, tool
from tests.support.scripted import Scripted, call


@tool(resume=lambda input, ctx, outcome: "Too late." if outcome.timed_out else read_answer(outcome)["q1"]["other"])
async def question(text: str, timeout: float | None = None):
    return ToolOutput(park=ask(text, timeout=timeout))


@tool
async def listen(name: str):
    return Park("signal", [name])


async def test_a_call_parks_on_a_question_in_the_kernels_format_and_resumes_with_the_answer(converse):
    runs = []

    def chosen(input, ctx, outcome):
        return {"input": input, "data": outcome.data, **read_answer(outcome)["q1"]}

    @tool(resume=chosen)
    def choose(dish: str):
        runs.append(dish)
        return ToolOutput(park=ask("With?", ["rice", {"label": "dal", "description": "Red"}], multi=True, data=7))

    chat = await converse(model := Scripted(call("choose", dish="curry"), "Done."), tools=[choose])
    task = await chat.rests()
    options = [{"label": "rice"}, {"label": "dal", "description": "Red"}]
    asked = {"questions": [{"id": "q1", "question": "With?", "options": options, "multiSelect": True}]}
    assert (task.holder, task.wait) == (None, {"on": "question", "ids": ["call-1"], "detail": {"call-1": asked}})
    assert await chat.count("core/parked") == 1

    await chat.answer(data={"answers": {"q1": {"selected": ["rice", "dal"]}}})
    await chat.turns()
    assert model.results == ['{"input":{"dish":"curry"},"data":7,"other":null,"selected":["rice","dal"]}']
    assert runs == ["curry"]
    assert [text for role, text in model.saw[-1] if role == "user"] == ["hello"]


async def test_several_calls_park_at_once_and_are_answered_in_any_order(converse):
    send = tool(lambda: "Sent.", name="send", approval=True)
    model = Scripted([*(call("question", text=text) for text in "AB"), call("listen", name="go"), call("send")], "Ok.")
    chat = await converse(model, tools=[question, listen, send])
    assert await chat.open_requests() == ["call-1", "call-2", "call-4"]

    await chat.run.answer("t", "call-4", "allow")
    await chat.run.answer("t", "call-2", data="b")
    assert await chat.open_requests() == ["call-1"]
    await chat.signal("go", 5)
    await chat.rests()
    assert (await chat.outcomes(), len(model.saw)) == (["ok"] * 3, 1)

    await chat.run.answer("t", "call-1", data="a")
    await chat.turns()
    assert model.results == ["a", "b", '[{"name":"go","data":5}]', "Sent."]


async def test_a_wake_that_brings_nothing_new_calls_no_model_and_logs_no_second_waiting(converse):
    chat = await converse(model := Scripted(call("question", text="A", timeout=3600)), tools=[question])
    before = await chat.rests()
    await chat.signal("unrelated")
    await chat.rests()
    await chat.say("hurry", "now")
    assert (await chat.rests()).epoch > before.epoch
    assert (len(model.saw), await chat.count("Waiting"), await chat.open_requests()) == (1, 1, ["call-1"])


async def test_an_approved_call_can_park_again_and_again_each_time_under_a_new_id(converse):
    def again(input, ctx, outcome):
        answers = [*outcome.data, read_answer(outcome)["q1"]["other"]]
        return answers if len(answers) == 2 else ask("And?", data=answers)

    survey = tool(lambda: ask("Well?", data=[]), name="survey", approval=True, resume=again)
    chat = await converse(model := Scripted(call("survey"), "Done."), tools=[survey])
    requests = [await chat.answer("allow"), await chat.answer(data="x"), await chat.answer(data="y")]
    await chat.turns()
    assert [request.request_id for request in requests] == ["call-1", "call-1.2", "call-1.3"]
    assert model.results == ['["x","y"]']


async def test_each_park_has_its_own_timeout(converse):
    nap = tool(lambda: Park("timer", timeout=0.05), name="nap", resume=lambda _, __, outcome: outcome.timed_out)
    asks = [call("question", text="A", timeout=timeout) for timeout in (0.002, 0.001, 3600)]
    chat = await converse(model := Scripted([*asks, call("nap")], "Done."), tools=[question, nap])
    await chat.run.logged("t", "ToolFinished", 3)
    assert await chat.open_requests() == ["call-3"]
    await chat.answer(data="In time.")
    await chat.turns()
    assert model.results == ["Too late.", "Too late.", "In time.", "false"]


async def test_signals_that_come_before_the_park_are_kept_and_each_wakes_one_call(converse):
    go = asyncio.Event()
    model = Scripted(["Hm", go, call("listen", name="n"), call("listen", name="n")], "Done.")
    chat = await converse(model, tools=[listen])
    await chat.shows_live("Hm")
    await chat.signal("n", 1)
    await chat.signal("n", 2)
    go.set()
    await chat.turns()
    assert model.results == ['[{"name":"n","data":1}]', '[{"name":"n","data":2}]']


async def test_a_call_resumes_once_all_its_children_have_reported_in_the_order_of_its_keys(converse):
    @tool(resume=lambda input, ctx, outcome: [item["result"] for item in outcome.items])
    async def fan_out(ctx):
        return Park("children", [ctx.spawn(ctx.agent, name) for name in ("slow", "quick")])

    go = asyncio.Event()
    lines = {"hello": call("fan_out"), "slow": [go, "Slow."], "quick": "Quick."}
    chat = await converse(model := Scripted(lambda saw: lines[saw[0][1]], "Done."), tools=[fan_out])
    await chat.run.task_once("t", lambda task: task.inbox_seq == 1)
    assert await chat.outcomes() == []
    go.set()
    await chat.turns()
    assert model.results == ['["Slow.","Quick."]']


async def test_people_see_a_notice_and_the_model_never_does(converse):
    async def work(ctx):
        ctx.notify("Halfway there")

    chat = await converse(model := Scripted(call("work"), "Done."), tools=[work])
    await chat.turns()
    assert await chat.texts("notice") == ["Halfway there"]
    assert "Halfway" not in repr(model.requests)


async def test_a_malformed_question_fails_only_its_call(converse):
    twice = tool(lambda: ask([{"id": "a", "question": "A?"}, {"id": "a", "question": "B?"}]), name="twice")
    model = Scripted([call("question", text="Fine?"), call("twice"), call("blank")], "Done.")
    chat = await converse(model, tools=[question, twice, tool(lambda: ask([{}]), name="blank")])
    assert await chat.open_requests() == ["call-1"]
    await chat.answer(data="Yes.")
    assert await chat.endings() == ["answered"]
    assert await chat.outcomes() == ["failed", "failed", "ok"]
