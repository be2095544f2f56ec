create function noeta.transcript(task_id text, after_seq bigint default 0)
returns table (seq bigint, role text, text text, data jsonb, at timestamptz)
language plpgsql stable as $$
begin
  return query select * from noeta.transcript(task_id, after_seq, '{}');
end
$$;

comment on function noeta.transcript(text, bigint) is
'An agent''s conversation after a seq of its log, in the order in which the model was shown it. It leaves out what has
been rewound, and its errors have no `traceback` or `line`.

| `role` | `text` | `data` |
|---|---|---|
| `user` | the message | `origin`: `person`, `task`, `timer` or `system`; the `sender` and `inbox_seq` of its item; `attachments`, if it has any |
| `assistant` | the reply | `calls`, each `{"call_id", "name", "arguments"}`; `interrupted`, `model`, `usage`; `thinking`, if it has any |
| `tool` | the result | `call_id`, `name`, and `outcome`: `ok`, `failed`, `denied`, `interrupted` or `unknown`; `attachments`, if it has any; `arguments`, if a person edited the call |
| `notice` | for people; the model never sees it | `origin`, `reason` |
| `summary` | what the model is shown from here on, in place of older messages | `through`, the seq of the last of those |
| `turn_end` | why the turn failed | `outcome`: `answered`, `failed` or `interrupted`; `error`, `usage` |
| `task_end` | why the task failed | `outcome`, `result` or `error`, `usage` |
| `retry` | | nothing. The last turn, or the task, goes on again |
| `rewind` | | `before_seq`: drop the entries that you have from this seq on. It comes first, and only if `after_seq` lies in what was forgotten |
| `live` | all of the reply that is streaming now | `activity` |

A `live` row comes last and has no seq. To follow a conversation, call `watch`, and on each notification call this with
the last seq seen: append the rows that have a seq, and put the `live` row, or nothing, in the place of the last one.
Read every second or so as well: text that streams just as a watch begins may send no notification.';

create function noeta.transcript(task_id text, after_seq bigint, options jsonb)
returns table (seq bigint, role text, text text, data jsonb, at timestamptz)
-- Stable, so that it reads one moment: a reply is either live or in the log, never both or neither.
language plpgsql stable as $$
declare
  task noeta._state;
  page record;
begin
  select t.* into task from noeta._state t where t.task_id = transcript.task_id;
  if not found then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  page := noeta._page_options(task_id, options);
  after_seq := least(coalesce(after_seq, 0), task.seq);

  return query
  select e.seq, 'rewind', null, jsonb_build_object('before_seq', f.first_seq), e.at
  from (
    select gap.* from noeta._forgotten gap
    where gap.task_id = task.task_id and gap.last_seq >= after_seq order by gap.last_seq limit 1
  ) f, noeta._event e
  where f.first_seq <= after_seq and e.task_id = task.task_id and e.seq = f.last_seq + 1
    and (e.seq >= page.before_seq) is not true;

  return query
  select
    listed.seq, listed.role, listed.text,
    case when jsonb_typeof(listed.data -> 'error') = 'object' then
      jsonb_set(listed.data - 'fault', '{error}', noeta._without_traceback(listed.data -> 'error') - 'line')
      else listed.data - 'fault'
    end,
    listed.at
  from (
    select e.seq, e.at, entry.*, rank() over (order by case when page.backwards then -e.seq else e.seq end) as place
    from noeta._remembered(
      task.task_id, after_seq, least(page.before_seq, task.seq + 1),
      '{MessageAdded,ModelReplied,ToolFinished,TurnEnded,core/notice,Compacted,TaskRetried,TaskEnded}',
      page.most, page.backwards
    ) e, noeta._entries_for(e) with ordinality entry
  ) listed
  where (listed.place > page.most) is not true
  order by listed.seq, listed.ordinality;

  if page.pending then
    return query select null::bigint, 'live', p.text, p.data, null::timestamptz from noeta._pending(task) p;
  elsif page.before_seq is null and (page.most is null or page.backwards) then
    return query
    select null::bigint, 'live', s.text, jsonb_build_object('activity', s.activity), null::timestamptz
    from noeta._streaming(task) s where s.text is not null;
  end if;
end
$$;

comment on function noeta.transcript(text, bigint, jsonb) is
'With `options`, it returns one page, or adds what is not in the conversation yet.

| Option | Meaning |
|---|---|
| `before_seq` | only the entries before this seq |
| `limit` | only the first so many entries |
| `last` | only the last so many, still in order. To scroll back, give the first seq that you have as `before_seq` |
| `pending` | `true`: the result always ends with exactly one `live` row, whose `data` is described below |

A page never splits the entries of one seq, and a `rewind` row does not count towards its size. With `limit` or
`before_seq`, there is no `live` row unless you ask for `pending`.

| Field | Meaning |
|---|---|
| `activity`, `thinking` | the activity that is streaming, or null, and its thinking so far. The row''s `text` is its text, or empty |
| `turn` | the name of the open turn, or else of the next that is queued, or null. Give it to `stop_turn` |
| `busy` | a turn is open, or a message that wakes the task is queued |
| `queued` | the first 100 messages that have yet to join, each with `inbox_seq`, `text`, `timing`, `origin` and any `attachments` |
| `requests` | the rows of `requests` for the task and its descendants |
| `retry_at` | when a turn goes on that waits after a failure, or for a rate limit; otherwise null |
| `stopped` | why the task needs a person, as in `tasks`, or null |';
