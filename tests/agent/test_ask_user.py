"""The AskUser plugin, and the rule that built-in plugins have no privileges."""

import ast
import importlib
import json
from pathlib import Path

import pytest

from noeta_pg import InvalidArgument
from noeta_pg.agent import plugins
from noeta_pg.agent.plugins import AskUser
from tests.support.clock import ShiftedClock
from tests.support.scripted import Scripted, call

SIZE = {"question": "Which size?", "options": [{"label": "S"}, {"label": "L", "description": "large"}]}
EXTRAS = {"question": "Extras?", "options": [{"label": "ham"}, {"label": "egg"}], "multiSelect": True}


def asking(*questions):
    return Scripted(call("AskUserQuestion", questions=questions), "Thanks.")


async def test_questions_wait_unheld_in_the_kernels_format_and_answers_come_as_a_result(converse):
    model = asking(SIZE, EXTRAS, {"question": "Your name?"})
    chat = await converse(model, plugins=[AskUser()])
    request, task = await chat.request(), await chat.rests()
    assert (task.holder, task.wait["on"], task.wait["ids"]) == (None, "question", [request.request_id])
    shown = task.wait["detail"][request.request_id]["questions"]
    assert [(it["id"], len(it["options"]), it["multiSelect"]) for it in shown] == [
        ("q1", 2, False),
        ("q2", 2, True),
        ("q3", 0, False),
    ]

    with pytest.raises(InvalidArgument):
        await chat.answer(data={"answers": {"q1": "L"}})
    await chat.answer(data={"answers": {"q1": "L", "q2": {"selected": ["ham", "egg"]}, "q3": "Zoë"}})
    await chat.turns()
    assert json.loads(model.results[0]) == [
        {"question": "Which size?", "selected": ["L"]},
        {"question": "Extras?", "selected": ["ham", "egg"]},
        {"question": "Your name?", "other": "Zoë"},
    ]
    assert [text for role, text in model.saw[-1] if role == "user"] == ["hello"]


async def test_options_may_be_bare_labels_as_small_models_write_them(converse):
    model = asking({"question": "Which size?", "options": ["S", "L"]})
    chat = await converse(model, plugins=[AskUser()])
    await chat.answer(data={"answers": {"q1": "S"}})
    await chat.turns()
    assert json.loads(model.results[0]) == [{"question": "Which size?", "selected": ["S"]}]


async def test_a_question_that_nobody_could_answer_goes_back_to_the_model(converse):
    twice = {"question": "Which?", "options": [{"label": "a"}, {"label": "a"}]}
    bad = [[], [{"question": ""}], [{"question": " "}], [twice]]
    chat = await converse(Scripted([call("AskUserQuestion", questions=it) for it in bad], "Oh."), plugins=[AskUser()])
    await chat.rests()
    assert await chat.outcomes() == ["failed"] * len(bad)


async def test_a_question_times_out(converse, db):
    clock, model = ShiftedClock(db), asking(SIZE)
    chat = await converse(model, plugins=[AskUser(timeout=3600)])
    await chat.request()
    clock.jump(hours=1)
    await chat.turns()
    assert model.results == ["The user did not answer in time."]
    assert not db.execute("select from noeta.requests").rowcount


async def test_an_unattended_task_fails_its_turn_rather_than_ask(converse):
    chat = await converse(asking(SIZE), plugins=[AskUser()], options={"unattended": True})
    [turn] = await chat.turns()
    assert (turn["error"]["code"], await chat.outcomes()) == ("needs_human", ["interrupted"])


@pytest.mark.parametrize("file", sorted(Path(plugins.__file__).parent.glob("_[a-z]*.py")), ids=lambda file: file.stem)
def test_a_built_in_plugin_uses_only_public_names(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("noeta_pg") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("noeta_pg")):
            assert node.module in ("noeta_pg", "noeta_pg.agent")
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
            assert ast.unparse(node.value) == "self", ast.unparse(node)
