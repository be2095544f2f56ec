create function noeta.spent(root_id text default null, tenant text default null, since timestamptz default null)
returns jsonb
language plpgsql stable as $$
declare
  root text;
begin
  if num_nonnulls(root_id, tenant) <> 1 then
    raise 'spent takes either a root_id or a tenant' using errcode = '22023';
  elsif root_id is not null then
    select t.root_id into root from noeta._state t where t.task_id = spent.root_id;
    if not found then
      raise 'task %: no such task', left(root_id, 512) using errcode = 'NT001';
    elsif root <> root_id then
      raise 'task %: it is a child, so ask about its root, %', root_id, root using errcode = '22023';
    end if;
  end if;

  return (
    select jsonb_build_object('tokens', coalesce(sum(s.tokens), 0), 'cost', trim_scale(coalesce(sum(s.cost), 0)))
    from noeta._spent s
    where s.scope = case when root is null then 'tenant' else 'root' end and s.key = coalesce(root, tenant)
      and s.day >= coalesce((noeta._readable(since) at time zone 'UTC')::date, '-infinity')
      and (select (tenant <> noeta._scope()) is not true)
  );
end
$$;

comment on function noeta.spent is
'What a tree of tasks or a tenant has spent on models: `{"tokens", "cost"}`. Give either `root_id` or `tenant`. `tokens`
is input and output together, and `cost` is in US dollars. `since` is rounded down to the start of its day in UTC.

It reads running totals, so it stays quick however many calls there have been. They leave out the calls that were made
before the upgrade from 0.1.0. A tree''s totals are deleted with its root. A tenant''s outlast its tasks, and only
`purge_many` of the whole tenant deletes them.';
