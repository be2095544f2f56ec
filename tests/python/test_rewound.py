"""A worker is served a log with a gap where a rewind was, and may lose its claim to one."""

import asyncio

import pytest

from noeta_pg import App, Conversation, Handler
from tests.support.running import running


class Echo(Handler):
    """Gives each signal as many replies as it asks for, each of which counts those that stand before it."""

    kind = "echo"
    snapshot_every = 2

    def __init__(self, snapshot_version):
        self.snapshot_version = snapshot_version
        self.is_stuck, self.is_interrupted = asyncio.Event(), asyncio.Event()

    def initial(self):
        return {"replies": 0, "asked": None}

    def fold(self, state, event):
        if event.type == "InputTaken":
            state["asked"] = event.data["items"][-1]["data"]
        elif event.type in ("ModelReplied", "TaskRewound"):
            state.update(asked=None, replies=state["replies"] + (event.type == "ModelReplied"))
        return state

    async def step(self, state, claim):
        if state["asked"] == "hang":
            await claim.append(begin=[{"id": "reply", "effect": True}])
            self.is_stuck.set()
            try:
                await asyncio.Future()
            finally:
                self.is_interrupted.set()
        conversation = Conversation()
        for n in range(state["asked"] or 0):
            conversation.add_reply(str(state["replies"] + n))
        await claim.append(*conversation.take_events(), wait={"on": "input"})


@pytest.mark.parametrize("snapshot_version", [None, 1])
async def test_a_rewind_interrupts_the_holder_and_the_next_folds_across_a_wide_gap(dsn, db, snapshot_version):
    app = App()
    echo = app.add(Echo(snapshot_version))
    async with running(app, dsn) as run:
        await run.start("echo", task_id="t")
        await run.signal("t", "reply", 5000)
        await run.logged("t", "ModelReplied")
        await run.signal("t", "reply", "hang")
        await asyncio.wait_for(echo.is_stuck.wait(), 20)

        await run.rewind("t", (await run.transcript("t"))[2].seq)
        await asyncio.wait_for(echo.is_interrupted.wait(), 20)
        for count in (5001, 5002):
            await run.waiting("t")
            await run.signal("t", "reply", 1)
            await run.logged("t", "ModelReplied", count)
        assert [row.text for row in await run.transcript("t")] == ["0", "1", "2", "3"]
    assert db.execute("select * from noeta.check()").fetchall() == []
