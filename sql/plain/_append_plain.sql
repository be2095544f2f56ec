-- Makes those appends that are plain, and returns their places in the array, with the tasks' new seq and status.
--
-- A plain one is by the holder of a running task that has nothing unread, no wait, no cancel, no key and no lost
-- attempt. It logs small events, none of which is a model call's, and does at most one more thing: begins the only
-- activity, finishes that, waits for one signal, or completes a task with no relatives. This is _fence and _apply for
-- those. It never waits or raises.
create function noeta._append_plain(appends jsonb) returns table (n bigint, seq bigint, status text)
language plpgsql as $$
declare
  moment timestamptz := noeta._now();
begin
  return query
  with asked as materialized (
    select
      a.n, a.append ->> 'task_id' as task_id, a.append ->> 'epoch' as epoch, patch ->> 'after_seq' as after_seq,
      coalesce(a.append -> 'events', '[]') as events, patch ->> 'protocol' as protocol, action,
      action #> '{begin,0}' as begun, action -> 'wait' as wait, action -> 'end' as ending
    from jsonb_array_elements(appends) with ordinality a (append, n),
      lateral (select a.append -> 'patch' as patch offset 0) p,
      lateral (
        select case when jsonb_typeof(patch) = 'object' then patch - '{after_seq,protocol}'::text[] end as action
        offset 0
      ) q
    where case when action is not null and noeta._is_small(a.append) then
      a.append - '{task_id,epoch,events,patch}'::text[] = '{}'
      and jsonb_typeof(a.append -> 'task_id') = 'string' and jsonb_typeof(a.append -> 'epoch') = 'number'
      and jsonb_typeof(patch -> 'after_seq') = 'number'
      and coalesce((patch -> 'protocol')::text, '1') in ('1', '2', '3')
      and coalesce(jsonb_typeof(a.append -> 'events'), 'array') = 'array'
    end
  ),

  plain as materialized (
    select asked.*, t.place, t.seq, t.ending_ok
    from asked, lateral (
      select
        t.ctid as place, t.seq, t.in_flight,
        t.parent_id is null and not t.has_children and t.timer_at is null and t.snapshot_seq is null
        and t.held_lane is null and t.unique_key is null as ending_ok
      from noeta._task t
      where t.task_id = asked.task_id and t.epoch::text = asked.epoch and t.seq::text = asked.after_seq
        and (t.status = 'running' and t.lease_until > moment and t.lane = 0 and t.seals = 0
          and t.inbox_seq = t.handed_seq and not (t.has_requests or t.kept)
          and num_nonnulls(t.wait_seq, t.cancel_seq, t.stopped, t.in_doubt) = 0) is true
      for no key update skip locked
    ) t
    where case
      when asked.action = '{}' then true
      when jsonb_typeof(asked.ending) = 'object' then
        t.ending_ok and asked.action - 'end' = '{}' and asked.ending - 'result' = '{"outcome": "completed"}'
      when jsonb_typeof(asked.wait) = 'object' then
        asked.action - 'wait' in ('{}', '{"keep": false}') and noeta._is_name(asked.wait #> '{ids,0}')
        and asked.wait
          = jsonb_build_object('on', 'signal', 'ids', jsonb_build_array(asked.wait #> '{ids,0}'), 'only', true)
      when jsonb_typeof(asked.begun) = 'object' then
        t.in_flight is null and asked.action = jsonb_build_object('begin', jsonb_build_array(asked.begun))
        and asked.begun - '{id,name,effect}'::text[] = '{"cleanup": false, "in_doubt_until": "resume"}'
        and noeta._is_name(asked.begun -> 'id') and noeta._is_name(asked.begun -> 'name')
        and jsonb_typeof(asked.begun -> 'effect') = 'boolean'
      else
        t.in_flight -> 1 is null and t.in_flight -> 0 ? 'id'
        and asked.action = jsonb_build_object('finish', jsonb_build_array(t.in_flight #> '{0,id}'))
    end and (asked.events = '[]' or not exists (
      select from jsonb_array_elements(asked.events) e
      where case when jsonb_typeof(e) = 'object' then
        e - '{type,data}'::text[] = '{}' and noeta._is_name(e -> 'type') and not noeta._is_kernels(e ->> 'type')
        and not noeta._is_model_call(e ->> 'type')
      end is not true
    ))
  ),

  written as (
    update noeta._task t set
      seq = t.seq + jsonb_array_length(p.events) + num_nonnulls(p.wait, p.ending),
      protocol = greatest(t.protocol, p.protocol::smallint),
      in_flight = case
        when p.begun is not null then jsonb_build_array(p.begun - 'cleanup') when p.action = '{}' then t.in_flight
      end,
      baseline_seq = case when p.begun is not null then t.seq else t.baseline_seq end,
      status = case when p.ending is not null then 'ended' when p.wait is not null then 'waiting' else t.status end,
      outcome = p.ending ->> 'outcome',
      ended_at = case when p.ending is not null then moment end,
      holder = case when coalesce(p.wait, p.ending) is null then t.holder end,
      lease_until = case when coalesce(p.wait, p.ending) is null then t.lease_until end,
      ready_at = case when coalesce(p.wait, p.ending) is null then t.ready_at end,
      inbox_read_seq = case when coalesce(p.wait, p.ending) is null then t.inbox_read_seq else t.handed_seq end,
      kept_lost = t.kept_lost and p.wait is null,
      wait_seq = case when p.wait is not null then t.seq + jsonb_array_length(p.events) + 1 end,
      wait_only = p.wait is not null,
      timeout_at = case when p.ending is null then t.timeout_at end,
      active_at = case when coalesce(p.wait, p.ending) is null then t.active_at else moment end
    from plain p where t.ctid = p.place
    returning
      p.n, p.seq as seq_before, p.events, p.wait, p.ending, t.task_id, t.epoch, t.seq, t.status,
      case when t.watched_until > moment and t.seq > p.seq then noeta._tell('task', t.task_id, t.task_id) end as told,
      case when t.labels <> '{}' and t.holder is null then noeta._relist(t.task_id, moment) end
  ),

  logged as (
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select w.task_id, e.seq, e.type, e.data, w.epoch, moment, octet_length(e.data::text)
    from written w, lateral (
      select w.seq_before + given.n, given.event ->> 'type', coalesce(given.event -> 'data', '{}')
      from jsonb_array_elements(w.events) with ordinality given (event, n) where w.events <> '[]'
      union all
      select w.seq, 'Waiting', w.wait where w.wait is not null
      union all
      select w.seq, 'TaskEnded', '{"result": null, "usage": null}' || w.ending where w.ending is not null
    ) e (seq, type, data)
  )

  select w.n, w.seq, w.status from written w;
end
$$;
