-- When a worker must next claim: to renew its entry, or to adopt a task.
create function noeta._adopt_at(code text, queue text) returns timestamptz
language plpgsql stable as $$
declare
  worker noeta._worker;
begin
  select w.* into worker from noeta._worker w where w.queue = _adopt_at.queue and w.code = _adopt_at.code;
  return coalesce(
    least(worker.until - interval '10 s', (select u.from_when from noeta._untried(worker) u limit 1)),
    statement_timestamp()
  );
end
$$;
