-- Makes checked deliveries, and returns each one's inbox seq, in order: negated for a repeated key, and null if
-- nobody received it. Each task's row is written once. A caller that reaches more than one task has locked them.
create function noeta._deliver(deliveries noeta._delivery[]) returns bigint[]
language plpgsql as $$
declare
  seqs bigint[] := array_fill(null::bigint, array[cardinality(deliveries)]);
  positions int[] := array[1];
  ids text[] := array[deliveries[1].task_id];
  tasks noeta._state[];
  reached int := 0;
  n int;
  delivery noeta._delivery;
  task noeta._state;
  seq_before bigint;
  changed noeta._state[];
  cancelled_ids text[];
  reasons text[];
  sender noeta._state;
  exists_for_sender boolean;
begin
  if cardinality(deliveries) <> 1 then
    select
      coalesce(array_agg(d.ordinality order by d.task_id collate "C", d.ordinality), '{}'),
      array_agg(distinct d.task_id collate "C" order by d.task_id collate "C")
    into positions, ids
    from unnest(deliveries) with ordinality d;
  end if;
  tasks := noeta._load(ids, patient => true);

  foreach n in array positions loop
    delivery := deliveries[n];
    if reached = 0 or ids[reached] is distinct from delivery.task_id then
      if task.inbox_seq > seq_before then
        changed := array_append(changed, task);
      end if;
      reached := reached + 1;
      task := tasks[reached];
      seq_before := task.inbox_seq;
    end if;

    -- A task reaches only those of its own tenant. Its parent and children always are.
    exists_for_sender := task.task_id is not null;
    if exists_for_sender and delivery.sender ? 'task_id' and delivery.sender ->> 'task_id' is distinct from task.parent_id
      and delivery.item ->> 'type' <> 'ChildEnded' then
      if sender.task_id is distinct from delivery.sender ->> 'task_id' then
        select t.* into sender from noeta._state t where t.task_id = delivery.sender ->> 'task_id';
      end if;
      exists_for_sender := sender.task_id is null or sender.tenant is not distinct from task.tenant;
    end if;

    if exists_for_sender and delivery.dedupe_key is not null then
      seqs[n] := -noeta._first_seq(delivery.task_id, delivery.dedupe_key);
      continue when seqs[n] is not null;
    end if;

    -- To a task that sends, the usual codes would mean that it has itself gone or ended.
    if not exists_for_sender then
      continue when delivery.missing_ok;
      raise 'task %: no such task', left(delivery.task_id, 512)
        using errcode = case when delivery.sender ? 'task_id' then 'NT009' else 'NT001' end;
    elsif task.status = 'ended'
      or (task.closed and delivery.item ->> 'type' in ('Say', 'External') and not delivery.item ? 'resume') then
      continue when delivery.missing_ok;
      raise 'task %: it has %', task.task_id, coalesce('ended (' || task.outcome || ')', 'closed its inbox')
        using errcode = case when delivery.sender ? 'task_id' then 'NT010' else 'NT002' end;
    end if;

    if delivery.item ? 'turn' then
      continue when noeta._turn_status(task, (delivery.item -> 'turn')::bigint) = 'over';
    end if;

    task := noeta._receive(task, delivery);
    seqs[n] := task.inbox_seq;

    if task.holder is not null then
      perform noeta._tell('worker', task.holder, task.task_id);
    end if;
    if task.has_children and task.cancel_seq = task.inbox_seq then
      cancelled_ids := array_append(cancelled_ids, task.task_id);
      reasons := array_append(reasons, delivery.item ->> 'reason');
    end if;
  end loop;

  if task.inbox_seq > seq_before then
    changed := array_append(changed, task);
  end if;
  if changed is not null then
    perform noeta._save(changed);
  end if;
  if cancelled_ids is not null then
    perform noeta._cancel_children(cancelled_ids, reasons);
  end if;
  return seqs;
end
$$;
