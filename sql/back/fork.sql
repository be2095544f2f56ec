create function noeta.fork(
  task_id text, before_seq bigint, new_task_id text default null, on_behalf_of text default null
) returns text
language plpgsql as $$
declare
  id text := coalesce(noeta._id(task_id, 'new_task_id', to_jsonb(new_task_id), false), noeta._new_id());
  origin jsonb := jsonb_build_object('from', task_id, 'before_seq', before_seq);
  source noeta._state;
  task noeta._state;
  files text[];
  at_entry boolean;
begin
  select t.* into source from noeta._state t where t.task_id = fork.task_id;
  if not found then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif (before_seq between 2 and source.seq + 1) is not true then
    raise 'task %: before_seq must be from 2 to %, not %', task_id, source.seq + 1, before_seq using errcode = '22023';
  end if;

  files := array(select f.id from noeta._file f where f.task_id = source.task_id and f.seq < before_seq);
  at_entry := exists (
    select from noeta._event e
    where e.task_id = source.task_id and e.seq = before_seq and e.type in ('MessageAdded', 'ModelReplied')
  );

  if not noeta._copy_past(source, before_seq, id) then
    if not exists (
      select from noeta._event e
      where e.task_id = id and e.seq = before_seq and e.type = 'TaskForked' and e.data @> origin
        and exists (select from noeta._state t where t.task_id = id)
    ) then
      raise 'task %: cannot fork it as %: another task has that id', task_id, id using errcode = '22023';
    end if;
    return id;
  end if;

  task := noeta._relabel((noeta._load(array[id], patient => true))[1], source.labels);
  perform noeta._check_past(task, task_id);
  -- The original is not locked, so it may have been deleted since its log was copied.
  if noeta._share_files(task_id, id, files, null) < cardinality(files) then
    raise 'task %: no such task', task_id using errcode = 'NT001';
  end if;
  task.forked_seq := before_seq;
  perform noeta._save(array[noeta._log(task, 'TaskForked', origin || noeta._ordered_by(task_id, on_behalf_of))]);
  perform noeta._reopen(id);
  perform noeta._branch(id, at_entry, noeta._ordered_by(task_id, on_behalf_of));
  return id;
end
$$;

comment on function noeta.fork is
'Creates a root task whose past is a copy of this task''s log before `before_seq`, with the items that it had taken by
then, and returns its id. It goes on from there by itself, with idempotency keys of its own. The original, which may be
alive, is untouched, and either can be pruned alone. Repeating a call with the same `new_task_id` changes nothing.

An agent that is forked before a `user` or `assistant` entry rests there, as after `rewind`, until `say` or
`retry`. A fork from before a rewind has what that rewind forgot. A fork shares the original''s files without a copy.

It raises `22023` for a point at which the task was cancelled, had a child whose end it had not yet read, or which
`prune` has dropped. It needs `approver` access, and records the caller''s role and `on_behalf_of`.';
