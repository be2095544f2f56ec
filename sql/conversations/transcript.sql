create function noeta.transcript(task_id text, after_seq bigint default 0)
returns table (seq bigint, role text, text text, data jsonb, at timestamptz)
-- Stable, so that it reads one moment: a reply is either live or in the log, never both or neither.
language plpgsql stable as $$
declare
  task noeta._state;
begin
  select t.* into task from noeta._state t where t.task_id = transcript.task_id;
  if not found then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;

  return query
  select e.seq, entry.role, entry.text, entry.data, e.at
  from noeta._event e, noeta._entries_for(e) with ordinality entry
  where e.task_id = task.task_id and e.seq > coalesce(after_seq, 0)
    and e.type in ('MessageAdded', 'ModelReplied', 'ToolFinished', 'TurnEnded', 'core/notice', 'Compacted', 'TaskEnded')
  order by e.seq, entry.ordinality;

  return query
  select null::bigint, 'live', string_agg(c.text, '' order by c.n), jsonb_build_object('activity', c.activity),
    null::timestamptz
  from noeta._chunk c
  where c.task_id = task.task_id and c.epoch = task.epoch
  group by c.activity
  having noeta._is_live(task, task.epoch, c.activity)
  order by c.activity;
end
$$;

comment on function noeta.transcript is
'An agent''s conversation after a seq of its log, in the order in which the model was shown it.

| `role` | `text` | `data` |
|---|---|---|
| `user` | the message | `origin`: `person`, `task`, `timer` or `system`; and the `sender` and `inbox_seq` of its item |
| `assistant` | the reply | `calls`, each `{"call_id", "name", "arguments"}`; `interrupted`, `model`, `usage` |
| `tool` | the result | `call_id`, `name`, and `outcome`: `ok`, `failed`, `denied`, `interrupted` or `unknown` |
| `notice` | for people; the model never sees it | `origin`, `reason` |
| `summary` | what the model is shown from here on, in place of older messages | `through`, the seq of the last of those |
| `turn_end` | why the turn failed | `outcome`: `answered`, `failed` or `interrupted`; `error`, `usage` |
| `task_end` | why the task failed | `outcome`, `result` or `error`, `usage` |
| `live` | all of the reply that is streaming now | `activity` |

A `live` row comes last and has no seq. To follow a conversation, call `watch`, and on each notification call this with
the last seq seen: append the rows that have a seq, and put the `live` row, or nothing, in the place of the last one.
Read every second or so as well: text that streams just as a watch begins may send no notification.';
