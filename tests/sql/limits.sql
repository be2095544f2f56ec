select no_plan();

create function mib(n numeric) returns text language sql as $$ select repeat('x', (n * 1024 * 1024)::int) $$;
create function nested(n int) returns jsonb language sql as $$ select (repeat('[', n) || repeat(']', n))::jsonb $$;

do $$ begin perform running('a'); end $$;
select is(noeta.say('a', mib(7.999)), '1', 'an item can be nearly 8 MiB');
select refuses($$noeta.say('a', mib(8))$$, '54000', 'but no more');
select refuses($$noeta.start('k', to_jsonb(mib(8)))$$, '54000', 'nor an input');
select refuses(
  $$put('a', '{}', jsonb_build_array(jsonb_build_object('type', 'E', 'data', mib(8))))$$, '54000', 'nor an event'
);
select refuses($$put('a', jsonb_build_object('snapshot', mib(8)))$$, '54000', 'nor a snapshot');
select refuses(
  $$put('a', jsonb_build_object('end', jsonb_build_object('outcome', 'completed', 'result', mib(8))))$$, '54000',
  'nor a result'
);
select refuses(
  $$ready('b', jsonb_build_object('labels', jsonb_build_object('l', mib(0.01))))$$, '54000', 'labels are small'
);

select is(noeta.signal('a', 's', nested(256)), '2', 'data can nest 256 levels');
select refuses($$noeta.signal('a', 's', nested(257))$$, '54000', 'but no deeper');
select is(noeta.signal('a', 's', '1e999'), '3', 'a number can have 1000 digits');
select refuses($$noeta.signal('a', 's', '[-1e1000]')$$, '54000', 'but no more');

select is(octet_length(ready(repeat('é', 256))), 512, 'an id can be 512 bytes');
select refuses(format(call, repeat('é', 256) || 'x'), '54000', 'but no longer in ' || call)
from unnest(array[
  $$noeta.start('k', null, %L)$$, $$noeta.start(%L)$$, $$noeta.start('k', queue => %L)$$, $$noeta.signal('a', %L)$$,
  $$noeta.say('a', 'm', dedupe_key => %L)$$, $$spawn('a', 'c', %L)$$, $$set_timer('a', %L, '1 h')$$,
  $$wait('a', '{"on": "approval", "ids": ["%s"]}')$$
]) call;

-- Children
create function brood(n int) returns jsonb language sql as $$
  select jsonb_build_object('children', jsonb_agg('{"kind": "k"}'::jsonb)) from generate_series(1, n)
$$;
select refuses($$put('a', brood(10001))$$, '54000', 'an append cannot create more than 10,000 children');
do $$ begin perform put('a', brood(10000)); end $$;
select is((select count(*) from noeta.tasks where parent_id = 'a'), '10000', 'it can create that many');

do $$ begin
  perform running('0');
  perform spawn((n - 1)::text, n::text) from generate_series(1, 32) n;
end $$;
select refuses($$spawn('32', '33')$$, '54000', 'a tree is at most 32 deep');
do $$ begin perform noeta.cancel('0'); end $$;
select has(task('32'), '{"depth": 32, "cancelled": true}', 'and a cancel reaches the bottom');

-- Times
do $$ begin
  perform waiting('far', '{"on": "approval", "ids": ["r"], "until": "9999-12-31T23:59:59-12"}');
end $$;
select results_eq(
  $$select t.ready_at, r.until from noeta.tasks t join noeta.requests r using (task_id) where task_id = 'far'$$,
  $$values ('9999-12-31 00:00Z'::timestamptz, '9999-12-31 00:00Z'::timestamptz)$$,
  'no time is shown in the year 10000, in any time zone'
);
select throws_ok(format(call, '1000000 years -359999999 days'), '22023', null, 'years cannot hide behind days in ' || call)
from unnest(array[$$select poll('a', %L)$$, $$select noeta.watch('a', %L)$$]) call;

select * from finish();
