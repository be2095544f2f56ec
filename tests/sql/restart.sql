select no_plan();

do $$ begin
  perform running('t'), spawn('t', 'heard'), spawn('t', 'busy'), spawn('t', 'deep'), spawn('deep', 'below');
  perform complete('heard'), complete('deep'), noeta.signal('t', 's', dedupe_key => 'used'), noeta.signal('t', 's');
  perform noeta.say('t', 'spare'), pull('t'), set_timer('t', 'tick', '1 h'), put('t', '{"snapshot": {"n": 1}}');
  perform wait('t', '{"on": "approval", "ids": ["r"]}', keep => true), noeta.signal('t', 'untaken');
end $$;
select refuses_patch('t', jsonb_build_object('restart', restart), '22023', 'refuses ' || restart::text)
from jsonb_array_elements('[1, {"inptu": 1}, {"unread": []}, {"unread": {"s": [1]}}, {"unread": {"s": [-1, 1]}}]') restart;
select refuses_patch('t', '{"restart": {}, "close_inbox": true}', '22023', 'a closed inbox cannot be carried over');
select refuses_patch('t', '{"restart": {}, "wait": {"on": "children", "ids": ["heard"]}}', '22023', 'nor an end that it took');
select refuses(format('put(%L, %L, %L)', 't', '{}', jsonb_build_array(jsonb_build_object('type', type))), '22023', type)
from unnest('{TaskRestarted,TaskRetried,TaskForked}'::text[]) type;

select has(put('t', '{"restart": {"input": 2, "unread": {"s": [4, 4], "": [5, 5]}}}'), '{"status": "running", "woken": true}',
  'the claim goes on, and is told of what it has yet to take');
select has(task('t'), '{"input": 2, "wait": null, "inbox_read_seq": 5}', 'with the new input');
select refuses_with($$wait('t', '{"on": "children", "ids": ["busy", "heard"]}')$$, 'heard, whose end it took before it restarted');
select is(wait('t', '{"on": "children", "ids": ["busy"]}', keep => true), 'waiting', 'a live child can still be awaited');
select is(asked('t'), '', 'without its requests');
select is_empty('select * from noeta.timers', 'or timers');
select is(each_of(pull('t', 0) -> 'events', 'type'), 'TaskRestarted Waiting InputTaken', 'take reads from the restart');
do $$ begin perform put('t', '{"release": true}'); end $$;
select is(grab('t'), null, 'a worker that would misread the log does not get it');
select is(array[c ->> 'snapshot', each_of(c -> 'events', 'type')], '{NULL,TaskRestarted Waiting InputTaken}', 'nor is there a snapshot')
from regrab('t') c;

select is(noeta.prune('1 s'), 0::bigint, 'a recent restart keeps its past');
select is(noeta.prune('0'), 2::bigint, 'an old one counts as a task, beside the child that goes');
select is(story('t'), 'TaskCreated TaskRestarted Waiting InputTaken', 'the old log goes');
select is(array(select seq from noeta.inbox where task_id = 't' order by 1), '{2,4,5,6}', 'and the items that it had read');
select is(array[status('heard'), status('busy'), status('deep')], '{NULL,running,ended}', 'trees with life in them stay');
select is(noeta.prune('0'), 0::bigint, 'it is done once');
select is(noeta.signal('t', 's', dedupe_key => 'used'), 7::bigint, 'a pruned key is forgotten');
select is_empty('select * from noeta.check()', 'the task is sound');
do $$ begin perform complete('below'), give_up('busy'), give_up('t'), noeta.retry('t'); end $$;
select has(latest('t', 'TaskRetried'), '{"children": ["busy"]}', 'a retry needs a child from before the restart');
select is(each_of(regrab('t') -> 'inputs', 'seq'), '6 7 8', 'and gives the inputs since the restart');

do $$ begin perform running('off'), noeta.cancel('off'); end $$;
select refuses_patch('off', '{"restart": {}}', 'NT007', 'a cancelled task cannot restart');

do $$ begin
  perform running(id), put(id, '{"restart": {}, "publish": {"a": 1}}'), skip_ahead('1 s') from unnest('{x,y}'::text[]) id;
end $$;
select is(noeta.prune('0', 1), 1::bigint, 'a batch of restarts is bounded');
do $$ begin perform complete('y'); end $$;
select is(noeta.prune('0'), 1::bigint, 'a task that has ended goes whole');
select has(task(id), '{"published": {}}', 'with what it published') from ready('y') id;

select * from finish();
