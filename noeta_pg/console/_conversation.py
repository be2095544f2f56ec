"""What the conversation panel reads: a page of the transcript, with its Markdown rendered."""

import json

import anyio.to_thread
from fastapi import APIRouter

from noeta_pg.client import _reads
from noeta_pg.console import _markdown
from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._reading import Seq

router = APIRouter()

_PAGE = 100
_QUEUED_CHARACTERS = 2000

# What a person typed stays as they typed it. One character over the limit is enough to be refused.
_SOURCE = f"""
case when t.role in ('assistant', 'summary', 'live') or t.role = 'user' and t.data ->> 'origin' = 'task'
then left(t.text, {_markdown.MOST_CHARACTERS + 1}) end
"""
# The live row is read again and again, so it leaves out what may be megabytes long.
_PENDING = f"""
t.data || jsonb_build_object(
  'requests', (select coalesce(jsonb_agg(r - 'detail'), '[]') from jsonb_array_elements(t.data -> 'requests') r),
  'queued', (
    select coalesce(jsonb_agg(message || jsonb_build_object(
      'text', left(message ->> 'text', {_QUEUED_CHARACTERS}), 'cut', length(message ->> 'text') > {_QUEUED_CHARACTERS}
    )), '[]')
    from jsonb_array_elements(t.data -> 'queued') message
  )
)
"""
_COLUMNS = f"""
t.seq, t.role, {_SOURCE} as source,
t.role = 'retry' or t.role = 'turn_end' and t.data ->> 'outcome' = 'interrupted' as has_doer,
json_build_object(
  'seq', t.seq, 'role', t.role, 'text', t.text, 'at', t.at,
  'data', case when t.role = 'live' then {_PENDING} else t.data end
)::text as json
"""
# This only decides which buttons to offer, so the end of the log will do. The kernel looks at all of it.
_HAS_STEPS = """
select exists (
  select from (select data from noeta.events where task_id = %s order by seq desc limit 100) e
  where jsonb_typeof(data -> 'op') = 'number'
)::text
"""
# A stop is taken shortly before its turn ends. One that an earlier turn's end has followed was for that turn.
_DOERS = """
select coalesce(json_object_agg(entry, json_build_object(
  'item', json_build_object('on_behalf_of', deed -> 'on_behalf_of'), 'sender', deed -> 'sender'
)), '{}')::text
from unnest(%s::bigint[]) entry, lateral (
  select coalesce(jsonb_path_query_first(data, '$.items[*] ? (@.type == "Cancel")'), data)
  from noeta.events where task_id = %s and seq between entry - 200 and entry and case type
    when 'TaskRetried' then seq = entry
    when 'TurnEnded' then seq < entry
    when 'InputTaken' then data @> '{"items": [{"type": "Cancel"}]}'
  end
  order by seq desc limit 1
) found (deed)
where jsonb_typeof(deed -> 'sender') = 'object'
"""


@router.get("/conversation")
async def conversation(
    console: Console, task_id: str, after_seq: Seq | None = None, before_seq: Seq | None = None
) -> JsonText:
    """The first entries after a seq, or else the last, and then the live row. `more` says that there are others."""
    backwards = after_seq is None
    first, last = (None, _PAGE + 1) if backwards else (_PAGE + 1, None)
    options = _reads.transcript_options(before_seq, first, last, pending=True)
    rows = await console.store.read(_reads.transcript_rows(_COLUMNS, task_id, after_seq or 0, options))

    seqs = sorted({row["seq"] for row in rows if row["role"] not in ("rewind", "live")}, reverse=backwards)
    rows = [row for row in rows if row["seq"] not in seqs[_PAGE:] or row["role"] == "rewind"]
    sources = [row["source"] or "" for row in rows]
    # The newest first: if time runs out, it is the oldest that are shown as they were written.
    trees = await anyio.to_thread.run_sync(_markdown.trees, sources[::-1]) if any(sources) else [[]] * len(rows)
    *entries, live = (
        f'{row["json"][:-1]},"markdown":{json.dumps(tree, ensure_ascii=False)}}}' if row["source"] else row["json"]
        for row, tree in zip(rows, reversed(trees), strict=True)
    )
    has_steps = await console.store.value(_HAS_STEPS, task_id) if entries else "null"
    deeds = [row["seq"] for row in rows if row["has_doer"]]
    doers = await console.store.value(_DOERS, deeds, task_id) if deeds else "{}"
    rest = f'"more":{json.dumps(len(seqs) > _PAGE)},"has_steps":{has_steps},"doers":{doers}'
    return JsonText(f'{{"entries":[{",".join(entries)}],"live":{live},{rest}}}')
