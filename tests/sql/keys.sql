select no_plan();

-- Holding a place

create function line(id text, hold boolean) returns text language sql as $$
  select skip_ahead('1 ms');
  select noeta.start(
    'k', null, id, 'line', jsonb_build_object('concurrency', jsonb_build_object('key', 'one', 'limit', 1, 'hold', hold))
  );
$$;
create function next_in_line() returns text language sql as $$
  select coalesce(string_agg(c.task_id, ' '), '') from noeta.claim('w', 'line', 10) c
$$;

do $$ begin perform line('h0', true), line('h1', true), line('h2', false); end $$;
select is(next_in_line(), 'h0', 'the first has the place');
select is(wait('h0', '{"on": "signal", "ids": ["go"], "only": true}'), 'waiting', 'it waits');
select is(next_in_line(), '', 'and keeps the place');
select is(noeta.next_due('line'), null, 'so no worker is told that there is work');
do $$ begin perform skip_ahead('1 ms'), noeta.signal('h0', 'go'); end $$;
select is(next_in_line(), 'h0', 'woken, it needs no turn');
do $$ begin perform skip_ahead('1 min'); end $$;
select is(next_in_line(), 'h0', 'nor after a crash');
do $$ begin perform put('h0', '{"end": {"outcome": "failed"}}'); end $$;
select is(next_in_line(), 'h1', 'its end frees the place');
do $$ begin perform noeta.retry('h0'), noeta.fork('h1', 2, 'h3'); end $$;
select is(next_in_line(), '', 'a retried task and a fork wait for a place like any other');
do $$
begin
  perform noeta.append_many(jsonb_build_array(jsonb_build_object(
    'task_id', 'h1', 'epoch', epoch('h1'), 'patch', '{"after_seq": 1, "end": {"outcome": "completed"}}'::jsonb
  )));
end $$;
select is(next_in_line(), 'h2', 'however the holder ends');

-- Unique keys

create function once(input jsonb, key text default 'u', more jsonb default '{}') returns text language sql as $$
  select noeta.start('k', input, null, key, jsonb_build_object('unique_key', key) || more)
$$;
create table ids (name text, id text);
create function id(name text) returns text language sql as $$ select id from ids where ids.name = id.name $$;

insert into ids select 'first', once('1');
select is(once('2'), id('first'), 'a start with the key of an open task returns that');
select isnt(once('2', more => '{"tenant": "acme", "start_at": "2040-01-01T00:00:00Z"}'), id('first'), 'each tenant has its own');
select isnt(noeta.start('other', options => '{"unique_key": "u"}'), id('first'), 'and each kind');
select is(
  noeta.start('k', task_id => 'h0', options => '{"unique_key": "free"}'), 'h0', 'an id that exists is left as it is'
);
select isnt(once('1', 'free'), 'h0', 'and takes no key');

do $$ begin
  perform grab('u'), noeta.signal(once('3'), 'go', '"a"', dedupe_key => 'a'), noeta.say(id('first'), 'b');
  perform put(id('first'), '{"end": {"outcome": "failed"}}');
  insert into ids select 'second', latest(id('first'), 'TaskEnded') #>> '{handed_over,to}';
end $$;
select has(task(id('second')), '{"input": 3, "status": "ready", "unique_key": "u"}', 'the last start then happens');
select is(each_of(items(id('second')), 'type'), 'External Say', 'and gets what the task never read');
select is(noeta.signal(id('second'), 'go', dedupe_key => 'a'), 1::bigint, 'with its dedupe keys');
select is(task(id('first')) -> 'unread', 'null', 'so that is not unread');
select refuses(format('noeta.retry(%L)', id('first')), '22023', 'a task cannot be retried while another has its key');

do $$ begin
  perform grab('u'), put(id('second'), '{"end": {"outcome": "completed", "unread": [1, 2]}}');
  insert into ids select 'third', latest(id('second'), 'TaskEnded') #>> '{handed_over,to}';
  perform grab('u'), put(id('third'), '{"end": {"outcome": "completed", "unread": [1]}}');
end $$;
select is(each_of(items(id('third')), 'type'), 'Say', 'each task of a chain that reads nothing uses up an item');
select ok(not latest(id('third'), 'TaskEnded') ? 'handed_over', 'so the chain ends');
do $$ begin perform noeta.retry(id('first')); end $$;
select is(once('4'), id('first'), 'a retried task has its key again');

