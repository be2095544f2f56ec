select no_plan();

create function served(claimed jsonb) returns text language sql as $$
  select each_of(claimed -> 'events', 'type')
$$;

create function timers(id text) returns text language sql as $$
  select coalesce(string_agg(m.name || ':' || m.text, ' ' order by m.name), '') from noeta.timers m where m.task_id = id
$$;

create function back_to(id text, text text) returns bigint language sql as $$
  select noeta.rewind(id, seq_of(id, text))
$$;

-- What is forgotten

do $$ begin perform chat('a', 'one', 'two', 'three'); end $$;
create table mark as select seq_of('a', 'two') as two, seq_of('a', 'THREE') as last, seq_of('a', 'ONE') as kept;
create table rewound as select noeta.rewind('a', (select two from mark), 'ann') as seq;
select is(shown('a'), 'user:one assistant:ONE turn_end', 'a rewind forgets an entry and all after it');
select has(
  task('a'), jsonb_build_object('status', 'ready', 'wait', null, 'seq', (select seq from rewound)),
  'it returns the seq of its event, and makes the task ready'
);
select is(
  latest('a', 'TaskRewound') - 'sender',
  jsonb_build_object(
    'before_seq', (select two from mark), 'through', 3, 'on_behalf_of', 'ann'
  ) || '{"children": [], "timers": [], "usage": {}}',
  'which says who asked, and how things stand'
);
select matches(story('a'), '(MessageAdded.*){3}', 'the view of events keeps what is forgotten');
select is(grab('a'), null, 'a worker of 0.1.0 no longer gets the task');
select is(
  served(regrab('a')),
  'TaskCreated InputTaken MessageAdded ModelReplied TurnEnded Waiting InputTaken TaskWoken TaskRewound',
  'a claim leaves it out'
);
select is(served(pull('a', (select two from mark) - 1)), 'TaskRewound', 'and so does a take from just before it');
select is(served(pull('a', (select last from mark))), 'TaskRewound', 'or from within it');

select results_eq(
  $$select seq, role, data from noeta.transcript('a', (select two from mark))$$,
  $$select seq, 'rewind', jsonb_build_object('before_seq', two) from rewound, mark$$,
  'a reader who holds a forgotten entry is told to drop it'
);
select is(shown('a', (select seq from rewound) - 1), 'rewind', 'however far it had read');
select is(shown('a', (select two from mark) - 1), '', 'one who holds none is not');
select is(shown('a', (select seq from rewound)), '', 'and nobody is told twice');

do $$ begin perform wait('a', '{"on": "input"}'), chat('a', 'four', 'five'), back_to('a', 'FIVE'); end $$;
select is(
  shown('a'), 'user:one assistant:ONE turn_end user:four assistant:FOUR turn_end user:five', 'rewinds add up'
);
select is(shown('a', 0, '{"last": 5}'), 'turn_end user:four assistant:FOUR turn_end user:five', 'a page jumps back over them');
select is(shown('a', (select kept from mark), '{"limit": 2}'), 'turn_end user:four', 'and forwards');
select is(
  shown('a', 0, jsonb_build_object('last', 2, 'before_seq', (select last from mark))), 'assistant:ONE turn_end',
  'also from a seq that is forgotten'
);
select is(
  shown('a', (select two from mark), jsonb_build_object('before_seq', (select last from mark))), '',
  'a page that ends before a rewind does not have it'
);
do $$ begin perform back_to('a', 'ONE'); end $$;
select is(shown('a'), 'user:one', 'a rewind may forget earlier rewinds');
select is(served(regrab('a')), 'TaskCreated InputTaken MessageAdded TaskRewound', 'for the holder too');
select results_eq(
  $$select data from noeta.transcript('a', (select last from mark))$$,
  $$select jsonb_build_object('before_seq', kept) from mark$$, 'and a reader is told only of the widest'
);

do $$ begin
  perform ready('long'), hear('long', 'one'), reply('long', 'ONE');
  perform put('long', '{}', (select jsonb_agg('{"type": "x"}'::jsonb) from generate_series(1, 20001)));
  perform back_to('long', 'ONE');
