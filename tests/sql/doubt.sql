select no_plan();

create function begin_two(id text, until text default 'resume') returns jsonb language sql as $$
  select running(id);
  select put(id, jsonb_build_object('begin', jsonb_build_array(
    jsonb_build_object('id', '1', 'name', 'charge', 'effect', true, 'in_doubt_until', until),
    jsonb_build_object('id', '2', 'name', 'email', 'effect', true, 'in_doubt_until', until),
    jsonb_build_object('id', '3', 'name', 'read', 'in_doubt_until', until)
  )));
$$;
create function doubted(id text) returns text language sql as $$
  select each_of(nullif(task(id) -> 'in_doubt', 'null'), 'name')
$$;

-- Until a resume
do $$ begin perform begin_two('a'), crash('a'); end $$;
select is(doubted('a'), 'charge email', 'interrupted effects stay in doubt, and what is safe to repeat does not');
do $$ begin perform noeta.say('a', 'hello?'), noeta.cancel('a', turn_only => true); end $$;
select has(task('a'), '{"status": "waiting", "stopped": "effect_in_flight"}', 'no message or turn''s stop wakes it');
select refuses($$noeta.resume('a', 'result', '1')$$, '22023', 'a result must say which effect it is for');
select refuses($$noeta.resume('a', activity => 'read')$$, '22023', 'and name one that is in doubt');
do $$ begin perform noeta.resume('a', 'result', '"sent"', activity => 'email'); end $$;
select is(
  items('a') -> -1 -> 'resume', '{"action": "result", "data": "sent", "activity": "email", "settles": ["2"]}',
  'the item says what it settles'
);
select is(doubted('a') || ' ' || status('a'), 'charge waiting', 'the task stays stopped for the other');
select refuses($$noeta.resume('a', activity => 'email')$$, '22023', 'none is settled twice');
select is_empty('select * from noeta.check()', 'all that is sound');
do $$ begin perform noeta.resume('a', activity => '1'); end $$;
select has(task('a'), '{"status": "ready", "stopped": null, "in_doubt": null}', 'the last one wakes it');
select is(each_of(grab('a') -> 'inputs', 'seq'), '1 2 3 4', 'with all that was sent meanwhile');
select lives_ok($$select begin_effect('a')$$, 'and it may begin the effect again');

