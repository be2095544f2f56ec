"""One conversation, in each runtime and each protocol."""

import asyncio

import pytest

from tests.frameworks import rig as rigs
from tests.frameworks.rig import Call, Model, Spec
from tests.frameworks.stage import Till
from tests.ui.bots import YES
from tests.ui.pages import AgUiTab, AiSdkTab


@pytest.mark.parametrize("runtime", rigs.names())
async def test_every_runtime_streams_asks_stops_regenerates_and_edits(site, runtime):
    def script(seen):
        if seen[-1].role == "result":
            return "Done."
        if seen[-1].text == "Pay":
            return ["At once.", Call("pay", {"amount": 5})]
        return ["Once ", hold, "more."] if seen[-1].text == "Tell" else f"Re: {seen[-1].text}"

    till = Till()
    await site.open(rigs.load(runtime).build(Spec("bot", Model(script), [till.tool(approval=True)])))
    for protocol in (AiSdkTab, AgUiTab):
        hold, till.paid = asyncio.Event(), []
        tab = site.tab(protocol, id=protocol.route)
        await tab.send("Pay")
        paid = [("user", "Pay"), ("assistant", "At once."), ("pay", {"amount": 5})]
        assert (await tab.shows(), till.paid) == (paid, [])
        await tab.answer(YES)
        paid += [("result", "paid 5"), ("assistant", "Done.")]
        assert await tab.shows() == paid

        place, sent = len(await tab.messages()), tab.send("Tell")
        await tab.until(("assistant", "Once "))
        await tab.press_stop()
        await sent
        assert await tab.shows() == [*paid, ("user", "Tell"), ("assistant", "Once ")]
        hold.set()
        await tab.regenerate()
        assert await tab.shows() == [*paid, ("user", "Tell"), ("assistant", "Once more.")]
        await tab.edit(place, "Bye")

        fresh = site.tab(protocol, id=protocol.route)
        await fresh.reload()
        assert await tab.shows() == await fresh.shows() == [*paid, ("user", "Bye"), ("assistant", "Re: Bye")]
        assert till.paid == [5]
