select no_plan();

do $$ begin perform running('a'); end $$;
select has(
  put('a', '{}', '[{"type": "One", "data": 1}, {"type": "Two"}]'), '{"seq": 3, "status": "running"}',
  'append returns the last seq'
);
select results_eq(
  $$select seq::int, type, data, epoch from noeta.events where task_id = 'a' and seq > 1 order by seq$$,
  $$values (2, 'One', '1'::jsonb, epoch('a')), (3, 'Two', '{}', epoch('a'))$$,
  'events are numbered, and bear their epoch'
);
select has(put('a', null, null), '{"seq": 3, "status": "running"}', 'null arguments change nothing');
select has(
  put('a', '{"after_seq": null, "begin": null, "finish": null, "children": null, "deliver": null, "timers": null,
    "snapshot": null, "wait": null, "keep": null, "park": null, "end": null, "release": null}'),
  '{"seq": 3, "status": "running"}', 'nor do null keys'
);

select refuses(format($$put('a', '{}', '[{"type": "%s"}]')$$, type), '22023', type || ' is the kernel''s')
from unnest(
  '{TaskCreated,InputTaken,Waiting,TaskWoken,StepAttemptAbandoned,TaskEnded,core/sent,core/timer}'::text[]
) type;
select refuses(format($$put('a', '{}', %L)$$, events), '22023', 'events cannot be ' || events)
from unnest(array['{}', '[1]', '[null]', '[{}]', '[{"type": 1}]', '[{"type": "E", "typo": 1}]']) events;
select refuses_patch('a', patch::jsonb, '22023', 'a patch cannot be ' || patch)
from unnest(array[
  '[]', '{"typo": 1}', '{"after_seq": "3"}', '{"keep": true}', '{"release": "yes"}', '{"begin": {}}', '{"begin": [{}]}',
  '{"finish": [1]}', '{"children": {}}', '{"deliver": {}}', '{"timers": {}}', '{"park": {}}', '{"end": {}}',
  '{"end": {"outcome": "fine"}}', '{"end": {"outcome": "failed", "typo": 1}}',
  '{"wait": {"on": "input"}, "release": true}', '{"wait": {"on": "input"}, "end": {"outcome": "failed"}}'
]) patch;

select has(put('a', '{"after_seq": 3}', '[{"type": "Three"}]'), '{"seq": 4}', 'after_seq lets an append through once');
select refuses($$put('a', '{"after_seq": 3}', '[{"type": "Three"}]')$$, 'NT004', 'and refuses its retry');
do $$ begin perform running('silent'); perform running('listener'); end $$;
select is(
  put('silent', '{"after_seq": 1, "deliver": [{"task_id": "listener", "item": {"type": "Say", "message": "m"}}]}')
    #>> '{records,0,type}',
  'core/sent', 'an append that only delivers moves the log'
);
select refuses_patch(
  'silent', '{"after_seq": 1, "deliver": [{"task_id": "listener", "item": {"type": "Say", "message": "m"}}]}',
  'NT004', 'so that its retry is refused'
);
do $$ begin perform put('silent', '{"after_seq": 2, "children": [{"kind": "unserved"}]}'); end $$;
select refuses_patch(
  'silent', '{"after_seq": 2, "children": [{"kind": "unserved"}]}', 'NT004', 'as is the retry of one that only starts a child'
);
select has(put('silent', '{"after_seq": 3, "deliver": [], "children": []}'), '{"seq": 3}', 'one that sends nothing logs nothing');

-- The fence
select refuses($$noeta.append('nobody', 1)$$, 'NT001', 'there must be a task');
select refuses($$noeta.append('a', epoch('a') - 1)$$, 'NT003', 'an older epoch cannot append');
select refuses($$noeta.append('a', epoch('a') + 1)$$, 'NT003', 'nor a newer');
select refuses($$noeta.take('a', epoch('a') - 1)$$, 'NT003', 'nor take');
select refuses($$noeta.take('a', null)$$, 'NT003', 'nor can no epoch');
do $$ begin perform ready('unclaimed'), waiting('back', '{"on": "input"}'), skip_ahead('30 s'); end $$;
select refuses_patch('a', '{}', 'NT003', 'a lapsed lease cannot append, even if nobody has taken over');
select refuses($$pull('a')$$, 'NT003', 'nor take');
select refuses_patch('unclaimed', '{}', 'NT003', 'a task must be claimed first');
select refuses_patch('back', '{}', 'NT003', 'and not handed back');

-- Snapshots
do $$ begin
  perform running('s');
  perform put('s', '{"snapshot": 1}', '[{"type": "Old"}]');
  perform put('s', '{"snapshot": 2, "wait": {"on": "message"}}', '[{"type": "Folded"}]');
  perform noeta.say('s', 'hi');
