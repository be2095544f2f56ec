-- Makes appends by the general rules, and returns a row for each, as append_many does.
create function noeta._append_each(appends jsonb, patient boolean)
returns table (
  task_id text, seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz,
  records jsonb, error_code text, error text
)
language plpgsql as $$
declare
  size int := jsonb_array_length(appends);
  tasks noeta._state[];
  busy boolean[];
begin
  if size = 0 then
    return;
  end if;

  -- One subtransaction a batch, not one an append. A batch that fails is halved until the culprits stand alone.
  begin
    tasks := noeta._append_all(appends, patient);
  exception when others then
    get stacked diagnostics error_code = returned_sqlstate, error = message_text;
  end;

  if error_code is null then
    return query
    select
      t.task_id, t.seq, t.status, t.inbox_seq > t.taken_seq, coalesce(t.interrupt_seq > t.taken_seq, false), t.woken,
      noeta._due_at(t), case when t.holder is null then '[]' else noeta._records(t) end, null, null
    from unnest(tasks) t;
    return;
  elsif size = 1 then
    task_id := case jsonb_typeof(appends -> 0 -> 'task_id') when 'string' then appends -> 0 ->> 'task_id' end;
    return next;
    return;
  end if;

  -- Siblings all find their parent locked at once, and halving would try each of them many times.
  if error_code = '55P03' then
    busy := array(select noeta._is_busy(a) from jsonb_array_elements(appends) a);
  end if;
  if true = any(busy) then
    return query
    with listed as (
      select a.append, a.n, busy[a.n] as is_busy, row_number() over (partition by busy[a.n] order by a.n) as place
      from jsonb_array_elements(appends) with ordinality a (append, n)
    ),
    outcome as (
      select false as is_busy, made.* from noeta._append_each((
        select coalesce(jsonb_agg(listed.append order by listed.n), '[]') from listed where not listed.is_busy
      ), false) with ordinality made
    )
    select
      listed.append ->> 'task_id', o.seq, o.status, o.unread, o.cancel_pending, o.woken, o.due_at, o.records,
      case when listed.is_busy then '55P03' else o.error_code end,
      case when listed.is_busy then format('task %s: another transaction has locked it, or its parent',
        listed.append ->> 'task_id') else o.error end
    from listed left join outcome o on o.is_busy = listed.is_busy and o.ordinality = listed.place
    order by listed.n;
  else
    return query select * from noeta._append_each(
      jsonb_path_query_array(appends, 'strict $[0 to $half - 1]', jsonb_build_object('half', size / 2)), false
    );
    return query select * from noeta._append_each(
      jsonb_path_query_array(appends, 'strict $[$half to last]', jsonb_build_object('half', size / 2)), false
    );
  end if;
end
$$;
