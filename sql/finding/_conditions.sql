-- The one definition of the filters: a condition on "noeta._task t", which also keeps to the caller's tenant.
--
-- This is SQL as text, unlike the rest of the kernel, because the best index depends on which filters are given.
create function noeta._conditions(filters jsonb) returns text
language plpgsql stable as $$
declare
  conditions text := coalesce('t.tenant = ' || quote_literal(noeta._scope()), 'true');
  filter record;
  value text;
begin
  for filter in
    select f.* from (values
      ('tenant', 'string', 't.tenant = %L'),
      ('kind', 'string', 't.kind = %L'),
      ('queue', 'string', 't.queue = %L'),
      ('status', 'string', 't.status = %L'),
      ('outcome', 'string', 't.outcome = %L'),
      ('stopped', 'boolean', '(t.stopped is not null) = %L'),
      ('labels', 'object', 't.labels @> %L'),
      ('parent_id', 'string', 't.parent_id = %L'),
      ('tree', 'string', 't.task_id = any(noeta._tree(%L))'),
      ('step', 'string', $c$t.status = 'ended' and %L = (
        select e.data #>> '{error,step}' from noeta._event e where e.task_id = t.task_id and e.seq = t.seq
      )$c$),
      ('search', 'string', $c$(t.task_id ilike %1$L or t.kind ilike %1$L or nullif(t.labels, '{}')::text ilike %1$L)$c$),
      ('since', 'time', 'coalesce(t.ended_at, t.created_at) >= %L'),
      ('active_since', 'time', 'coalesce(t.active_at, t.ended_at, t.created_at) >= %L'),
      ('active_before', 'time', 'coalesce(t.active_at, t.ended_at, t.created_at) < %L')
    ) f (name, type, condition)
    where filters ? f.name
  loop
    -- A null is refused: a caller whose variable was unset would otherwise reach more tasks than it meant to.
    value := noeta._field('(any)', filters, filter.name, replace(filter.type, 'time', 'string'), true) #>> '{}';
    if filter.type = 'time' then
      value := noeta._iso(noeta._time('(any)', filter.name, filters -> filter.name));
    elsif filter.name = 'search' then
      value := '%' || regexp_replace(value, $re$[\\%_]$re$, $re$\\\&$re$, 'g') || '%';
    elsif filter.name = 'tenant' and value = '' then
      raise 'task (any): tenant must be a non-empty string' using errcode = '22023';
    elsif filter.name = 'status' and value not in ('ready', 'running', 'waiting', 'ended') then
      raise 'task (any): status must be ready, running, waiting or ended' using errcode = '22023';
    elsif filter.name = 'outcome' and value not in ('completed', 'failed', 'cancelled') then
      raise 'task (any): outcome must be completed, failed or cancelled' using errcode = '22023';
    end if;
    conditions := conditions || ' and ' || format(filter.condition, value);
  end loop;
  return conditions;
end
$$;
