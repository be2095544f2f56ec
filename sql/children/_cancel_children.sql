-- Cancels the live children of locked trees; each delivery carries on downwards.
-- A child that is cancelled already is passed over, since all below it is too.
create function noeta._cancel_children(parent_ids text[], reasons text[]) returns void
language plpgsql as $$
declare
  deliveries noeta._delivery[];
begin
  select array_agg((
    child.task_id, jsonb_build_object('type', 'Cancel', 'reason', parent.reason, 'turn_only', false),
    null, true, true, noeta._sender(parent.task_id)
  )::noeta._delivery)
  into deliveries
  from unnest(parent_ids, reasons) parent (task_id, reason), lateral (
    select t.task_id from noeta._task t
    where t.parent_id = parent.task_id and t.outcome is null and t.cancel_seq is null
    offset 0
  ) child;

  if deliveries is not null then
    perform noeta._deliver(deliveries);
  end if;
end
$$;
