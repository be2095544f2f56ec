create function noeta.resume(
  task_id text, action text default 'retry', data jsonb default null, dedupe_key text default null,
  activity text default null, after_seq bigint default null, on_behalf_of text default null
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id,
    jsonb_build_object(
      'type', 'Say',
      'message', case action when 'result' then 'Go on with the result supplied.' else 'Try again.' end,
      'resume', jsonb_build_object('action', action, 'data', data, 'activity', activity, 'after_seq', after_seq),
      'on_behalf_of', on_behalf_of
    ),
    dedupe_key, true, false
  );
end
$$;

comment on function noeta.resume is
'Wakes a stopped task with an operator''s choice, and returns the inbox seq: `retry` runs the interrupted activity
again, and `result` takes `data` as its result. The item is a `Say` with `"resume": {"action", "data"}`. A task that is
not stopped raises `22023`, so two operators cannot both order a retry. `dedupe_key` is as for `deliver`, and
`on_behalf_of` as for `answer`.

`activity` is the name or id of the one to settle, among those in the task''s `in_doubt`. Without it, `retry` settles
them all, and `result` raises `22023` if there are several. The kernel adds the ids to the item''s `resume`, as
`settles`. The task stays stopped until the last is settled.

`after_seq` is the task''s `seq` as the operator saw it. If the task has gone on and stopped again since, the resume
raises `NT004`, so that a choice about one stop cannot settle the next.';
