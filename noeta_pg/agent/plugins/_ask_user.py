"""Lets the model ask the person something."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, field_validator

from noeta_pg.agent import Outcome, Park, Plugin, PluginContext, Tool, ToolContext, ToolOutput, ask, read_answer, tool

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Option(BaseModel):
    label: Text
    description: str = ""


class Question(BaseModel):
    question: Text
    options: list[Option] = Field(default=[], description="The user can always answer in their own words instead.")
    multiSelect: bool = False  # noqa: N815

    @field_validator("options", mode="before")
    @classmethod
    def _from_bare_labels(cls, given: Any) -> Any:
        return [{"label": it} if isinstance(it, str) else it for it in given] if isinstance(given, list) else given

    @field_validator("options")
    @classmethod
    def _distinct(cls, options: list[Option]) -> list[Option]:
        if len({option.label for option in options}) < len(options):
            raise ValueError("two options have the same label")
        return options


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
