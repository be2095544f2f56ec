"""All that a person needs in order to decide about one request or stop."""

from fastapi import APIRouter

from noeta_pg.client._arguments import text
from noeta_pg.console._context import Console, JsonText

router = APIRouter()

#: A longer input is left to the task's own page.
_MOST_INPUT = 20_000

_NAME = "left(coalesce(nullif(labels ->> 'title', ''), kind), 200)"

# An agent names an activity for its call, whose arguments are all that tells two calls of one tool apart.
_ARGUMENTS = """
select json_object_agg(a ->> 'id', (
  select call -> 'arguments' from noeta.events e,
    jsonb_path_query(e.data, '$.parts[*] ? (@.call_id == $id)', jsonb_build_object('id', a -> 'id')) call
  where e.task_id = t.task_id and e.type = 'ModelReplied' order by e.seq desc limit 1
)) from jsonb_array_elements(t.in_doubt) a
"""
# An edit is what ran.
_EDITS = """
select json_object_agg(data ->> 'call_id', data -> 'shown' order by seq) from noeta.events e
where t.in_doubt is not null and e.task_id = t.task_id and type = 'CallEdited' and data ->> 'call_id' is not null
"""
CARD = f"""
select coalesce((
  select json_build_object(
    'name', {_NAME}, 'kind', kind, 'tenant', tenant, 'stopped', stopped, 'notice', notice, 'seq', seq,
    'parent', (
      select json_build_object('task_id', task_id, 'name', {_NAME}) from noeta.tasks p where p.task_id = t.parent_id
    ),
    'input', case when length(input::text) <= {_MOST_INPUT} then input end,
    'has_long_input', length(input::text) > {_MOST_INPUT},
    'arguments', ({_ARGUMENTS}), 'edits', ({_EDITS}),
    'request', (
      select json_build_object('detail', detail, 'since', opened_at) from noeta.requests r
      where r.task_id = t.task_id and r.request_id = %s
    )
  )::text
  from (
    select task_id, kind, labels, tenant, stopped, notice, seq, parent_id, input, in_doubt
    from noeta.tasks where task_id = %s offset 0
  ) t
), 'null')
"""


@router.get("/card")
async def card(console: Console, task_id: str, request_id: str | None = None) -> JsonText:
    return JsonText(await console.store.value(CARD, text("request_id", request_id), text("task_id", task_id)))
