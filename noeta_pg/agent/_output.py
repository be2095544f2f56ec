"""An agent's `output_type`: how the model is asked for a value, and what comes of its reply."""

import re
from typing import Any

from pydantic_ai.tools import ToolDefinition

from noeta_pg._types import Shape
from noeta_pg.agent._tool import tool

NAME = "final_result"

_FENCED = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)


class Output:
    """Pydantic AI chooses, for each model, between a call of this tool and a text that is the same JSON."""

    def __init__(self, output_type: Any) -> None:
        def final_result(response: Any) -> None:
            """Give your final answer. It ends the turn."""

        final_result.__annotations__["response"] = output_type
        self.shape = Shape(output_type)
        self._tool = tool(final_result)
        self.definition = ToolDefinition(
            name=NAME, description=self._tool.description, parameters_json_schema=self._tool.schema, kind="output"
        )

    def parse(self, text: str) -> Any:
        """Return the value as JSON data. What this raises is shown to the model."""
        fenced = _FENCED.fullmatch(text := text.strip())
        return self.shape.dump(self._tool.parse(fenced[1] if fenced else text)["response"], "the answer")