end $$;
create table woken as select grab('s') as claim;
select has(claim, '{"snapshot": 2, "snapshot_seq": 3}', 'a claim has the latest snapshot') from woken;
select is(each_of(claim -> 'events', 'type'), 'Waiting InputTaken TaskWoken', 'and just what it leaves out') from woken;
do $$ begin perform put('s', '{"snapshot": 3, "release": true}'); end $$;
select has(grab('s'), '{"snapshot": 3, "events": [], "seq": 6, "more": false}', 'which may be nothing');

-- Ending
do $$ begin perform noeta.say('s', 'late'); end $$;
select refuses_patch(
  's', '{"end": {"outcome": "completed", "if_drained": true}}', 'NT005',
  'if_drained refuses while a waking item is unread'
);
do $$ begin
  perform pull('s');
  perform noeta.say('s', 'quiet', wake => false);
  perform put('s', '{"end": {"outcome": "completed", "result": 7, "if_drained": true}}');
end $$;
select has(
  task('s'), '{"status": "ended", "outcome": "completed", "result": 7, "error": null, "holder": null}',
  'but not for a quiet one'
);
select is(
  latest('s', 'TaskEnded'),
  '{"outcome": "completed", "result": 7, "usage": null, "unread": {"count": 1, "items": [{"seq": 3, "type": "Say"}]}}',
  'the end is logged, with what it left unread'
);
select refuses_patch('s', '{}', 'NT002', 'and nothing after it');
do $$ begin
  perform running('f');
  perform noeta.say('f', 'late');
  perform put('f', '{"end": {"outcome": "failed", "error": {"code": "x"}}}');
end $$;
select has(task('f'), '{"outcome": "failed", "error": {"code": "x"}}', 'without if_drained, unread input is no bar');

-- append_many
do $$ begin perform running('good'), running('bad'), running('fine'), ready('receiver'); end $$;
select results_eq(
  $$select task_id, seq::int, status, error_code from noeta.append_many(jsonb_build_array(
    jsonb_build_object('task_id', 'good', 'epoch', epoch('good')) || '{"events": [{"type": "E"}]}',
    jsonb_build_object('task_id', 'bad', 'epoch', epoch('bad')) || '{"events": [{"type": "E"}], "patch": {
      "snapshot": 1, "children": [{"task_id": "child", "kind": "k"}], "timers": [{"name": "t", "at": "2031-01-01T00:00Z"}],
      "deliver": [{"task_id": "receiver", "item": {"type": "Say", "message": "m"}}], "wait": {"on": "nothing"}
    }}',
    '{"task_id": "fine", "epoch": 1}'::jsonb,
    jsonb_build_object('task_id', 'fine', 'epoch', epoch('fine')) || '{"patch": {"wait": {"on": "input"}}}'
  ))$$,
  $$values ('good', 2, 'running', null), ('bad', null, null, '22023'), ('fine', null, null, 'NT003'),
    ('fine', 2, 'waiting', null)$$,
  'append_many answers for each append, and a refusal stops no other'
);
select ok(
  story('bad') = 'TaskCreated' and task('child') is null and items('receiver') = '[]' and not exists (select from noeta.timers),
  'a refused append leaves nothing behind'
);
select results_eq(
  $$select seq::int from noeta.append_many((
    select jsonb_agg(jsonb_build_object('task_id', 'good', 'epoch', epoch('good')) || '{"events": [{"type": "E"}]}')
    from generate_series(1, 2)
  ))$$,
  array[3, 4], 'two appends to one task go in turn'
);
select is_empty($$select noeta.append_many('[]')$$, 'an empty batch does nothing');

-- Labels
do $$ begin
  perform running('named', '{"labels": {"shop": 7, "title": "Old"}}');
  perform put('named', '{"labels": {"title": "New"}}');
  perform put('named', '{"labels": null}');
end $$;
select is(task('named') -> 'labels', '{"shop": 7, "title": "New"}', 'labels are merged into those of the task');
select refuses_patch('named', '{"labels": ["title"]}', '22023', 'they are an object');
select lives_ok($$select put('named', jsonb_build_object('labels', jsonb_build_object('a', repeat('x', 5000))))$$);
select refuses_patch(
  'named', jsonb_build_object('labels', jsonb_build_object('b', repeat('x', 5000))), '54000',
  'and their limit is on all of them together'
);
do $$ begin perform put('named', '{"labels": {"title": "Last"}, "end": {"outcome": "completed"}}'); end $$;
select is(task('named') #>> '{labels,title}', 'Last', 'the append that ends a task can still label it');

select * from finish();
