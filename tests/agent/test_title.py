import asyncio

import pytest
from click.testing import CliRunner

from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Subagents, Title
from noeta_pg.cli import main
from tests.support.scripted import Scripted, call


async def test_a_task_is_named_once_without_holding_up_its_turn_and_lists_show_the_name(converse, dsn):
    namer = Scripted([go := asyncio.Event(), '"A [b]leaking kettle."\nI hope that this helps.'])
    chat = await converse(Scripted("Sorry."), "It leaks.", plugins=[Title(namer)], options={"labels": {"shop": 7}})
    await chat.turns()
    go.set()
    await chat.run.logged("t", "title/set")
    await chat.say("Still.")
    await chat.turns(2)

    assert (await chat.run.waiting("t")).labels == {"shop": 7, "title": "A [b]leaking kettle"}
    assert namer.saw == [[("user", "It leaks.")]]
    listed = CliRunner().invoke(main, ["tasks"], env={"NOETA_DSN": dsn, "COLUMNS": "200"})
    assert "agent-t: A [b]leaking kettle" in listed.output


@pytest.mark.parametrize(("reply", "title"), [("水" * 5000, "水" * 100), ("\n# a\0b", "a\ufffdb")], ids=["long", "NUL"])
async def test_any_reply_makes_a_title_that_fits(converse, reply, title):
    chat = await converse(Scripted("Hi."), plugins=[Title(Scripted(reply))])
    await chat.run.logged("t", "title/set")
    assert (await chat.run.task("t")).labels == {"title": title}


async def test_a_given_title_stays_and_a_subagent_gets_none(converse):
    namer = Scripted("Never")
    child = Agent("child", model=Scripted("Done."), plugins=[Title(namer)])
    model = Scripted(call("Agent", prompt="Go."), "Hi.")
    chat = await converse(model, plugins=[Title(namer), Subagents([child])], options={"labels": {"title": "Mine"}})
    await chat.turns()
    assert await chat.outcomes() == ["ok"]
    assert ((await chat.run.waiting("t")).labels, namer.saw) == ({"title": "Mine"}, [])
