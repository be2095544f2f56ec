-- Checks the answer to one question, and returns it as {"selected", "other"}.
-- A plain string selects the option of that label or, in a multiple choice, those that it lists. Any other is "other".
create function noeta._read_answer(task_id text, question jsonb, answer jsonb) returns jsonb
language plpgsql stable as $$
declare
  labels jsonb := jsonb_path_query_array(question, '$.options[*].label');
  what text := format('the answer to question %s', question ->> 'id');
  typed text;
  selected jsonb;
  other text;
begin
  if jsonb_typeof(answer) = 'string' then
    typed := answer #>> '{}';
    selected := nullif(jsonb_build_array(noeta._read_answer_label(task_id, what, labels, typed)), '[null]');
    if selected is null and question -> 'multiSelect' = 'true' then
      selected := noeta._read_answer_list(task_id, what, labels, typed);
    end if;
    answer := case
      when selected is null then jsonb_build_object('other', typed) else jsonb_build_object('selected', selected)
    end;
  end if;

  answer := noeta._object(task_id, what, answer, '{selected,other}');
  selected := coalesce(noeta._field(task_id, answer, 'selected', 'array'), '[]');
  other := noeta._field(task_id, answer, 'other', 'string') #>> '{}';

  if not labels @> selected then
    select jsonb_agg(coalesce(to_jsonb(noeta._read_answer_label(task_id, what, labels, s.one #>> '{}')), s.one))
    into selected from jsonb_array_elements(selected) s (one);
  end if;

  if not labels @> selected then
    raise 'task %: % selects %, but the options are %', task_id, what, left(selected::text, 200), labels
      using errcode = '22023';
  elsif jsonb_array_length(selected) > 1 and question -> 'multiSelect' is distinct from 'true' then
    raise 'task %: % may select only one option', task_id, what using errcode = '22023';
  elsif selected = '[]' and coalesce(other, '') !~ '[^[:space:]]' then
    raise 'task %: % is empty', task_id, what using errcode = '22023';
  end if;
  return jsonb_build_object('selected', selected, 'other', other);
end
$$;
