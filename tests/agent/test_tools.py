"""Tools are plain typed functions, and whatever goes wrong with one is a result for the model."""

import asyncio
import sys
import threading
from datetime import date

import pytest
from pydantic import BaseModel

from noeta_pg.agent import Park, ToolContext, ToolOutput, tool
from tests.support import until_async
from tests.support.scripted import Scripted, call


class Address(BaseModel):
    city: str


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def ship(context: "ToolContext", to: "Address", count: int = 1):
        """Ship an order.

        Args:
            count: How many.
        """
        return count

    assert (ship.name, ship.description, ship.schema["required"]) == ("ship", "Ship an order.", ["to"])
    assert ship.schema["properties"]["count"] == {"type": "integer", "default": 1, "description": "How many."}
    assert set(ship.schema["properties"]) == {"to", "count"}
    assert ship(None, None, 3) == 3


@pytest.mark.parametrize("future", [True, False] if sys.version_info >= (3, 14) else [True])
def test_the_context_and_the_result_may_have_types_that_only_a_type_checker_imports(future):
    source = "def ship(context: ToolContext, ctx: agent.ToolContext, to: Address) -> list[Receipt]: ..."
    exec("from __future__ import annotations\n" * future + source, names := {"Address": Address, "__name__": __name__})
    assert tool(names["ship"]).parse('{"city": "Bern"}') == {"to": Address(city="Bern")}


async def test_sync_and_async_tools_get_typed_arguments_and_return_any_value(converse):
    def weekday(day: date, ctx):
        return {"task": ctx.task_id, "weekday": day.isoweekday(), "day": day}

    async def locate(address: Address):
        return address

    def anything(**given: int):
        return given

    async def nothing():
        pass

    async def odd():
        return "a\0b\ud800"

    async def huge():
        return "x" * 9_000_000

    calls = [call("weekday", day="2027-03-14"), call("locate", city="Oslo"), call("anything", n=1)]
    model = Scripted([*calls, call("nothing", " "), call("odd"), call("huge")], "Done.")
    chat = await converse(model, tools=[weekday, locate, anything, nothing, odd, huge])
    await chat.turns()
    *small, cut = model.results
    assert small == [
        '{"task":"t","weekday":7,"day":"2027-03-14"}',
        '{"city":"Oslo"}',
        '{"n":1}',
        "(no output)",
        "a\ufffdb\ufffd",
    ]
    assert "8800000 characters left out" in cut


async def test_bad_arguments_and_unknown_tools_go_back_to_the_model(converse):
    @tool(approval=True)
    def double(n: int):
        return 2 * n

    bad = [call("double", n="x"), call("double"), call("double", n=1, m=2), call("double", "{"), call("double", "[]")]
    chat = await converse(model := Scripted([*bad, call("triple")], "Sorry."), tools=[double])
    assert await chat.endings() == ["answered"]
    assert await chat.outcomes() == ["failed"] * 6
    causes = ["n: Input should be a valid integer", "n: Field required", "m: Extra", "Invalid JSON", "object"]
    for text, cause in zip(model.results, [*causes, "no tool 'triple'. The tools are: double"], strict=True):
        assert cause in text


async def test_whatever_a_tool_raises_goes_back_to_the_model_and_what_it_asked_for_is_dropped(converse):
    async def fail(how: str, ctx):
        ctx.notify("never shown")
        if how == "exit":
            sys.exit(3)
        raise asyncio.CancelledError if how == "cancel" else KeyError("order")

    model = Scripted([call("fail", how=how) for how in ("key", "exit", "cancel")], "Sorry.")
    chat = await converse(model, tools=[fail])
    assert await chat.endings() == ["answered"]
    assert model.results == ["KeyError: 'order'", "SystemExit: 3", "CancelledError: "]
    assert await chat.texts("notice") == []


async def test_an_output_that_is_an_error_or_cannot_be_kept_fails_only_its_call(converse):
    outputs = {
        "Out of stock": lambda: ToolOutput("Out of stock", error=True),
        "cannot be stored": lambda: Park("signal", ["go"], data=object()),
        "not a live child": lambda: Park("children", ["stranger"]),
        "list of keys": lambda: Park("signal", [["go"]]),
        "must be a Park": lambda: ToolOutput(park="question"),
        "soon": lambda: Park("timer", timeout="soon"),
    }

    async def give(cause: str):
        return outputs[cause]()

    chat = await converse(model := Scripted([call("give", cause=cause) for cause in outputs], "Oh."), tools=[give])
    assert await chat.endings() == ["answered"]
    assert await chat.outcomes() == ["failed"] * len(outputs)
    for text, cause in zip(model.results, outputs, strict=True):
        assert cause in text


async def test_a_sync_tool_does_not_block_the_worker(converse):
    started, go = threading.Event(), threading.Event()

    def block():
        started.set()
        return go.wait(20)

    chat = await converse(model := Scripted(call("block"), "Done."), tools=[block])
    await until_async(started.is_set)
    go.set()
    await chat.turns()
    assert model.results == ["true"]
