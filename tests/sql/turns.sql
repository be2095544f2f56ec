select no_plan();

create function queued(id text) returns text language sql as $$
  select each_of(pending(id) -> 'queued', 'text')
$$;

create function flow(id text, n int, text text, thinking boolean) returns boolean language sql as $$
  select noeta.stream(jsonb_build_array(jsonb_build_object(
    'task_id', id, 'epoch', epoch(id), 'activity', 'm', 'n', n, 'text', text, 'thinking', thinking
  )))
$$;

-- Pages

do $$ begin perform chat('a', 'one', 'two'); end $$;
select is(shown('a', 0, '{"limit": 2}'), 'user:one assistant:ONE', 'a page may be the first entries');
select is(shown('a', seq_of('a', 'ONE'), '{"limit": 2}'), 'turn_end user:two', 'after a seq');
select is(shown('a', 0, '{"last": 2, "limit": null}'), 'assistant:TWO turn_end', 'or the last, in order');
select is(
  shown('a', 0, jsonb_build_object('last', 2, 'before_seq', seq_of('a', 'two'))), 'assistant:ONE turn_end', 'before a seq'
);
select is(shown('a', seq_of('a', 'TWO'), '{"last": 9}'), 'turn_end', 'and no further back than after_seq');
select is(shown('a', -9223372036854775808, null), shown('a'), 'options may be null, and after_seq anything');
select is(shown('a', 9223372036854775807), '', 'however large');
select refuses_with($$shown('a', 0, '{"limit": 1, "last": 1}')$$, 'either limit or last');
select refuses_with($$shown('a', 0, '{"last": -1}')$$, 'last must be a whole number');
select refuses_with($$shown('a', 0, '{"first": 1}')$$, 'unknown key "first"');

do $$ begin
  perform ready('cut'), hear('cut', 'one');
  perform log('cut', 'ModelReplied', '{"parts": [
    {"type": "thinking", "text": "h"}, {"type": "thinking", "text": "m"}, {"type": "call", "call_id": "c"}
  ]}');
  perform log('cut', 'TurnEnded', '{"error": {"traceback": "secret", "causes": [1, {"traceback": "secret"}]}}');
  perform give_up('cut', '{"error": {"message": "no", "traceback": "secret"}}');
end $$;
select matches(shown('cut', 0, '{"last": 1}'), '^tool:.* task_end:no$', 'a page never splits a seq');
select is(shown('cut', 0, '{"last": 2}'), shown('cut', 0, '{"last": 1}'), 'and counts each of its entries');
select results_eq(
  $$select data -> 'error' from noeta.transcript('cut') where data ? 'error'$$,
  $$values ('{"causes": [1, {}]}'::jsonb), ('{"message": "no"}')$$, 'no traceback reaches a reader'
);
select results_eq(
  $$select data ->> 'thinking' from unnest('{a,cut}'::text[]) id, noeta.transcript(id) where data ? 'thinking'$$,
  $$values ('hm')$$, 'a reply has its thinking, if it had any'
);

-- What is pending

select is(
  pending('a'),
  '{"activity": null, "thinking": "", "turn": null, "busy": false, "queued": [], "requests": [], "retry_at": null, "stopped": null}',
  'nothing is pending in a conversation at rest'
);
select is(shown('a', 99, '{"pending": true}'), 'live:', 'but the row is there');

do $$ begin perform noeta.start('k', '"input"', 'q', 'q'), noeta.say('q', 'second'), noeta.say('q', ' '); end $$;
select has(
  pending('q'), '{"turn": 0, "busy": true, "queued": [
    {"inbox_seq": 0, "text": "input", "timing": "next_turn", "origin": "person"},
    {"inbox_seq": 1, "text": "second", "timing": "next_turn", "origin": "person"}
  ]}', 'the input and messages are queued before any worker comes, unless they are blank'
);
do $$ begin
  perform grab('q'), log('q', 'MessageAdded', '{"inbox_seq": 0}'), noeta.signal('q', 'ping');
  perform noeta.say('q', 'urgent', 'now'), pull('q'), log('q', 'MessageAdded', '{"inbox_seq": 4, "queued_from": 1}');
