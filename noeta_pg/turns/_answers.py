"""What a turn asks of people, and what they answer."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from noeta_pg.turns._state import Json


@dataclass(frozen=True)
class Answer:
    #: False only for an approval that was denied.
    allowed: bool = True
    #: As it was sent.
    data: Any = None
    #: For a question, `{"selected", "other"}` by the id of each of its parts.
    answers: Json | None = None
    #: Nobody was asked: it is an earlier decision, given with `always`.
    standing: bool = False

    @property
    def arguments(self) -> Json | None:
        """What is to run in the place of the call's own, if the person edited it."""
        edit = self.data.get("arguments") if self.answers is None and isinstance(self.data, dict) else None
        return edit if self.allowed and isinstance(edit, dict) else None

    @property
    def note(self) -> str | None:
        """What the person said with a decision."""
        said = self.data.get("note") or self.data.get("reason") if isinstance(self.data, dict) else self.data
        return (self.answers is None and isinstance(said, str) and said.strip()) or None

    @property
    def value(self) -> Any:
        """The text that answers a single question, in whichever form it came. Any other data is as it was sent."""
        is_form = isinstance(self.data, dict) and self.data.keys() == {"answers"}
        is_form = (
            is_form
            and isinstance(self.data["answers"], dict)
            and self.data["answers"].keys() == set(self.answers or ())
        )
        if not (self.answers and len(self.answers) == 1 and (is_form or isinstance(self.data, str))):
            return self.data
        [answer] = self.answers.values()
        return ", ".join(filter(None, [*answer["selected"], answer["other"]]))


def digest(key: str, detail: Json) -> str:
    return hashlib.sha256(json.dumps([key, detail], sort_keys=True).encode()).hexdigest()[:32]


def waits(requests: Iterable[Json]) -> list[Json]:
    """An arm for each, so that every answer is taken as it comes."""
    return [
        {
            "on": "question" if "questions" in request["detail"] else "approval",
            "ids": [request["id"]],
            "detail": {request["id"]: request["detail"]},
        }
        for request in requests
    ]