end $$;
select has(regrab('long'), '{"seq": 3, "more": true}', 'a part of the log may end where the forgotten part begins');
select is(served(pull('long', 3)), 'TaskRewound', 'and the next is not empty, however much was forgotten');

-- What is refused

select refuses($$noeta.rewind('nobody', 2)$$, 'NT001', 'a rewind needs a task');
select refuses_with(format('noeta.rewind(%L, %L)', 'a', seq), 'must be the seq of a user or assistant entry')
from mark, unnest(array[null, -9223372036854775808, 1, 2, two, 9223372036854775807]) seq;
do $$ begin
  perform ready(id), hear(id, 'one') from unnest('{done,cancelled,flow,parent}'::text[]) id;
  perform complete('done'), noeta.cancel('cancelled'), step('flow', 0, 'pay'), spawn('parent', 'child');
  perform hear('child', 'one');
end $$;
select refuses($$back_to('done', 'one')$$, 'NT002', 'an ended task is not rewound');
select refuses_with($$back_to('cancelled', 'one')$$, 'it is cancelled');
select refuses_with($$back_to('flow', 'one')$$, 'it is a workflow with steps');
select refuses_with($$back_to('child', 'one')$$, 'rewind its root, parent');
select refuses($$log('parent', 'TaskRewound', '{}')$$, '22023', 'a holder cannot log a rewind');

-- At any moment

do $$ begin
  perform ready('busy', '{"concurrency": {"key": "k", "limit": 1}}'), hear('busy', 'one'), begin_effect('busy');
  perform put('busy', '{"snapshot": {"seen": 1}}'), noeta.say('busy', 'queued'), noeta.signal('busy', 'ping');
  perform back_to('busy', 'one');
end $$;
select has(poll('busy'), '{"held": false}', 'a rewind takes the claim from its holder');
select refuses($$reply('busy', 'late')$$, 'NT003', 'who can append no more');
select has(pending('busy'), '{"busy": false, "turn": null, "queued": []}', 'the turn and the queue are forgotten');
create table afresh as select regrab('busy') as claimed;
select has(claimed, '{"snapshot": null, "seals": 0}', 'with the snapshot, and what was in flight') from afresh;
select is(each_of(claimed -> 'inputs', 'type'), 'Say External', 'unread items are still taken') from afresh;
select has(latest('busy', 'TaskRewound'), '{"through": 3}', 'and the event says which of them came before it');

do $$ begin
  perform ready('stuck'), hear('stuck', 'one');
  perform put('stuck', '{"begin": [{"id": "1", "name": "pay", "effect": true, "in_doubt_until": "resume"}]}');
  perform crash('stuck'), back_to('stuck', 'one');
  perform ready('asks'), hear('asks', 'one');
  perform wait('asks', '{"on": "approval", "ids": ["r"]}'), back_to('asks', 'one');
end $$;
select has(task('stuck'), '{"status": "ready", "stopped": null, "in_doubt": null}', 'a stopped task goes on');
select is(asked('asks'), '', 'requests are closed');
select refuses($$noeta.answer('asks', 'r', 'allow')$$, 'NT006', 'so a late answer approves nothing');
do $$ begin perform regrab('asks'); end $$;
select refuses_patch('asks', '{"wait": {"on": "approval", "ids": ["r"]}}', '22023', 'and its id is not used again');

-- Children and usage

do $$ begin
  perform ready('p'), hear('p', 'one'), reply('p', 'ONE', '{"usage": {"input_tokens": 1, "odd": "x"}}');
  perform log('p', 'ChildSpawned', '{"child_id": "early"}'), spawn('p', 'early'), end_turn('p');
  perform hear('p', 'two'), reply('p', 'TWO', '{"usage": {"input_tokens": 10}}');
  perform log('p', 'ChildSpawned', jsonb_build_object('child_id', id)), spawn('p', id)
  from unnest('{late,heard,unheard}'::text[]) id;
  perform spawn('late', 'grandchild');
  perform put('heard', '{"end": {"outcome": "completed", "usage": {"input_tokens": 100}}}'), pull('p');
  perform put('unheard', '{"end": {"outcome": "completed", "usage": {"input_tokens": 1000}}}');
  perform back_to('p', 'two');
