-- Keeps claims from walking through dead index entries, which nothing can remove while an old snapshot is open.
--
-- Each claimed task leaves one at the head of its queue. So a floor notes, for each kind and priority in use, a time
-- before which no task is ready, and one time before which none is due. Claims seek from there, and move it ten times a
-- second. It is a row, so that all workers share it, and each move makes a new one, so that it leaves no chain itself.
--
-- A floor is only a hint: a late commit, or a released task, can land below it. So each move looks back a little, every
-- second move twice as far, and so on, which finds such a task in about twice the time by which it was late. A survey
-- of the whole range comes now and then, within a fiftieth of the time, and removes the floor once that is cheap again.
create function noeta._move_floor(queue text, kinds text[]) returns void
language plpgsql as $$
declare
  last noeta._floor := (select f from noeta._floor_of(queue, kinds) f);
  floor noeta._floor := (
    queue, hashtextextended(array_to_string(kinds, ' '), 0), clock_timestamp(), last.survey_at, null, null
  );
  is_survey boolean := (floor.at < last.survey_at) is not true;
  changed_ticks bigint := (date_part('epoch', floor.at) * 10)::bigint # (date_part('epoch', last.at) * 10)::bigint;
  back interval := interval '200 ms' * 2 ^ least(trunc(log(2, greatest(changed_ticks, 1))), 16);
  now timestamptz := noeta._now();
  walked bigint := noeta._walked();
begin
  if current_setting('transaction_isolation') <> 'read committed'
    or not pg_try_advisory_xact_lock(hashtext('noeta.floors'), hashtext(queue || floor.kinds_hash)) then
    return;
  elsif last.at is not null then
    delete from noeta._floor f where f.queue = last.queue and f.kinds_hash = last.kinds_hash and f.at = last.at;
    if not found then
      return; -- Another claim has just moved it.
    end if;
  end if;

  with searched as (
    select
      kept.kind, kept.highest, kept.lowest, case when is_survey then '-infinity' else kept.since - back end as since
    from unnest(coalesce(last.lines, array(
      select (whole.kind, part.highest, part.lowest, whole.since)::noeta._line
      from noeta._lines_of(kinds) whole, (values (32767, 1), (0, 0), (-1, -32767)) part (highest, lowest)
    ))) kept
  ),

  -- A priority that turns up in a range gets a line of its own, up to a point, with a range on each side.
  split as (
    select s.kind, part.highest, part.lowest, part.since
    from searched s
    left join lateral (
      select t.priority, t.ready_at
      from noeta._in_line(queue, 0, 0, (s.kind, s.highest, s.lowest, s.since)::noeta._line, 32767::smallint) t
      order by t.priority desc, t.ready_at limit 1
    ) head on true,
    lateral (
      select case
        when s.highest = s.lowest then s.highest
        when coalesce(cardinality(last.lines), 0) < 40 + 3 * cardinality(kinds) then head.priority
      end as priority
    ) own,
    lateral (
      values
        (s.highest::int, coalesce(own.priority + 1, s.lowest), '-infinity'::timestamptz),
        (own.priority, own.priority, least(head.ready_at, now - interval '200 ms')),
        (own.priority - 1, s.lowest, '-infinity')
    ) part (highest, lowest, since)
    where part.highest >= part.lowest
  )

  select coalesce(array_agg((split.kind, split.highest, split.lowest, split.since)::noeta._line), '{}')
  into floor.lines from split;

  select least(min(due.due_at), now - interval '200 ms') into floor.due_since
  from unnest(kinds) kind, noeta._first_due(
    queue, kind, case when is_survey then '-infinity' else last.due_since - back end, now
  ) due;

  if is_survey then
    floor.survey_at := clock_timestamp() + greatest(50 * (clock_timestamp() - floor.at), interval '1 s');
  end if;
  if not is_survey or noeta._walked() - walked > 100 + 15 * cardinality(kinds) then
    insert into noeta._floor select floor.*;
  end if;
end
$$;
