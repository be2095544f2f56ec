select no_plan();

select is(noeta.start('k', '{"n": 1}', 'a', 'q', '{"labels": {"team": "x"}}'), 'a', 'start returns the id');
select has(
  task('a'), '{"kind": "k", "queue": "q", "status": "ready", "seq": 1, "holder": null, "labels": {"team": "x"}}',
  'a new task is ready'
);
select has(task('a'), '{"root_id": "a", "parent_id": null, "unattended": false}', 'a root is its own root');
select has(latest('a', 'TaskCreated'), '{"kind": "k", "input": {"n": 1}}', 'the log begins with the input');
select is(noeta.start('k', '2', 'a', 'other'), 'a', 'starting it again returns the id');
select has(task('a'), '{"input": {"n": 1}, "queue": "q", "seq": 1}', 'and changes nothing');
select refuses($$noeta.start('other', null, 'a')$$, '22023', 'another kind is an error');
select isnt(noeta.start('k'), noeta.start('k'), 'ids are made up when not given');
select is(task(noeta.start('k', null, null, null, 'null')) ->> 'queue', 'default', 'null arguments mean the defaults');
select refuses($$noeta.start(null)$$, '22023', 'a task needs a kind');
select refuses($$noeta.start('k', null, '')$$, '22023', 'an id is not empty');
select refuses($$ready('b', '{"urgency": 1}')$$, '22023', 'an unknown option is an error');
select refuses($$ready('b', '{"unattended": "yes"}')$$, '22023', 'so is one of the wrong type');
select refuses($$ready('b', '{"start_at": "2030-01-02T00:00:00"}')$$, '22023', 'a time needs an offset');
select refuses($$ready('b', '{"start_at": "2030-02-30T00:00:00Z"}')$$, '22023', 'and must exist');

do $$ begin perform running('done'), complete('done'), ready('done'); end $$;
select is(status('done'), 'ended', 'start does not revive an ended task');

-- start_at
do $$ begin perform ready('later', '{"start_at": "2030-01-01T03:00:00+02:00"}'), noeta.say('later', 'early'); end $$;
select is(status('later'), 'waiting', 'a task waits for start_at, whatever is said to it');
do $$ begin perform skip_ahead('59 min 59 s'); end $$;
select is(grab('later'), null, 'it cannot be claimed early');
do $$ begin perform skip_ahead('1 s'); end $$;
select is(each_of(grab('later') -> 'inputs', 'message'), 'early', 'it starts on time, with what was sent');
do $$ begin perform ready('never', '{"start_at": "2040-01-01T00:00:00Z"}'), noeta.cancel('never'); end $$;
select has(grab('never'), '{"cancelled": true}', 'a cancel does not wait for start_at');

-- start_many
select results_eq(
  $$select noeta.start_many('[{"kind": "k", "task_id": "z", "input": 1}, {"kind": "k", "task_id": "a"}]')$$,
  array['z', 'a'], 'start_many returns ids in order, of new tasks and old'
);
select has(task('z'), '{"input": 1, "queue": "default"}', 'each is started as by start');
select refuses(
  $$noeta.start_many('[{"kind": "k", "task_id": "y"}, {"kind": "k", "typo": 1}]')$$, '22023',
  'one bad task fails the batch'
);
select is_empty($$select noeta.start_many('[]')$$, 'an empty batch starts nothing');
select throws_ok($$select noeta.start_many('{}')$$, '22023', null, 'a batch is an array');

select * from finish();