do $$ begin perform begin_two('all'), crash('all'), noeta.resume('all'); end $$;
select is(items('all') -> -1 #> '{resume,settles}', '["1", "2"]', 'a retry with no name settles them all');

do $$ begin
  perform running('twins');
  perform put('twins', '{"park": {"reason": "r", "in_doubt": [{"id": "1", "name": "pay"}, {"id": "2", "name": "pay"}]}}');
end $$;
select refuses($$noeta.resume('twins', activity => 'pay')$$, '22023', 'a name that two share settles neither');
do $$ begin perform running('none'), put('none', '{"park": {"reason": "r"}}'); end $$;
select refuses($$noeta.resume('none', activity => 'pay')$$, '22023', 'nor does a name when nothing is in doubt');

-- check() goes by the log
do $$ begin
  perform begin_two('broken'), crash('broken');
  update noeta._task set in_doubt = null where task_id = 'broken';
  perform noeta.say('broken', 'go on'), grab('broken');
end $$;
select is(
  array(select invariant from noeta.check('broken')), '{no_silent_repeat,no_silent_repeat}',
  'check() finds a task that went on with effects in doubt'
);

-- Until a message
do $$ begin perform begin_two('m', 'message'), crash('m'), noeta.say('m', 'what now?'), grab('m'); end $$;
select is(doubted('m') || ' ' || status('m'), 'charge email running', 'a message wakes it, and settles nothing');
select refuses($$begin_effect('m')$$, '22023', 'so the effect cannot begin again');
select refuses_patch('m', '{"finish": ["1"], "begin": [{"id": "1"}]}', '22023', 'in any form');
select refuses($$wait('m', '{"on": "input"}')$$, '22023', 'nor be forgotten in a wait');
do $$ begin perform put('m', '{"finish": ["1", "2"]}'); end $$;
select is(wait('m', '{"on": "input"}'), 'waiting', 'the holder can give it up');
select refuses($$begin_two('typo', 'never')$$, '22023', 'there is no third way');

-- A crash loop
do $$ begin
  perform running('loop'), crash('loop'), crash('loop');
  perform put('loop', '{"begin": [{"id": "1", "name": "read", "in_doubt_until": "resume"}]}'), crash('loop');
end $$;
select is(doubted('loop'), 'read', 'a crash loop leaves even a safe activity for a person to settle');

-- Clean-up
create function nap(id text, span interval) returns text language sql as $$
  select wait(id, '{"on": "timer", "cleanup": true, "only": true}', span)
$$;
do $$ begin perform ready('c'), noeta.cancel('c'), noeta.cancel('c'), grab('c'); end $$;
select is(each_of(items('c'), 'again'), '', 'a cancel that comes before the first is read only repeats it');
select refuses($$wait('c', '{"on": "timer"}', '1 s')$$, 'NT007', 'a cancelled task cannot simply wait');
select refuses($$wait('c', '{"on": "input", "cleanup": true}')$$, 'NT007', 'nor clean up by waiting for input');
select refuses($$nap('c', '25 hours')$$, 'NT007', 'nor sleep past the limit');
select is(nap('c', '23 hours'), 'waiting', 'its clean-up may wait for time');
do $$ begin
  perform running('bot');
  perform put('bot', '{"deliver": [{"task_id": "c", "item": {"type": "Cancel"}}]}'), grab('c');
end $$;
select is(nap('c', '1 hour'), 'waiting', 'another task''s cancel does not end it');
do $$ begin perform noeta.cancel('c'); end $$;
select is(grab('c') -> 'inputs' -> -1 -> 'again', 'true', 'a second cancel wakes it, and is marked');
select refuses($$nap('c', '1 s')$$, 'NT007', 'then it can wait no more');
select refuses_patch(
  'c', '{"begin": [{"id": "1", "cleanup": true, "in_doubt_until": "resume"}]}', 'NT007', 'nor begin anything'
);
do $$ begin perform put('c', '{"park": {"reason": "r", "cleanup": true}}'); end $$;
select ok(task('c') -> 'error' ? 'undone', 'nor stop: it ends, and says that clean-up is undone');

do $$ begin perform begin_two('lost'), noeta.cancel('lost'), crash('lost'); end $$;
select has(grab('lost'), '{"cancelled": true}', 'a cancelled task that lost an effect still gets to clean up');
do $$ begin
  perform put('lost', '{"finish": ["1", "2"], "begin": [{"id": "4", "effect": true, "in_doubt_until": "resume"}]}');
  perform crash('lost');
end $$;
select has(task('lost'), '{"stopped": "effect_in_flight", "outcome": null}', 'and stops if it loses its clean-up');
do $$ begin perform noeta.resume('lost'); end $$;
select has(grab('lost'), '{"cancelled": true}', 'until it is resumed');
select is_empty($$select * from noeta.check() where task_id <> 'broken'$$, 'all that is sound too');

-- Who did it, and about which stop
do $$ begin perform running('again'), put('again', '{"park": {"reason": "first"}}'); end $$;
create temp table seen as select seq from noeta.tasks where task_id = 'again';
do $$ begin perform noeta.resume('again', after_seq => (select seq from seen), on_behalf_of => 'Ada'); end $$;
select has(items('again') -> -1, '{"on_behalf_of": "Ada"}', 'a resume says for whom it was made');
select is(items('again') #> '{-1,resume}', '{"action": "retry", "data": null}', 'and its condition is not stored');
do $$ begin perform grab('again'), put('again', '{"park": {"reason": "second"}}'); end $$;
select refuses($$noeta.resume('again', after_seq => (select seq from seen))$$, 'NT004', 'it cannot settle a later stop');
select refuses($$noeta.resume('again', after_seq => -1)$$, '22023', 'after_seq is a seq');
select refuses($$noeta.cancel('again', on_behalf_of => '')$$, '22023', 'a name is not empty');
select refuses(
  $$noeta.deliver('again', '{"type": "Say", "message": "m", "on_behalf_of": "Ada"}')$$, '22023', 'a message has none'
);
do $$ begin
  perform noeta.stop_turn('again', on_behalf_of => 'Bo'), noeta.cancel('again', on_behalf_of => 'Cy');
  perform noeta.cancel('again');
end $$;
select is(each_of(items('again'), 'on_behalf_of'), 'Ada Bo Cy', 'a cancel and the stop of a turn say who, too');
select ok(not items('again') -> -1 ? 'on_behalf_of', 'but only if they were told');

-- Protocols
do $$ begin perform running('new'), put('new', '{"protocol": 2, "release": true}'); end $$;
select is(grab('new'), null, 'a worker gets no task that is reserved for a later protocol');
select is(noeta.next_due('new'), null, 'and is not told of it');
select is((select task_id from noeta.claim('w', 'new', options => '{"protocol": 3}')), 'new', 'a later worker does');
do $$ begin perform put('new', '{"protocol": 1, "release": true}'); end $$;
select is(grab('new'), null, 'the reservation only rises');
select refuses($$noeta.claim('w', options => '{"protocol": 0}')$$, '22023', 'there is no protocol 0');

-- What an end leaves unread
do $$ begin
  perform ready('u'), noeta.signal('u', 'read'), noeta.signal('u', 'taken'), grab('u'), noeta.signal('u', 'late');
  perform put('u', '{"end": {"outcome": "completed", "unread": [2]}}');
end $$;
select is(
  task('u') -> 'unread',
  '{"count": 2, "items": [{"seq": 2, "type": "External", "name": "taken"}, {"seq": 3, "type": "External", "name": "late"}]}',
  'an end lists the signals that the task never read'
);

do $$ begin perform running('p'); end $$;
select refuses_patch(
  'p', '{"children": [{"task_id": "k", "kind": "k", "input": 1}, {"task_id": "k", "kind": "k", "input": 2}]}', '22023',
  'two children cannot have one id'
);

select * from finish();
