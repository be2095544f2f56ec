create function noeta.append_many(appends jsonb)
returns table (
  task_id text, seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz,
  records jsonb, error_code text, error text
)
language plpgsql
-- Rows are never waited for. This bounds the one wait that is left: for a child's id that another transaction inserts.
set lock_timeout = '100ms'
as $$
declare
  size int;
  tasks noeta._task[];
begin
  appends := noeta._batch('appends', appends);
  size := jsonb_array_length(appends);
  if size = 0 then
    return;
  end if;

  -- One subtransaction a batch, not one an append. A batch that fails is halved until the culprits stand alone.
  begin
    tasks := noeta._append(appends, patient => false);
  exception when others then
    get stacked diagnostics error_code = returned_sqlstate, error = message_text;
  end;

  if error_code is null then
    return query
    select
      t.task_id, t.seq, t.status, t.inbox_seq > t.taken_seq, coalesce(t.interrupt_seq > t.taken_seq, false), t.woken,
      noeta._due_at(t), case when t.holder is null then '[]' else noeta._records(t) end, null, null
    from unnest(tasks) t;
  elsif size = 1 then
    task_id := appends -> 0 ->> 'task_id';
    return next;
  else
    return query select * from noeta.append_many(
      jsonb_path_query_array(appends, 'strict $[0 to $half - 1]', jsonb_build_object('half', size / 2))
    );
    return query select * from noeta.append_many(
      jsonb_path_query_array(appends, 'strict $[$half to last]', jsonb_build_object('half', size / 2))
    );
  end if;
end
$$;

comment on function noeta.append_many is
'Makes many appends in one call: a JSON array of `{"task_id", "epoch", "events", "patch"}`, each as for `append`.
Returns a row for each, in order. One that is refused changes nothing and has its SQLSTATE in `error_code`; the others
go ahead. It does not wait for locked rows: such an append gets `55P03`, and can be made again, or with `append`, which
waits.';
