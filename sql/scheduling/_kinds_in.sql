-- The kinds of a queue's tasks that are ready or have a due time. It probes each index once for each kind.
create function noeta._kinds_in(queue text) returns text[]
language plpgsql as $$
declare
  kinds text[] := array[]::text[];
  last text := '';
begin
  loop
    last := least(
      (
        select t.kind from noeta._task t where t.queue = _kinds_in.queue and t.kind > last and t.status = 'ready'
        order by t.kind limit 1
      ),
      (
        select t.kind from noeta._task t
        where t.queue = _kinds_in.queue and t.kind > last
          and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
        order by t.kind limit 1
      )
    );
    exit when last is null;
    kinds := array_append(kinds, last);
  end loop;
  return kinds;
end
$$;
