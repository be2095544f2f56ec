"""A worker is lost in the middle of a turn."""

from collections import Counter
from pathlib import Path

import pytest

from tests.frameworks import killable
from tests.frameworks.rig import Call
from tests.frameworks.stage import Till, calling, results
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.processes import Workers

pytestmark = pytest.mark.feature("kills")


async def test_after_a_sigkill_only_a_model_call_or_a_safe_tool_that_was_cut_off_runs_again(
    rig, stage, dsn, db, tmp_path, monkeypatch
):
    clock, ledger = ShiftedClock(db), tmp_path / "ledger"
    ledger.touch()
    monkeypatch.setenv("KILLABLE_RIG", rig.__name__.rpartition(".rig_")[2])
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    await stage.serve(stage.build(str, kind="bystander"))
    reply, safe, effect = [await stage.start(task) for task in ("reply", "safe", "effect")]

    with Workers(killable.__file__, dsn, tmp_path) as workers:
        worker = workers.start(lease=600)
        hanging = {"model reply 1", "look safe", "pay effect"}
        await until_async(lambda: worker.poll() or hanging <= set(ledger.read_text().splitlines()), timeout=90)
        await reply.shows("All ")
        worker.sigkill()
    clock.jump(hours=1)
    await stage.serve(killable.build(rig, ledger, hangs=False))

    assert "pay" in (await stage.client.stopped(effect.id)).notice
    await stage.client.resume(effect.id, "result", "it went through")
    for chat, task in [(reply, "reply"), (safe, "safe"), (effect, "effect")]:
        assert await chat.endings() == ["answered"]
        assert await chat.said() == [task, "All done."]
    assert await safe.texts("tool") == ["paid", "found"]
    assert await effect.texts("tool") == ["paid", "it went through"]
    repeated = {line: times for line, times in Counter(ledger.read_text().splitlines()).items() if times > 1}
    assert repeated == {"model reply 1": 2, "look safe": 2}


@pytest.fixture
async def in_doubt(stage, db):
    """A conversation whose lease ran out during an approved payment, and its till."""
    clock, till = ShiftedClock(db), Till(hangs_at=80)
    chat = await stage.chat(calling(Call("pay", {"amount": 80})), till.tool(approval=True))
    await chat.say("go")
    await chat.answer("allow")
    await until_async(lambda: till.paid)
    clock.jump(hours=1)
    await stage.client.stopped(chat.id)
    till.released.set()
    assert till.paid == [80]
    return chat, till


async def test_a_person_can_have_an_effect_that_was_cut_off_run_again(stage, in_doubt):
    chat, till = in_doubt
    await stage.client.resume(chat.id)
    assert await chat.endings() == ["answered"]
    assert (till.paid, await chat.texts("tool"), len(stage.model.saw)) == ([80, 80], ["paid 80"], 2)


async def test_a_message_gives_up_on_an_effect_that_was_cut_off_and_the_model_is_told(stage, in_doubt):
    chat, till = in_doubt
    await chat.say("did it go through?")

    async def answered():
        return "You said: did it go through?" in await chat.said()

    await until_async(answered)
    assert (till.paid, await chat.outcomes()) == ([80], ["unknown"])
    assert "may or may not" in results(stage.model.saw[-1])[0]
