-- Sends a locked, ended task back, with the children that it needs, and saves it. Returns false if a step was named
-- that none of them has.
--
-- The log is only added to. TaskRetried makes void the records of every operation from "from_op" on, and of the earlier
-- ones in "again"; the Cancel; and the ends of the "children" that go back too.
create function noeta._retry(task noeta._state, from_step text, ordered_by jsonb) returns boolean
language plpgsql as $$
declare
  id text := task.task_id;
  fault jsonb := noeta._fault(task);
  from_op numeric := (fault -> 'calls')::numeric;
  named record := noeta._find_step(task, from_step);
  matched boolean := from_step is null or named.op is not null;
  children text[] := noeta._needed_children(task, from_op, fault -> 'handled');
  again numeric[];
  child noeta._state;
  unreported noeta._state[];
  culprit text;
begin
  select t.task_id into culprit from noeta._task t where t.parent_id = id and t.outcome is null limit 1;
  if found then
    raise 'task %: its child % is still cleaning up, so try again when that has ended', id, culprit
      using errcode = '22023';
  end if;

  if named.op is null then
    select string_agg(distinct format('%s "%s"', r.data ->> 'on', r.data ->> 'name'), ', ') into culprit
    from noeta._standing(id, task.log_from, task.seq) r
    where r.op >= from_op and r.data ->> 'on' in ('step', 'transaction', 'spawn', 'send', 'cancel');
    if culprit is not null then
      raise 'task %: after it went wrong it ran %, which may have undone earlier steps, so name the step to go on from',
        id, left(culprit, 1000) using errcode = '22023';
    end if;
  elsif named.op >= from_op and task.cancel_seq is not null then
    raise 'task %: "%" came after its cancel, so name an earlier step', id, from_step using errcode = '22023';
  elsif named.op >= from_op then
    -- It is part of how the task dealt with the failure, which therefore stands.
    from_op := named.op;
    fault := fault || '{"ops": []}';
    children := '{}';
  elsif (fault -> 'ops' @> to_jsonb(named.op) or named.child_id = any(children)) is not true then
    from_op := named.op;
    children := noeta._needed_children(task, from_op, fault -> 'handled');
  end if;

  again := array(
    select op from (
      select jsonb_array_elements(fault -> 'ops')::numeric
      union
      select r.op from noeta._standing(id, task.log_from, task.seq) r where r.data ? 'skipped'
    ) listed (op)
    where op < from_op order by op
  );

  if task.has_children then
    perform noeta._lock_rows(children, patient => true);
    foreach child in array noeta._load(children, patient => true) loop
      continue when child.task_id is null;
      matched := noeta._retry(child, case when named.op is null then from_step end, ordered_by) or matched;
    end loop;
    update noeta._inbox i set dedupe_key = null
    where i.task_id = id and i.seq = any(array(select noeta._first_seq(id, 'child:' || c) from unnest(children) c));

    -- These ended after the task did, when there was nobody to tell.
    for child in
      select t.* from noeta._state t
      where t.parent_id = id and t.outcome is not null and noeta._first_seq(id, 'child:' || t.task_id) is null
      order by t.ended_at, t.task_id
    loop
      child.has_children := false;
      child.new_events := array(
        select (e.seq, e.type, e.data)::noeta._entry from noeta._event e
        where e.task_id = child.task_id and e.seq = child.seq
      );
      unreported := array_append(unreported, child);
    end loop;
  end if;

  -- All that came before goes into the log first, so that a reader can tell which Cancels and ends are void.
  task := noeta._take_all(task);
  if task.cancel_seq is not null or task.has_children or noeta._has_messages(task)
    or exists (select from noeta._standing(id, task.log_from, task.seq)) then
    task.protocol := greatest(task.protocol, 2);
  end if;

  perform noeta._save(array[noeta._log(task, 'TaskRetried', ordered_by || jsonb_build_object(
    'from_step', from_step, 'from_op', from_op, 'again', again, 'children', children
  ))]);
  perform noeta._reopen(id);
  if unreported is not null then
    perform noeta._report_ends(unreported);
  end if;
  return matched;
end
$$;
