select no_plan();

do $$ begin
  perform running('root');
  perform spawn('root', 'mid');
  perform spawn('root', 'done');
  perform spawn('mid', 'leaf');
  perform spawn('mid', 'asker');
  perform complete('done');
  perform wait('asker', '{"on": "approval", "ids": ["r"], "only": true}');
  perform wait('leaf', '{"on": "approval", "ids": ["r"]}');
  perform noeta.answer('leaf', 'r', 'allow');
  perform grab('leaf');
end $$;
select is(noeta.cancel('done'), null, 'cancel of an ended task returns null');
select refuses($$noeta.cancel('nobody')$$, 'NT001', 'and of an unknown one raises');

do $$ begin perform noeta.cancel('asker', 'esc', true), noeta.cancel('root', 'esc', true); end $$;
select is(items('mid'), '[]', 'turn_only reaches no descendant');
select is(status('asker') || ' ' || asked('asker'), 'ready r', 'it meets any wait, and closes no request');
select has(grab('asker'), '{"cancelled": false}', 'and does not stick');
select is(wait('asker', '{"on": "approval", "ids": ["r"], "only": true}'), 'waiting', 'so the task can wait again');

select is(noeta.cancel('root', 'enough'), '3', 'cancel returns the inbox seq');
select is(items(id) -> -1, '{"type": "Cancel", "reason": "enough", "turn_only": false}', 'a full cancel reaches ' || id)
from unnest('{root,mid,leaf,asker}'::text[]) id;
select is(items('done'), '[]', 'but not the ended');
select is(status('asker') || asked('asker'), 'ready', 'it wakes them, and closes their requests');
select refuses($$noeta.answer('asker', 'r', 'allow')$$, 'NT006', 'so no approval comes after it');

-- Unread
select refuses($$begin_effect('leaf')$$, 'NT007', 'an approval taken before it starts nothing');
select refuses_patch(
  'mid', '{"begin": [{"id": "1", "effect": true, "cleanup": true}]}', 'NT007', 'no effect begins while it is unread'
);
select refuses($$spawn('mid', 'late')$$, 'NT007', 'and no child');
select has(
  put('mid', '{"begin": [{"id": "1"}]}', '[{"type": "E"}]'), '{"cancel_pending": true}',
  'other work is still recorded'
);
select is(wait('mid', '{"on": "approval", "ids": ["new"], "only": true}'), 'ready', 'a wait is met at once');
select is(asked('mid'), '', 'and asks nobody');

-- Taken
select has(grab('mid'), '{"cancelled": true}', 'the claim says that the task is cancelled');
select has(crash('mid'), '{"cancelled": true}', 'also after a crash');
select refuses_patch('mid', '{"wait": {"on": "input"}}', 'NT007', 'it cannot wait');
select refuses($$spawn('mid', 'late')$$, 'NT007', 'nor create a child');
select has(begin_effect('mid'), '{"status": "running"}', 'it can clean up');
do $$ begin perform put('mid', '{"end": {"outcome": "cancelled"}}'), grab('leaf'); end $$;
select has(items('root') -> -1, '{"child_id": "mid", "status": "cancelled"}', 'and end');
select is(each_of(items('leaf'), 'type'), 'Answer Cancel', 'which cancels nobody twice');
select refuses(
  $$begin_effect('leaf')$$, 'NT007', 'with an approval among the inputs, an effect might be the approved one'
);
select has(
  put('leaf', '{"begin": [{"id": "1", "effect": true, "cleanup": true}]}'), '{"status": "running"}',
  'unless it is marked as clean-up'
);

-- Every way in
do $$ begin
  perform running('p1');
  perform spawn('p1', 'c1');
  perform running('p2');
  perform spawn('p2', 'c2');
  perform running('p3');
  perform spawn('p3', 'c3');
  perform running('sender');
  perform noeta.deliver('p1', '{"type": "Cancel"}');
  perform noeta.deliver_many('[{"task_id": "p2", "item": {"type": "Cancel"}}]');
  perform put('sender', '{"deliver": [{"task_id": "p3", "item": {"type": "Cancel"}}]}');
end $$;
select has(task(id), '{"cancelled": true}', 'a Cancel sent by ' || way || ' cascades')
from (values ('c1', 'deliver'), ('c2', 'deliver_many'), ('c3', 'append')) ways (id, way);
do $$ begin perform running('up'), spawn('up', 'down'), noeta.cancel('down'); end $$;
select is(items('up'), '[]', 'a cancel does not travel up');

select * from finish();
