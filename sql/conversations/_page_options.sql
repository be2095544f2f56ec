-- Checks the options of a transcript.
create function noeta._page_options(
  task_id text, options jsonb, out before_seq bigint, out most bigint, out backwards boolean, out pending boolean
)
language plpgsql immutable as $$
declare
  size text;
begin
  options := jsonb_strip_nulls(
    noeta._object(task_id, 'options', coalesce(nullif(options, 'null'), '{}'), '{before_seq,limit,last,pending}')
  );
  if options ?& '{limit,last}' then
    raise 'task %: a page takes either limit or last, not both', task_id using errcode = '22023';
  end if;

  backwards := options ? 'last';
  size := case when backwards then 'last' else 'limit' end;
  if options ? size then
    most := noeta._count(task_id, size, options -> size);
  end if;
  if options ? 'before_seq' then
    before_seq := noeta._count(task_id, 'before_seq', options -> 'before_seq');
  end if;
  pending := noeta._field(task_id, options, 'pending', 'boolean') is not distinct from 'true';
end
$$;
