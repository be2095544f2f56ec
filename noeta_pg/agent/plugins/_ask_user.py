"""Lets the model ask the person something."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, Field

from noeta_pg.agent import Outcome, Park, Plugin, PluginContext, Tool, ToolContext, ToolOutput, ask, read_answer, tool


class Option(BaseModel):
    label: str = Field(min_length=1)
    description: str = ""


class Question(BaseModel):
    question: str = Field(min_length=1)
    options: list[Option] = Field(default=[], description="The user can always answer in their own words instead.")
    multiSelect: bool = False  # noqa: N815


class AskUser(Plugin):
    """The tool AskUserQuestion. After `timeout`, the model is told that no answer came."""

    def __init__(self, *, timeout: float | timedelta | None = None) -> None:
        self._timeout = timeout
        self._tools = [tool(self._ask, name="AskUserQuestion", retry_safe=True, resume=self._answered)]

    async def tools(self, ctx: PluginContext) -> Sequence[Tool]:
        return self._tools

    async def _ask(self, questions: Annotated[list[Question], Field(min_length=1, max_length=10)]) -> Park:
        """Ask the user one or more questions, and wait for the answers. Use it for a choice that is theirs to make."""
        return ask([question.model_dump() for question in questions], timeout=self._timeout)

    async def _answered(self, input: dict[str, Any], ctx: ToolContext, outcome: Outcome) -> Any:
        answers = read_answer(outcome)
        if answers is None:
            return ToolOutput("The user did not answer in time.", error=True)
        return [
            {"question": question.question, **{key: it for key, it in answers[f"q{number}"].items() if it}}
            for number, question in enumerate(input["questions"], 1)
        ]
