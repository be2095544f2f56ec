select no_plan();

create function add(id text, options jsonb, queue text default 'q') returns void language sql as $$
  select noeta.start('k', null, id, queue, options), skip_ahead('1 ms')
$$;

create function keyed(id text, key text, most int, queue text default 'q', priority int default 0) returns void
language sql as $$
  select add(id, jsonb_build_object(
    'priority', priority, 'concurrency', jsonb_build_object('key', key, 'limit', most)
  ), queue)
$$;

create function next(most int, queue text default 'q') returns text language sql as $$
  select coalesce(string_agg(c.task_id, ' ' order by c.task_id), '') from noeta.claim('w', queue, most, '1 hour') c
$$;

-- Priority
do $$ begin
  perform add('low', '{"priority": -1}'), add('old', '{}'), add('new', '{}'), add('high', '{"priority": 7}');
end $$;
select is(array[next(1), next(1), next(1), next(1)], '{high,old,new,low}', 'highest first, then oldest');

do $$ begin
  perform put('high', '{"children": [{"task_id": "heir", "kind": "k"}, {"task_id": "own", "kind": "k", "priority": 2}]}');
  perform wait('old', '{"on": "input"}'), wait('high', '{"on": "input"}');
  perform noeta.say('old', 'x'), skip_ahead('1 s'), noeta.say('high', 'x');
end $$;
select is(array[next(1), next(1), next(1), next(1)], '{heir,high,own,old}', 'it is inherited, and holds at a wake');

select refuses($$ready('x', '{"priority": 1.5}')$$, '22023', 'a priority is whole');
select refuses($$ready('x', '{"priority": 40000}')$$, '22023', 'and within bounds');
select refuses($$ready('x', '{"concurrency": {"key": "a"}}')$$, '22023', 'a key needs a limit');
select refuses($$ready('x', '{"concurrency": {"key": "a", "limit": 0}}')$$, '22023', 'of 1 or more');
select refuses($$ready('x', '{"concurrency": {"limit": 1}}')$$, '22023', 'and a limit needs a key');

-- Concurrency keys
do $$ begin
  perform keyed('a1', 'a', 2), keyed('a2', 'a', 2), keyed('a3', 'a', 2), keyed('a4', 'a', 2), keyed('b1', 'b', 1);
  perform add('free', '{}'), keyed('elsewhere', 'a', 2, 'other');
end $$;
select is(next(1), 'a1', 'a task with a key keeps its place among those without');
select is(next(10), 'a2 b1 free', 'a key at its limit holds back only its own tasks');
select is(next(10, 'other'), '', 'in every queue');
select ok(noeta.next_due('q') > '30 min', 'and gives a worker no reason to look again');

select is(wait('a1', '{"on": "input"}', keep => true), 'waiting', 'a task that keeps its claim');
select is(next(10), '', 'still counts');
select is(wait('a1', '{"on": "input"}'), 'waiting', 'one that waits without it');
select ok(noeta.next_due('q') <= '0', 'makes room');
select is(next(10), 'a3', 'for just one');

do $$ begin perform noeta.say('a1', 'x'), complete('a2'); end $$;
select is(next(10), 'a4', 'a woken task queues behind the others of its key');
do $$ begin perform put('a3', '{"children": [{"task_id": "kid", "kind": "k"}]}'); end $$;
select is(next(10), 'kid', 'a child does not inherit the key');

do $$ begin perform skip_ahead('2 hours'), noeta.sweep(); end $$;
select is(next(10, 'other'), 'elsewhere', 'a lapsed lease makes room');

do $$ begin
  perform keyed('wide', 'c', 5, 'mixed'), keyed('narrow', 'c', 1, 'mixed'), keyed('behind', 'c', 5, 'mixed');
  perform keyed('urgent', 'd', 1, 'mixed', 9), add('plain', '{"priority": 3}', 'mixed');
end $$;
select is(array[next(1, 'mixed'), next(1, 'mixed')], '{urgent,plain}', 'priority holds across keys');
select is(next(10, 'mixed'), 'wide', 'each task goes by its own limit, in turn');

do $$ begin perform keyed('t' || n, 'tenant ' || n, 1, 'many') from generate_series(1, 100) n; end $$;
select is(
  (select count(distinct next(1, 'many')) from generate_series(1, 100)), 100::bigint,
  'with more keys than a claim compares, each gets its turn'
);

do $$ begin
  perform add('night' || n, jsonb_build_object(
    'start_at', noeta._now() + '1 min', 'concurrency', '{"key": "nightly", "limit": 1}'::jsonb
  ), 'timed') from generate_series(1, 50) n;
  perform add('alarm', jsonb_build_object('start_at', noeta._now() + '2 min'), 'timed'), skip_ahead('3 min');
end $$;
select is(next(2, 'timed'), 'alarm night1', 'tasks that fall due at a full key hold up no later timer');

select * from finish();
