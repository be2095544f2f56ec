-- Notes, every five seconds or so, that a worker with this code serves a queue. Returns its entry.
create function noeta._register(code text, queue text, kinds text[], speaks smallint) returns noeta._worker
language plpgsql as $$
declare
  worker noeta._worker;
  now timestamptz := clock_timestamp();
begin
  select w.* into worker from noeta._worker w where w.queue = _register.queue and w.code = _register.code;
  if worker.until > now + interval '10 s' then
    return worker;
  elsif not found then
    worker := (queue, code, kinds, speaks, now, now, '-infinity');
  end if;

  worker.until := now + interval '15 s';
  -- The margin is for an entry whose transaction has yet to commit.
  worker.tried_before := least(now - interval '10 s', (select u.at from noeta._untried(worker) u limit 1));
  insert into noeta._worker select worker.*
  on conflict on constraint _worker_pkey do update set until = excluded.until, tried_before = excluded.tried_before;
  return worker;
end
$$;