end $$;
select results_eq(
  $$select task_id::text collate "default" from noeta.tasks where root_id = 'p' and cancelled order by 1$$,
  $$values ('grandchild'), ('late')$$, 'children of the forgotten part are cancelled, with theirs'
);
select has(
  latest('p', 'TaskRewound'), '{"children": ["early"], "usage": {"input_tokens": 111}}',
  'the event has the others, and all that was spent, but for the ends that are yet to be read'
);

-- Timers

do $$ begin
  perform ready('t'), hear('t', 'one');
  perform set_timer('t', name, '1 day', 'old') from unnest('{same,moved,cleared}'::text[]) name;
  perform set_timer('t', 'gone', '1 s', 'old'), set_timer('t', 'once', '1 min', 'old'), set_timer('t', 'cron', '1 min', 'old');
  perform end_turn('t'), skip_ahead('1 s'), regrab('t'), hear('t', 'two');
  perform set_timer('t', 'moved', '2 days', 'new'), set_timer('t', 'cleared', null), set_timer('t', 'added', '1 day', 'new');
  perform set_timer('t', 'gone', '1 day', 'new');
  perform end_turn('t'), skip_ahead('1 min'), regrab('t'), set_timer('t', 'cron', '1 min', 'new');
  perform back_to('t', 'two');
end $$;
select is(timers('t'), 'cleared:old cron:new moved:old same:old', 'timers go back, but for those that have fired since');
select is(each_of(latest('t', 'TaskRewound') -> 'timers', 'name'), 'cron same moved cleared', 'the event lists them');
do $$ begin
  perform hear('t', 'three'), set_timer('t', 'same', null), end_turn('t'), skip_ahead('1 min'), regrab('t');
end $$;
select is(timers('t'), 'cleared:old moved:old', 'they fire as before');
do $$ begin perform noeta.fork('t', seq_of('t', 'three'), 't2'), back_to('t', 'three'); end $$;
select is(timers('t'), 'cleared:old moved:old same:old', 'a second rewind starts from what the first left');
select is(timers('t2'), 'cleared:old cron:new moved:old same:old', 'and so does a fork');

-- Retrying a turn

do $$ begin
  perform chat('r', 'one');
  perform ready('open'), hear('open', 'one'), running('plain');
end $$;
select refuses_with($$noeta.retry('r')$$, 'rewind to it first');
select refuses_with($$noeta.retry('open')$$, 'its turn is still open');
select refuses_with(format('noeta.retry(%L)', id), 'only a failed or cancelled task')
from unnest('{plain,flow,cancelled,done}'::text[]) id;
do $$ begin perform hear('r', 'two'), end_turn('r', 'failed'), noeta.stop_turn('r'); end $$;
select refuses_with($$noeta.retry('r', 'pay')$$, 'it is a conversation');
select is(noeta.retry('r', on_behalf_of => 'ann'), 14::bigint, 'a turn that failed can be retried');
select matches(story('r'), 'InputTaken TaskWoken TaskRetried$', 'after what was unread has been taken');
select has(latest('r', 'TaskRetried'), '{"on_behalf_of": "ann"}', 'the event says for whom');
select is(status('r') || protocol('r'), 'ready2', 'the task is ready, for a worker that understands');
select has(pending('r'), '{"busy": true, "turn": 2}', 'the turn is open again, under its name');
select matches(shown('r'), 'user:two turn_end retry$', 'and readers see that');
select refuses_with($$noeta.retry('r')$$, 'its turn is still open');
do $$ begin
  perform regrab('r'), log('r', 'MessageAdded', '{"text": "[stopped]"}');
  perform log('r', 'TurnEnded', '{"outcome": "interrupted"}', '{"begin": [{"id": "hook"}]}'), noeta.retry('r');