end $$;
select is(queued('q'), 'second', 'a message that is overtaken stays queued');
select has(pending('q'), '{"turn": 0}', 'and the turn keeps its first name');
do $$ begin perform log('q', 'TurnEnded', '{}'); end $$;
select has(pending('q'), '{"turn": 1, "busy": true}', 'between turns, the next is named');
do $$ begin perform log('q', 'MessageAdded', '{"inbox_seq": 1}'); end $$;
select is(queued('q'), '', 'the one that overtook it is not queued again');
do $$ begin perform end_turn('q'), noeta.say('q', 'quiet', wake => false); end $$;
select has(pending('q'), '{"turn": 5, "busy": false}', 'a quiet message is queued, and makes nobody busy');
do $$ begin perform noeta.say('q', 'm' || n) from generate_series(1, 101) n; end $$;
select is(jsonb_array_length(pending('q') -> 'queued'), 100, 'at most 100 are listed');
do $$ begin perform grab('q'), complete('q'); end $$;
select has(pending('q'), '{"turn": null, "busy": false, "queued": []}', 'and none once the task has ended');

do $$ begin
  perform noeta.start('k', '{"order": 1}', 'flow', 'flow'), grab('flow'), log('flow', 'MessageAdded', '{"text": "Hi."}');
end $$;
select is(queued('flow'), '', 'an input that a task has passed over is no message');

do $$ begin
  perform running('timed'), set_timer('timed', 't', '1 s', 'ring'), wait('timed', '{"on": "input"}', '1 s');
  perform skip_ahead('1 s'), grab('timed');
end $$;
select is(each_of(pending('timed') -> 'queued', 'origin'), 'timer', 'a timer that has fired is a message');

do $$ begin
  perform ready('s'), hear('s', 'one'), put('s', '{"begin": [{"id": "m"}]}'), flow('s', 1, 'hm', true);
end $$;
select is(shown('s'), 'user:one', 'thinking is no live text');
do $$ begin perform flow('s', 2, 'Hi', false), flow('s', 3, 'm', true); end $$;
select has(pending('s'), '{"activity": "m", "thinking": "hmm"}', 'it is pending');
select is(shown('s', 0, '{"pending": true}') || ' ' || shown('s'), 'user:one live:Hi user:one live:Hi', 'beside the text');
select is(shown('s', 0, '{"limit": 1}'), 'user:one', 'a page from the start has no live text');

do $$ begin perform log('s', 'ModelFailed', '{"retry_at": "2030-01-02T00:00:00Z"}'); end $$;
select has(pending('s'), '{"retry_at": "2030-01-02T00:00:00Z"}', 'a wait for a retry shows');
do $$ begin perform log('s', 'ModelDelayed', '{"until": "2030-01-03T00:00:00Z"}'); end $$;
select has(pending('s'), '{"retry_at": "2030-01-03T00:00:00Z"}', 'and so does one for a rate limit');
do $$ begin perform log('s', 'ModelCalled', '{}'); end $$;
select has(pending('s'), '{"retry_at": null}', 'until the call is made');
do $$ begin perform log('s', 'DepsFailed', '{"retry_at": "2030-01-04T00:00:00Z"}'); end $$;
select has(pending('s'), '{"retry_at": "2030-01-04T00:00:00Z"}', 'a wait for the deps shows too');
do $$ begin perform log('s', 'ToolStarted', '{}'); end $$;
select has(pending('s'), '{"retry_at": null}', 'until the turn goes on');

do $$ begin
  perform spawn('s', 'child'), spawn('s', 'sibling'), spawn('child', 'grandchild');
  perform wait(id, jsonb_build_object('on', 'approval', 'ids', array[id])) from unnest('{s,sibling,grandchild}'::text[]) id;
  perform put('child', '{"park": {"reason": "stuck"}}');
end $$;
select is(
  pending('s') -> 'requests', (select jsonb_agg(r order by r.task_id) from noeta.requests r),
  'the requests of the whole tree show'
);
select is(each_of(pending('child') -> 'requests', 'request_id'), 'grandchild', 'or of the part below a child');
select has(pending('child'), '{"stopped": "stuck"}', 'and so does a stop');

