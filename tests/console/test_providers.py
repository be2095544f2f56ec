"""An agent in the page, through a provider's real client and a loopback server that speaks its protocol."""

import re
from contextlib import asynccontextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from noeta_pg import App
from noeta_pg.agent import Agent, tool
from tests.support import until
from tests.support.console import button
from tests.support.providers import Break, Thought, call
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIResponses
from tests.support.running import running


@tool(retry_safe=True)
def look_up(order: int):
    return {"order": order, "paid": 79.5}


@tool(approval=True)
def refund(order: int):
    return f"refunded {order}"


@asynccontextmanager
async def serving(provider, dsn):
    async with provider:
        app = App()
        app.add(Agent("support", model=provider.model(), tools=[look_up, refund]))
        async with running(app, dsn):
            yield


@pytest.mark.parametrize("protocol", [Anthropic, OpenAIResponses])
def test_a_turn_is_approved_streamed_stopped_and_regenerated_in_the_page(visit, address, dsn, client, protocol):
    provider = protocol(
        [Thought("Check it first."), "I will **check**.", call("refund", order=7), call("look_up", order=7)],
        ["It is **on its", " way**", Break.HANG],
        "All *done*.",
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serving(provider, dsn)):
        client.start("support", "It leaks.", "t")
        page = visit(address, "#/task?id=t", name="Ada")
        expect(page.locator(".tool summary").first).to_have_text(re.compile("refund.*needs an answer"))
        expect(page.locator(".thinking")).to_contain_text("Check it first.")
        button(page, "Allow").click()

        expect(page.locator(".live strong")).to_have_text("on its way")
        expect(page.locator(".tool summary")).to_have_text(
            [re.compile("refund.*refunded 7"), re.compile("look_up.*79.5")]
        )
        button(page.locator(".chat"), "Stop turn").click()
        expect(page.get_by_text("The turn was stopped by Ada.")).to_be_visible()
        expect(page.locator(".live")).to_have_count(0)
        expect(page.locator(".assistant strong")).to_have_text(["check", "on its way"])
        until(lambda: provider.hang_ups == 1)

        button(page, "Regenerate").last.click()
        button(page.get_by_role("dialog"), "Regenerate").click()
        expect(page.locator(".assistant :is(strong, em)")).to_have_text(["check", "done"])
    assert provider.refused == []
    assert provider.saw[2] == provider.saw[1]
