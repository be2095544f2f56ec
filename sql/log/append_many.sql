create function noeta.append_many(appends jsonb, patient boolean default false)
returns table (
  task_id text, seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz,
  records jsonb, error_code text, error text
)
language plpgsql
-- This bounds a patient call, and the one wait of any other: for a child's id that another transaction inserts.
set lock_timeout = '100ms'
as $$
declare
  made bigint[];
  made_seqs bigint[];
  statuses text[];
begin
  if noeta._scope() is not null then
    perform noeta._require_no_scope('append');
  end if;
  appends := noeta._batch('appends', appends);
  if patient then -- It must take its locks in order, so it can have none from the plain path.
    return query select * from noeta._append_each(appends, true);
    return;
  end if;

  select array_agg(plain.n), array_agg(plain.seq), array_agg(plain.status) into made, made_seqs, statuses
  from noeta._append_plain(appends) plain;

  return query
  select
    done.task_id, done.seq, done.status, done.unread, done.cancel_pending, done.woken, done.due_at, done.records,
    done.error_code, done.error
  from (
    select
      appends -> (plain.n::int - 1) ->> 'task_id', plain.seq, plain.status, false, false, false, null::timestamptz,
      '[]'::jsonb, null, null, plain.n
    from unnest(made, made_seqs, statuses) plain (n, seq, status)
    union all
    select
      each.task_id, each.seq, each.status, each.unread, each.cancel_pending, each.woken, each.due_at, each.records,
      each.error_code, each.error, rest.places[each.ordinality]
    from noeta._all_but(appends, made) rest, noeta._append_each(rest.elements, false) with ordinality each
    where coalesce(cardinality(made), 0) < jsonb_array_length(appends)
  ) done (task_id, seq, status, unread, cancel_pending, woken, due_at, records, error_code, error, n)
  order by done.n;
end
$$;

comment on function noeta.append_many is
'Makes many appends in one call: a JSON array of `{"task_id", "epoch", "events", "patch"}`, each as for `append`.
Returns a row for each, in order. One that is refused changes nothing and has its SQLSTATE in `error_code`; the others
go ahead. It does not wait for locked rows: such an append gets `55P03`, and can be made again. A `patient`
call first waits for each lock for up to 100 ms, so keep those apart from the appends that must not be held up.';
