select no_plan();

do $$ begin perform waiting('a', '{"on": "signal", "ids": ["go"]}'); end $$;
select has(
  task('a'),
  '{"status": "waiting", "holder": null, "lease_until": null, "ready_at": null, "wait": {"on": "signal", "ids": ["go"]}}',
  'a waiting task has no holder'
);
select is(crash('a'), null, 'and is not claimed');
do $$ begin perform noeta.say('a', 'beside the point'); end $$;
select is(status('a'), 'ready', 'any waking delivery makes it ready');
do $$ begin perform grab('a'), wait('a', '{"on": "signal", "ids": ["go"]}'); end $$;
select is(
  story('a'), 'TaskCreated Waiting InputTaken', 'a wake that met nothing logs no TaskWoken, nor a second Waiting'
);
select is(status('a'), 'waiting', 'and the wait goes on');
do $$ begin
  perform noeta.signal('a', 'go');
  perform noeta.signal('a', 'go');
  perform grab('a');
  perform noeta.signal('a', 'go');
  perform pull('a');
  perform crash('a');
end $$;
select is(
  story('a'), 'TaskCreated Waiting InputTaken InputTaken TaskWoken InputTaken StepAttemptAbandoned',
  'a met wait logs one TaskWoken, through repeats and crashes'
);
select is(latest('a', 'TaskWoken'), '{"wait_seq": 2, "inbox_seq": 2}', 'which names the wait and what met it');
select is(wait('a', '{"on": "signal", "ids": ["go"]}'), 'waiting', 'an item already taken meets no later wait');
select alike(story('a'), '%Abandoned Waiting', 'the same wait, once met, is logged anew');
do $$ begin perform noeta.say('a', 'hi'), grab('a'), noeta.signal('a', 'go'), pull('a'); end $$;
select alike(story('a'), '%Waiting InputTaken InputTaken TaskWoken', 'take can meet a wait that is still open');

-- only
do $$ begin
  perform waiting('o', '{"on": "signal", "ids": ["go"], "only": true}');
  perform noeta.say('o', 'hi');
  perform noeta.signal('o', 'other');
end $$;
select is(status('o'), 'waiting', 'with only, other items do not wake');
do $$ begin perform noeta.signal('o', 'go'); end $$;
select is(each_of(grab('o') -> 'inputs', 'seq'), '1 2 3', 'they come, in order, with the one that does');

-- Quiet items
do $$ begin perform waiting('q', '{"on": "input"}'), noeta.say('q', 'psst', wake => false); end $$;
select is(status('q'), 'waiting', 'a quiet item does not wake');
do $$ begin perform noeta.say('q', 'hey'), grab('q'); end $$;
select has(latest('q', 'TaskWoken'), '{"inbox_seq": 2}', 'nor meet a wait on input');
do $$ begin
  perform waiting('q2', '{"on": "signal", "ids": ["go"]}', '1 h');
  perform noeta.signal('q2', 'go', wake => false);
  perform waiting('q3', '{"on": "any", "of": [{"on": "input"}, {"on": "signal", "ids": ["go"]}]}', '1 h');
  perform noeta.signal('q3', 'go', wake => false);
end $$;
select is(status('q2') || ' ' || status('q3'), 'waiting waiting', 'it does not wake even for a wait that it meets');
do $$ begin perform skip_ahead('1 h'); end $$;
select is(each_of(grab('q2') -> 'inputs', 'type'), 'External', 'but that wait is met, and fires no deadline');
select is(each_of(grab('q3') -> 'inputs', 'type'), 'External', 'also beside a wait on input');
select is(story('q3'), 'TaskCreated Waiting InputTaken TaskWoken', 'and is closed');

-- The same rule on both sides of a hand-back
create function after(id text, wait jsonb, name text, wake boolean, early boolean) returns text language plpgsql as $$
declare
  seen text;
begin
  perform running(id);
  if early then
    perform noeta.signal(id, name, wake => wake), wait(id, wait);
  else
    perform wait(id, wait), noeta.signal(id, name, wake => wake);
  end if;
  seen := status(id);
  perform grab(id);
  return seen || case when story(id) like '%TaskWoken' then ', met' else '' end;
end
$$;

select is(
  after(gen_random_uuid()::text, wait::jsonb, name, wake, early), outcome,
  format('%s and signal %s (wake %s, early %s): %s', wait, name, wake, early, outcome)
)
from (values
  ('{"on": "input"}', 'go', true, 'ready, met'),
  ('{"on": "input"}', 'go', false, 'waiting'),
  ('{"on": "signal", "ids": ["go"]}', 'go', true, 'ready, met'),
  ('{"on": "signal", "ids": ["go"]}', 'go', false, 'waiting'),
  ('{"on": "signal", "ids": ["go"]}', 'other', true, 'ready'),
  ('{"on": "signal", "ids": ["go"], "only": true}', 'go', true, 'ready, met'),
  ('{"on": "signal", "ids": ["go"], "only": true}', 'other', true, 'waiting'),
  ('{"on": "any", "of": [{"on": "message"}, {"on": "signal", "ids": ["go"]}], "only": true}', 'go', true, 'ready, met'),
  ('{"on": "any", "of": [{"on": "message"}, {"on": "signal", "ids": ["go"]}], "only": true}', 'other', true, 'waiting')
) rule (wait, name, wake, outcome), unnest('{true,false}'::boolean[]) early;

-- Mistakes
do $$ begin perform running('bad'); end $$;
select refuses_patch('bad', jsonb_build_object('wait', wait::jsonb), '22023', 'a wait cannot be ' || wait)
from unnest(array[
  '"input"', '{}', '{"on": "nothing"}', '{"on": "input", "typo": 1}', '{"on": "input", "only": 1}',
  '{"on": "input", "ids": ["x"]}', '{"on": "signal"}', '{"on": "signal", "ids": "x"}', '{"on": "signal", "ids": [null]}',
  '{"on": "timer"}', '{"on": "timer", "until": null}', '{"on": "timer", "until": "tomorrow"}', '{"on": "any"}',
  '{"on": "any", "of": []}', '{"on": "any", "of": [{"on": "any", "of": [{"on": "input"}]}]}',
  '{"on": "any", "of": [{"on": "input", "only": true}]}', '{"on": "any", "of": [{"on": "input"}], "detail": 1}'
]) wait;
select is(
  wait('bad', '{"on": "input", "ids": null, "until": null, "detail": null, "only": null}'), 'waiting',
  'null keys are absent ones'
);

select * from finish();
