"""Work that lives in a worker's process, through `ctx.keep`, `ctx.background` and `ctx.post_*`."""

import asyncio

import pytest

from noeta_pg.agent import Plugin, ToolContext
from noeta_pg.errors import ClaimLost
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.scripted import Scripted, call


class Keeper:
    def __init__(self):
        self.kept, self.lost, self.contexts = [], [], []

    async def hold(self, ctx: ToolContext, then_fail: bool = False):
        self.contexts.append(ctx)
        self.kept.append(ctx.keep(lambda: self.lost.append(ctx.task_id)))
        if then_fail:
            raise RuntimeError("after keeping")


@pytest.fixture
def keeper():
    return Keeper()


async def test_a_task_keeps_its_claim_through_turns_and_timers_until_the_last_is_let_go(converse, keeper):
    async def remind(ctx: ToolContext):
        ctx.set_timer("soon", 0.05, "ring")

    model = Scripted([call("hold"), call("hold"), call("remind")], "Holding.")
    chat = await converse(model, tools=[keeper.hold, remind])
    await chat.turns(2)
    first = await chat.rests()
    assert (first.holder, model.saw[-1][-1][1].endswith("ring")) == (chat.run.worker.name, True)

    keeper.kept[0].let_go()
    await chat.say("still there?")
    await chat.turns(3)
    later = await chat.rests()
    assert (later.holder, later.epoch) == (first.holder, keeper.contexts[0].epoch)

    keeper.kept[1].let_go()
    await chat.run.waiting("t")
    assert keeper.lost == []


async def test_idle_tasks_take_no_slot_and_are_renewed_in_one_call(converse, keeper, db, monkeypatch):
    chat = await converse(Scripted(call("hold"), "Holding."), tools=[keeper.hold], worker={"concurrency": 1})
    for _ in range(19):
        await chat.run.start("agent-t", "hello")
    idle = "select from noeta.tasks where status = 'waiting' and holder is not null"
    await until_async(lambda: db.execute(idle).rowcount == 20)

    worker, sizes = chat.run.worker, []
    renew = worker._host.kernel.renew

    async def counted(task_ids, *rest):
        rows = await renew(task_ids, *rest)
        sizes.append(len(task_ids))
        return rows

    clock = ShiftedClock(db)
    monkeypatch.setattr(worker._host.kernel, "renew", counted)
    worker._leases.period = 0.05
    worker._leases.poll_all()
    await until_async(lambda: len(sizes) >= 4)
    assert set(sizes[1:]) == {20}
    assert clock.readings() < 20  # So nothing else is asked for each task, either.


async def test_background_work_wakes_its_task_with_what_it_posts_and_then_lets_go(converse):
    done, heard = asyncio.Event(), []

    class Listener(Plugin):
        async def on_event(self, ctx, event):
            if event.type == "External":
                heard.append((event.data["name"], event.data["data"], event.data["sender"]["task_id"]))

    async def bake(ctx: ToolContext):
        async def work():
            await done.wait()
            await ctx.post_signal("baked", 12)
            await ctx.post_message("The buns are ready.")

        ctx.background(work())

    model = Scripted(call("bake"), "Baking.")
    chat = await converse(model, tools=[bake], plugins=[Listener()])
    await chat.turns()
    assert (await chat.rests()).holder
    done.set()
    await chat.turns(2)
    await chat.run.waiting("t")
    assert heard == [("baked", 12, "t")]
    assert model.saw[-1][-1][1].endswith("The buns are ready.")


async def test_background_work_that_fails_is_logged_and_lets_go(converse, caplog):
    async def work():
        raise RuntimeError("burnt")

    async def bake(ctx: ToolContext):
        ctx.background(work())

    chat = await converse(Scripted(call("bake"), "Baking."), tools=[bake])
    await chat.turns()
    await chat.run.waiting("t")
    assert "burnt" in caplog.text


async def test_a_tool_that_raises_keeps_nothing(converse, keeper):
    chat = await converse(Scripted(call("hold", then_fail=True), "Oh."), tools=[keeper.hold])
    await chat.turns()
    await chat.run.waiting("t")
    assert keeper.lost == ["t"]


@pytest.mark.parametrize("cause", ["cancel", "lapse", "shutdown"])
async def test_what_was_kept_is_stopped_once_and_can_post_nothing_when_the_claim_is_over(converse, keeper, db, cause):
    chat = await converse(Scripted(call("hold"), "Holding."), tools=[keeper.hold])
    await chat.turns()
    await chat.rests()
    [ctx] = keeper.contexts
    unkept = ctx.background(asyncio.Event().wait(), keep=False)
    if cause == "cancel":
        await chat.run.cancel("t")
    elif cause == "lapse":
        ShiftedClock(db).jump(hours=1)
    else:
        chat.run.worker.stop()

    await until_async(lambda: unkept.cancelled() and ctx.lease_left() == 0)
    with pytest.raises(ClaimLost):
        await ctx.post_message("too late")
    assert (keeper.lost, keeper.kept[0].held) == (["t"], False)
