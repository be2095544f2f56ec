select no_plan();

create function flow(id text, n int, text text, activity text default 'm', epoch bigint default null) returns boolean
language sql as $$
  select noeta.stream(jsonb_build_array(jsonb_build_object(
    'task_id', id, 'epoch', coalesce(epoch, epoch(id)), 'activity', activity, 'n', n, 'text', text
  )))
$$;

create function replying(id text) returns jsonb language sql as $$
  select running(id);
  select put(id, '{"begin": [{"id": "m"}]}');
$$;

create function stored() returns text language sql as $$
  select coalesce(string_agg(c.text, ' ' order by c.text), '') from noeta._chunk c
$$;

-- Live text

do $$ begin perform replying('a'); end $$;
select ok(flow('a', 1, 'He') and flow('a', 2, 'llo') and flow('a', 2, 'llo'), 'a holder may repeat a chunk');
select is(shown('a'), 'live:Hello', 'a reader gets all of the text, once');
select is(story('a'), 'TaskCreated', 'and the log none of it');
select is(flow('a', 1, 'x', 'other'), false, 'text needs an activity in flight');
select is(flow('a', 3, 'x', epoch => 7), false, 'and the task''s epoch');
select is(flow('nobody', 1, 'x', epoch => 1), false, 'and a task');
select refuses($$flow('a', -1, 'x')$$, '22023', 'chunks are counted');
select refuses($$flow('a', 3, null)$$, '22023', 'a chunk has text');
select refuses($$noeta.stream('[{"task_id": "a", "txt": ""}]')$$, '22023', 'a misspelt key is refused');
select throws_ok($$select noeta.stream('{}')$$, '22023', null, 'chunks come in an array');

create table first_claim as select epoch('a');
do $$ begin perform crash('a'); perform put('a', '{"begin": [{"id": "m"}]}'); end $$;
select is(shown('a'), '', 'the text goes with its claim');
select is(flow('a', 3, '!', epoch => (select epoch from first_claim)), false, 'whose holder can add no more');
select ok(flow('a', 1, 'Hi'), 'the next holder starts again');
select is(shown('a'), 'live:Hi', 'and only its text shows');
do $$ begin perform noeta.sweep(); end $$;
select is(stored(), 'Hi', 'a sweep deletes dead text, and leaves live text');

do $$ begin
  perform log('a', 'ModelReplied', '{"parts": [{"type": "text", "text": "Hi."}]}', '{"finish": ["m"]}');
end $$;
select is(shown('a'), 'assistant:Hi.', 'the append that logs a reply takes its live text away');
do $$ begin
  perform noeta.stream(format('[{"task_id": "a", "epoch": %s, "activity": "m", "done": true}]', epoch('a'))::jsonb);
end $$;
select is(stored(), '', 'and "done" frees it');

do $$ begin
  perform replying('ended'), replying('waits');
  perform flow('ended', 1, 'x'), flow('ended', 2, 'x'), flow('waits', 1, 'x'), flow('waits', 2, 'x');
  perform complete('ended'), wait('waits', '{"on": "input"}');
  perform noeta.sweep(1);
end $$;
select is(shown('ended') || shown('waits'), 'task_end', 'a task that has been handed back has no live text');
select is(stored(), 'x x', 'a sweep is bounded, and deletes a text whole');

-- The transcript

do $$ begin
  perform noeta.start('k', '"hi"', 't', 't');
  perform noeta.say('t', 'queued');
  perform noeta.say('t', 'urgent', 'now');
  perform grab('t');
  perform log('t', 'MessageAdded', '{"inbox_seq": 0}');
  perform log('t', 'ModelReplied', '{"parts": [
    {"type": "thinking", "text": "hm"}, {"type": "text", "text": "Wait."},
    {"type": "call", "call_id": "c1", "name": "look", "arguments": "{}", "provider": {"id": "x"}},
    {"type": "call", "call_id": "c2", "name": "pay", "arguments": "{}"}
  ]}');
  perform log('t', 'ToolFinished', '{"call_id": "c1", "name": "look", "outcome": "ok", "content": "seen"}');
  perform log('t', 'MessageAdded', '{"inbox_seq": 2}');
