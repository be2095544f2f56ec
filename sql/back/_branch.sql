-- Finishes the fork of a conversation: it forgets what its past had forgotten. If it was made before an entry, it also
-- has no turn and no queue, as if it had been rewound to there.
create function noeta._branch(task_id text, at_entry boolean, ordered_by jsonb) returns void
language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[task_id], patient => true))[1];
  rewound noeta._event;
begin
  for rewound in
    select e.* from noeta._event e where e.task_id = task.task_id and e.type = 'TaskRewound' order by e.seq
  loop
    perform noeta._forget(task_id, (rewound.data -> 'before_seq')::bigint, rewound.seq);
  end loop;

  -- A rewind may have forgotten items that the fork did not get, and whose seqs it will give to others.
  if at_entry and not noeta._has_steps(task) or (rewound.data -> 'through')::bigint > task.inbox_seq then
    task.inbox_read_seq := task.taken_seq;
    perform noeta._save(array[noeta._log_rewind(task, task.seq + 1, ordered_by)]);
  end if;
end
$$;
