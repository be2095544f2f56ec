select no_plan();

create function file(id text, content text) returns jsonb language sql as $$
  select noeta.attach(id, convert_to(content, 'utf8'), 'text/plain', content || '.txt')
$$;

create function content(id text, content text) returns text language sql as $$
  select convert_from(noeta.attachment(id, encode(sha256(convert_to(content, 'utf8')), 'hex')), 'utf8')
$$;

create function stored() returns text language sql as $$
  select coalesce(string_agg(convert_from(b.data, 'utf8'), ' ' order by b.data), '') from noeta._bytes b
$$;

-- Storing and reading

do $$ begin perform ready('a'), ready('b'), running('over'), complete('over'); end $$;
select is(
  noeta.attach('a', 'cat', e' Image/PNG\n', 'Cat.png'),
  jsonb_build_object('id', encode(sha256('cat'), 'hex'), 'media_type', 'image/png', 'name', 'Cat.png', 'size', 3),
  'a file is named by its bytes, and its media type is tidied'
);
select is(content('a', 'cat'), 'cat', 'its bytes can be read');
select has(noeta.attach('a', 'cat', 'a/b', ''), '{"media_type": "a/b", "name": null}', 'they can come again, as another file');
select is(stored(), 'cat', 'and are stored once');
select is(story('a'), 'TaskCreated', 'outside the log');
select is(protocol('a'), 2, 'the task is kept from workers of 0.1.0');
select refuses($$content('b', 'cat')$$, 'NT001', 'another task does not have them');
select refuses($$content('nobody', 'cat')$$, 'NT001', 'reading needs a task');
select refuses($$file('nobody', 'x')$$, 'NT001', 'and so does storing');
select refuses($$file('over', 'x')$$, 'NT002', 'one that has not ended');
select refuses_with($$noeta.attach('a', '', 'a/b')$$, 'the file is empty');
select refuses_with($$noeta.attach('a', null, 'a/b')$$, 'the file is empty');
select refuses_with($$noeta.attach('a', 'x', 'png')$$, 'media_type must be like image/png');
select refuses_with($$noeta.attach('a', 'x', null)$$, 'media_type must be a non-empty string');
select refuses(
  $$noeta.attach('a', convert_to(repeat('x', 64 * 1024 * 1024 + 1), 'utf8'), 'a/b')$$, '54000', 'over 64 MiB is refused'
);

-- In messages

