"""An agent whose answer is a value of a type."""

import json
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from noeta_pg import App
from noeta_pg.agent import Agent, tool
from tests.support import providers
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIChat, OpenAIResponses
from tests.support.running import running
from tests.support.scripted import Scripted, call


class Refund(BaseModel):
    amount: Decimal = Field(gt=0)
    due: date


class Refusal(BaseModel):
    response: str


DATA = {"amount": "1.10", "due": "2030-01-02"}
REFUND = Refund(**DATA)
TYPES = [
    (Refund, DATA, REFUND),
    (Refusal, {"response": "No."}, Refusal(response="No.")),
    (list[Refund], {"response": [DATA]}, [REFUND]),
    (Refund | Refusal, {"response": {"response": "No."}}, Refusal(response="No.")),
    (Refund | None, {"response": None}, None),
    (dict[str, int], {"response": {"a": 1}}, {"a": 1}),
    (int, {"response": 0}, 0),
    (Literal["yes", "no"], {"response": "no"}, "no"),
]


def answer(**arguments):
    return call("final_result", **arguments)


async def result_of(dsn, model, output_type, **options):
    agent = (app := App()).add(Agent("a", model=model, output_type=output_type, one_shot=True, **options))
    async with running(app, dsn) as run:
        return await run.result(await run.start(agent, "Decide."))


@pytest.mark.parametrize(("output_type", "arguments", "value"), TYPES, ids=[str(row[0])[-20:] for row in TYPES])
async def test_the_result_is_a_value_of_the_type(dsn, output_type, arguments, value):
    model = Scripted(answer(**arguments))
    assert (await result_of(dsn, model, output_type), len(model.saw)) == (value, 1)


@pytest.mark.parametrize("typed", [False, True])
async def test_a_workflow_that_joins_the_agent_gets_the_value(dsn, typed):
    app, got = App(typed=typed), []
    judge = app.add(Agent("judge", model=Scripted(answer(**DATA)), output_type=Refund))

    @app.workflow
    async def claim(ctx, input):
        got.append(await ctx.join(await ctx.spawn(judge, "Decide.")))
        got.append(await ctx.join(await ctx.spawn("judge", "Decide.")))

    async with running(app, dsn) as run:
        await run.result(await run.start(claim))
    assert got[-2:] == [REFUND, DATA]


async def test_the_stand_in_model_calls_the_tools_and_then_makes_up_a_value(dsn):
    looked = []
    value = await result_of(dsn, "test", list[Refusal], tools=[tool(lambda: looked.append(1), name="look")])
    assert (type(value[0]), looked) == (Refusal, [1])


async def test_the_model_is_told_what_is_wrong_and_corrects_it(dsn):
    model = Scripted(answer(**DATA | {"amount": -1}), "I would refund it.", f"```json\n{json.dumps(DATA)}\n```")
    assert await result_of(dsn, model, Refund) == REFUND
    assert model.results == ["Invalid answer: amount: Input should be greater than 0"]
    assert "not an answer in the required form" in model.saw[-1][-1][1]


@pytest.mark.parametrize("wrong", [answer(response="many"), "Many."], ids=["call", "text"])
async def test_a_model_that_never_gets_it_right_fails_the_turn_and_the_next_starts_afresh(converse, wrong):
    model = Scripted(*[wrong] * 5, answer(response=3))
    chat = await converse(model, output_type=int)
    assert (await chat.endings(), len(model.saw)) == (["invalid_output"], 4)
    await chat.say("A number, please.")
    assert (await chat.turns(2))[1]["output"] == 3


async def test_each_turn_of_a_conversation_has_its_value_in_the_transcript(converse):
    chat = await converse(Scripted(answer(response=1), answer(response=2)), output_type=int)
    await chat.say("And then?")
    await chat.turns(2)
    assert [entry.data["output"] for entry in await chat.entries("turn_end")] == [1, 2]


@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
async def test_an_answer_that_was_written_before_a_calls_result_was_known_is_not_taken(converse, order):
    model = Scripted([call("pay"), answer(response=True)][::order], answer(response=False))
    chat = await converse(model, output_type=bool, tools=[tool(lambda: 1, name="pay", approval=True)], one_shot=True)
    await chat.answer("deny")
    assert await chat.run.result("t") is False


async def test_of_two_answers_in_one_reply_the_first_that_is_valid_stands(converse):
    chat = await converse(Scripted([answer(response="x"), answer(response=1), answer(response=2)]), output_type=int)
    assert ((await chat.turns())[0]["output"], await chat.outcomes()) == (1, ["failed", "ok", "failed"])


@pytest.mark.parametrize("provider", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_a_provider_is_made_to_call_a_tool_and_takes_a_correction_and_a_later_turn(provider, serve, converse):
    server = await serve(provider, providers.call("final_result", due="soon"), providers.call("final_result", **DATA))
    chat = await converse(server.model(), output_type=Refund)
    await chat.say("Again.")
    assert [turn.get("output") for turn in await chat.turns(2)] == [DATA, DATA]
    request = json.loads(server.bodies[0])
    assert "auto" not in json.dumps(request["tool_choice"])
    assert ("final_result" in json.dumps(request["tools"]), server.refused) == (True, [])


async def test_anthropic_with_thinking_is_not_forced_to_call_a_tool_which_it_would_refuse(serve, dsn):
    thought = providers.Thought("Hm.")
    server = await serve(Anthropic, [thought, providers.call("look")], [thought, "{}"], [thought, json.dumps(DATA)])
    settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}
    look = tool(lambda: "broken", name="look")
    assert await result_of(dsn, server.model(), Refund, model_settings=settings, tools=[look]) == REFUND
    for request in map(json.loads, server.bodies):
        assert (request["tool_choice"]["type"], "due" in json.dumps(request | {"messages": []})) == ("auto", True)


def test_a_type_that_cannot_be_stored_and_a_tool_with_the_answers_name_are_refused_at_once():
    with pytest.raises(TypeError, match="cannot be stored"):
        Agent("a", model="test", output_type=App)
    with pytest.raises(ValueError, match="cannot have a tool named 'final_result'"):
        Agent("a", model="test", output_type=int, tools=[tool(lambda: 1, name="final_result")])
