select no_plan();

-- Deadlines
do $$ begin perform waiting('a', '{"on": "timer"}', '1 h'); end $$;
select has(task('a'), jsonb_build_object('status', 'waiting', 'ready_at', soon('1 h')), 'a deadline sets ready_at');
do $$ begin perform skip_ahead('59 min 59.999 s'); end $$;
select is(grab('a'), null, 'it does not fire early');
do $$ begin perform skip_ahead('1 ms'); end $$;
set local timezone = 'Asia/Kathmandu';
do $$ begin perform grab('a'), crash('a'); end $$;
select is(
  items('a'), '[{"type": "TimerFired", "name": null, "text": null, "fire_at": "2030-01-01T01:00:00+00:00"}]',
  'it fires once, in UTC'
);
select is(story('a'), 'TaskCreated Waiting InputTaken TaskWoken StepAttemptAbandoned', 'and meets the wait');
select is(wait('a', '{"on": "message", "only": true}', '-1 s'), 'ready', 'a deadline that has passed is due at once');
select is(each_of(grab('a') -> 'inputs', 'type'), 'TimerFired', 'on any wait');

set local timezone = 'America/New_York';
do $$ begin perform wait('a', '{"on": "timer", "until": "0001-01-01T00:00:00Z"}'); end $$;
select is(
  each_of(grab('a') -> 'inputs', 'fire_at'), '0001-01-02T00:00:00+00:00', 'the earliest time cannot make a claim fail'
);
select refuses_patch(
  'a', '{"wait": {"on": "timer", "until": "0001-01-01T00:00:00+05:00"}}', '22023', 'and an earlier one is refused'
);

do $$ begin perform waiting('met', '{"on": "message"}', '1 h'), noeta.say('met', 'in time'), skip_ahead('2 h'); end $$;
select is(each_of(grab('met') -> 'inputs', 'type'), 'Say', 'a wait that is met fires no deadline');
do $$ begin perform waiting('unmet', '{"on": "message"}', '1 h'), noeta.signal('unmet', 's'), skip_ahead('2 h'); end $$;
select is(each_of(grab('unmet') -> 'inputs', 'type'), 'External TimerFired', 'one that was only woken does');
do $$ begin
  perform waiting('any', jsonb_build_object('on', 'any', 'of', jsonb_build_array(jsonb_build_object('on', 'timer', 'until', soon('1 h')))), '2 h');
end $$;
select has(task('any'), jsonb_build_object('ready_at', soon('1 h')), 'a wait on any is due at its first deadline');

-- Named timers
do $$ begin
  perform running('t');
  perform set_timer('t', 'tea', '1 h', 'old');
  perform set_timer('t', 'tea', '2 h', 'brew');
  perform set_timer('t', 'gone', '1 min');
  perform set_timer('t', 'gone', null);
end $$;
select results_eq(
  $$select name collate "default", fire_at, text from noeta.timers$$, $$values ('tea', soon('2 h'), 'brew')$$,
  'the same name replaces, and null clears'
);
select is(story('t'), 'TaskCreated core/timer core/timer core/timer core/timer', 'each change is logged');
select is(each_of(set_timer('t', 'late', '9 h') -> 'records', 'type'), 'core/timer', 'and returned to the holder');
select refuses_patch('t', '{"timers": [{"name": "x"}]}', '22023', 'a timer needs a time');
do $$ begin perform wait('t', '{"on": "input"}'), skip_ahead('1 h'); end $$;
select is(grab('t'), null, 'a replaced timer does not fire');
do $$ begin perform skip_ahead('1 h'); end $$;
select has(
  grab('t') #> '{inputs,0}', '{"type": "TimerFired", "name": "tea", "text": "brew"}', 'an idle task''s timer fires'
);
select is((select dedupe_key from noeta.inbox where task_id = 't'), 'timer:tea:3', 'under the seq that set it');
do $$ begin perform crash('t'), wait('t', '{"on": "input"}'); end $$;
select has(
  task('t'), jsonb_build_object('status', 'waiting', 'inbox_seq', 1, 'ready_at', soon('6:59:30')),
  'once, leaving the next one due'
);

do $$ begin
  perform running('busy');
  perform set_timer('busy', 'b', '2 s');
  perform set_timer('busy', 'a', '3 s');
  perform skip_ahead('5 s');
end $$;
select has(pull('busy'), '{"inputs": []}', 'a timer does not fire during a turn');
select is(wait('busy', '{"on": "approval", "ids": ["r"]}'), 'waiting', 'nor during an approval');
do $$ begin perform noeta.answer('busy', 'r', 'allow'); end $$;
select is(each_of(grab('busy') -> 'inputs', 'type'), 'Answer', 'nor when that ends');
select is(wait('busy', '{"on": "input"}'), 'ready', 'but when the task next goes idle');
select is(each_of(grab('busy') -> 'inputs', 'name'), 'b a', 'earliest first');
do $$ begin perform set_timer('busy', 'x', '1 h'), complete('busy'); end $$;
select is_empty($$select from noeta.timers where task_id = 'busy'$$, 'an end drops timers');

select * from finish();
