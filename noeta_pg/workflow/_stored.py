"""Reads what a replay needs of its task besides the log."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

Read = Callable[[str, Sequence[Any]], Awaitable[list[dict[str, Any]]]]

_UNREAD = """
select i.item || jsonb_build_object('seq', i.seq) as item
from unnest(%s::bigint[], %s::bigint[]) span (first, last), lateral (
  select * from noeta.inbox i where i.task_id = %s and i.seq between span.first and span.last offset 0
) i
where i.item ->> 'type' in ('External', 'Say') and not i.item ? 'resume' and not i.sender ? 'handed_to'
  and i.seq >= (%s::jsonb #> array[coalesce(i.item ->> 'name', ''), '0'])::bigint
order by i.seq
"""
_INPUT = "select (data -> 'input')::text as text from noeta.events where task_id = %s and seq = %s"
_SIGNAL = "select (item -> 'data')::text as text from noeta.inbox where task_id = %s and seq = %s"


class Stored:
    """With no `read`, as for a saved log, it has nothing."""

    def __init__(self, task_id: str, read: Read | None) -> None:
        self.task_id = task_id
        self.read = read

    async def unread(self, spans: dict[str, list[int]]) -> list[dict[str, Any]]:
        """The items that a restart carried over. Its record says only where they are, or a backlog would be copied at
        each.
        """
        merged: list[list[int]] = []
        for first, last in sorted(spans.values()):
            if merged and first <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], last)
            else:
                merged.append([first, last])
        if not (merged and self.read):
            return []
        firsts, lasts = map(list, zip(*merged, strict=True))
        return [row["item"] for row in await self.read(_UNREAD, (firsts, lasts, self.task_id, json.dumps(spans)))]

    async def input_text(self, seq: int) -> str | None:
        """As Postgres has it. Reading JSON turns a decimal into a float."""
        return await self._text(_INPUT, seq)

    async def signal_text(self, seq: int) -> str | None:
        return await self._text(_SIGNAL, seq)

    async def _text(self, query: str, seq: int) -> str | None:
        rows = await self.read(query, (self.task_id, seq)) if self.read else []
        return rows[0]["text"] if rows else None