select is(noeta.say('a', '', file('a', 'cat') || '{"size": 1}'), 1::bigint, 'a message may be one file and no text');
select is(items('a') #> '{0,attachments}', jsonb_build_array(file('a', 'cat')), 'its item has the true reference');
select is(
  noeta.say('a', 'both', jsonb_build_array(file('a', 'dog'), file('a', 'cat')), 'now', 'key', false, false), 2::bigint,
  'or have several, and the other arguments'
);
select results_eq(
  $$select each_of(item -> 'attachments', 'name'), item ->> 'when', dedupe_key::text collate "default", wake
    from noeta.inbox where task_id = 'a' and seq = 2$$,
  $$values ('dog.txt cat.txt', 'now', 'key', false)$$, 'which all take effect'
);
select is(
  pending('a') #> '{queued,0,attachments}', jsonb_build_array(file('a', 'cat')), 'a queued message shows its files'
);
do $$ begin
  perform regrab('a'), log('a', 'MessageAdded', '{"inbox_seq": 1}');
  perform log('a', 'MessageAdded', jsonb_build_object('text', 'own', 'attachments', jsonb_build_array(file('a', 'dog'))));
  perform log('a', 'ToolFinished', jsonb_build_object('attachments', jsonb_build_array(file('a', 'map'))));
  perform log('a', 'ToolFinished', '{"attachments": []}');
end $$;
select results_eq(
  $$select data #>> '{attachments,0,name}', data ? 'attachments' from noeta.transcript('a')$$,
  $$values ('cat.txt', true), ('dog.txt', true), ('map.txt', true), (null, false)$$, 'and so does each entry that has any'
);

do $$ begin perform noeta.say('b', 'x', none) from unnest(array['[]', 'null', null]::jsonb[]) none; end $$;
select is(
  (items('b') @? '$[*].attachments', protocol('b'))::text, '(f,1)', 'a message with no files is an ordinary message'
);
select refuses_with($$noeta.say('b', 'x', file('a', 'cat'))$$, 'it has no attachment');
select refuses_with($$noeta.say('b', 'x', '"cat"'::jsonb)$$, 'an attachment must be a JSON object');
select refuses_with($$noeta.say('a', 'x', file('a', 'cat') || '{"data": ""}')$$, 'unknown key "data"');
select refuses(
  $$noeta.say('a', 'x', (select jsonb_agg(file('a', 'cat')) from generate_series(1, 101)))$$, '54000',
  'a message has at most 100 files'
);
select lives_ok(
  $$select noeta.say('b', 'x', 'now'), noeta.say('b', 'x', null), noeta.say('b', 'x', 'now', null),
    noeta.say('b', 'x', 'now', null, null), noeta.say('b', 'x', 'now', null, 'true', 'false'),
    noeta.say('b', 'x', timing => 'now'), noeta.say(message => 'x', task_id => 'b', wake => null)$$,
  'every call of 0.1.0 still finds its function, though its arguments have no types'
);

-- Sharing

do $$ begin
  perform put('a', jsonb_build_object('deliver', jsonb_build_array(jsonb_build_object(
    'task_id', id, 'item', jsonb_build_object('type', 'Say', 'message', '', 'attachments', file('a', 'dog'))
  )))) from unnest('{b,b,a}'::text[]) id;
  perform reply('a', 'point'), file('a', 'late'), noeta.fork('a', seq_of('a', 'point'), 'f');
end $$;
select is(content('b', 'dog'), 'dog', 'a task that sends a file shares it');
select refuses($$content('b', 'cat')$$, 'NT001', 'and no other');
select is(content('f', 'cat') || content('f', 'map'), 'catmap', 'a fork has the files of its past');
select refuses($$content('f', 'late')$$, 'NT001', 'and none that came later');
select is(stored(), 'cat dog late map', 'nothing is copied');
do $$ begin perform noeta.purge('a'); end $$;
select is(stored(), 'cat dog map', 'a purge frees only what no other task has');
do $$ begin
  perform noeta.claim('w', 'a', options => '{"protocol": 2}');
  perform complete('f'), noeta.prune('0 s');
end $$;
select is(stored(), 'dog', 'and so does a prune');
do $$ begin perform noeta.purge('b'); end $$;
select is(stored() || (select count(*) from noeta._file), '0', 'until nothing is left');

do $$ begin
  perform running('first', '{"unique_key": "k"}'), noeta.start('k', null, 'x', 'first', '{"unique_key": "k"}');
  perform noeta.say('first', 'look', file('first', 'cat')), complete('first');
  perform noeta.purge('first');
end $$;
select is(
  (select content(t.task_id, 'cat') from noeta.tasks t where t.unique_key = 'k'), 'cat',
  'a message that is handed over with a unique key takes its files along'
);

-- Workers of 0.1.0

do $$ begin
  perform running(id) from unnest('{old,flow,new,earlier,lapsed}'::text[]) id;
  perform log(id, 'ModelCalled', '{}') from unnest('{earlier,lapsed}'::text[]) id;
  perform crash('earlier'), grab('old'), grab('flow'), grab('new');
  perform log('old', 'ToolStarted', '{}'), log('old', 'Other', '{}'), log('new', 'ModelCalled', '{}', '{"protocol": 2}');
end $$;
select refuses_with($$file('old', 'x')$$, 'noeta-pg 0.1.0 is running it, and would misread an attachment');
select lives_ok(format('select file(%L, %L)', id, 'x'), 'a file is not refused for a holder that is ' || id)
from unnest('{flow,new,earlier,lapsed}'::text[]) id;

-- Edited calls

do $$ begin
  perform running(id), log(id, 'ModelCalled', '{}') from unnest('{edit,held}'::text[]) id;
  perform wait(id, '{"on": "approval", "ids": ["call", "other", "plain"], "detail": {"call": {"tool": "pay", "arguments": {"amount": 100}}, "other": {"tool": "pay"}}}',
    keep => id = 'held')
  from unnest('{edit,held}'::text[]) id;
  perform noeta.answer('edit', 'plain', 'allow', data => '{"arguments": 1}');
  perform noeta.answer('edit', 'other', 'deny', data => '{"arguments": 1}');
end $$;
select is(protocol('edit'), 1, 'arguments are an edit only if they allow a tool''s call');
select refuses_with($$noeta.answer('edit', 'call', 'allow', data => '{"arguments": "{}"}')$$, 'must be a JSON object');
select refuses_with(format($$noeta.answer('edit', 'call', 'allow', data => %L)$$, data), 'would change nothing')
from unnest(array[
  '{"amount": 60}', '{"args": {"amount": 60}}', '{"Arguments": {}}', to_jsonb(' { "arguments": {}}'::text)::text
]) data;
select refuses_with($$noeta.answer('held', 'call', 'allow', data => '{"arguments": {}}')$$, 'would misread an edited call');
do $$ begin perform noeta.answer('edit', 'call', 'allow', data => '{"arguments": {}}'); end $$;
select is(protocol('edit'), 2, 'an edit keeps the task from workers that would run the original');

do $$ begin
  perform running('boss'), put('boss', '{
    "children": [{"task_id": "thrifty", "kind": "k"}],
    "deliver": [{"task_id": "thrifty", "item": {"type": "External", "name": "core/budgets", "data": []}}]
  }');
end $$;
select is(protocol('thrifty'), 2, 'and so does a budget that a parent hands down');

select is_empty('select * from noeta.check()', 'every promise holds');

select * from finish();
