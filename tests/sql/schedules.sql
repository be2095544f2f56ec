select no_plan();

create function runs(name text) returns text language sql as $$
  select coalesce(string_agg(substr(context ->> 'scheduled_for', 12, 5), ' ' order by context ->> 'scheduled_for'), '')
  from noeta.tasks where labels ->> 'schedule' = name
$$;
create function every_minute(name text, options jsonb default '{}') returns timestamptz language sql as $$
  select noeta.schedule(name, 'k', '* * * * *', queue => name, options => options)
$$;
create function later(span interval, queue text) returns int language sql as $$
  select skip_ahead(span);
  select noeta.tick(queue)
$$;
create function end_runs(queue text) returns void language sql as $$
  select noeta.append(task_id, epoch, '[]', '{"end": {"outcome": "completed"}}') from noeta.claim('w', queue, 100)
$$;
create function listed(name text) returns jsonb language sql as $$
  select to_jsonb(s) from noeta.schedules s where s.name = listed.name
$$;
create function rewind() returns void language sql as $$ select set_config('test.now', '', false) $$;
set local time zone 'UTC';

select is(noeta.next_run(cron), at::timestamptz, 'reads ' || cron) from (values
  ('@hourly', '2030-01-01 01:00'), ('@Daily', '2030-01-02'), ('@weekly', '2030-01-06'), ('@monthly', '2030-02-01'),
  ('@annually', '2031-01-01'), (e' "0\t9  * * Sat-Sun"\r\n', '2030-01-05 09:00'), ('00 09 ? * thurs', '2030-01-03 09:00'),
  ('0 0 15, 20 March *', '2030-03-15'), (e'0\u00a00 * * wed\u2013fri', '2030-01-02'), ('0 0 L 2 *', '2030-02-28'),
  ('0 0 LW 3 *', '2030-03-29'), ('0 0 * * 5L', '2030-01-25'), ('0 0 * * mon#2', '2030-01-14'), ('0 0 30 2 *', null),
  ('0 0 13 * 5', '2030-01-04'), ('5/20 * * * *', '2030-01-01 00:05'), ('0 0 29 2 */7', '2032-02-29')
) cases (cron, at);
select is(
  noeta.next_run('30 2 * * *', 'america/new york', '2030-03-10 00:00Z'), '2030-03-10 07:00Z',
  'a time that the clocks skip comes as they change'
);
select throws_ok($$select noeta.next_run('@daily', after => 'infinity')$$, '22023', null, 'after must be a real time');

select throws_like(format('select noeta.schedule(%L, %L, %L)', 'n', 'k', cron), 'schedule n: cron: %' || cause || '%', cause)
from (values
  ('60 * * * *', 'minute'), ('0 24 * * *', 'hour'), ('0 0 0 * *', 'day of month'), ('0 0 * ju *', 'the month'),
  ('0 0 * * 8', 'day of week'), ('0 0 * * * *', 'five fields'), (null, 'five fields'), ('*/90 * * * *', 'step'),
  ('0 22-2 * * *', '22-23,0-2'), ('0 0 30 2 *', 'never matches'), ('1,,2 * * * *', 'minute'), ('1#2 * * * *', 'minute'),
  (repeat('1,', 600), 'limit')
) cases (cron, cause);
select throws_like(format($$select noeta.schedule('n', 'k', '@daily', %L)$$, zone), 'schedule n: timezone: %', zone)
from unnest('{CET,PST,UTC+2,+02:00,Etc/GMT+20,Europe/Pariss,Europe/Paris2,America,posix/Asia/Tokyo,""}'::text[]) zone;
select throws_like(format($$select every_minute('n', %L)$$, options), 'schedule n: %' || cause || '%', cause)
from (values
  ('{"overlap": "queue"}', 'overlap'), ('{"catch_up": 1001}', 'catch_up'), ('{"catch_up": true}', 'catch_up'),
  ('{"paused": 1}', 'paused'), ('{"priority": 0.5}', 'priority'), ('{"labels": []}', 'labels'), ('{"x": 1}', '"x"'),
  ('{"concurrency": {"key": "k"}}', 'limit'), ('{"start_at": "soon"}', 'start_at'), ('[]', 'options')
) cases (options, cause);

