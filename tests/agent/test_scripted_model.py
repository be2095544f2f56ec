"""ScriptedModel, as a user's tests have it."""

import threading

import pydantic_ai
import pytest
from pydantic import BaseModel

from noeta_pg import App, TaskFailed
from noeta_pg.agent import Agent
from noeta_pg.pydantic_ai import DurableAgent
from noeta_pg.testing import ScriptedModel
from tests.support import until

call = ScriptedModel.call


class Verdict(BaseModel):
    refund: bool


def look_up(order: int) -> str:
    return f"{order} is lost"


def built_in(model, **options):
    return Agent("a", model=model, tools=[look_up], one_shot=True, **options)


def durable(model, **options):
    return DurableAgent(pydantic_ai.Agent(model, name="a", tools=[look_up], **options))


each_runtime = pytest.mark.parametrize("runtime", [built_in, durable])


@pytest.fixture
def sandbox_of(noeta, postgres, monkeypatch):
    monkeypatch.setenv("NOETA_TEST_DSN", postgres.dsn)

    def make(agent):
        app = App()
        app.add(agent)
        return noeta(app)

    return make


@each_runtime
def test_each_task_gets_the_script_from_its_start(sandbox_of, runtime):
    first = [ScriptedModel.thinking("Hm."), "Looking.", call("look_up", order=7), call("look_up", order=8)]
    model = ScriptedModel(first, lambda saw: ["So ", saw[-1][1]])
    sandbox = sandbox_of(runtime(model, instructions="Help."))

    assert [sandbox.result(sandbox.start("a", "Where?")) for _ in range(2)] == ["So 8 is lost"] * 2
    assert (model.saw[0], model.results) == ([("user", "Where?")], ["7 is lost", "8 is lost"])
    assert model.requests[0][1].instructions == "Help."


@each_runtime
def test_it_gives_a_typed_answer_after_one_that_is_not_valid(sandbox_of, runtime):
    model = ScriptedModel(call("final_result", refund="maybe"), call("final_result", refund=True))
    sandbox = sandbox_of(runtime(model, output_type=Verdict))
    assert sandbox.result(sandbox.start("a", "Refund?")) == {"refund": True}


@each_runtime
@pytest.mark.parametrize(("line", "cause"), [(ValueError("no way"), "no way"), ({"a": 1}, "a script cannot have")])
def test_an_exception_or_a_line_that_makes_no_sense_fails_the_call(sandbox_of, runtime, line, cause):
    sandbox = sandbox_of(runtime(ScriptedModel(line)))
    with pytest.raises(TaskFailed, match=cause):
        sandbox.result(sandbox.start("a", "Hi"))


def test_a_test_can_hold_a_reply_half_way_from_its_own_thread(sandbox_of):
    sandbox = sandbox_of(built_in(ScriptedModel(["Hal", go := threading.Event(), "f"], name="gpt-4.1")))
    task_id = sandbox.start("a", "Hi")
    until(lambda: sandbox.transcript(task_id, pending=True)[-1].text == "Hal")
    go.set()
    assert sandbox.result(task_id) == "Half"
    assert sandbox.spent(root_id=task_id)["cost"] > 0


def test_an_empty_script_is_refused():
    with pytest.raises(ValueError, match="at least one line"):
        ScriptedModel()
