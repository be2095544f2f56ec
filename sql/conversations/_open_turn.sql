-- The names of a conversation's open turn, which are the inbox seqs of its messages, in order. Null if none is open.
-- With "retried", it is the turn that a retry would open now: one that failed, was stopped, or was cut by a rewind.
create function noeta._open_turn(task noeta._state, retried boolean default false) returns bigint[]
language plpgsql stable as $$
declare
  event noeta._event;
  names bigint[];
begin
  event.seq := task.seq + 1;
  loop
    select e.* into event from noeta._remembered(
      task.task_id, task.log_from, event.seq, '{MessageAdded,TurnEnded,TaskRewound,TaskRetried}', 1, backwards => true
    ) e;
    exit when not found;

    if event.type = 'MessageAdded' then
      names := array_remove(noeta._joined_seq(event) || names, null);
      retried := false;
    elsif event.type = 'TaskRetried' then
      retried := true;
    else
      exit when not retried or event.data ->> 'outcome' = 'answered';
    end if;
  end loop;
  return names;
end
$$;
