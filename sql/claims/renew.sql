create function noeta.renew(task_ids text[], epochs bigint[], lease interval default '30 s')
returns table (
  task_id text, held boolean, lease_until timestamptz, unread boolean, cancel_pending boolean, due_at timestamptz,
  woken boolean, cancelled boolean, now timestamptz
)
language plpgsql as $$
declare
  free text[];
  busy text[];
begin
  perform noeta._require_no_scope('renew');
  lease := noeta._lease(lease);
  if cardinality(task_ids) is distinct from cardinality(epochs) or task_ids is null then
    raise 'renew needs as many epochs as task ids' using errcode = '22023';
  end if;

  -- A row that a delivery has locked is renewed beside it. "for key share" does not wait for the delivery, and keeps
  -- _promote from calling the lease lapsed before that renewal commits.
  free := array(select t.task_id from noeta._task t where t.task_id = any(task_ids) for no key update skip locked);
  busy := array(
    select t.task_id from noeta._task t
    where t.task_id = any(array(select unnest(task_ids) except select unnest(free)))
    for key share skip locked
  );
  now := noeta._now();

  return query
  with asked as materialized (
    select
      a.n, a.task_id, a.epoch, found.task,
      a.task_id in (select unnest(free)) as is_free, a.task_id in (select unnest(busy)) as is_busy,
      case when found.task is distinct from null then noeta._lease_until(found.task) end as was_until
    from unnest(task_ids, epochs) with ordinality a (task_id, epoch, n)
    left join lateral (
      select t as task from noeta._state t
      where t.task_id = a.task_id and t.epoch = a.epoch and t.holder is not null offset 0
    ) found on true
  ),

  live as (
    select distinct asked.task_id, asked.epoch, asked.is_free, asked.is_busy
    from asked where asked.was_until > renew.now
  ),

  on_the_row as (
    update noeta._task t set lease_until = greatest(t.lease_until, renew.now + lease)
    where t.task_id = any(array(select live.task_id from live where live.is_free))
  ),

  beside_the_row as (
    insert into noeta._renewal as r (task_id, epoch, lease_until)
    select live.task_id, live.epoch, renew.now + lease from live where live.is_busy order by live.task_id
    on conflict on constraint _renewal_pkey do update
    set epoch = excluded.epoch,
      lease_until = greatest(excluded.lease_until, case when r.epoch = excluded.epoch then r.lease_until end)
  )

  select
    asked.task_id, state.held,
    case when state.held then
      greatest(asked.was_until, case when asked.is_free or asked.is_busy then renew.now + lease end)
    end,
    state.held and (asked.task).inbox_seq > (asked.task).taken_seq,
    state.held and coalesce((asked.task).interrupt_seq > (asked.task).taken_seq, false),
    case when state.held then noeta._due_at(asked.task) end,
    state.held and (asked.task).woken,
    (asked.task).cancel_seq is not null,
    renew.now
  from asked, lateral (select coalesce(asked.was_until > renew.now, false) as held) state
  order by asked.n;
end
$$;

comment on function noeta.renew is
'Extends many leases in one call, and returns a row for each, in order. No delivery can delay or prevent it. A lease is
never shortened, and one that has lapsed stays lost. The other columns make it the holder''s poll.

| Column | Meaning |
|---|---|
| `held` | the claim is still yours; if not, stop its work |
| `unread` | the inbox has items that are not in the log |
| `woken` | one of those wakes the task: a kept task should `take` now |
| `cancel_pending` | one of those is a `Cancel`, of either sort |
| `cancelled` | the task has had a full cancel |
| `due_at` | when a deadline or timer of its wait falls due: a kept task should `take` then |';
