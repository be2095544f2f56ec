-- The owner cannot create a role, so this binds one of Postgres's own. tests/tenants logs in as others.
select no_plan();

create function confine(tenant text) returns void language sql as $$
  select set_config('noeta.tenant', tenant, true)
$$;

create function barriers() returns bigint language sql as $$
  select count(*) from pg_class where relnamespace = 'noeta'::regnamespace and reloptions @> '{security_barrier=true}'
$$;

-- A scope
do $$ begin
  perform running('a', '{"tenant": "acme", "context": {"user": 7}}'), running('a2', '{"tenant": "acme"}');
  perform running('z', '{"tenant": "zenith"}'), running('n');
  perform confine('acme');
  perform ready('stamped');
end $$;
select is(noeta.current_tenant(), 'acme', 'the setting is the scope');
select has(task('stamped'), '{"tenant": "acme"}', 'which start stamps');
select lives_ok($$select ready('same', '{"tenant": "acme"}')$$, 'it may be named too');
select refuses($$ready('other', '{"tenant": "zenith"}')$$, '42501', 'but no other may');
select throws_ok($$select noeta.bind_tenant('pg_monitor', null)$$, '42501', null, 'a confined caller binds nobody');
do $$ begin perform confine(''); end $$;
select is(noeta.current_tenant(), null, 'an empty setting is no scope');
select refuses($$ready('x', '{"tenant": ""}')$$, '22023', 'a tenant has a name');
select refuses($$ready('x', '{"context": 1}')$$, '22023', 'a context is an object');
select refuses(
  $$ready('x', jsonb_build_object('context', jsonb_build_object('a', repeat('x', 8192))))$$, '54000', 'of limited size'
);

-- Between tasks
do $$ begin
  perform put('a', '{"children": [
    {"task_id": "child", "kind": "k"}, {"task_id": "free", "kind": "k", "detached": true}
  ]}');
  perform noeta.fork('a', 2, 'forked');
end $$;
select has(task(id), '{"tenant": "acme", "context": {"user": 7}}', id || ' inherits both')
from unnest('{child,free,forked}'::text[]) id;

create function message(sender text, receiver text) returns jsonb language sql as $$
  select put(sender, jsonb_build_object('deliver', jsonb_build_array(jsonb_build_object(
    'task_id', receiver, 'required', true, 'item', '{"type": "External", "name": "go"}'::jsonb
  ))))
$$;
select lives_ok($$select message('a', 'a2')$$, 'a task reaches one of its own tenant');
select refuses($$message('a', 'z')$$, 'NT009', 'but not another tenant''s');
select refuses($$message('a', 'n')$$, 'NT009', 'nor one with no tenant');
select refuses($$message('n', 'a')$$, 'NT009', 'and one with no tenant reaches no tenant''s');
select refuses_patch(
  'a', '{"children": [{"task_id": "z", "kind": "k", "detached": true}]}', '22023', 'it cannot adopt another''s'
);
select refuses_patch('a', '{"wait": {"on": "children", "ids": ["z"]}}', '22023', 'or join it');

-- Bindings
select is(barriers(), 0::bigint, 'there is no barrier until a role is bound');
do $$ begin perform noeta.bind_tenant('pg_monitor', 'acme'), noeta.bind_tenant('pg_monitor', 'zenith'); end $$;
select cmp_ok(barriers(), '>=', 6::bigint, 'and then the views are');
select is(array(select tenant from noeta._binding), '{zenith}', 'a binding replaces the last');
select is(noeta.current_tenant(), null, 'the owner is not bound by it');
select throws_ok($$select noeta.bind_tenant('pg_monitor', '')$$, '22023', null, 'a tenant has a name');
select throws_ok($$select noeta.bind_tenant(current_user, 'acme')$$, '22023', null, 'the owner cannot be bound');
do $$ begin perform noeta.bind_tenant('pg_monitor', null); end $$;
select is_empty('table noeta._binding', 'null lifts it');

-- Taking turns
create function backlog(queue text, tenant text, tasks int, keys int default 0, priority int default 0) returns void
language sql as $$
  select noeta.start('k', null, null, queue, jsonb_strip_nulls(jsonb_build_object(
    'tenant', tenant, 'priority', priority * (n % 2),
    'concurrency', case when keys > 0 then jsonb_build_object('key', queue || tenant || n % keys, 'limit', 1000) end
  ))) from generate_series(1, tasks) n;
  select skip_ahead('1 ms');
$$;

create function served(queue text, most int) returns text language sql as $$
  select coalesce(string_agg(coalesce(c.tenant, '-'), ' ' order by c.tenant), '')
  from noeta.claim('w', queue, most, '1 hour', options => '{"protocol": 2}') c
$$;

-- How many claims of one task it takes until the small tenant, and the task with none, have both been served.
create function claims_needed(queue text) returns int language plpgsql as $$
declare
  unserved text[] := '{small,-}';
begin
  for claims in 1 .. 60 loop
    unserved := array_remove(unserved, served(queue, 1));
    if unserved = '{}' then
      return claims;
    end if;
  end loop;
  return null;
end
$$;

do $$ begin
  perform backlog('plain', 'big', 200), backlog('urgent', 'big', 200, priority => 9), backlog('keyed', 'big', 200, 100);
  perform backlog(queue, tenant, 2) from unnest('{plain,urgent,keyed}'::text[]) queue, unnest('{small,null}'::text[]) tenant;
end $$;
select is(served(queue, 3), 'big small -', 'a claim serves each tenant, and those with none: ' || queue)
from unnest('{plain,urgent,keyed}'::text[]) queue;
select isnt(claims_needed(queue), null, 'as do a few claims of one task: ' || queue)
from unnest('{plain,urgent,keyed}'::text[]) queue;
do $$ begin perform backlog('nobodys', null, 200), backlog('nobodys', 'small', 2); end $$;
select is(served('nobodys', 2), 'small -', 'a backlog with no tenant is one more tenant''s');
select isnt(claims_needed('nobodys'), null, 'for claims of one task too');
select is(served('plain', 4), 'big big big big', 'a tenant that is alone has every turn');
select is(
  (select min(priority) from noeta.tasks where queue = 'urgent' and tenant = 'big' and status = 'running'),
  9, 'priorities count within a tenant'
);

do $$ begin
  perform backlog('many', 't' || n, 1) from generate_series(1, 40) n;
  perform backlog('mixed', 'big', 2), backlog('mixed', 'big', 2, 2);
  perform noeta.start('k', null, null, 'full', jsonb_build_object(
    'tenant', tenant, 'concurrency', '{"key": "shared", "limit": 1}'::jsonb
  )) from unnest('{a,a,b,b}'::text[]) tenant;
end $$;
select is(
  (select count(distinct tenant) from generate_series(1, 4) n, string_to_table(served('many', 10 + 0 * n), ' ') tenant),
  40::bigint, 'claims are filled from more tenants than one looks at'
);
select is(served('mixed', 9), 'big big big big', 'a tenant''s tasks with and without keys are served together');
select matches(served('full', 9), '^[ab]$', 'a concurrency key is shared among tenants');
select is(served('full', 9), '', 'and stays full for all of them');

select * from finish();
