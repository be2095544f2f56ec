-- Meets the wait if some set of children that it names has all reported. Otherwise picks, for each set, one child
-- that has not: a blocker. Only a blocker's end can meet the wait, so every other end costs the same however many
-- children there are. The first blocker is the last child, which is likely to end last. Later ones are picked at
-- random, and so replaced about ln(n) times, in whatever order children end.
create function noeta._await_children(task noeta._state, wait jsonb) returns noeta._state
language plpgsql as $$
declare
  blockers text[];
  met_seq bigint;
begin
  with arm as (
    select a.n, a.wait ->> 'on' as awaited, id, id_n
    from jsonb_array_elements(noeta._arms(wait)) with ordinality a (wait, n),
      jsonb_array_elements_text(a.wait -> 'ids') with ordinality ids (id, id_n)
    where a.wait ->> 'on' in ('children', 'group')
  ),

  member as (
    select arm.n, null as group_id, arm.id as child_id, arm.id_n as child_n from arm where arm.awaited = 'children'
    union all
    select arm.n, arm.id, child.task_id, row_number() over ()
    from arm
    left join lateral (
      select t.task_id from noeta._task t where t.parent_id = task.task_id and t.group_id = arm.id offset 0
    ) child on true
    where arm.awaited = 'group'
  ),

  progress as (
    select
      (array_agg(member.child_id order by case when task.blockers is not null then random() end, member.child_n desc)
        filter (where report.seq is null))[1] as blocker,
      coalesce(max(report.seq), 0) as last_report
    from member
    left join lateral (
      -- As in _first_seq, which a call for each child would make several times slower.
      select i.seq from noeta._inbox i
      where i.task_id collate "POSIX" = task.task_id and i.dedupe_key = 'child:' || member.child_id
      limit 1
    ) report on true
    group by member.n, member.group_id
  )

  select array_agg(progress.blocker), min(progress.last_report) filter (where progress.blocker is null)
  into blockers, met_seq
  from progress;

  task.blockers := case when met_seq is null then blockers end;
  task.met_seq := least(task.met_seq, met_seq);
  task.woken := task.woken or met_seq is not null;
  return task;
end
$$;