select is(noeta.schedule('a', 'k', '* * * * *', null, '{"n": 1}', 'a', '{"labels": {"x": 1}}'), soon('1 min'), 'it is set');
select is(noeta.next_due('a'), '1 min', 'a worker sleeps until the run');
select is(later('1 min', 'a'), 1, 'which starts when it is due');
select is(noeta.tick('a'), 0, 'once');
select has(
  task(listed('a') ->> 'last_task_id'),
  '{"input": {"n": 1}, "labels": {"x": 1, "schedule": "a"}, "context": {"scheduled_for": "2030-01-01T00:01:00+00:00"}}',
  'and knows what it is for'
);
select is(later('1 min', 'a'), 0, 'the next is skipped while that has not ended');
select is(noeta.run_schedule('a'), listed('a') ->> 'last_task_id', 'as is one that is asked for');
do $$ begin perform end_runs('a'); end $$;
select has(listed('a'), '{"last_status": "completed", "next_run_at": "2030-01-01T00:03:00+00:00"}', 'it is not made up for');
do $$ begin perform skip_ahead('1 min'), noeta.schedule('a', 'k', '@daily', queue => 'a'); end $$;
select is((select count(*) from noeta.claim('w', 'a')), 1::bigint, 'a change keeps a due run, which a claim starts and takes');
select is(runs('a'), '00:01 00:03', 'for its own time');
select results_eq($$values (noeta.unschedule('a')), (noeta.unschedule('a'))$$, 'values (true), (false)', 'it is deleted');
select throws_ok($$select noeta.run_schedule('a')$$, 'NT001', 'schedule a: no such schedule', 'and then unknown');

do $$ begin
  perform rewind(), every_minute('one'), every_minute('turns', '{"catch_up": 3}'),
    every_minute('all', '{"catch_up": 150, "overlap": "allow"}'),
    noeta.schedule('none', 'k', '@hourly', queue => 'none', options => '{"catch_up": 0}');
  perform skip_ahead('365 days 30 min'), every_minute('one'), noeta.tick('one'), noeta.tick('turns');
end $$;
select is(runs('one'), '00:30', 'after a year, the latest run is caught up, though it was declared again');
select is(noeta.tick('none'), 0, 'or none');
select results_eq($$select noeta.tick('all') from generate_series(1, 3)$$, 'values (100), (50), (0)', 'or many, in parts');
select is(later('1 min', 'turns'), 0, 'missed runs wait for each other');
do $$ begin for n in 1..3 loop perform end_runs('turns'), later('10 s', 'turns'); end loop; end $$;
select is(runs('turns'), '00:28 00:29 00:30', 'and go in order');

do $$ begin perform rewind(), every_minute('p', '{"paused": false}'), noeta.pause_schedule('p', on_behalf_of => 'ada'); end $$;
select is(listed('p') #>> '{changed_by,on_behalf_of}', 'ada', 'a pause records who asked');
select is(every_minute('p', '{"paused": false, "priority": 1}'), null, 'and outlasts a deploy');
select is(noeta.pause_schedule('p'), null, 'a second changes nothing');
select is(later('1 h', 'p'), 0, 'nothing runs meanwhile');
select is(latest(noeta.run_schedule('p', null, 'ada'), 'TaskCreated') ->> 'on_behalf_of', 'ada', 'unless someone asks');
select is(noeta.pause_schedule('p', false), soon('1 min'), 'nor is anything caught up');
select is(every_minute('p', '{"paused": true}'), null, 'the option pauses when it changes');
select is(every_minute('s', '{"start_at": "2031-01-01T00:00Z"}'), '2031-01-01', 'no run comes before start_at');

do $$ begin
  perform rewind(), every_minute('z'), noeta.schedule('sound', 'k', '* * * * *', queue => 'z');
  update noeta._timetable set timezone = 'Atlantis/Capital' where name = 'z';
end $$;
select is(later('1 min', 'z'), 1, 'a zone that has vanished holds up no other schedule');
select alike(listed('z') ->> 'error', '%Atlantis%', 'and is shown');
select is(noeta.next_due('z', '{other}'), '1 min', 'and keeps no worker busy');
do $$ begin perform every_minute('z'), noeta.tick('z'); end $$;
select is(runs('z') || (listed('z') -> 'error')::text, '00:01null', 'its run starts once it is mended');

do $$ begin perform every_minute('t', '{"tenant": "acme"}'), every_minute('t', '{"tenant": "bolt"}'), later('1 min', 't'); end $$;
set local noeta.tenant = 'acme';
select results_eq('select name::text collate "default" from noeta.schedules', $$values ('t')$$, 'a tenant sees its own');
select is(runs('t'), '00:02', 'whose runs are its own too');
select throws_ok($$select noeta.pause_schedule('z')$$, 'NT001', null, 'it cannot reach another');
select throws_ok($$select noeta.unschedule('t', 'bolt')$$, '42501', null, 'even by naming the tenant');
select throws_ok($$select every_minute('u', '{"tenant": "bolt"}')$$, '42501', null, 'nor set one');
select ok(noeta.unschedule('t'), 'it deletes its own');
reset noeta.tenant;
select is(listed('t') ->> 'tenant', 'bolt', 'and no other of that name');

select * from finish();
