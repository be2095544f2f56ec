select no_plan();

do $$ begin
  perform running('a');
  perform spawn('a', 'kid');
  perform wait('a', '{"on": "any", "of": [{"on": "signal", "ids": ["go"]}, {"on": "approval", "ids": ["r"]}], "only": true}');

  -- Most of the items go straight into the table: delivering them all is slow.
  insert into noeta._inbox (task_id, seq, item, wake, sender, at, bytes)
  select 'a', n, '{"type": "Say", "message": "m"}', true, '{}', now(), 31 from generate_series(1, 99000) n;
  update noeta._task set inbox_seq = 99000 where task_id = 'a';
end $$;
select is(max(seq), '100000', 'an inbox holds 100,000 unread items')
from noeta.deliver_many((
  select jsonb_agg('{"task_id": "a", "item": {"type": "Say", "message": "m"}, "dedupe_key": null}'::jsonb)
    || '{"task_id": "a", "item": {"type": "Say", "message": "m"}, "dedupe_key": "last"}'
  from generate_series(1, 999)
));
select refuses($$noeta.say('a', 'm')$$, '54000', 'and no more');
select refuses($$noeta.signal('a', 'other', wake => false)$$, '54000', 'quiet or not');
select is(noeta.say('a', 'm', dedupe_key => 'last'), '100000', 'a repeated key is no new item');
select is(noeta.signal('a', 'go'), '100001', 'one that meets the wait gets in');
select is(noeta.answer('a', 'r', 'deny'), '100002', 'and an Answer');
do $$ begin perform complete('kid'); end $$;
select has(task('a'), '{"inbox_seq": 100003}', 'and the kernel''s own');
select is(noeta.cancel('a'), '100004', 'and a Cancel');
select has(grab('a'), '{"more": true}', 'it can still be claimed');
select is(noeta.say('a', 'm'), '100005', 'and taking makes room');

select * from finish();
