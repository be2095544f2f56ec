"""A list's filters, as they stand in its address."""

from collections.abc import Collection
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from fastapi import Depends, Request

from noeta_pg import _json
from noeta_pg._moments import HOW_TO_WRITE, past_moment
from noeta_pg._names import trimmed

_MOST_BYTES = 512


class Form:
    """Unlike the API, it ignores what it does not know, and notes a bad value for the page to show beside its field."""

    def __init__(self, request: Request) -> None:
        self._given = request.query_params
        self.problems: dict[str, str] = {}

    def name(self, field: str, most_bytes: int = _MOST_BYTES) -> str | None:
        """A value that is chosen and not typed. It is not tidied, since two names could then become one."""
        value = _json.clean(self._given.get(field, ""))
        if len(value.encode()) > most_bytes:
            self.problems[field] = f"This is too long: the most is {most_bytes:,} bytes."
            return None
        return value if trimmed(value) else None

    def text(self, field: str, most_bytes: int = _MOST_BYTES) -> str | None:
        return trimmed(self.name(field, most_bytes) or "") or None

    def choice(self, field: str, choices: Collection[str]) -> str | None:
        value = (self.text(field) or "").lower()
        if value and value not in choices:
            self.problems[field] = f"There is no {field} “{value}”. Choose one from the list."
        return value if value in choices else None

    def moment(self, field: str) -> datetime | None:
        typed = self.text(field)
        try:
            return past_moment(typed, datetime.now(UTC), self._zone()) if typed else None
        except (ValueError, OverflowError, OSError):
            self.problems[field] = f"“{typed}” is not a clear time. {HOW_TO_WRITE}."
            return None

    def page(self, total: int, size: int) -> dict[str, Any]:
        """Where the page that is asked for lies. Past the end it is the last, since a list may shrink as it is read."""
        typed, last = self.text("page") or "1", max(1, -(-total // size))
        if not (typed.isdecimal() and int(typed)):
            self.problems["page"], typed = f"There is no page “{typed}”, so this is the first.", "1"
        number = min(int(typed), last)
        return {"number": number, "last": last, "skipped": (number - 1) * size, "total": total}

    def _zone(self) -> tzinfo:
        """The viewer's. The page shows how a time was read, so a zone that is unknown here misleads nobody."""
        try:
            return ZoneInfo(self._given.get("zone", ""))
        except (KeyError, ValueError, OSError):
            return UTC


Filled = Annotated[Form, Depends(Form)]
