-- Checks an Answer's data against a request's questions, and returns every answer in the one full form.
create function noeta._read_answers(request noeta._request, data jsonb) returns jsonb
language plpgsql stable as $$
declare
  id text := request.task_id;
  -- A request with no detail is a single open question, named as the request is.
  questions jsonb := coalesce(
    request.detail -> 'questions', jsonb_build_array(jsonb_build_object('id', request.request_id))
  );
  answers jsonb;
begin
  if jsonb_typeof(data) = 'string' and jsonb_array_length(questions) = 1 then
    answers := jsonb_build_object(questions -> 0 ->> 'id', data);
  elsif request.detail -> 'free' = 'true' and jsonb_array_length(questions) = 1 and jsonb_typeof(data) <> 'null'
    and data -> 'answers' -> (questions -> 0 ->> 'id') is null then
    answers := jsonb_build_object(questions -> 0 ->> 'id', jsonb_build_object('other', data::text));
  elsif jsonb_typeof(data -> 'answers') = 'object' then
    answers := noeta._object(id, 'data', data, '{answers}') -> 'answers';
  else
    raise 'task %: request % takes data of the form {"answers": {"<id>": {"selected": [...], "other": "..."}}}',
      id, request.request_id using errcode = '22023', hint = 'A plain JSON string answers a single question.';
  end if;

  answers := noeta._object(id, 'answers', answers, array(select q ->> 'id' from jsonb_array_elements(questions) q));
  return (
    select jsonb_object_agg(q ->> 'id', noeta._read_answer(id, q, coalesce(answers -> (q ->> 'id'), '{}')))
    from jsonb_array_elements(questions) q
  );
end
$$;
