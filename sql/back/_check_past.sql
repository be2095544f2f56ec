-- Refuses a copied past from which a fork could not go on by itself.
create function noeta._check_past(task noeta._state, source_id text) returns void
language plpgsql stable as $$
declare
  retried_at bigint;
  culprit text;
begin
  select max(e.seq) into retried_at from noeta._event e where e.task_id = task.task_id and e.type = 'TaskRetried';
  select min(e.seq) into culprit from noeta._event e
  where e.task_id = task.task_id and e.seq > coalesce(retried_at, 0) and e.type = 'InputTaken'
    and e.data -> 'items' @> '[{"type": "Cancel", "turn_only": false}]';
  if culprit is not null then
    raise 'task %: it was cancelled at seq %, so fork it before that', source_id, culprit using errcode = '22023';
  end if;

  select format('%s, begun at seq %s', r.data ->> 'child_id', r.seq) into culprit
  from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
  where r.type = 'ChildSpawned' and not r.data ? 'detached'
    and noeta._first_seq(task.task_id, 'child:' || (r.data ->> 'child_id')) is null
  order by r.seq limit 1;
  if found then
    raise 'task %: a fork cannot share its child %, so fork it before that, or after it read the child''s end',
      source_id, culprit using errcode = '22023';
  end if;
end
$$;