do $$ begin
  insert into ids select 'alone', once('1', 'alone');
  perform grab('alone'), noeta.signal(id('alone'), 'stray'), complete(id('alone'));
  insert into ids select 'closed', once('1', 'closed');
  perform grab('closed'), put(id('closed'), '{"close_inbox": true}');
  insert into ids select 'cancelled', once('1', 'cancelled');
  perform noeta.cancel(id('cancelled'));
end $$;
select is(task(id('alone')) #> '{unread,count}', '1', 'a signal with no start behind it starts nothing');
select isnt(once('1', name), id(name), 'the key is free once a task is ' || name)
from unnest('{alone,closed,cancelled}'::text[]) name;
do $$ begin
  insert into ids select 'heir', once('1', 'closed');
  perform complete(id('closed'));
end $$;
select is(once('1', 'closed'), id('heir'), 'and its end does not take it from the next');
select is(
  noeta.start('k', null, id('closed'), options => '{"unique_key": "closed"}'), id('closed'),
  'a start that is repeated, with its id, still gives that id'
);

-- Timeouts

do $$ begin
  perform running('slow', '{"timeout": 60}'), spawn('slow', 'its child'), wait('its child', '{"on": "signal", "ids": ["x"]}');
  perform wait('slow', '{"on": "signal", "ids": ["never"]}');
  perform ready('unclaimed', '{"timeout": 60}'), running('quick', '{"timeout": 60}'), complete('quick');
  perform ready('later', jsonb_build_object('timeout', 60, 'start_at', soon('1 hour')));
  perform running('cleaning', '{"timeout": 60}'), noeta.cancel('cleaning'), pull('cleaning');
end $$;
select is(noeta.next_due('slow'), interval '1 min', 'a worker is told when a timeout is due');
do $$ begin perform skip_ahead('1 min'); end $$;
select has(grab('slow') #> '{inputs,0}', '{"type": "Cancel", "reason": "timeout"}', 'and its claim cancels the task');
select is(items('its child') #>> '{0,reason}', 'timeout', 'with its children');
do $$ begin perform noeta.sweep(); end $$;
select is(items('unclaimed') #>> '{0,reason}', 'timeout', 'a sweep does so for a queue that has no worker');
select is(noeta.tick('quick') + noeta.tick('later') + noeta.tick('cleaning'), 0, 'not one that is over, or yet to start');
do $$ begin perform put('slow', '{"end": {"outcome": "cancelled"}}'), grab('its child'), complete('its child'), noeta.retry('slow'); end $$;
select is((task('slow') ->> 'timeout_at')::timestamptz, soon('1 min'), 'a retry has its time afresh');

do $$ begin
  perform running('both', '{"timeout": 1}');
  perform put('both', '{"children": [{"task_id": "inner", "kind": "k", "timeout": 2}]}'), skip_ahead('2 s');
end $$;
select is(noeta.tick('both'), 1, 'a child that its parent''s timeout has cancelled is not cancelled twice');

do $$ begin
  perform running('heir to be', '{"unique_key": "will"}'), ready('heir', '{"unique_key": "will"}'), running('sender');
  perform put('sender', '{"deliver": [{"task_id": "heir to be", "item": {"type": "External", "name": "s"}}]}');
  perform complete('sender');
  perform noeta.purge('sender');
  perform ready('sender', '{"tenant": "another"}');
end $$;
select lives_ok($$select complete('heir to be')$$, 'an item is handed over though another tenant has its sender''s id now');
select is(
  (select i.sender ->> 'task_id' from noeta.inbox i, noeta.tasks t where t.task_id = i.task_id
    and t.unique_key = 'will' and t.outcome is null),
  'sender', 'and keeps its sender'
);

select refuses(format('ready(''bad'', %L)', options), '22023', options)
from unnest(array[
  '{"timeout": 0}', '{"timeout": "5"}', '{"unique_key": 5}', '{"concurrency": {"key": "k", "limit": 1, "hold": "yes"}}'
]) options;
select is_empty('select * from noeta.check()', 'no promise is broken');

select * from finish();
