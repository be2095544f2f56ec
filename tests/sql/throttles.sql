select no_plan();

-- In seconds from the start of the test's clock.
create function turn(key text, rate numeric, per interval, cost numeric default 1, waited boolean default false)
returns numeric language sql as $$
  select round(extract(epoch from noeta.throttle(key, rate, per, cost, waited) - '2030-01-01T00:00:00Z'), 3)
$$;

select is(
  array(select turn('even', 4, '1 min') from generate_series(1, 6)), '{0,15,30,45,60,75}', 'turns are evenly spaced'
);
select is(turn('another', 4, '1 min'), 0::numeric, 'and each key has its own');
select is(
  array(select turn('tokens', 10, '10 s', cost) from unnest('{6,6,1,3,10}'::int[]) cost), '{0,10,16,17,27}',
  'a turn waits until its whole cost fits in the span'
);

-- Seeded costs, with the clock moving on between them.
create table given as
select cost, turn('random', 20, '10 s', cost) as at
from (
  select 1 + abs(hashint4(n)) % 20 as cost, skip_ahead(abs(hashint4(-n)) % 9 * interval '1 s') from generate_series(1, 300) n
  offset 0
) asked;
select is(
  (select max((select sum(b.cost) from given b where b.at >= a.at and b.at < a.at + 10)) from given a), 20::bigint,
  'the costs in a span come to the rate, and never to more'
);
select cmp_ok((select count(*) from noeta._turn where key = 'random'), '<=', 42::bigint, 'old turns are not kept');

do $$ begin perform set_config('test.now', '', false), turn('late', 1, '1 s') from generate_series(1, 5); end $$;
do $$ begin perform skip_ahead('1 min'); end $$;
select is(
  array(select turn('late', 1, '1 s', waited => true) from generate_series(1, 4)), '{60,61,61,62}',
  'of callers who all come back late, one passes and the others get new turns'
);
do $$ begin perform skip_ahead('1 s'); end $$;
select is(
  array(select turn('late', 1, '1 s', waited => true) from generate_series(1, 2)), '{61,63}', 'and so on, one at a time'
);

do $$ begin
  perform turn('paused', 1, '1 s'), turn('paused', 1, '1 s');
  perform noeta.pause_throttle('paused', soon('1 min')), noeta.pause_throttle('paused', soon('2 s')), skip_ahead('1 s');
end $$;
select is(turn('paused', 1, '1 s', waited => true), 121::numeric, 'the longer pause puts off a turn that was reserved');
select is(turn('paused', 1, '1 s'), 122::numeric, 'and new ones');
do $$ begin perform noeta.pause_throttle('lifted', soon('1 day')), noeta.pause_throttle('lifted', null); end $$;
select is(turn('lifted', 1, '1 s'), 62::numeric, 'a pause can be ended');

select throws_like('select noeta.' || call, message, call)
from (values
  ($$throttle(null, 1)$$, '%key must be%'),
  ($$throttle('k', 0)$$, '%rate must be%'),
  ($$throttle('k', 'NaN')$$, '%rate must be%'),
  ($$throttle('k', 1, '0 s')$$, '%per must be%'),
  ($$throttle('k', 5, cost => 6)$$, '%cost must be%'),
  ($$pause_throttle('k', 'infinity')$$, '%a year at most%')
) bad (call, message);

do $$ begin perform skip_ahead('1 day'), noeta.sweep(); end $$;
select is_empty('select key from noeta._turn union all select key from noeta._pause', 'a sweep forgets idle keys');

select * from finish();
