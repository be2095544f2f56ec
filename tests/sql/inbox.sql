select no_plan();

do $$ begin perform ready('a'), ready('b'); end $$;
select is(noeta.say('a', 'hi'), '1', 'an inbox is numbered from 1');
select is(noeta.signal('a', 'paid', '{"n": 1}'), '2', 'with no gaps');
select is(noeta.say('b', 'hi', 'now'), '1', 'for each task');
select is(items('a') -> 0, '{"type": "Say", "message": "hi", "when": "next_turn"}', 'say sends a Say');
select is(items('b') -> 0 ->> 'when', 'now', 'with its timing');
select is(items('a') -> 1, '{"type": "External", "name": "paid", "data": {"n": 1}}', 'signal sends an External');
select is(story('a'), 'TaskCreated', 'a delivery does not write to the log');
select is_empty('select from noeta.inbox where taken', 'an item is unread until it is taken');
select has(
  grab('a') -> 'inputs' -> 1, jsonb_build_object('seq', 2, 'sender', jsonb_build_object('role', session_user)),
  'a worker gets each item with its seq and sender'
);
select results_eq($$select seq::int from noeta.inbox where taken order by seq$$, array[1, 2], 'which takes it');
do $$ begin
  perform noeta.deliver('b', '{"type": "Say", "message": "hi", "when": null, "resume": null}', null, null, null);
end $$;
select is(items('b') -> 1, items('a') -> 0, 'a null field is an absent one');

-- The caller's transaction
do $$ begin perform waiting('undone', '{"on": "input"}'); end $$;
savepoint sending;
do $$ begin perform noeta.say('undone', 'hi'), ready('unborn'); end $$;
rollback to sending;
select has(
  task('undone'), '{"status": "waiting", "inbox_seq": 0}', 'after a rollback nothing was sent and nobody woke'
);
select is(task('unborn'), null, 'and nothing started');
select is(noeta.say('undone', 'hi'), '1', 'and no number was used');

-- Keys
do $$ begin
  perform waiting('key', '{"on": "input"}');
  perform noeta.say('key', 'first', dedupe_key => 'x');
  perform grab('key');
  perform wait('key', '{"on": "input"}');
end $$;
select is(noeta.signal('key', 'second', dedupe_key => 'x'), '1', 'a repeated key returns the first seq');
select has(task('key'), '{"status": "waiting", "inbox_seq": 1}', 'and changes nothing');
select is(noeta.say('b', 'hi', dedupe_key => 'x'), '3', 'keys belong to one task');
do $$ begin perform noeta.say('key', 'bye'), grab('key'), complete('key'); end $$;
select is(noeta.say('key', 'again', dedupe_key => 'x'), '1', 'a key outlives its task''s end');

-- Nobody there
select refuses($$noeta.say('key', 'hi')$$, 'NT002', 'an ended task takes no delivery');
select refuses($$noeta.say('nobody', 'hi')$$, 'NT001', 'nor does an unknown one');
select refuses($$noeta.say(null, 'hi')$$, 'NT001', 'nor a null one');
select is(noeta.say('key', 'hi', missing_ok => true), null, 'missing_ok passes over an ended task');
select is(noeta.signal('nobody', 's', missing_ok => true), null, 'and an unknown one');

-- Forgeries and mistakes
select refuses(format('noeta.deliver(%L, %L)', 'a', item), '22023', 'deliver refuses ' || coalesce(item, 'SQL null'))
from unnest(array[
  '{"type": "ChildEnded", "child_id": "c"}', '{"type": "TimerFired"}', '{"type": "Other"}', '{}', '[]', 'null', null,
  '{"type": "Say"}', '{"type": "Say", "message": 1}', '{"type": "Say", "message": "m", "when": "soon"}',
  '{"type": "Say", "message": "m", "seq": 9}', '{"type": "Say", "message": "m", "sender": {}}',
  '{"type": "External"}', '{"type": "External", "name": ""}', '{"type": "Cancel", "turn_only": "no"}'
]) item;
select refuses(format($$noeta.say('a', 'm', dedupe_key => %L)$$, key), '22023', key || ' is the kernel''s key')
from unnest(array['answer:r', 'child:c', 'timer:t:1']) key;
select refuses($$noeta.deliver('a', '{"type": "Cancel"}', wake => false)$$, '22023', 'a Cancel must wake');
select refuses(
  $$noeta.deliver('a', '{"type": "Answer", "request_id": "r"}', wake => false)$$, '22023', 'so must an Answer'
);

-- deliver_many
do $$ begin perform waiting('m', '{"on": "input"}'), waiting('n', '{"on": "input"}'); end $$;
select results_eq(
  $$select task_id, seq::int, repeated from noeta.deliver_many('[
    {"task_id": "n", "item": {"type": "Say", "message": "1"}, "dedupe_key": "x"},
    {"task_id": "m", "item": {"type": "Say", "message": "2"}, "wake": false},
    {"task_id": "n", "item": {"type": "Say", "message": "3"}, "dedupe_key": "x"},
    {"task_id": "nobody", "item": {"type": "Say", "message": "4"}, "missing_ok": true},
    {"task_id": "n", "item": {"type": "Say", "message": "5"}}
  ]')$$,
  $$values ('n', 1, false), ('m', 1, false), ('n', 1, true), ('nobody', null, false), ('n', 2, false)$$,
  'deliver_many answers for each delivery, in order'
);
select is(each_of(items('n'), 'message'), '1 5', 'a task''s items keep their order');
select is(status('n') || ' ' || status('m'), 'ready waiting', 'each wakes, or not, as by deliver');
select refuses(
  $$noeta.deliver_many('[{"task_id": "nobody", "item": {"type": "Cancel"}}]')$$, 'NT001',
  'a missing task fails the batch'
);
select is_empty($$select noeta.deliver_many('[]')$$, 'an empty batch sends nothing');

-- From a task
select is(put('a', '{"deliver": [
  {"task_id": "nobody", "item": {"type": "Say", "message": "1"}},
  {"task_id": "key", "item": {"type": "Say", "message": "2"}},
  {"task_id": "m", "item": {"type": "Say", "message": "3"}, "dedupe_key": "y"},
  {"task_id": "m", "item": {"type": "Say", "message": "4"}, "dedupe_key": "y"}
]}') ->> 'status', 'running', 'a missing or ended receiver does not fail an append');
select is(grab('m') #>> '{inputs,1,sender,task_id}', 'a', 'the others wake, and learn which task sent it');
select is(each_of(items('m'), 'message'), '2 3', 'once for each key');
select refuses_patch(
  'a', '{"deliver": [{"task_id": "m", "item": {"type": "ChildEnded"}}]}', '22023', 'a task cannot forge items either'
);
select has(
  put('a', '{"wait": {"on": "input"}, "deliver": [{"task_id": "a", "item": {"type": "Say", "message": "me"}}]}'),
  '{"status": "ready"}', 'a task can wake itself'
);

select * from finish();
