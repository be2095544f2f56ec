-- Closes the open request that an Answer fits, in the name of the task's next item, and returns the item to store.
create function noeta._accept_answer(task noeta._state, item jsonb) returns jsonb
language plpgsql as $$
declare
  request noeta._request;
begin
  update noeta._request r set closed_seq = task.inbox_seq + 1
  where r.task_id = task.task_id and r.request_id = item ->> 'request_id'
    and (r.closed_seq is null and coalesce(r.until, 'infinity') > noeta._now()) is true
  returning r.* into request;

  if not found then
    raise 'task %: no open request %', task.task_id, item ->> 'request_id'
      using errcode = 'NT006', hint = 'noeta.requests lists the open ones.';
  elsif request.kind = 'approval' and item ->> 'decision' is null then
    raise 'task %: request % is an approval, so decision must be allow or deny', task.task_id, request.request_id
      using errcode = '22023';
  elsif request.kind = 'question' then
    if item ->> 'decision' is not null or item -> 'always' = 'true' then
      raise 'task %: request % is a question, so it takes data and no decision', task.task_id, request.request_id
        using errcode = '22023';
    end if;
    item := item || jsonb_build_object('answers', noeta._read_answers(request, item -> 'data'));
  end if;

  perform noeta._tell('requests', '', task.task_id);
  return item;
end
$$;
