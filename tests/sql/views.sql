select no_plan();

select ok(
  wanted <@ array(
    select attname::text from pg_attribute where attrelid = ('noeta.' || view)::regclass and attnum > 0
  ),
  'noeta.' || view || ' has its promised columns'
)
from (values
  ('tasks', '{task_id,kind,queue,status,outcome,result,error,wait,stopped,unattended,parent_id,root_id,holder,epoch,
    lease_until,ready_at,seq,inbox_seq,inbox_read_seq,labels}'::text[]),
  ('events', '{task_id,seq,type,data,epoch,at}'),
  ('inbox', '{task_id,seq,item,dedupe_key,wake,taken}'),
  ('requests', '{task_id,root_id,request_id,kind,detail}'),
  ('timers', '{task_id,name,fire_at,text}')
) promised (view, wanted);

do $$ begin perform running('root'), spawn('root', 'kid'), wait('kid', '{"on": "approval", "ids": ["r"]}'); end $$;
select is(
  (select task_id from noeta.requests where root_id = 'root'), 'kid', 'a tree''s requests are found by its root'
);

-- Channels
select is(noeta.queue_channel('a'), noeta.queue_channel('a'), 'a channel keeps its name');
select is(
  (select count(distinct c) from unnest(array[noeta.queue_channel('kid'), noeta.queue_channel('root'), noeta.worker_channel('kid'), noeta.request_channel(), noeta.watch('kid'), noeta.watch('root')]) c),
  '6', 'and shares it with no other'
);
select matches(noeta.worker_channel(repeat('É ', 100)), '^[a-z0-9_]{1,63}$', 'any id gives a name fit for LISTEN');
select refuses($$noeta.watch('nobody')$$, 'NT001', 'only a task can be watched');
select refuses($$noeta.watch('kid', null)$$, '22023', 'and only for a while');

select is_empty(
  $$select proname from pg_proc
  where pronamespace = 'noeta'::regnamespace and proname not like '\_%' and obj_description(oid, 'pg_proc') is null$$,
  'every public function is documented'
);

select * from finish();
