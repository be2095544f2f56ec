select no_plan();

create function retried(id text, from_step text default null) returns jsonb language sql as $$
  select noeta.retry(id, from_step);
  select latest(id, 'TaskRetried');
$$;

-- It reserves, and fails to charge. With "undo", it then releases what it reserved.
create function declined(id text, undo boolean default false) returns void language plpgsql as $$ begin
  perform running(id), step(id, 0, 'reserve'), step(id, 1, 'charge', '{"error": {"traceback": "no"}}');
  perform step(id, 2, 'release') where undo;
  perform give_up(id, '{"error": {"traceback": "no funds"}}');
end $$;

do $$ begin perform running('done'), spawn('done', 'kid'), give_up('kid'), complete('done'), ready('live'); end $$;
select refuses($$noeta.retry('nobody')$$, 'NT001', 'an unknown task');
select refuses_with($$noeta.retry('kid')$$, 'it is a child, so retry its root, done');
select refuses_with($$noeta.retry('done')$$, 'only a failed or cancelled task can be retried, and it is completed');
select refuses_with($$noeta.retry('live')$$, 'and it is ready');

-- Where it goes on from
do $$ begin perform declined(id) from unnest('{a,b,c,d}'::text[]) id; end $$;
select refuses_with($$noeta.retry('a', 'ship')$$, 'neither it nor a child that it needs has a step "ship"');
select is(noeta.retry('a', on_behalf_of => 'ann'), 7::bigint, 'a retry returns the seq of its record');
select has(
  latest('a', 'TaskRetried'), jsonb_build_object('from_op', 2, 'again', '{1}'::int[], 'on_behalf_of', 'ann'),
  'only the step that failed is void'
);
select is(latest('a', 'TaskRetried') #>> '{sender,role}', current_user::text, 'the caller is recorded');
select has(task('a'), '{"status": "ready", "outcome": null, "error": null, "ended_at": null}', 'the task is alive');
select is(grab('a'), null, 'but not for a worker that would misread its log');
select isnt(regrab('a'), null, 'only for a newer one');
select has(retried('b', 'reserve'), '{"from_op": 0, "again": []}', 'an earlier step can be named');
select has(retried('c', '0'), '{"from_op": 0, "from_step": "0"}', 'or numbered');
select has(retried('d', 'charge'), '{"from_op": 2, "again": [1]}', 'naming the failed one changes nothing');

do $$ begin perform step('a', 1, 'charge'), step('a', 2, 'charge', '{"error": {"traceback": "x"}}'); end $$;
select is_empty('select * from noeta.check()', 'a void effect may begin again');
do $$ begin perform give_up('a', '{"error": {"traceback": "x"}}'); end $$;
select refuses_with($$noeta.retry('a', 'charge')$$, '2 steps are named "charge", so give the number of one: 1, 2');
select has(retried('a'), '{"from_op": 3, "again": [2]}', 'a second retry disregards what the first made void');

do $$ begin perform declined('saga', true), declined('undoing', true); end $$;
select refuses_with($$noeta.retry('saga')$$, 'it ran step "release", which may have undone earlier steps');
select has(retried('saga', 'reserve'), '{"from_op": 0}', 'a saga goes on from the step that is named');
select has(retried('undoing', 'release'), '{"from_op": 2, "again": []}', 'if that is an undoing, the failure stands');

do $$ begin perform running('told'), step('told', 0, 'x'), step('told', 1, 'y'); end $$;
select refuses(format('give_up(%L, %L)', 'told', jsonb_build_object('fault', fault)), '22023', 'refuses ' || fault::text)
from unnest('{"{}", 1, "{\"calls\": -1}", "{\"calls\": 1, \"ops\": [0.5]}", "{\"calls\": 1, \"handled\": 1}"}'::jsonb[]) fault;
do $$ begin perform give_up('told', '{"fault": {"calls": 2, "ops": [0]}}'); end $$;
select has(retried('told'), '{"from_op": 2, "again": [0]}', 'the holder''s word on the fault is taken');

-- Cancels
do $$ begin
  perform running('off'), step('off', 0, 'work'), noeta.cancel('off'), pull('off'), step('off', 1, 'tidy');
  perform give_up('off', '{"outcome": "cancelled"}');
end $$;
select refuses_with($$noeta.retry('off', 'tidy')$$, '"tidy" came after its cancel');
select has(retried('off', 'work'), '{"from_op": 0}', 'a cancelled task goes back');
select has(regrab('off'), '{"cancelled": false}', 'and is cancelled no more');
select is(wait('off', '{"on": "input"}'), 'waiting', 'so it may wait');
do $$ begin perform noeta.cancel('off'); end $$;
select has(regrab('off'), '{"cancelled": true}', 'until the next cancel');

-- A worker that does not fold the log
do $$ begin
  perform running('bare'), noeta.say('bare', 'used'), pull('bare');
  perform set_timer('bare', name, '1 s') from unnest('{fired,cleared}'::text[]) name;
  perform set_timer('bare', 'moved', '2 s'), set_timer('bare', 'moved', '1 h', 'hi'), set_timer('bare', 'cleared', null);
  perform wait('bare', '{"on": "input"}'), noeta.say('bare', 'taken'), skip_ahead('5 s'), grab('bare');
  perform noeta.say('bare', 'unread'), put('bare', '{"close_inbox": true}'), give_up('bare'), noeta.retry('bare');
end $$;
select results_eq(
  $$select name collate "default", fire_at, text from noeta.timers where task_id = 'bare'$$, $$select 'moved', soon('3595 s'), 'hi'$$,
  'the timers that were still set are set again'
);
select is(each_of(grab('bare') -> 'inputs', 'seq'), '2 3 4', 'it gets the inputs of its last attempt, and the unread');
select is(noeta.say('bare', 'more'), 5::bigint, 'its inbox is open again');

do $$ begin
  perform running('parked'), noeta.say('parked', 'job'), pull('parked'), put('parked', '{"park": {"reason": "r"}}');
  perform noeta.resume('parked');
end $$;
select is(each_of(grab('parked') -> 'inputs', 'seq'), '1 2', 'a stop consumes no input');
do $$ begin perform give_up('parked'), noeta.retry('parked'); end $$;
select is(each_of(grab('parked') -> 'inputs', 'seq'), '1 2', 'nor does it for a retry');

do $$ begin
  perform running('shut'), note('shut', 'InboxClosed', 0, null, '{"on": "close"}'), put('shut', '{"close_inbox": true}');
  perform give_up('shut'), noeta.retry('shut');
end $$;
select refuses($$noeta.say('shut', 'late')$$, 'NT002', 'a closing that stands keeps the inbox closed');

-- Children
do $$ begin
  perform running('p'), spawn_as('p', 0, 'ok'), spawn_as('p', 1, 'handled'), spawn_as('p', 2, 'bad');
  perform spawn_as('p', 3, 'slow'), spawn_as('p', 4, 'late'), complete('ok'), give_up('handled');
  perform step('bad', 0, 'pack'), step('bad', 1, 'ship'), give_up('bad', '{"fault": {"calls": 2, "ops": [1]}}');
  perform pull('p'), give_up('p', '{"fault": {"calls": 5, "handled": ["handled"]}}');
  perform give_up('slow', '{"outcome": "cancelled"}'), skip_ahead('2900 ms');
end $$;
select ok(not items('p') @> '[{"fault": {}}]', 'a parent is not told its child''s fault');
select refuses_with($$noeta.retry('p')$$, 'its child late is still cleaning up');
do $$ begin perform put('late', '{"end": {"outcome": "completed", "result": 7}}'); end $$;
select has(retried('p', 'pack'), '{"from_op": 5, "children": ["bad", "slow"]}', 'the children that it needs go back');
select has(latest('bad', 'TaskRetried'), '{"from_op": 0}', 'and the step is looked for in them');
select is(array[status('ok'), status('handled'), status('slow')], '{ended,ended,ready}', 'the others stay as they are');
select has(items('p') -> -1, '{"child_id": "late", "result": 7}', 'it hears of one that ended after it did');
select is_empty('select * from noeta.check()', 'the tree is sound');
do $$ begin perform regrab('p'), regrab('bad'), wait('p', '{"on": "children", "ids": ["bad"], "only": true}'); end $$;
select is(status('p'), 'waiting', 'a void end meets no wait');
do $$ begin perform complete('bad'); end $$;
select has(regrab('p') -> 'inputs' -> -1, '{"child_id": "bad", "status": "completed"}', 'the second end does');
do $$ begin perform noeta.cancel('p'); end $$;
select has(task('slow'), '{"cancelled": true}', 'a child that was cancelled once can be again');

do $$ begin
  perform running('q'), step('q', 0, 'plan'), spawn_as('q', 1, 'q1'), give_up('q1'), pull('q'), give_up('q');
end $$;
select has(retried('q', 'plan'), '{"children": []}', 'a child whose start is void is not needed');

-- Many
do $$ begin perform declined('m1'), declined('m2'); end $$;
select results_eq(
  $$select task_id, error_code, error is null from noeta.retry_many('{m2,nobody,done,m1,m1}')$$,
  $$values ('m2', null, true), ('nobody', 'NT001', false), ('done', '22023', false), ('m1', null, true),
    ('m1', '22023', false)$$,
  'each has its own outcome, in order'
);
select is(array[status('m1'), status('m2')], '{ready,ready}', 'and a refusal holds no other back');
select is_empty('select * from noeta.retry_many(null)', 'none is none');
select throws_ok($$select noeta.retry_many(array_fill('a'::text, '{1001}'))$$, '54000', null, 'a batch is bounded');

select is_empty('select * from noeta.check()', 'all is sound');
select * from finish();
