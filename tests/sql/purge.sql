select no_plan();

-- From the catalog, so that a later table cannot be forgotten.
create function pg_temp.traces(mark text) returns text[] language sql as $$
  select array(
    select c.relname::text collate "default" from pg_class c
    where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'r' and query_to_xml(
      format('select 1 as n from %s r where strpos(r::text, %L) > 0', c.oid::regclass, mark), false, true, ''
    )::text <> ''
    order by c.relname
  )
$$;
create function pg_temp.remaining() returns text language sql as $$
  select coalesce(string_agg(task_id, ' ' order by task_id), '') from noeta.tasks
$$;
create function pg_temp.logged() returns bigint language sql as $$
  select (select count(*) from noeta.events) + (select count(*) from noeta.inbox)
$$;
-- Purges in the smallest batches, and returns what went wrong on the way.
create function pg_temp.crawl(id text) returns setof text language plpgsql as $$
declare
  before bigint;
  over boolean := false;
begin
  for i in 1 .. 200 loop
    before := pg_temp.logged();
    select done into over from noeta.purge(id, 2);
    return query select 'too many rows' where before - pg_temp.logged() > 2;
    return query select invariant from noeta.check();
    exit when over;
  end loop;
  return query select 'never done' where not over;
end
$$;

do $$ begin
  perform running('gone', '{"tenant": "gone", "labels": {"user": "gone"}, "unique_key": "gone", "timeout": 9000,
    "concurrency": {"key": "one", "limit": 1, "hold": true}}');
  perform ready('next', '{"tenant": "gone", "concurrency": {"key": "one", "limit": 1}}');
  perform spawn('gone', 'gone/' || name) from unnest('{asks,busy,ended,loops,misfit}'::text[]) name;
  perform spawn('gone/ended', 'gone/ended/live');
  perform complete('gone/ended');
  perform put('gone/asks', '{"wait": {"on": "approval", "ids": ["r"]}, "snapshot": {"a": 1}}');
  perform put('gone/busy', jsonb_build_object('begin', (
    select jsonb_agg(jsonb_build_object('id', n::text, 'name', 'pay', 'effect', true)) from generate_series(1, 100) n
  )));
  perform noeta.stream(jsonb_build_array(jsonb_build_object(
    'task_id', 'gone/busy', 'epoch', epoch('gone/busy'), 'activity', '1', 'n', 1, 'text', 'words'
  )));
  insert into noeta._renewal values ('gone/busy', epoch('gone/busy'), soon('1 min'));
  perform put('gone/loops', '{"restart": {"input": 1}}');
  perform put('gone/misfit', '{"park": {"reason": "code_changed", "code": "old"}}');
  perform noeta.attach('gone/loops', 'gone', 'text/plain');
  insert into noeta._forgotten (task_id, first_seq, last_seq) values ('gone/busy', 8, 9);
  perform set_timer('gone', 't', '1 h');
  perform put('gone', '{"publish": {"a": 1}}');
  perform noeta.say('gone', 'hello'), noeta.watch('gone');
end $$;

select set_has(
  $$select unnest(pg_temp.traces('gone'))$$,
  $$select table_name::text collate "default" from information_schema.columns c
    where table_schema = 'noeta' and column_name = 'task_id'
      and table_name in (select tablename from pg_tables where schemaname = 'noeta')$$,
  'the tree has a row in every table that has tasks'
);
select is(grab('next'), null, 'and holds a place');
select refuses_with($$noeta.purge('gone/asks')$$, 'purge its root, gone');
select refuses($$noeta.purge('nobody')$$, 'NT001', 'an unknown task is refused');
set local noeta.tenant = 'other';
select refuses($$noeta.purge('gone')$$, 'NT001', 'and so is another tenant''s');
select results_eq($$select * from noeta.purge_many('{"tenant": "gone"}')$$, 'values (0::bigint, true)', 'by any route');
reset noeta.tenant;

create temp table held as select epoch('gone/ended/live') as epoch;
select is((select done from noeta.purge('gone', 1)), false, 'a batch is bounded');
select is_empty($$select from noeta.tasks where root_id = 'gone' and status <> 'ended'$$, 'but the first ends the tree');
select refuses(
  $$noeta.append('gone/ended/live', (select epoch from held), '[]', '{}')$$, 'NT003', 'its holders lose their claims'
);
select is_empty('select from noeta.requests union all select from noeta.timers', 'it asks and awaits nothing');
select refuses($$noeta.retry('gone')$$, 'NT001', 'it cannot be retried');
select refuses($$noeta.fork('gone', 2)$$, '22023', 'or forked');
select isnt(regrab('next'), null, 'and its place is free');
select is_empty($$select pg_temp.crawl('gone')$$, 'later calls go on, and break no promise');
select results_eq($$select * from noeta.purge('next')$$, 'values (1::bigint, true)', 'a small tree takes one call');
select is(pg_temp.traces('gone'), '{}', 'no table has a trace of them');

