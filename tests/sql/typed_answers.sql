select no_plan();

create function pg_temp.read(labels text[], typed text) returns jsonb language sql as $$
  select noeta._read_answer(
    't',
    jsonb_build_object('id', 'q', 'multiSelect', true, 'options', jsonb_agg(jsonb_build_object('label', label))),
    to_jsonb(typed)
  )
  from unnest(labels) label
$$;

select is(pg_temp.read('{EU,US}', 'EU') -> 'selected', '["EU"]', 'a label selects its option');
select is(pg_temp.read('{EU,US}', ' eu; us,, EU') -> 'selected', '["EU", "US"]', 'a list selects each once');
select is(
  pg_temp.read('{"Paris, TX",Rome}', 'paris,tx, rome') -> 'selected', '["Paris, TX", "Rome"]', 'a label may have a comma'
);
select is(pg_temp.read('{EU,US}', 'eu, mars'), '{"selected": [], "other": "eu, mars"}', 'any other list is free text');
select is(pg_temp.read('{EU,US}', repeat('x', 2000)) ->> 'other', repeat('x', 2000), 'and so is a long text');
select throws_ok($$select pg_temp.read('{Ab,aB}', 'ab')$$, '22023', null, 'a label that could mean two is refused');
select throws_ok($$select pg_temp.read('{a,b,c,"a, b"}', 'a, b, c')$$, '22023', null, 'and so is such a list');

select * from finish();
