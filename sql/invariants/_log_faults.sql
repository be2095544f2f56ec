-- What is wrong with the order of a task's log and inbox.
create function noeta._log_faults(task noeta._state) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  since bigint := noeta._judged_from(task);
  taken_before bigint := noeta._taken_before(task.task_id, task.log_from);
begin
  return query
  select 'numbering', format('its %s has %s entries, the last %s, but counts %s', c.what, c.entries, c.last, c.counter)
  from (
    select 'log', task.log_from - 1 + count(*), coalesce(max(e.seq), 0), task.seq from noeta._event e
    where e.task_id = task.task_id and (e.seq >= task.log_from or task.log_from = 1)
    union all
    select 'inbox', taken_before + count(*), coalesce(max(i.seq), taken_before), task.inbox_seq from noeta._inbox i
    where i.task_id = task.task_id and (i.seq > taken_before or task.log_from = 1)
  ) c (what, entries, last, counter)
  where c.entries <> c.counter or c.last <> c.counter;

  return query
  with taken as (
    select items.item, taken_before + row_number() over (order by e.seq, items.n) as place
    from noeta._event e, jsonb_array_elements(e.data -> 'items') with ordinality items (item, n)
    where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'InputTaken'
  )
  select 'taken_once', format('in the place of item %s, the log has another', taken.place) from taken
  where taken.item -> 'seq' <> to_jsonb(taken.place) or taken.item - '{seq,sender,wake}'::text[] is distinct from (
    select i.item from noeta._inbox i where i.task_id = task.task_id and i.seq = taken.place
  )
  union all
  select 'taken_once', format('%s items count as taken, and the log has %s', task.taken_seq, taken_before + count(*))
  from taken having taken_before + count(*) <> task.taken_seq;

  return query
  select 'epoch_order', format('event %s is of epoch %s, after one of epoch %s', e.seq, e.epoch, e.before)
  from (
    select seq, epoch, lag(epoch) over (order by seq) as before from noeta._event where task_id = task.task_id
  ) e
  where e.epoch < e.before;

  return query
  select 'no_silent_repeat', format('event %s lost an effect, and went on', e.seq) from noeta._event e
  where e.task_id = task.task_id and e.type = 'StepAttemptAbandoned'
    and e.data -> 'in_flight' @> '[{"effect": true}]' and e.data ->> 'action' <> 'park'
  union all
  select 'no_silent_repeat', format('event %s lost %s, and the task went on with that in doubt', e.seq, lost ->> 'name')
  from noeta._event e, jsonb_array_elements(e.data -> 'in_flight') lost, lateral (
    select (w.data ->> 'inbox_seq')::bigint as inbox_seq from noeta._event w
    where w.task_id = task.task_id and w.seq > e.seq and w.type = 'TaskWoken' order by w.seq limit 1
  ) woken
  where e.task_id = task.task_id and e.seq > since and e.type = 'StepAttemptAbandoned'
    and lost @> '{"effect": true, "in_doubt_until": "resume"}' and not exists (
      select from noeta._inbox i
      where i.task_id = task.task_id and i.seq <= woken.inbox_seq
        and (noeta._is_full_cancel(i.item) or (i.at >= e.at and i.item #> '{resume,settles}' ? (lost ->> 'id')))
    )
  union all
  select 'no_silent_repeat', format('event %s begins the effect of event %s again', step.seq, step.earlier)
  from (
    select
      e.seq, e.type, lag(e.seq) over op as earlier,
      lag(e.data -> 'effect' = 'true' or (e.type = 'StepFinished' and not e.data ? 'retry_at')) over op as is_final
    from noeta._standing(task.task_id, task.log_from, task.seq + 1) e where e.type in ('StepStarted', 'StepFinished')
    window op as (partition by e.op order by e.seq)
  ) step
  where step.type = 'StepStarted' and step.is_final and not exists (
    select from noeta._event e
    where e.task_id = task.task_id and e.seq between step.earlier and step.seq and e.type = 'InputTaken'
      and e.data -> 'items' @> '[{"resume": {"action": "retry"}}]'
  );
end
$$;