end $$;
select is(shown('t'), 'user:hi assistant:Wait. tool:seen user:urgent', 'messages stand where the model saw them');
select is(
  (select t.data -> 'calls' -> 0 from noeta.transcript('t') t where t.role = 'assistant'),
  '{"call_id": "c1", "name": "look", "arguments": "{}"}', 'calls come without the provider''s baggage'
);
select is(
  shown('t', (select t.seq from noeta.transcript('t') t where t.role = 'tool')), 'user:urgent', 'a reader can go on'
);
select is(shown('t', null), shown('t'), 'null is the start');
do $$ begin perform put('t', '{"end": {"outcome": "cancelled"}}'); end $$;
select results_eq(
  $$select data ->> 'call_id', data ->> 'outcome' from noeta.transcript('t') where role = 'tool'$$,
  $$values ('c1', 'ok'), ('c2', 'unknown')$$, 'a call that the end cut off has a result too'
);
select refuses($$noeta.transcript('nobody')$$, 'NT001', 'a transcript needs a task');

do $$ begin
  perform running('odd');
  perform log('odd', type, data)
  from unnest('{MessageAdded,ModelReplied,ToolFinished,TurnEnded,ModelFailed}'::text[]) type, jsonb_array_elements('[
    7, [], {}, {"inbox_seq": 1e30, "parts": 1, "usage": 1, "error": []},
    {"inbox_seq": 9, "parts": [1, null, [], {"type": "call"}], "usage": {"requests": "x"}}
  ]') data;
  perform complete('odd');
end $$;
select lives_ok($$select shown('odd')$$, 'events of any shape can be read');
select is(noeta.usage('odd'), '{}', 'and count for nothing');

-- Usage

do $$ begin
  perform running('root');
  perform spawn('root', 'child');
  perform spawn('child', 'grandchild');
  perform log('root', 'ModelReplied', '{"usage": {"requests": 1, "input_tokens": 100}}');
  perform log('child', 'ModelFailed', '{"usage": {"requests": 1, "input_tokens": 10}}');
  perform log('grandchild', 'UsageRecorded', '{"usage": {"requests": 1, "input_tokens": 1}}');
  perform put('grandchild', '{"end": {"outcome": "completed", "usage": {"requests": 1, "input_tokens": 1}}}');
  perform pull('child');
end $$;
select is(noeta.usage('root'), '{"requests": 3, "input_tokens": 111}', 'usage adds up over a tree, each call once');
select is(noeta.usage('child'), '{"requests": 2, "input_tokens": 11}', 'from any task down');
select refuses($$noeta.usage('nobody')$$, 'NT001', 'usage needs a task');

-- Withdrawing

do $$ begin
  perform waiting('w', '{"on": "approval", "ids": ["r1", "r2", "r3"]}');
  perform noeta.answer('w', 'r3', 'allow');
  perform grab('w');
  perform put('w', '{"withdraw": ["r1", "r3", "never asked"]}');
end $$;
select is(asked('w'), 'r2', 'withdraw closes the open requests that it names, at once');
select refuses($$noeta.answer('w', 'r1', 'allow')$$, 'NT006', 'they can no longer be answered');
select refuses_patch('w', '{"wait": {"on": "approval", "ids": ["r1"]}}', '22023', 'or asked again');
select refuses_patch('w', '{"withdraw": "r2"}', '22023', 'withdraw takes a list');
select refuses_patch('w', '{"withdraw": [null]}', '22023', 'of ids');

do $$ begin
  perform waiting('same', '{"on": "approval", "ids": ["r"]}');
  perform noeta.say('same', 'hello');
  perform grab('same');
  perform put('same', '{"withdraw": ["r"]}');
end $$;
select refuses_patch(
  'same', '{"wait": {"on": "approval", "ids": ["r"]}}', '22023', 'a task cannot go back to a wait that it withdrew'
);

-- Summaries

do $$ begin
  perform running('long');
  perform log('long', 'MessageAdded', '{"text": "old"}');
  perform log('long', 'Compacted', '{"through": 2, "summary": "in short"}');
  perform log('long', 'MessageAdded', '{"text": "new"}');
end $$;
select is(shown('long'), 'user:old summary:in short user:new', 'a summary shows where it was made, and hides nothing');
select is(
  (select t.data from noeta.transcript('long') t where t.role = 'summary'), '{"through": 2}',
  'it names the last message that it stands for'
);

do $$ begin
  perform running('noticed'), put('noticed', '{"park": {"reason": "stuck", "text": "Help."}}');
end $$;
select results_eq(
  $$select role, text, data from noeta.transcript('noticed')$$,
  $$values ('notice', 'Help.', '{"origin": "system", "reason": "stuck"}'::jsonb)$$, 'a stop shows as a notice'
);

select * from finish();
