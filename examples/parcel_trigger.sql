-- When a parcel arrives, its task gets the signal `delivered`, in the transaction that recorded the arrival: both
-- happen, or neither. A workflow waits for it with `await ctx.signal("delivered")`.
create table parcels (
  id bigint primary key,
  status text not null default 'shipped',
  task_id text
);

-- It runs as whoever updates the table, who needs `sender` access.
create function signal_delivery() returns trigger
language plpgsql as $$
begin
  perform noeta.signal(
    new.task_id, 'delivered', jsonb_build_object('parcel', new.id),
    dedupe_key => 'delivered-' || new.id, -- once a parcel, however often its status is corrected
    missing_ok => true -- a task that has ended must not fail the update
  );
  return null;
end
$$;

create trigger signal_delivery after update of status on parcels
for each row when (new.status = 'delivered' and new.task_id is not null)
execute function signal_delivery();