end $$;
select has(pending('r'), '{"busy": true, "turn": 2}', 'so is a turn that was stopped, any number of times');
select has(poll('r'), '{"held": false}', 'a holder loses its claim, since the log has moved');
do $$ begin perform regrab('r'), reply('r', 'TWO'), end_turn('r'), back_to('r', 'TWO'), noeta.retry('r'); end $$;
select has(pending('r'), '{"busy": true, "turn": 2}', 'and one that a rewind cut');
do $$ begin perform back_to('r', 'two'); end $$;
select refuses_with($$noeta.retry('r')$$, 'rewind to it first');
do $$ begin perform back_to('r', 'one'); end $$;
select refuses_with($$noeta.retry('r')$$, 'it has no turn that failed');

do $$ begin
  perform log('open', 'TurnEnded', '{"outcome": "failed"}');
  perform put('open', '{"begin": [{"id": "1", "name": "pay", "effect": true, "in_doubt_until": "resume"}]}');
  perform noeta.retry('open'), regrab('open');
end $$;
select has(task('open'), '{"stopped": "effect_in_flight"}', 'a retry does not hide an effect that was in flight');
do $$ begin
  perform ready('doubt'), hear('doubt', 'one'), log('doubt', 'TurnEnded', '{"outcome": "failed"}');
  perform put('doubt', '{"park": {"reason": "r", "in_doubt": [{"id": "1", "name": "pay"}]}}');
  perform ready('ended'), hear('ended', 'one'), log('ended', 'TurnEnded', '{"outcome": "failed"}'), give_up('ended');
  perform noeta.retry('ended');
end $$;
select refuses_with($$noeta.retry('doubt')$$, 'it has "pay" in doubt');
select is(protocol('ended'), 2, 'a conversation that had ended is kept from old workers too');
select has(pending('ended'), '{"busy": true, "turn": 1}', 'and has its turn again');

-- Forks

do $$ begin
  perform chat('f', 'one', 'two');
  perform noeta.fork('f', seq_of('f', 'two'), 'edit', 'ann'), noeta.fork('f', seq_of('f', 'TWO'), 'again');
  perform noeta.fork('f', (task('f') -> 'seq')::bigint + 1, 'whole');
  perform regrab('flow'), reply('flow', 'ONE'), noeta.fork('flow', seq_of('flow', 'ONE'), 'steps');
end $$;
select is(shown('edit'), 'user:one assistant:ONE turn_end', 'a fork has the entries before its point');
select matches(served((select to_jsonb(c) from noeta.claim('w', 'f', 9, options => '{"protocol": 2}') c where c.task_id = 'edit')), 'TaskForked TaskRewound$', 'it is as if rewound to there');
select has(pending('edit'), '{"busy": false, "queued": []}', 'so it rests');
select has(latest('edit', 'TaskRewound'), '{"through": 2, "on_behalf_of": "ann"}', 'without the message that it had taken');
select is(noeta.fork('f', seq_of('f', 'two'), 'edit'), 'edit', 'the call can be repeated');
select lives_ok($$select noeta.retry('again')$$, 'a fork before an answer can answer again');
select matches(story('whole'), 'TaskForked$', 'a fork at any other point goes on by itself');
select matches(story('steps'), 'TaskForked$', 'and so does that of a workflow with steps');

create table branch as select seq_of('f', 'TWO') as answer, noeta.say('f', 'unread'), back_to('f', 'two') as seq;
do $$ begin
  perform noeta.claim('w', 'f', 9, options => '{"protocol": 2}');
  perform chat('f', 'three');
  perform noeta.fork('f', answer, 'revived'), noeta.fork('f', seq + 1, 'next') from branch;
  perform noeta.fork('f', seq_of('f', 'THREE'), 'later'), noeta.say('next', 'new');
end $$;
select is(shown('revived'), 'user:one assistant:ONE turn_end user:two', 'a fork from before a rewind revives the branch');
select is(shown('later'), 'user:one assistant:ONE turn_end user:three', 'one from after it does not');
select is(each_of(pending('next') -> 'queued', 'text'), 'new', 'a rewind in its past does not void a fork''s new messages');

select is_empty('select * from noeta.check()', 'every promise holds through all of this');
do $$ begin perform noeta.purge('a'); end $$;
select is_empty($$select from noeta._forgotten where task_id = 'a'$$, 'a purge leaves nothing of a rewind');

select * from finish();
