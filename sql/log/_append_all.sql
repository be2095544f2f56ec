-- Applies a JSON array of appends, all or none, and returns their tasks as they then stand, in order. The outcome is
-- that of making every append's own changes first, and then every delivery. An impatient caller gets 55P03 rather
-- than wait for a row.
create function noeta._append_all(appends jsonb, patient boolean) returns noeta._state[]
language plpgsql as $$
declare
  last int := jsonb_array_length(appends) - 1;
  append jsonb;
  patch jsonb;
  id text;
  epoch bigint;
  ids text[];
  ending_ids text[];
  deliveries noeta._delivery[];
  task noeta._state;
  tasks noeta._state[];
  ended noeta._state[];
  freed_lanes bigint[];
begin
  -- Find every row that will be written, and lock them in order.
  for i in 0 .. last loop
    id := noeta._field('(none)', appends -> i, 'task_id', 'string', true) #>> '{}';
    append := noeta._printable(id, appends -> i);
    ids := array_append(ids, id);
    patch := noeta._object(
      id, 'the patch',
      coalesce(nullif(noeta._object(id, 'an append', append, '{task_id,epoch,events,patch}') -> 'patch', 'null'), '{}'),
      '{after_seq,begin,finish,children,deliver,timers,withdraw,labels,publish,protocol,snapshot,close_inbox,restart,
        wait,keep,park,end,release}'
    );
    if patch ?| '{end,park}' then
      ending_ids := array_append(ending_ids, id);
    end if;
    if patch -> 'deliver' <> 'null' then
      deliveries := deliveries || noeta._check_deliveries(noeta._field(id, patch, 'deliver', 'array'), id);
    end if;
  end loop;

  tasks := noeta._load_for_append(ids, ending_ids, deliveries, patient);

  for i in 0 .. last loop
    append := appends -> i;
    id := ids[i + 1];
    epoch := noeta._count(id, 'epoch', append -> 'epoch');
    task := noeta._fence(id, tasks[i + 1], epoch);
    -- The same, behind the fence. But events bear the epoch that their writer gave, so check() need not trust it.
    task.epoch := epoch;
    task := noeta._apply(
      task,
      coalesce(noeta._field(id, append, 'events', 'array'), '[]'),
      coalesce(nullif(append -> 'patch', 'null'), '{}')
    );
    tasks[i + 1] := task;
    if task.lane <> 0 and task.holder is null and array_position(freed_lanes, task.lane) is null then
      freed_lanes := array_append(freed_lanes, task.lane);
    end if;
    if task.status = 'ended' and (task.parent_id is not null or task.has_children) then
      ended := array_append(ended, task);
    end if;
  end loop;
  perform noeta._save(tasks);
  if freed_lanes is not null then
    perform noeta._announce_room(freed_lanes);
  end if;

  -- A child's last words reach its parent before the news of its end.
  if cardinality(deliveries) > 0 then
    perform noeta._deliver(deliveries);
  end if;
  if ended is not null then
    perform noeta._report_ends(ended);
  end if;

  if deliveries is not null or (ended is not null and last > 0) then
    for i in 1 .. last + 1 loop
      continue when tasks[i].status = 'ended';
      select t.* into task from noeta._state t where t.task_id = ids[i];
      task.new_events := tasks[i].new_events;
      tasks[i] := task;
    end loop;
  end if;
  return tasks;
end
$$;
