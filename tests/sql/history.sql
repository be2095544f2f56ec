select no_plan();

create function import(id text, history jsonb) returns text language sql as $$
  select noeta.start('k', '"next"', id, id, jsonb_build_object('history', history))
$$;

create function refuses_history(history text, message text) returns text language sql as $$
  select refuses_with(format('import(%L, %L)', 'bad', '[{"role": "user", "text": "hi"}, ' || history || ']'), message)
$$;

do $$ begin perform import('a', '[
  {"role": "user", "content": "one"}, {"role": "user", "text": "more"},
  {"role": "assistant", "content": null, "calls": [
    {"call_id": "x", "name": "look", "arguments": {"at": 1}}, {"call_id": "y", "name": "pay", "arguments": "{}"}
  ]},
  {"role": "tool", "call_id": "y", "text": "no", "outcome": "denied"}, {"role": "tool", "call_id": "x", "text": "seen"},
  {"role": "assistant", "text": "ONE"},
  {"role": "user", "text": "two"},
  {"role": "assistant", "text": "Wait.", "calls": [{"call_id": "x", "name": "look"}]},
  {"role": "tool", "call_id": "x", "text": "again"}, {"role": "user", "text": "and"}, {"role": "assistant", "text": "TWO"}
]'); end $$;
select is(
  shown('a'),
  'user:one user:more assistant: tool:no tool:seen assistant:ONE turn_end '
  'user:two assistant:Wait. tool:again user:and assistant:TWO turn_end',
  'a history is the conversation so far, in turns'
);
select is(
  (select e.data from noeta.events e where e.task_id = 'a' and e.seq = 4),
  '{"usage": {}, "parts": [
    {"type": "call", "call_id": "call-1", "name": "look", "arguments": "{\"at\": 1}"},
    {"type": "call", "call_id": "call-2", "name": "pay", "arguments": "{}"}
  ]}', 'its calls are numbered as an agent''s are, with their arguments as text'
);
select results_eq(
  $$select data ->> 'call_id', data ->> 'name', data ->> 'outcome' from noeta.transcript('a') where role = 'tool'$$,
  $$values ('call-2', 'pay', 'denied'), ('call-1', 'look', 'ok'), ('call-3', 'look', 'ok')$$, 'and so are their results'
);
select is(latest('a', 'MessageAdded'), '{"text": "and", "origin": "person"}', 'its messages are a person''s');
select is(
  latest('a', 'TurnEnded'), '{"outcome": "answered", "error": null, "usage": {}, "imported": true}', 'its turns say so'
);
select ok(not latest('a', 'TaskCreated') ? 'history', 'it is not stored twice');
select has(pending('a'), '{"turn": 0, "busy": true}', 'the input is the next message');
select is(grab('a'), null, 'a worker of 0.1.0 does not get the task');
select is(import('a', '[{"role": "user", "text": "other"}]') || (task('a') ->> 'seq'), 'a14', 'a second start adds nothing');

do $$ begin
  perform import('copy', (select jsonb_agg(t) from noeta.transcript('a', 0, '{"pending": true}') t));
  perform import('none', '[]'), import('null', null);
  perform import('picture', '[{"role": "user", "text": "", "data": {"attachments": [{}]}}]');
end $$;
select results_eq(
  $$select * from noeta.transcript('copy')$$, $$select * from noeta.transcript('a')$$, 'a transcript is a history'
);
select matches(shown('picture'), 'not imported', 'even with a message that was only a file');
select is(story('none') || protocol('none') || story('null'), 'TaskCreated1TaskCreated', 'an empty history is none');
do $$ begin perform noeta.rewind('copy', seq_of('copy', 'two')); end $$;
select matches(shown('copy'), 'ONE turn_end$', 'a history can be rewound');

select refuses_with($$import('bad', '{}')$$, '"history" must be a JSON array');
select refuses_with($$import('a', '[{"role": "assistant", "text": "Hi."}]')$$, 'must begin with a user');
select refuses_history('1', 'entry 2 of the history must be a JSON object');
select refuses_history('{"role": "system", "text": "Be kind."}', 'put its text in the agent''s instructions');
select refuses_history('{"role": "robot"}', 'must have the role user, assistant or tool');
select refuses_history('{"role": "assistant", "tool_calls": []}', 'unknown key "tool_calls"');
select refuses_history('{"role": "user", "text": " "}', 'a message with no text');
select refuses_history('{"role": "user", "content": [{"type": "text"}]}', '"content" must be a JSON string');
select refuses_history('{"role": "tool", "call_id": "x"}', 'no open call');
select refuses_history('{"role": "tool", "call_id": "x", "outcome": "fine"}', 'must have the outcome');
select refuses_history('{"role": "assistant", "calls": [{"call_id": "x"}]}', 'name in entry 2');
select refuses_history('{"role": "assistant", "calls": [{"call_id": "x", "name": "n"}]}', 'the call x .* has no result');
select refuses_history(
  '{"role": "assistant", "calls": [{"call_id": "x", "name": "n"}]}, {"role": "user", "text": "hi"}, {"role": "tool", "call_id": "x"}',
  'no result directly after'
);
select refuses_history(
  '{"role": "assistant", "calls": [{"call_id": "x", "name": "n"}, {"call_id": "x", "name": "n"}]}', 'two calls with the id x'
);

select is_empty('select * from noeta.check()', 'every promise holds');

select * from finish();
