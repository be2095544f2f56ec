select no_plan();

create function claimed(queue text, most int, kinds text[] default null, options jsonb default '{}') returns text
language sql as $$
  select coalesce(string_agg(c.task_id, ' '), '') from noeta.claim('w', queue, most, '1 h', kinds, options) c
$$;

-- Order
do $$ begin
  perform noeta.start('k', null, null, 'due', jsonb_build_object('priority', -1, 'start_at', soon('1 s')))
  from generate_series(1, 300);
  perform noeta.start('k', null, 'urgent', 'due', jsonb_build_object('priority', 9, 'start_at', soon('2 s')));
  perform skip_ahead('2 s');
end $$;
select is(claimed('due', 1), 'urgent', 'priority counts among tasks that have fallen due');

do $$ declare id text; begin
  foreach id in array '{a1,b1,c1,a2,b2,a3}'::text[] loop
    perform noeta.start(left(id, 1), null, id, 'kinds', case id when 'b2' then '{"priority": 1}' else '{}' end::jsonb);
    perform skip_ahead('1 s');
  end loop;
end $$;
select is(claimed('kinds', 4, '{a,b,a}'), 'b2 a1 b1 a2', 'the order holds across kinds');
select is(claimed('kinds', 4), 'c1 a3', 'and with no kinds given, all are claimed');

-- Bytes
do $$ begin
  perform noeta.start('k', to_jsonb(repeat('x', 3000000)), 'big' || n, 'big'), skip_ahead('1 s')
  from generate_series(1, 5) n;
  perform noeta.start('k', null, 'small' || n, 'big'), skip_ahead('1 s') from generate_series(1, 2) n;
end $$;
select is(claimed('big', 2), 'big1 small1', 'a claim takes only so many bytes, and goes on to small tasks');
select is(claimed('big', 10, options => '{"max_bytes": 0}'), 'small2', 'a worker with no room still gets small tasks');
select is(claimed('big', 10, options => '{"max_bytes": 1}'), 'big2', 'and with any room, one large one');
select cmp_ok((select c.bytes from noeta.claim('w', 'big') c), '>', 3000000::bigint, 'it is told the size');

create function numbers(number text) returns jsonb language sql as $$
  select ('[' || repeat(number || ',', 20000) || '1]')::jsonb
$$;
do $$ begin perform running('n'); end $$;
-- Printed, these would be over Postgres's own limit of 1 GB, whose error names no task.
select refuses($$noeta.start('k', numbers('1e131071'))$$, '54000', 'huge numbers are refused before they are printed');
select refuses($$noeta.signal('n', 's', numbers('0e-16383'))$$, '54000', 'so are long fractions');
select refuses($$noeta.deliver('n', jsonb_build_object('type', numbers('1e131071')))$$, '54000', 'in any field');
select refuses($$put('n', jsonb_build_object('labels', jsonb_build_object('l', numbers('1e131071'))))$$, '54000', 'of any call');
select lives_ok($$select noeta.signal('n', 's', numbers('1e30') || numbers('0'))$$, 'but not many ordinary ones');

-- Lost attempts
do $$ begin
  perform running('s'), crash('s'), crash('s');
  perform put('s', '{"begin": [{"id": "1"}]}'), put('s', '{"finish": ["1"]}', '[{"type": "Done"}]');
end $$;
select has(crash('s'), '{"seals": 1}', 'a finished step starts the count of lost attempts again');
do $$ begin perform put('s', '{"begin": [{"id": "1"}, {"id": "guard"}], "finish": ["guard"]}', '[{"type": "Began"}]'); end $$;
select has(crash('s'), '{"seals": 2}', 'beginning one does not');

do $$ begin
  perform noeta.start('k', null, id, 'sealed'), skip_ahead('1 s') from unnest('{twice1,twice2,once,never}'::text[]) id;
  update noeta._task set seals = case left(task_id, 1) when 't' then 2 when 'o' then 1 else 0 end where queue = 'sealed';
end $$;
select is(claimed('sealed', 2, options => '{"max_seals": 2}'), 'twice1 never', 'a suspect gets no sealed company');
select is(claimed('sealed', 2, options => '{"max_seals": 0}'), '', 'nor later');
select is(claimed('sealed', 2, options => '{"max_seals": 1}'), 'once', 'and waits for one that has a seal');

-- Many activities
do $$ begin
  perform running('wide');
  perform put('wide', jsonb_build_object('begin', jsonb_agg(jsonb_build_object('id', n::text, 'effect', n <= 2))))
  from generate_series(1, 100) n;
  perform put('wide', '{"finish": ["1", "3", "nothing"], "begin": [{"id": "3", "name": "again"}, {"id": "new"}]}');
end $$;
select is(
  array(select noeta.stream(jsonb_agg(jsonb_build_object('task_id', 'wide', 'epoch', epoch('wide'), 'activity', id, 'n', 1, 'text', 't')))
  from unnest('{1,2,new}'::text[]) id), '{f,t,t}', 'a long list of activities knows which are in flight'
);
do $$ begin
  perform put('wide', jsonb_build_object('finish', jsonb_agg(n::text))) from generate_series(4, 99) n;
  perform crash('wide');
end $$;
select is(each_of(latest('wide', 'StepAttemptAbandoned') -> 'in_flight', 'name'), '2 100 again new', 'a seal lists them all');
select is(task('wide') ->> 'stopped', 'effect_in_flight', 'and sees the effect');
do $$ begin
  perform noeta.resume('wide'), grab('wide');
  perform put('wide', jsonb_build_object('begin', jsonb_agg(jsonb_build_object('id', n::text, 'effect', n = 1))))
  from generate_series(1, 100) n;
  perform put('wide', '{"finish": ["1"]}');
end $$;
select has(crash('wide'), '{"seals": 1}', 'but not one that has finished');
do $$ begin
  perform put('wide', jsonb_build_object('begin', jsonb_agg(jsonb_build_object('id', n::text)))) from generate_series(1, 99) n;
  perform complete('wide');
end $$;
select is_empty('table noeta._activity', 'none outlives its claim');

-- offer
do $$ begin
  perform waiting('o1', '{"on": "signal", "ids": ["go"]}'), waiting('o2', '{"on": "signal", "ids": ["go"]}');
end $$;
select results_eq(
  $$select n::int, seq::int from noeta.offer('[7, {"task_id": "nobody", "item": {"type": "External", "name": "go"}},
    {"task_id": "o1", "item": {"type": "External", "name": "go"}}, {"task_id": "o2", "item": {"type": "Bad"}}]')$$,
  'values (3, 1)', 'offer makes what it can, and passes over the rest'
);
select is(status('o1') || ' ' || status('o2'), 'ready waiting', 'which it leaves as it was');

-- Commits
do $$ begin perform ready('d1'), ready('d2', '{"concurrency": {"key": "k", "limit": 1}}'); end $$;
select is(claimed('d2', 1, options => '{"durable": false}') || ' ' || current_setting('synchronous_commit'), 'd2 on', 'a claim that counts a key waits for the disk');
do $$ begin
  perform ready('ahead');
  update noeta._task set epoch = 2 ^ 52 where task_id = 'ahead';
end $$;
select is(
  claimed('ahead', 1, options => '{"durable": false}') || ' ' || current_setting('synchronous_commit'), 'ahead on',
  'so does one whose epoch is ahead of the clock'
);
select is(claimed('d1', 1, options => '{"durable": false}') || ' ' || current_setting('synchronous_commit'), 'd1 off', 'a plain one need not');

select * from finish();
