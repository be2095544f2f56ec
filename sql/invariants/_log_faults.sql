-- What is wrong with the order of a task's log and inbox.
create function noeta._log_faults(task noeta._state) returns table (invariant text, detail text)
language plpgsql stable as $$
begin
  return query
  select 'numbering', format('its %s has %s entries, the last %s, but counts %s', c.what, c.entries, c.last, c.counter)
  from (
    select 'log', count(*), coalesce(max(e.seq), 0), task.seq from noeta._event e where e.task_id = task.task_id
    union all
    select 'inbox', count(*), coalesce(max(i.seq), 0), task.inbox_seq from noeta._inbox i where i.task_id = task.task_id
  ) c (what, entries, last, counter)
  where c.entries <> c.counter or c.last <> c.counter;

  return query
  with taken as (
    select items.item, row_number() over (order by e.seq, items.n) as place
    from noeta._event e, jsonb_array_elements(e.data -> 'items') with ordinality items (item, n)
    where e.task_id = task.task_id and e.type = 'InputTaken'
  )
  select 'taken_once', format('in the place of item %s, the log has another', taken.place) from taken
  where taken.item -> 'seq' <> to_jsonb(taken.place) or taken.item - '{seq,sender,wake}'::text[] is distinct from (
    select i.item from noeta._inbox i where i.task_id = task.task_id and i.seq = taken.place
  )
  union all
  select 'taken_once', format('%s items count as taken, and the log has %s', task.taken_seq, count(*)) from taken
  having count(*) <> task.taken_seq;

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
  where e.task_id = task.task_id and e.type = 'StepAttemptAbandoned'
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
    from noeta._event e
    where e.task_id = task.task_id and e.type in ('StepStarted', 'StepFinished') and e.data -> 'op' is not null
    window op as (partition by e.data -> 'op' order by e.seq)
  ) step
  where step.type = 'StepStarted' and step.is_final and not exists (
    select from noeta._event e
    where e.task_id = task.task_id and e.seq between step.earlier and step.seq and e.type = 'InputTaken'
      and e.data -> 'items' @> '[{"resume": {"action": "retry"}}]'
  );
end
$$;
