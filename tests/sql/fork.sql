select no_plan();

create function next_seq(id text) returns bigint language sql as $$ select (task(id) ->> 'seq')::bigint + 1 $$;

do $$ begin
  perform running('a', '{"labels": {"x": 1}, "priority": 3}'), noeta.signal('a', 's', dedupe_key => 'one'), pull('a');
  perform step('a', 0, 'reserve'), set_timer('a', 't', '1 h'), noeta.signal('a', 's', dedupe_key => 'two'), pull('a');
  perform step('a', 1, 'charge');
end $$;
create table original as select task('a') as task, story('a') as story, items('a') as items;

select is(noeta.fork('a', 6, 'b', 'ann'), 'b', 'a live task is forked');
select is(story('b'), 'TaskCreated InputTaken StepStarted StepFinished core/timer TaskForked', 'with its log up to there');
select has(latest('b', 'TaskForked'), '{"from": "a", "before_seq": 6, "on_behalf_of": "ann"}', 'and its origin');
select has(task('b'), '{"status": "ready", "root_id": "b", "labels": {"x": 1}, "priority": 3}', 'as a ready root');
select is((select string_agg(name, ' ') from noeta.timers where task_id = 'b'), 't', 'its timers are set');
select is(noeta.signal('b', 's', dedupe_key => 'one'), 1::bigint, 'it has the items that were taken by then');
select is(jsonb_array_length(items('b')), 1, 'and no others');
select results_eq($$select task('a'), story('a'), items('a')$$, 'table original', 'the original is untouched');
select is(grab('a'), null, 'a worker that would misread its log does not get it');
select has(regrab('a') -> 'inputs' -> 0, '{"seq": 1}', 'another does, with the inputs since its last wait');
select is(noeta.fork('a', 6, 'b'), 'b', 'the call can be repeated');
select is(next_seq('b'), 7::bigint, 'and changes nothing');
select isnt(noeta.fork('a', 2), noeta.fork('a', 2), 'an id is made up if none is given');

select refuses($$noeta.fork('nobody', 2)$$, 'NT001', 'an unknown task');
select refuses_with(format('noeta.fork(%L, %s)', 'a', seq), 'before_seq must be from 2 to 9')
from unnest('{1,10,"null"}'::text[]) seq;
select refuses_with($$noeta.fork('a', 5, 'b')$$, 'cannot fork it as b: another task has that id');

select results_eq(
  $$select task_id, new_task_id is null, error_code from noeta.fork_many('{a,nobody,b}', 'charge')$$,
  $$values ('a', false, null), ('nobody', true, 'NT001'), ('b', true, '22023')$$, 'many are forked before a step'
);
select is(
  (select count(*) from noeta.events where type = 'TaskForked' and data -> 'before_seq' = '7'), 1::bigint,
  'which is before its first record'
);
select throws_ok($$select noeta.fork_many('{a}', null)$$, '22023', null, 'the step must be named');
select throws_ok($$select noeta.fork_many(array_fill('a'::text, '{1001}'), 's')$$, '54000', null, 'a batch is bounded');

do $$ begin perform running('off'), noeta.cancel('off'), pull('off'), give_up('off'); end $$;
select refuses_with($$noeta.fork('off', 3)$$, 'it was cancelled at seq 2');
do $$ begin perform noeta.fork('off', 2, 'before'), noeta.retry('off'), noeta.fork('off', next_seq('off'), 'after'); end $$;
select has(task(id), '{"cancelled": false}', 'it is forked ' || id || ' that') from unnest('{before,after}'::text[]) id;

do $$ begin perform running('p'), spawn_as('p', 0, 'kid'), complete('kid'); end $$;
select refuses_with($$noeta.fork('p', 3)$$, 'cannot share its child kid, begun at seq 2');
do $$ begin perform pull('p'), noeta.fork('p', 4, 'heard'), noeta.fork('kid', 2, 'free'), complete('p'); end $$;
select has(items('heard') -> 0, '{"child_id": "kid"}', 'a child''s end is part of the past');
select has(task('free'), '{"parent_id": null, "root_id": "free", "depth": 0}', 'the fork of a child is a root');

do $$ begin
  perform running('loop'), step('loop', 0, 'old'), put('loop', '{"restart": {"input": 2}}'), step('loop', 0, 'new');
  perform noeta.fork('loop', 5, 'again');
end $$;
select is(story('again'), 'TaskCreated TaskRestarted TaskForked', 'what came before a restart is not copied');
select has(task('again'), '{"input": 2}', 'and the input is the restart''s');
select is(noeta.prune('0'), 3::bigint, 'the originals are pruned');
select is(story('heard'), 'TaskCreated ChildSpawned InputTaken TaskForked', 'alone');
do $$ begin perform regrab('p'); end $$;
select refuses_with($$spawn('heard', 'kid')$$, 'its past has a child with that id');
select refuses_with($$noeta.fork('loop', 4)$$, 'its log before seq 4 has been pruned');

select is_empty('select * from noeta.check()', 'all is sound');
select * from finish();
