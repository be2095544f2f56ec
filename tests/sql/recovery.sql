select no_plan();

do $$ begin
  perform running('a');
  perform put('a', '{"begin": [{"id": "1", "effect": true}]}', '[{"type": "Began"}]');
  perform put('a', '{"finish": ["1"]}', '[{"type": "Finished"}]');
  perform put('a', '{"begin": [{"id": "2", "name": "read"}]}', '[{"type": "Began"}]');
  perform put('a', '{"begin": [{"id": "3"}]}', '[{"type": "Began"}]');
  perform put('a', '{"finish": ["3"]}');
end $$;
select has(crash('a'), '{"seals": 1, "kept_lost": false}', 'with no effect in flight, the claim goes ahead');
select is(
  latest('a', 'StepAttemptAbandoned'),
  '{"baseline_seq": 3, "in_flight": [{"id": "2", "name": "read", "effect": false}], "action": "redrive", "reason": "claim_lost"}',
  'the seal says what was interrupted'
);
select is(story('a'), 'TaskCreated Began Finished Began Began StepAttemptAbandoned', 'finished work stands');
select has(crash('a'), '{"seals": 2}', 'seals add up');
select has(latest('a', 'StepAttemptAbandoned'), '{"baseline_seq": 6, "in_flight": []}', 'each for its own attempt');
do $$ begin perform wait('a', '{"on": "input"}'), noeta.say('a', 'hi'); end $$;
select has(grab('a'), '{"seals": 0}', 'until the task waits');
do $$ begin perform crash('a'), crash('a'), put('a', '{"release": true}'), grab('a'); end $$;
select is(crash('a'), null, 'the third seal since then parks it');
select has(task('a'), '{"status": "waiting", "stopped": "crash_loop"}', 'as a crash loop');

-- An effect in flight
do $$ begin
  perform waiting('e', '{"on": "message"}');
  perform noeta.say('e', 'pay');
  perform grab('e');
  perform begin_effect('e');
  perform noeta.say('e', 'before');
end $$;
select is(crash('e'), null, 'an interrupted effect is not run again');
select alike(story('e'), '%TaskWoken StepAttemptAbandoned core/notice Waiting', 'the task is sealed and parked');
select has(
  latest('e', 'StepAttemptAbandoned'), '{"action": "park", "reason": "effect_in_flight"}', 'the seal says why'
);
select is(latest('e', 'core/notice') ->> 'origin', 'system', 'the notice is the system''s');
select alike(task('e') ->> 'notice', '%pay%', 'and names the effect');
select has(
  task('e'),
  '{"status": "waiting", "holder": null, "stopped": "effect_in_flight", "wait": {"on": "message", "only": true}}',
  'what was said before it stopped does not wake it'
);
do $$ begin
  perform noeta.signal('e', 's');
  perform noeta.say('e', 'quiet', wake => false);
  perform running('bot');
  perform put('bot', '{"deliver": [{"task_id": "e", "item": {"type": "Say", "message": "bot"}}]}');
end $$;
select is(status('e'), 'waiting', 'nor does a signal, a quiet Say, or a Say from a task');
select refuses_patch(
  'bot', '{"deliver": [{"task_id": "e", "item": {"type": "Say", "message": "m", "resume": {"action": "retry"}}}]}',
  '22023', 'a task cannot resume another'
);
do $$ begin perform noeta.say('e', 'again'); end $$;
select has(task('e'), '{"status": "ready", "stopped": null}', 'typing again resumes it');
select is(
  each_of(grab('e') -> 'inputs', 'message'), 'pay before quiet bot again',
  'with the inputs that it had, and all since'
);
select has(latest('e', 'TaskWoken'), '{"inbox_seq": 6}', 'woken by the person');
select has(crash('e'), '{"seals": 1}', 'and with a clean slate');

do $$ begin perform begin_effect('e'), put('e', '{"release": true}'), grab('e'); end $$;
select has(task('e'), '{"stopped": "effect_in_flight"}', 'a release with an effect in flight is a crash');
select refuses($$noeta.resume('e', 'skip')$$, '22023', 'resume takes retry or result');
do $$ begin perform noeta.resume('e', 'result', '7'); end $$;
select refuses($$noeta.resume('e')$$, '22023', 'and only from the first operator');
select has(
  grab('e') #> '{inputs,-1}', '{"type": "Say", "resume": {"action": "result", "data": 7}}',
  'it is a Say with the choice'
);
do $$ begin perform begin_effect('e'), wait('e', '{"on": "input"}'), noeta.say('e', 'hi'), grab('e'); end $$;
select has(crash('e'), '{"seals": 1}', 'handing back finishes what was in flight');
do $$ begin perform put('e', '{"begin": [{"id": "1"}], "release": true}'); end $$;
select has(grab('e'), '{"seals": 1}', 'a release with only safe work in flight is no crash');

-- park
do $$ begin
  perform running('p');
  perform set_timer('p', 't', '1 s');
  perform spawn('p', 'kid');
  perform wait('p', '{"on": "approval", "ids": ["r"]}');
  perform noeta.signal('p', 's');
  perform grab('p');
  perform put('p', '{"park": {"reason": "changed", "text": "The code changed."}}');
  perform complete('kid');
  perform skip_ahead('1 h');
end $$;
select has(
  task('p'), '{"stopped": "changed", "notice": "The code changed.", "inbox_read_seq": 0}',
  'a worker can park, consuming nothing'
);
select is(grab('p'), null, 'no timer or child wakes it');
select is(asked('p'), '', 'its requests are closed');
do $$ begin perform noeta.resume('p'), grab('p'), wait('p', '{"on": "approval", "ids": ["r"]}'); end $$;
select is(asked('p'), 'r', 'and can be asked again');
do $$ begin perform running('c'), put('c', '{"park": {"reason": "x"}}'), noeta.cancel('c'); end $$;
select has(grab('c'), '{"cancelled": true}', 'a Cancel wakes a stopped task');

-- Nobody to ask
do $$ begin
  perform running('boss');
  perform put('boss', '{"children": [{"task_id": "u", "kind": "k", "queue": "u", "unattended": true}], "wait": {"on": "children", "ids": ["u"]}}');
  perform grab('u');
  perform spawn('u', 'under');
  perform begin_effect('u');
end $$;
select is(crash('u'), null, 'an unattended task is not run again either');
select is(concat_ws(' ', task('u') ->> 'outcome', task('u') #>> '{error,code}'), 'failed needs_human', 'it fails');
select has(grab('boss') #> '{inputs,0}', '{"child_id": "u", "status": "failed"}', 'its parent is told');
select has(task('under'), '{"cancelled": true}', 'and its children are cancelled');
do $$ begin perform running('u2', '{"unattended": true}'), put('u2', '{"park": {"reason": "x"}}'); end $$;
select is(task('u2') #>> '{error,code}', 'needs_human', 'the same when its worker parks it');
do $$ begin
  perform running('gone', '{"unattended": true}');
  perform begin_effect('gone');
  perform noeta.cancel('gone');
  perform crash('gone');
end $$;
select has(task('gone'), '{"outcome": "cancelled", "stopped": null}', 'a cancelled task ends cancelled');

do $$ begin
  perform running('first');
  perform begin_effect('first');
  perform skip_ahead('31 s');
  perform noeta.start('k', null, 'second', 'first');
end $$;
select is(grab('first') ->> 'task_id', 'second', 'a claim goes on past a task that it parks');

select * from finish();
