"""What closed a request or a stop, and who did it: the first cause in the log or the inbox since it was seen open."""

from datetime import datetime

from fastapi import APIRouter

from noeta_pg.client._arguments import text
from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._queries import as_list
from noeta_pg.console._reading import Seq

router = APIRouter()

# In each query, `card` has the task's id and its two seqs at a time when the card was open.
_ITEMS = "noeta.inbox i where i.task_id = card.id and i.seq > card.inbox_seq"
_EVENTS = "noeta.events e where e.task_id = card.id and e.seq > card.seq"
_FULL_CANCEL = """item @> '{"type": "Cancel", "turn_only": false}'"""

# A cancel passes down a tree in the name of each parent. Whoever ordered it is named only at the top. So is whoever
# stopped a turn, if its agent then cancelled a subagent before it did anything of its own accord.
_ORIGIN = f"""
with recursive line as (
  select i.task_id, i.item, i.sender, i.at, 0 as height
  union all
  select above.*, height + 1 from line, lateral (
    select task_id, item, sender, at from noeta.inbox a
    where a.task_id = line.sender ->> 'task_id' and a.task_id <> line.task_id and a.at <= i.at
      and item ->> 'type' = 'Cancel' and ({_FULL_CANCEL} or not exists (
        select from noeta.events n where n.task_id = a.task_id and n.at between a.at and line.at
          and type in ('ModelCalled', 'StepStarted', 'Waiting')
      ))
      and a.task_id = (select parent_id from noeta.tasks where task_id = line.task_id)
      and not exists (select from noeta.events r where r.task_id = a.task_id and type = 'TaskRetried' and r.at > a.at)
    order by {_FULL_CANCEL} desc, a.seq limit 1
  ) above
)
select to_json(line) from line where i.{_FULL_CANCEL} order by height desc limit 1
"""
_ITEM = f"""
i.at, json_build_object('cause', 'item', 'seq', i.seq, 'item', i.item, 'sender', i.sender, 'origin', ({_ORIGIN}))
"""
_EVENT = """
e.at, json_build_object(
  'cause', e.type, 'outcome', e.data -> 'outcome', 'sender', e.data -> 'sender',
  'on_behalf_of', e.data -> 'on_behalf_of'
)
"""

_ARM = """jsonb_path_query_first(
  e.data, '$.**{0 to 2} ? ((@.on == "approval" || @.on == "question") && @.ids[*] == $id)',
  jsonb_build_object('id', card.request)
)"""
_DEADLINE = f"""
select least(({_ARM} ->> 'until')::timestamptz, (e.data ->> 'until')::timestamptz) as at from noeta.events e
where e.task_id = card.id and e.type = 'Waiting' and {_ARM} is not null
  and e.seq < coalesce((select min(e.seq) from {_EVENTS} and e.type = 'Waiting' and {_ARM} is null), e.seq + 1)
order by e.seq desc limit 1
"""
_IS_STOP = """exists (
  select from noeta.events n
  where n.task_id = e.task_id and n.seq = e.seq - 1 and n.type = 'core/notice' and n.data ->> 'origin' = 'system'
) and e.data @> '{"on": "message", "only": true}'"""
_TURN_STOP = f"""
select json_build_object('item', item, 'sender', sender) from {_ITEMS} and item ->> 'type' = 'Cancel' and i.at <= e.at
order by i.seq desc limit 1
"""
_REQUEST_CAUSES = f"""
(select {_ITEM} from {_ITEMS} and (dedupe_key = 'answer:' || card.request or {_FULL_CANCEL}) order by i.seq limit 1)
union all
select at, json_build_object('cause', 'deadline') from ({_DEADLINE}) deadline where at <= clock_timestamp()
union all
(
  select e.at, json_build_object(
    'cause', case when {_IS_STOP} then 'stop' else 'withdrawal' end, 'turn_stop', ({_TURN_STOP})
  )
  from {_EVENTS} and e.type = 'Waiting' and {_ARM} is null order by e.seq limit 1
)
union all
(select {_EVENT} from {_EVENTS} and e.type in ('TaskEnded', 'TaskRestarted', 'TaskRewound') order by e.seq limit 1)
"""

# Not every message wakes a stopped task. The log says which did or, until a worker has come, the task's ready_at.
_WAKER = f"""coalesce(
  (
    select (e.data ->> 'inbox_seq')::bigint from {_EVENTS} and e.type = 'TaskWoken'
      and e.data -> 'wait_seq' = to_jsonb(card.seq) limit 1
  ),
  (
    select max(i.seq) from {_ITEMS} and i.wake and item ->> 'type' in ('Say', 'Cancel')
      and not exists (select from {_EVENTS} and e.type <> 'InputTaken')
      and i.at <= coalesce((select ready_at from noeta.tasks where task_id = card.id), 'infinity')
  )
)"""
_STOP_CAUSES = f"""
select {_ITEM} from {_ITEMS} and i.seq = {_WAKER}
union all
(select {_EVENT} from {_EVENTS} and e.type not in ('InputTaken', 'TaskWoken') order by e.seq limit 1)
"""
_RESUMES = as_list(f"""
select i.seq, i.item, i.sender, i.at from {_ITEMS} and item ? 'resume'
  and i.at <= coalesce((select min(e.at) from {_EVENTS}), 'infinity')
""")


def _fate(is_open: str, causes: str, resumes: str) -> str:
    """A task whose purge has begun has a seq of 0."""
    return f"""
    select json_build_object(
      'open', is_open, 'exists', exists (select from noeta.tasks where task_id = card.id and seq > 0),
      'closed', case when not is_open then (
        select what::jsonb || jsonb_build_object('at', at) from ({causes}) causes (at, what) order by at limit 1
      ) end,
      'resumes', {resumes}
    )::text
    from (values (%s::text, %s::bigint, %s::bigint, %s::text, %s::timestamptz))
      card (id, seq, inbox_seq, request, since), lateral (select exists ({is_open}) as is_open) seen
    """


# A task may stop, and then ask again under the same id. `since` tells this time from the next.
REQUEST_FATE = _fate(
    "select from noeta.requests where (task_id, request_id, opened_at) = (card.id, card.request, card.since)",
    _REQUEST_CAUSES,
    "'[]'::json",
)
STOP_FATE = _fate(
    "select from noeta.tasks where task_id = card.id and stopped is not null and seq = card.seq", _STOP_CAUSES, _RESUMES
)


@router.get("/fate")
async def fate(
    console: Console, task_id: str, seq: Seq, inbox_seq: Seq, since: datetime, request_id: str | None = None
) -> JsonText:
    card = text("task_id", task_id), seq, inbox_seq, text("request_id", request_id), since
    return JsonText(await console.store.value(STOP_FATE if request_id is None else REQUEST_FATE, *card))
