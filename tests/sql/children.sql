select no_plan();

do $$ begin
  perform running('p');
  perform spawn('p', 'a', 'g');
  perform spawn('a', 'aa');
  perform put('p', '{"children": [{"task_id": "plain", "kind": "j", "input": 1}]}');
end $$;
select has(
  task('plain'), '{"status": "ready", "kind": "j", "input": 1, "queue": "p", "parent_id": "p"}',
  'a child is ready, in its parent''s queue'
);
select has(task('aa'), '{"parent_id": "a", "root_id": "p"}', 'a tree shares its root');
do $$ begin perform put('p', '{"children": [{"task_id": "plain", "kind": "j", "input": 2}]}'); end $$;
select has(task('plain'), '{"input": 1, "seq": 1}', 'a child is created once');
select refuses_patch('p', '{"children": [{"task_id": "aa", "kind": "k"}]}', '22023', 'another task cannot be adopted');
select refuses_patch('p', '{"children": [{"kind": "k", "typo": 1}]}', '22023', 'an unknown key is an error');
select refuses_patch(
  'p', '{"wait": {"on": "children", "ids": ["aa"]}}', '22023', 'a task waits only for its own children'
);
do $$ begin
  perform put('a', '{"deliver": [{"task_id": "p", "item": {"type": "Say", "message": "bye"}}], "end": {"outcome": "completed", "result": 7, "usage": {"tokens": 3}}}');
end $$;
select is(
  items('p') -> 1,
  '{"type": "ChildEnded", "child_id": "a", "group": "g", "status": "completed", "result": 7, "usage": {"tokens": 3}}',
  'an end tells the parent, after its last words'
);
select is((select dedupe_key from noeta.inbox where task_id = 'p' and seq = 2), 'child:a', 'under the child''s key');
select has(items('aa') -> 0, '{"type": "Cancel", "turn_only": false}', 'and cancels live children');
select has(complete('aa'), '{"status": "ended"}', 'which can end after their parent');
do $$ begin perform spawn('p', 'b'), put('b', '{"end": {"outcome": "failed", "error": "boom"}}'); end $$;
select has(items('p') -> 2, '{"status": "failed", "error": "boom"}', 'a failure brings its error');
do $$ begin perform pull('p'); end $$;
select is(
  wait('p', '{"on": "children", "ids": ["a", "b"], "only": true}'), 'ready',
  'children that ended before the wait meet it, even if taken'
);
do $$ begin perform noeta.claim('w', 'p', 2); end $$;
select alike(story('p'), '%Waiting TaskWoken', 'with no new input');

-- All, not any
do $$ begin
  perform running('all');
  perform spawn('all', 'x');
  perform spawn('all', 'y');
  perform spawn('all', 'z');
  perform spawn('all', 'bystander');
  perform complete('x');
end $$;
select is(
  wait('all', '{"on": "children", "ids": ["x", "y", "z"], "only": true}'), 'waiting',
  'one end before the wait is not enough'
);
do $$ begin perform complete('z'), complete('bystander'); end $$;
select is(status('all'), 'waiting', 'nor one after it');
do $$ begin perform complete('y'); end $$;
select is(
  each_of(grab('all') -> 'inputs', 'child_id'), 'x z bystander y', 'the last wakes the parent, with every report'
);
select has(latest('all', 'TaskWoken'), '{"inbox_seq": 4}', 'and meets the wait');

do $$ begin
  perform running('eager');
  perform spawn('eager', 'e1', 'g');
  perform spawn('eager', 'e2', 'g');
  perform wait('eager', '{"on": "group", "ids": ["g"]}');
  perform complete('e1');
end $$;
select is(
  each_of(grab('eager') -> 'events', 'type'), 'TaskCreated Waiting InputTaken',
  'without only, each end wakes but does not meet'
);
do $$ begin
  perform complete('e2');
  perform spawn('eager', 'e3', 'g');
  perform pull('eager');
  perform wait('eager', '{"on": "group", "ids": ["g"]}');
end $$;
select is(latest('eager', 'TaskWoken'), null, 'a group that gains a member has not all ended');
do $$ begin perform complete('e3'), grab('eager'); end $$;
select has(latest('eager', 'TaskWoken'), '{"wait_seq": 2, "inbox_seq": 3}', 'until that one has');

do $$ begin
  perform running('groups');
  perform spawn('groups', 'g1', 'g');
  perform spawn('groups', 'g2', 'g');
  perform spawn('groups', 'h1', 'h');
  perform spawn('groups', 'h2', 'h');
  perform wait('groups', '{"on": "group", "ids": ["g", "h"], "only": true}');
  perform complete('g1');
  perform complete('h1');
end $$;
select is(status('groups'), 'waiting', 'groups are counted apart');
do $$ begin perform complete('h2'); end $$;
select is(status('groups'), 'ready', 'and the first to be whole meets the wait');

do $$ begin
  perform running('idle');
  perform spawn('idle', 'background');
  perform wait('idle', '{"on": "input"}');
  perform complete('background');
  perform grab('idle');
end $$;
select alike(story('idle'), '%TaskWoken', 'an end meets a wait on input');

-- A fan-out, created and awaited in one append, and ended in batches
do $$ begin
  perform running('fan'), put('fan', jsonb_build_object(
    'children', (select jsonb_agg('{"kind": "k", "queue": "leaves", "group": "g"}'::jsonb) from generate_series(1, 200)),
    'wait', '{"on": "group", "ids": ["g"], "only": true}'::jsonb
  ));
end $$;
create function end_leaves(n int) returns text language sql as $$
  select noeta.append_many((
    select jsonb_agg(jsonb_build_object('task_id', task_id, 'epoch', epoch) || '{"patch": {"end": {"outcome": "completed"}}}')
    from noeta.claim('w', 'leaves', n)
  ));
  select status('fan');
$$;
select is(end_leaves(198), 'waiting', 'a fan-out sleeps through all but its last ends');
select is(end_leaves(2), 'ready', 'and wakes when they come together');

do $$ begin
  perform running('childless'), put('childless', '{"children": []}'), noeta.cancel('childless');
  perform waiting('keeper', '{"on": "signal", "ids": ["s"]}', keep => true), noeta.signal('keeper', 's');
end $$;
select lives_ok($$select put('childless', '{"children": []}')$$, 'a cancelled task may create no children at all');
select has(
  put('keeper', '{"children": [{"kind": "k"}]}'), '{"woken": true}', 'a new child undoes no wait that is not on a group'
);

select * from finish();