-- Stopping a turn

do $$ begin perform chat('t', 'one'), hear('t', 'two'), noeta.say('t', 'three'), noeta.signal('t', 'ping'); end $$;
select is(noeta.stop_turn('t', 1), null, 'a turn that has ended is not stopped');
select is(protocol('t'), 1, 'which changes nothing');
select is(noeta.stop_turn('t', 3), 5::bigint, 'one that is queued is');
select is(items('t') -> 4, '{"type": "Cancel", "turn_only": true, "turn": 3, "reason": null}', 'by name');
select has(poll('t'), '{"unread": true, "cancel_pending": false}', 'but the turn in front of it is not interrupted');
select is(protocol('t'), 2, 'a worker of 0.1.0 would stop the wrong one');
select is(noeta.stop_turn('t', 2), 6::bigint, 'the open turn is stopped');
select has(poll('t'), '{"cancel_pending": true}', 'at once');
do $$ begin perform pull('t'), log('t', 'TurnEnded', '{"outcome": "interrupted"}'), noeta.say('t', 'four'); end $$;
select is(
  noeta.deliver('t', '{"type": "Cancel", "turn_only": true, "turn": 2}'), null, 'a second click does nothing, by any route'
);
do $$ begin perform noeta.stop_turn('t', 7); end $$;
select has(poll('t'), '{"cancel_pending": false}', 'between turns, a stop for a later turn does not interrupt');
do $$ begin perform noeta.stop_turn('t', 3); end $$;
select has(poll('t'), '{"cancel_pending": true}', 'but one for the next does');
select refuses_with(format('noeta.stop_turn(%L, %s)', 't', turn), 'it has no turn') from unnest('{0,4,99}'::int[]) turn;
select refuses_with($$noeta.stop_turn('t', -1)$$, 'turn must be a whole number');
select refuses_with($$noeta.deliver('t', '{"type": "Cancel", "turn": 3}')$$, 'needs "turn_only": true');
select refuses($$noeta.stop_turn('nobody', 1)$$, 'NT001', 'a stop needs a task');
select is(noeta.stop_turn('q', 1), null, 'and does nothing to one that has ended');

do $$ begin perform noeta.start('k', '"input"', 'u', 'u'), noeta.stop_turn('u'); end $$;
select is(
  (items('u') -> 0, protocol('u'))::text, ('{"type": "Cancel", "turn_only": true, "reason": null}'::jsonb, 1)::text,
  'with no name, it is the stop of 0.1.0'
);
select is(noeta.stop_turn('u', 0), 2::bigint, 'the input''s turn can be stopped before it is claimed');
do $$ begin perform regrab('u'), log('u', 'MessageAdded', '{"inbox_seq": 0}'), end_turn('u'); end $$;
select is(noeta.stop_turn('u', 0), null, 'and not after its end');

do $$ begin
  perform ready('old'), hear('old', 'one'), log('old', 'ModelCalled', '{}'), noeta.say('old', 'two');
  perform noeta.stop_turn('old', 1);
end $$;
select has(poll('old'), '{"cancel_pending": true}', 'an agent of 0.1.0 can stop the turn that it is in');
select refuses_with($$noeta.stop_turn('old', 2)$$, 'would misread the stop of a turn that has not begun');

do $$ begin perform noeta.start('k', '{"user": 7}', 'w1', 'w1'); perform regrab('w1'); end $$;
select is(queued('w1'), '{"user": 7}', 'an input may be a message');
do $$ begin perform log('w1', 'StepStarted', '{"op": 0}'), noeta.say('w1', e'\u00a0\u3000\n'); end $$;
select has(pending('w1'), '{"busy": false}', 'but not a workflow''s, and nor is white space of any kind');

do $$ begin
  perform log('w1', 'TurnEnded', '{"output": {"traceback": "mine"}, "error": {"line": "app.py:7"}}');
end $$;
select is(
  (select data from noeta.transcript('w1')), '{"output": {"traceback": "mine"}, "error": {}}',
  'only an error loses its traceback, and its line'
);

select is_empty('select * from noeta.check()', 'every promise holds');

select * from finish();
