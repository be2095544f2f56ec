create function noeta.start(
  kind text, input jsonb default null, task_id text default null, queue text default 'default',
  options jsonb default '{}'
) returns text
language plpgsql as $$
begin
  return noeta._create_task(
    noeta._printable(task_id, noeta._object(
      coalesce(task_id, '(new)'), 'options', coalesce(nullif(options, 'null'), '{}'),
      '{start_at,unattended,labels,priority,concurrency,timeout,unique_key,tenant,context,history}'
    ) || jsonb_build_object('kind', kind, 'input', input, 'task_id', task_id, 'queue', queue)),
    null::noeta._state, null::noeta._state
  );
end
$$;

comment on function noeta.start is
'Creates a task, in the caller''s transaction, and returns its id, which is made up if `task_id` is null. If a task has
that id already, nothing changes (another `kind` is an error), so `start` and then `say` means "send, starting it if
need be".

| Option | Meaning |
|---|---|
| `start_at` | the task is `waiting` until this time; only a full cancel ends that early |
| `unattended` | nobody will answer it or its descendants: they cannot open a request, and fail rather than stop |
| `labels` | a JSON object of up to 8 KiB to find it by, shown in `noeta.tasks` |
| `priority` | from -32767 to 32767, by default 0. Ready tasks are claimed highest first, then oldest. Children inherit it |
| `concurrency` | `{"key", "limit", "hold"}`: it is claimed only while fewer than `limit` tasks with this key are, in all queues. With `hold`, it keeps its place through waits, until it ends. Children do not inherit it |
| `timeout` | the seconds, from its start or `start_at`, after which it is cancelled with the reason `timeout` |
| `unique_key` | while a task of this tenant and kind with this key is open to deliveries and not cancelled, its id is returned, and it cannot end before the caller commits. If it then ends without reading a later signal or message, this start happens after all, and those go to the new task |
| `tenant` | whose it is; by default `current_tenant()`. Children, detached tasks and forks inherit it |
| `context` | a JSON object of up to 8 KiB for the task''s code, inherited in the same way |
| `history` | the conversation so far, which the task''s input then follows |

A `history` is an array of `{"role": "user", "text"}`, `{"role": "assistant", "text", "calls"}` and `{"role": "tool",
"call_id", "text", "outcome"}`. Each call is `{"call_id", "name", "arguments"}`, and `content` may stand for `text`. It
must begin with a user''s message, and each call must have one result, directly after its reply. The calls are given new
ids. The rows of a `transcript` can be given as they are, but their files and thinking are left behind.';
