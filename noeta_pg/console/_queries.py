"""The client's reads, as JSON text that Postgres writes."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from noeta_pg.client import _reads
from noeta_pg.client._plan import Plan, Row
from noeta_pg.console._shapes import TaskSummary
from noeta_pg.errors import InvalidArgument

SUMMARY = ", ".join(TaskSummary.model_fields)

_ENTRY = """
t.seq, case when t.seq is null then t.text end as live, case when t.seq is null then t.data::text end as pending
"""


class Log(NamedTuple):
    events: list[tuple[int, str]]
    #: The task has ended, and no event follows these.
    complete: bool


class Transcript(NamedTuple):
    entries: list[tuple[int, str]]
    live: str
    pending: str | None

    @property
    def json(self) -> str:
        entries = ",".join(entry for _, entry in self.entries)
        pending = "" if self.pending is None else f',"pending":{self.pending}'
        return f'{{"entries":[{entries}],"live":{json.dumps(self.live, ensure_ascii=False)}{pending}}}'


def task(task_id: str) -> Plan[str]:
    row = yield from _reads.task_row(_as_json(_reads.TASK), task_id)
    return str(row["json"])


def tasks(filters: Mapping[str, Any], cursor: str | None, limit: int, order_by: str) -> Plan[str]:
    asked = {name: value for name, value in filters.items() if value not in (None, "")}
    asked["labels"] = _labels(asked.get("labels", "{}"))
    columns = _as_json(", ".join(f"t.{name}" for name in TaskSummary.model_fields))
    rows, following = yield from _reads.page(columns, asked, cursor, limit, order_by)
    return f'{{"tasks":{_joined(rows)},"next":{json.dumps(following)}}}'


def _labels(given: str) -> Any:
    try:
        return json.loads(given)
    except (ValueError, RecursionError):
        raise InvalidArgument('labels must be a JSON object, such as {"customer": "acme"}') from None


def requests(task_id: str | None, tree: str | None, limit: int) -> Plan[str]:
    return _joined((yield from _reads.request_rows(_as_json(_reads.REQUEST), task_id, tree, limit)))


def log(task_id: str, after_seq: int, limit: int) -> Plan[Log]:
    rows, last_seq = yield from _reads.log_rows(f"t.seq, {_as_json(_reads.EVENT)}", task_id, after_seq, limit)
    reached = rows[-1]["seq"] if rows else after_seq
    return Log([(row["seq"], row["json"]) for row in rows], last_seq is not None and last_seq <= reached)


def transcript(task_id: str, after_seq: int, options: dict[str, Any]) -> Plan[Transcript]:
    rows = yield from _reads.transcript_rows(f"{_ENTRY}, {_as_json(_reads.ENTRY)}", task_id, after_seq, options)
    return Transcript(
        [(row["seq"], row["json"]) for row in rows if row["seq"]],
        "".join(row["live"] or "" for row in rows),
        rows[-1]["pending"] if options.get("pending") else None,
    )


def as_list(query: str) -> str:
    """An expression for a query's rows as a JSON array."""
    return f"(select coalesce(json_agg(listed), '[]') from ({query}) listed)"


def _as_json(columns: str) -> str:
    return f"(select to_json(shown)::text from (select {columns}) shown) as json"


def _joined(rows: list[Row]) -> str:
    return f"[{','.join(row['json'] for row in rows)}]"
