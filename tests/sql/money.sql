select no_plan();

create function spend(id text, tokens int, cost numeric, type text default 'UsageRecorded') returns jsonb language sql as $$
  select log(id, type, jsonb_build_object('usage', jsonb_build_object('input_tokens', tokens), 'cost', cost))
$$;

do $$ begin
  perform ready('root', '{"tenant": "acme"}'), hear('root', 'one'), spawn('root', 'child');
  perform running('other', '{"tenant": "acme"}'), running('nobodys');
  perform reply('root', 'ONE', '{"model": "m", "cost": 0.25, "usage": {
    "requests": 1, "input_tokens": 2, "output_tokens": 3, "cache_read_tokens": 4, "cache_write_tokens": 5
  }}');
  perform spend('child', 10, null, 'ModelFailed'), spend('other', 100, 1), spend('nobodys', 1000, 10);
  perform spend('root', 7, 7, 'TurnEnded');
end $$;
select is(
  (select to_jsonb(c) - '{seq,at}'::text[] from noeta.model_calls c where c.task_id = 'root'),
  '{"task_id": "root", "root_id": "root", "tenant": "acme", "model": "m", "requests": 1, "input_tokens": 2,
    "output_tokens": 3, "cache_read_tokens": 4, "cache_write_tokens": 5, "cost": 0.25}', 'each call has a row'
);
select has(
  (select to_jsonb(c) from noeta.model_calls c where c.task_id = 'child'),
  '{"root_id": "root", "model": null, "input_tokens": 10, "output_tokens": 0, "cost": null}', 'though it had no price'
);
select is(noeta.spent('root'), '{"tokens": 15, "cost": 0.25}', 'a tree has a total');
select is(noeta.spent(tenant => 'acme'), '{"tokens": 115, "cost": 1.25}', 'and so has a tenant');
select is(noeta.spent(tenant => 'root'), '{"tokens": 0, "cost": 0}', 'which is not mistaken for a task');
select throws_ok('select noeta.spent()', '22023', null, 'spent needs a root or a tenant');
select throws_ok($$select noeta.spent('root', 'acme')$$, '22023', null, 'and not both');
select refuses($$noeta.spent('missing')$$, 'NT001', 'a root that exists');
select refuses_with($$noeta.spent('child')$$, 'ask about its root, root');

do $$ begin
  perform noeta.append_many(jsonb_build_array(jsonb_build_object(
    'task_id', 'nobodys', 'epoch', epoch('nobodys'), 'patch', jsonb_build_object('after_seq', task('nobodys') -> 'seq'),
    'events', '[{"type": "ModelReplied", "data": {"cost": 1}}, {"type": "UsageRecorded", "data": {"cost": 2}}]'::jsonb
  )));
end $$;
select is(noeta.spent('nobodys'), '{"tokens": 1000, "cost": 13}', 'the simplest append in a batch counts too');
select is((select count(*) from noeta._spent where key = 'nobodys'), 1::bigint, 'in the row that was there');

do $$ begin
  perform running('odd');
  perform log('odd', 'ModelReplied', data) from jsonb_array_elements('[
    7, [], null, [{"usage": 1}], {"usage": [], "cost": "1", "model": 1}, {"usage": {"input_tokens": "x", "cost": 5}, "cost": -1},
    {"usage": {"input_tokens": 1e30, "output_tokens": 1.2}, "cost": 1e400}
  ]') data;
end $$;
select is(noeta.spent('odd'), '{"tokens": 1, "cost": 0}', 'what cannot be an amount counts for nothing');
select results_eq(
  $$select sum(input_tokens + output_tokens)::int, count(cost)::int, count(model)::int from noeta.model_calls where task_id = 'odd'$$,
  'values (1, 0, 0)', 'in the view too'
);

do $$ begin
  perform poll('other', '2 hours'), set_config('timezone', 'America/Lima', true);
  perform wait('other', '{"on": "input"}'), skip_ahead('25 hours'), noeta.say('other', 'hi'), grab('other');
  perform spend('other', 1, 2);
end $$;
select is(noeta.spent(tenant => 'acme', since => '2030-01-02 23:00Z'), '{"tokens": 1, "cost": 2}', 'since is a day in UTC');
select is(noeta.spent('other', since => '2030-01-01 23:59Z'), '{"tokens": 101, "cost": 3}', 'from its start');
select is(noeta.spent('other', since => 'infinity'), '{"tokens": 0, "cost": 0}', 'and may be any time');

do $$ begin
  perform noeta.fork('root', seq_of('root', 'ONE') + 1, 'fork');
  perform noeta.claim('w', 'root', max_tasks => 2);
  perform spend('fork', 1000, 0);
  perform noeta.fork('fork', (task('fork') -> 'seq')::bigint + 1, 'fork2');
  perform noeta.rewind('root', seq_of('root', 'one')), noeta.rewind('fork', seq_of('fork', 'one'));
  perform ready('imported', '{"history": [{"role": "user", "text": "a"}, {"role": "assistant", "text": "b"}]}');
end $$;
select is(noeta.usage('fork'), '{"input_tokens": 1000}', 'what a fork copied is not its usage');
select is(latest('fork', 'TaskRewound') -> 'usage', noeta.usage('fork'), 'nor in what a rewind tells its holder');
select results_eq(
  $$select input_tokens from noeta.model_calls where task_id in ('root', 'fork', 'fork2', 'imported') order by 1$$,
  'values (2::bigint), (1000)', 'nor among the calls, any more than a history is; but what was rewound is'
);
select is(noeta.spent('root') || noeta.usage('child'), '{"tokens": 15, "cost": 0.25, "input_tokens": 10}', 'and is still spent');

do $$ begin perform set_config('noeta.tenant', 'rival', true); end $$;
select is(noeta.spent(tenant => 'acme'), '{"tokens": 0, "cost": 0}', 'another tenant sees none of it');
do $$ begin perform noeta.purge_many('{"tenant": "acme"}'), set_config('noeta.tenant', '', true); end $$;

do $$ begin perform noeta.purge('root'); perform complete('other'), noeta.prune('0 s'), ready('root'); end $$;
select is(noeta.spent('root'), '{"tokens": 0, "cost": 0}', 'a tree''s totals go with its root');
do $$ begin perform noeta.purge_many('{"tenant": "acme", "labels": {"a": 1}}'); end $$;
select is(noeta.spent(tenant => 'acme'), '{"tokens": 1116, "cost": 3.25}', 'a tenant''s outlast its tasks');
do $$ begin perform noeta.purge_many('{"tenant": "acme"}'); end $$;
select is_empty($$select from noeta._spent where key not in ('nobodys', 'odd')$$, 'but not its own purge');

select * from finish();
