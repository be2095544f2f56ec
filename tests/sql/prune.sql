select no_plan();

create function pg_temp.remaining() returns text language sql as $$
  select coalesce(string_agg(task_id, ' ' order by task_id), '') from noeta.tasks
$$;

do $$ begin
  perform running('old');
  perform noeta.say('old', 'hello', dedupe_key => 'once');
  perform complete('old');
  perform skip_ahead('1 h');
  perform running('tree');
  perform spawn('tree', 'tree/a');
  perform spawn('tree/a', 'tree/a/b');
  perform complete(id) from unnest('{tree/a/b,tree/a,tree}'::text[]) id;
  perform waiting('idle', '{"on": "input"}');
  perform running('parent');
  perform spawn('parent', 'parent/done');
  perform complete('parent/done');
  perform running('gone');
  perform spawn('gone', 'gone/a');
  perform spawn('gone/a', 'gone/a/live');
  perform complete(id) from unnest('{gone/a,gone}'::text[]) id;
  perform skip_ahead('1 day');
end $$;

select is(noeta.prune('2 days'), 0::bigint, 'nothing is old enough');
select is(noeta.prune('1 day', 1), 1::bigint, 'a batch is bounded');
select is(task('old'), null, 'and takes the oldest first');
select is(noeta.prune('1 day', 1), 3::bigint, 'but never splits a tree; exactly the age is old enough');
select is(noeta.prune('0'), 0::bigint, 'a tree with anything live in it stays');
select is(pg_temp.remaining(), 'gone gone/a gone/a/live idle parent parent/done', 'whole');
select is_empty(
  $$select task_id from noeta.events union select task_id from noeta.inbox except select task_id from noeta.tasks$$,
  'logs and inboxes go with their tasks'
);

do $$ begin
  perform grab('gone/a/live');
  perform put('gone/a/live', '{"end": {"outcome": "cancelled"}}');
end $$;
select is(noeta.prune('1 h'), 0::bigint, 'a tree is as old as the last task to end');
select is(noeta.prune('0'), 3::bigint, 'and then goes');

select refuses($$noeta.say('old', 'again')$$, 'NT001', 'a pruned task is unknown');
select is(ready('old'), 'old', 'its id can be started again');
select is(story('old'), 'TaskCreated', 'with a new log');
select is(noeta.say('old', 'again', dedupe_key => 'once'), 1::bigint, 'and an empty inbox');
select is(each_of(items('old'), 'message'), 'again', 'that has forgotten its keys');

select throws_ok(format('select noeta.prune(%s)', arguments), '22023', null, 'refuses ' || arguments)
from unnest(array['null', $$'-1 s'$$, $$'1001 years'$$, $$'1 day', 0$$, $$'1 day', null$$]) arguments;

select set_eq(
  $$select relname::text from pg_class, pg_options_to_table(reloptions)
    where relnamespace = 'noeta'::regnamespace and option_name = 'autovacuum_vacuum_scale_factor'
      and case when option_name like '%factor' then option_value::float < 0.2 end$$,
  array['_task', '_event', '_inbox', '_request', '_timer', '_snapshot', '_chunk'],
  'the tables that grow are vacuumed sooner than by default'
);

select * from finish();
