-- Refuses a question's detail that a front end could not show, or that no answer could be checked against.
create function noeta._check_questions(task_id text, detail jsonb) returns void
language plpgsql immutable as $$
declare
  questions jsonb := noeta._field(task_id, detail, 'questions', 'array', true);
  question jsonb;
begin
  for question in select jsonb_array_elements(questions) loop
    perform
      noeta._id(task_id, 'a question''s id', question -> 'id'),
      noeta._field(task_id, question, 'question', 'string', true),
      noeta._field(task_id, question, 'multiSelect', 'boolean');
    perform noeta._field(task_id, option, 'label', 'string', true)
    from jsonb_array_elements(noeta._field(task_id, question, 'options', 'array')) option;
  end loop;

  if questions = '[]' or jsonb_array_length(questions) <> (
    select count(distinct q ->> 'id') from jsonb_array_elements(questions) q
  ) then
    raise 'task %: "questions" needs at least one question, each with its own id', task_id using errcode = '22023';
  end if;
end
$$;
