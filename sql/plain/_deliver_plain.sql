-- Makes those deliveries that are plain, and returns their places in the array, with their inbox seqs.
--
-- A plain one is a small, waking signal to a task that nobody holds, and that waits for signals of that name
-- alone. No other in the array is for that task. This is _receive for those. It never waits or raises.
create function noeta._deliver_plain(deliveries jsonb) returns table (n bigint, seq bigint)
language plpgsql as $$
declare
  moment timestamptz := noeta._now();
  sent_by jsonb := noeta._sender();
  scope text := noeta._scope();
  queues text[];
  places bigint[];
  seqs bigint[];
begin
  with asked as materialized (
    select
      d.n, d.task_id, '{"data": null}' || (d.delivery -> 'item') as item, d.delivery ->> 'dedupe_key' as dedupe_key
    from (
      select d.*, d.delivery ->> 'task_id' as task_id, count(*) over (partition by d.delivery -> 'task_id') as alike
      from jsonb_array_elements(deliveries) with ordinality d (delivery, n)
      where jsonb_typeof(d.delivery -> 'task_id') = 'string'
    ) d
    where case when d.alike = 1 and jsonb_typeof(d.delivery -> 'item') = 'object' and noeta._is_small(d.delivery) then
      d.delivery - '{task_id,item,dedupe_key,wake,missing_ok}'::text[] = '{}'
      and coalesce(d.delivery -> 'wake', 'null') in ('null', 'true')
      and coalesce(d.delivery -> 'missing_ok', 'null') in ('null', 'true', 'false')
      and (d.delivery -> 'item') - '{name,data}'::text[] = '{"type": "External"}'
      and jsonb_typeof(d.delivery #> '{item,name}') = 'string'
      and (
        d.delivery ->> 'dedupe_key' is null or noeta._is_name(d.delivery -> 'dedupe_key')
        and split_part(d.delivery ->> 'dedupe_key', ':', 1) not in ('answer', 'child', 'timer')
      )
    end
  ),

  plain as materialized (
    select asked.*, t.place from asked, lateral (
      select t.ctid as place from noeta._task t
      where t.task_id = asked.task_id
        and (t.status = 'waiting' and t.holder is null and t.stopped is null and t.met_seq is null) is true
        and not (t.woken or t.closed) and (scope is null or t.tenant is not distinct from scope)
        and (
          select e.data ->> 'on' = 'signal' and e.data -> 'ids' ? (asked.item ->> 'name')
          from noeta._event e where e.task_id = t.task_id and e.seq = t.wait_seq
        )
        and (asked.dedupe_key is null or noeta._first_seq(t.task_id, asked.dedupe_key) is null)
      for no key update skip locked
    ) t
  ),

  -- A row that has changed since this statement began is not at its place, as far as the statement can see.
  woken as (
    update noeta._task t set
      inbox_seq = t.inbox_seq + 1, met_seq = t.inbox_seq + 1, woken = true,
      status = 'ready', ready_at = least(moment, t.ready_at)
    from plain p where t.ctid = p.place
    returning p.n, p.item, p.dedupe_key, t.task_id, t.inbox_seq, t.queue
  ),

  received as (
    insert into noeta._inbox (task_id, seq, item, dedupe_key, wake, sender, at, bytes)
    select w.task_id, w.inbox_seq, w.item, w.dedupe_key, true, sent_by, moment, octet_length(w.item::text) from woken w
  )

  select array_agg(w.n), array_agg(w.inbox_seq), array_agg(distinct w.queue) into places, seqs, queues from woken w;

  for i in 1 .. coalesce(cardinality(queues), 0) loop
    perform noeta._notify(noeta._channel('queue', queues[i]), 'ready');
  end loop;
  return query select unnest(places), unnest(seqs);
end
$$;
