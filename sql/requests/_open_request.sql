-- Opens a request, or carries one over into a new wait. What a person is shown never changes; the deadline may.
create function noeta._open_request(task noeta._state, request_id text, kind text, detail jsonb, until timestamptz)
returns void
language plpgsql as $$
declare
  earlier noeta._request;
begin
  if task.unattended then
    raise 'task %: it is unattended, so nobody can answer request %', task.task_id, request_id using errcode = 'NT008';
  elsif kind = 'question' and detail is not null then
    perform noeta._check_questions(task.task_id, detail);
  end if;

  select r.* into earlier from noeta._request r
  where r.task_id = task.task_id and r.request_id = _open_request.request_id;

  if not found then
    -- A Cancel that is still unread has closed the request before it opens.
    insert into noeta._request (task_id, request_id, kind, detail, opened_at, until, closed_seq)
    values (task.task_id, request_id, kind, detail, noeta._now(), until, task.cancel_seq);
    perform noeta._tell('requests', '', task.task_id);
  elsif earlier.closed_seq <= task.taken_seq or earlier.kind <> kind then
    raise 'task %: request id % has been used', task.task_id, request_id
      using errcode = '22023', hint = 'An id names one request for life. Ask again under a new id.';
  elsif earlier.until is distinct from until then
    update noeta._request r set until = _open_request.until
    where r.task_id = task.task_id and r.request_id = _open_request.request_id;
  end if;
end
$$;
