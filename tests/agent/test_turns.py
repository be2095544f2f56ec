"""A turn: the model, its tools, and how it ends."""

from noeta_pg.agent import tool
from tests.support.scripted import Scripted, call


@tool(retry_safe=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def test_a_turn_calls_tools_until_the_model_answers_and_then_the_task_waits_for_input(converse):
    model = Scripted(["Let me see. ", call("add", a=1, b=2)], "It is 3.")
    chat = await converse(model, "1 + 2?", tools=[add])

    task = await chat.rests()
    assert (task.wait, task.holder) == ({"on": "input"}, None)
    assert model.saw[-1] == [("user", "1 + 2?"), ("assistant", "Let me see. "), ("call", "add"), ("result", "3")]
    assert [(entry.role, entry.text) for entry in await chat.run.transcript("t")] == [
        ("user", "1 + 2?"),
        ("assistant", "Let me see. "),
        ("tool", "3"),
        ("assistant", "It is 3."),
        ("turn_end", None),
    ]
