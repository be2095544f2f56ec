-- Gives a new task the priority, concurrency key, unique key and timeout that its options ask for.
create function noeta._schedule(task noeta._state, named text, spec jsonb) returns noeta._state
language plpgsql immutable as $$
declare
  priority numeric := noeta._field(named, spec, 'priority', 'number')::numeric;
  concurrency jsonb := noeta._field(named, spec, 'concurrency', 'object');
  timeout numeric := noeta._field(named, spec, 'timeout', 'number')::numeric;
  most bigint;
begin
  if scale(priority) > 0 or abs(priority) > 32767 then
    raise 'task %: priority must be a whole number from -32767 to 32767', named using errcode = '22023';
  end if;
  task.priority := coalesce(priority::smallint, task.priority);

  if timeout not between 0.001 and 3e9 then
    raise 'task %: timeout must be from 0.001 to 3000000000 seconds', named using errcode = '22023';
  end if;
  task.timeout := timeout::float8;
  task.unique_key := noeta._id(named, 'unique_key', spec -> 'unique_key', false);

  if concurrency is not null then
    concurrency := noeta._object(named, 'concurrency', concurrency, '{key,limit,hold}');
    task.holds := noeta._field(named, concurrency, 'hold', 'boolean')::boolean;
    task.concurrency_key := noeta._id(named, 'a concurrency key', concurrency -> 'key');
    most := noeta._count(named, 'a concurrency limit', concurrency -> 'limit');
    if most not between 1 and 1000000 then
      raise 'task %: a concurrency limit must be from 1 to 1000000, not %', named, most using errcode = '22023';
    end if;
    task.concurrency_limit := most::int;
    task.lane := (hashtextextended(task.concurrency_key, 0) & 9223372036854775807) | 1;
  end if;
  return task;
end
$$;
