-- Notes that a rewind at this seq forgets the events from before_seq on, and so any earlier rewind among them.
create function noeta._forget(task_id text, before_seq bigint, rewind_seq bigint) returns void
language plpgsql as $$
begin
  delete from noeta._forgotten f where f.task_id = _forget.task_id and f.last_seq >= before_seq;
  insert into noeta._forgotten (task_id, first_seq, last_seq)
  select _forget.task_id, before_seq, rewind_seq - 1 where before_seq < rewind_seq;
end
$$;