do $$ begin
  perform running('a', '{"tenant": "acme", "labels": {"user": "ann"}}');
  perform spawn('a', 'a/child');
  perform put('a', '{"children": [{"task_id": "detached", "kind": "k", "detached": true}]}');
  perform ready('b', '{"tenant": "acme", "labels": {"user": "bob"}}');
  perform ready('z', '{"tenant": "zeta", "labels": {"user": "ann"}}');
end $$;
select throws_ok('select noeta.' || call, '22023', null, 'refuses ' || call) from unnest(array[
  $$purge_many('{}')$$, 'purge_many(null)', $$purge_many('{"labels": {}}')$$, $$purge_many('{"kind": "k"}')$$,
  $$purge_many('{"tenant": "acme", "labels": {}}')$$, $$purge_many('{"tenant": null, "labels": {"user": "ann"}}')$$,
  $$purge('a', 0)$$, $$purge('a', null)$$, $$prune('0', 1, '{"status": "ended"}')$$, $$prune('0', 1, null)$$
]) call;
select is((select deleted from noeta.purge_many('{"tenant": "acme", "labels": {"user": "ann"}}')), 2::bigint, 'by label');
select is(pg_temp.remaining(), 'b detached z', 'other trees stay');
select results_eq($$select * from noeta.purge_many('{"tenant": "acme"}', 1)$$, 'values (1::bigint, false)', 'by tenant');
select results_eq($$select * from noeta.purge_many('{"tenant": "acme"}')$$, 'values (1::bigint, true)', 'in batches');
select is((select deleted from noeta.purge('z')), 1::bigint, 'which leave other tenants alone');

do $$ begin
  perform running(id, jsonb_build_object('tenant', left(id, 1), 'labels', jsonb_build_object('id', id)))
  from unnest('{a1,a2,a-loop,b1,b-loop}'::text[]) id;
  perform complete('a1'), give_up('a2'), complete('b1');
  perform put(id, '{"restart": {"input": 1}}') from unnest('{a-loop,b-loop}'::text[]) id;
end $$;
select is(noeta.prune('0', filters => '{"kind": "other"}'), 0::bigint, 'prune takes filters');
select is(noeta.prune('0', filters => '{"outcome": "failed", "labels": {"id": "a2"}}'), 1::bigint, 'all of which count');
set local noeta.tenant = 'a';
select is(noeta.prune('0'), 2::bigint, 'it keeps to the caller''s tenant');
reset noeta.tenant;
select is(array(select task_id::text collate "default" from noeta._restarted), '{b-loop}', 'in trimming too');
select is(pg_temp.remaining(), 'a-loop b-loop b1', 'and leaves the rest');

do $$ begin
  perform noeta.purge(id) from unnest('{a-loop,b-loop,b1}'::text[]) id;
  perform running('quiet', '{"unique_key": "quiet"}'), spawn('quiet', 'quiet/done'), complete('quiet/done');
  perform pull('quiet'), wait('quiet', '{"on": "input"}');
  perform waiting('quiet-workflow', '{"on": "message"}');
  perform waiting('signal', '{"on": "signal", "ids": ["s"]}');
  perform waiting('asks', '{"on": "any", "of": [{"on": "input"}, {"on": "approval", "ids": ["r"]}]}');
  perform waiting('deadline', '{"on": "input"}', '1 year');
  perform running('timer'), set_timer('timer', 't', '1 year'), wait('timer', '{"on": "input"}');
  perform running('parent'), spawn('parent', 'parent/live'), wait('parent', '{"on": "input"}');
  perform running('stopped'), put('stopped', '{"park": {"reason": "unsure"}}');
  perform waiting('told', '{"on": "input"}'), ready('upgraded');
  perform skip_ahead('2 days');
  perform noeta.signal('told', 's', wake => false);
  perform grab('upgraded'), wait('upgraded', '{"on": "input"}');
  update noeta._task set active_at = null where task_id = 'upgraded';
end $$;
select is(noeta.prune('1 day'), 0::bigint, 'idle conversations stay');
select is(noeta.prune('1 day', idle => true), 3::bigint, 'unless they are asked for');
select is(pg_temp.traces('quiet'), '{}', 'and then leave no trace');
select is(
  pg_temp.remaining(), 'asks deadline parent parent/live signal stopped timer told upgraded',
  'one that expects something, or was lately active, is not idle'
);

select refuses($$noeta.purge_many('{"tenant": ""}')$$, '22023', 'an empty tenant is not the lack of one');

do $$ begin
  perform noeta.schedule('nightly', 'k', '@daily', options => jsonb_build_object('tenant', tenant))
  from unnest('{leaving,staying}'::text[]) tenant;
  perform noeta.purge(noeta.run_schedule('nightly', 'staying')), noeta.purge_many('{"tenant": "leaving"}');
end $$;
select results_eq(
  'select tenant::text collate "default", last_task_id is null from noeta.schedules', $$values ('staying', true)$$,
  'a tenant''s schedules go with it, and no schedule names a run that was purged'
);

select * from finish();
