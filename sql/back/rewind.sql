create function noeta.rewind(task_id text, before_seq bigint, on_behalf_of text default null) returns bigint
language plpgsql as $$
declare
  ordered_by jsonb := noeta._ordered_by(task_id, on_behalf_of);
  task noeta._state;
begin
  perform noeta._lock('{}', array[task_id], patient => true);
  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.status = 'ended' then
    raise 'task %: it has ended (%)', task_id, task.outcome using errcode = 'NT002', hint = 'noeta.fork can branch it.';
  elsif task.parent_id is not null then
    raise 'task %: it is a child, so rewind its root, %', task_id, task.root_id using errcode = '22023';
  elsif task.cancel_seq is not null then
    raise 'task %: it is cancelled, so it cannot be rewound', task_id using errcode = '22023';
  elsif noeta._has_steps(task) then
    raise 'task %: it is a workflow with steps, so use retry or fork', task_id using errcode = '22023';
  elsif (before_seq between task.log_from + 1 and task.seq) is not true or not exists (
    select from noeta._remembered(
      task_id, least(before_seq, task.seq) - 1, least(before_seq, task.seq) + 1, '{MessageAdded,ModelReplied}', 1, false
    )
  ) then
    raise 'task %: before_seq must be the seq of a user or assistant entry in its transcript, and % is not',
      task_id, before_seq using errcode = '22023';
  end if;

  perform noeta._deliver(array(
    select (
      child.task_id, '{"type": "Cancel", "reason": "the call that started it was rewound", "turn_only": false}',
      null, true, true, noeta._sender(task.task_id)
    )::noeta._delivery
    from noeta._task child
    where child.parent_id = task.task_id and child.outcome is null and child.cancel_seq is null and child.task_id in (
      select e.data ->> 'child_id' from noeta._event e
      where e.task_id = task.task_id and e.seq >= before_seq and e.type = 'ChildSpawned'
    )
  ));

  if task.has_requests then
    perform noeta._close_requests(task);
  end if;
  delete from noeta._snapshot s where s.task_id = task.task_id;
  task.snapshot_seq := null;
  task := noeta._land(task);
  task.interrupted := false;
  task.in_doubt := null;
  task.seals := 0;
  task.handed_seq := task.taken_seq;
  task.inbox_read_seq := task.taken_seq;

  perform noeta._rewind_timers(task_id, before_seq);
  task := noeta._log_rewind(noeta._recall(task), before_seq, ordered_by);
  perform noeta._save(array[task]);
  return task.seq;
end
$$;

comment on function noeta.rewind is
'Makes a conversation forget one of its `user` or `assistant` entries and all that came after, and returns the seq of
its `TaskRewound`. Then `say` is an edit, and `retry` has the model answer again. The task must be a live root that is
not cancelled and is not a workflow with steps. It needs `approver` access, and records the caller''s role and
`on_behalf_of`.

It works at any moment. The holder loses its claim, queued messages are forgotten, open requests are closed, and a
stopped task goes on. Children that were started in the forgotten part are cancelled. Timers go back to what they were,
except that one which has fired since stays as it is. What tools have done stays done, and what models have cost still
counts.

The view `events` keeps the forgotten events. `claim`, `take` and `transcript` leave them out. A request''s id
cannot be used again after a rewind, so a late answer approves nothing new.';
