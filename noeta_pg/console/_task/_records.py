"""A task's log, inbox and steps, a page at a time."""

import json

from noeta_pg import _gists
from noeta_pg.client._arguments import text
from noeta_pg.client._plan import Plan, Query, Row
from noeta_pg.client._reads import log_rows, task_row
from noeta_pg.console._queries import as_list
from noeta_pg.console._task._history import WINDOW

_PAGE = 100
_MOST_STEPS = 500


def _is_small(value: str) -> str:
    """The stored size costs nothing to ask, but may be that of a compressed value."""
    return f"case when pg_column_size({value}) < 8000 then length({value}::text) < 8000 else false end"


def _abridged(value: str, depth: int = 2) -> str:
    """An expression for a JSON value with its large parts cut short, so that its names and outcomes still show."""
    other = """'"…"'::jsonb"""
    if depth:
        other = f"""case when jsonb_typeof({value}) <> 'object' then {other} else (
          select jsonb_object_agg(left(key, 100), {_abridged(f"field{depth}", depth - 1)})
          from (select * from jsonb_each({value}) limit 20) fields (key, field{depth})
        ) end"""
    return f"""case
      when {_is_small(value)} then {value}
      when jsonb_typeof({value}) = 'string' then to_jsonb(left({value} #>> '{{}}', 300) || '…')
      when jsonb_typeof({value}) = 'array' then to_jsonb('… ' || jsonb_array_length({value}) || ' items')
      else {other}
    end"""


def _data(value: str) -> str:
    return f"{_abridged(value)}::text as data, {_is_small(value)} as is_whole"


_INBOX = f"""
select seq, at, item ->> 'type' as type, {_data("item")}, sender, taken from noeta.inbox
where task_id = %s and seq > %s::bigint and seq <= %s::bigint order by seq limit {_PAGE}
"""

# A retry makes void the operations from its `from_op` on.
_STEPS = as_list(f"""
select op, name, "on", min(seq) as seq, count(*) over () as total from (
  select e.seq, e.data ->> 'on' as "on", e.data ->> 'name' as name,
    case when jsonb_typeof(e.data -> 'op') = 'number' then (e.data -> 'op')::numeric end as op,
    min(case when e.type = 'TaskRetried' then (e.data -> 'from_op')::numeric end)
      over (order by e.seq desc) as void_from
  from noeta.events e
  where e.task_id = t.task_id and e.type in ('StepStarted', 'StepFinished', 'ChildSpawned', 'TaskRetried')
    and e.seq > greatest(t.seq - {WINDOW}, (select (noeta._circumstances(t.task_id) ->> 'log_from')::bigint))
) record
where "on" in ('step', 'transaction', 'spawn') and op < coalesce(void_from, op + 1)
group by op, name, "on" order by op desc limit {_MOST_STEPS}
""")


def log(task_id: str, after_seq: int) -> Plan[str]:
    rows, _ = yield from log_rows(f"t.seq, t.at, t.type, {_data('t.data')}", task_id, after_seq, _PAGE)
    narrator = _gists.Narrator()
    return _page([(row, narrator.describe(row["type"], json.loads(row["data"]))) for row in rows])


def inbox(task_id: str, after_seq: int) -> Plan[str]:
    # Once the views are security barriers, a limit alone reads all the rest. But pruning may have left gaps.
    for last_seq in (after_seq + _PAGE, 2**63 - 1):
        if len(rows := (yield Query(_INBOX, [text("task_id", task_id), after_seq, last_seq]))) == _PAGE:
            break
    return _page([(row, _gists.of_item(json.loads(row["data"]))) for row in rows])


def item(task_id: str, seq: int) -> Plan[str]:
    query = "select item::text from noeta.inbox where task_id = %s and seq = %s::bigint"
    rows = yield Query(query, [text("task_id", task_id), seq])
    return str(rows[0]["item"]) if rows else "null"


def steps(task_id: str) -> Plan[str]:
    columns = f"json_build_object('steps', {_STEPS}, 'is_recent', t.seq > {WINDOW})::text as json"
    return str((yield from task_row(columns, task_id))["json"])


def _page(records: list[tuple[Row, str]]) -> str:
    """`data` stays as Postgres wrote it, for the page to parse once its row is opened."""
    shown = ({**row, "at": row["at"].isoformat(), "gist": gist} for row, gist in records)
    return json.dumps([{key: value for key, value in row.items() if key != "last_seq"} for row in shown])
