-- Checks the answer to one question, and returns it as {"selected", "other"}.
-- A plain string selects the option of that label, whatever its case or padding; any other string is "other".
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
    select jsonb_agg(label) into selected from jsonb_array_elements_text(labels) label
    where case when labels ? typed then label = typed else lower(label) = lower(btrim(typed, e' \t\r\n')) end;
    answer := case jsonb_array_length(selected)
      when 1 then jsonb_build_object('selected', selected) else jsonb_build_object('other', typed)
    end;
  end if;

  answer := noeta._object(task_id, what, answer, '{selected,other}');
  selected := coalesce(noeta._field(task_id, answer, 'selected', 'array'), '[]');
  other := noeta._field(task_id, answer, 'other', 'string') #>> '{}';

  if not labels @> selected then
    raise 'task %: % selects %, but the options are %', task_id, what, left(selected::text, 200), labels
      using errcode = '22023';
  elsif jsonb_array_length(selected) > 1 and question -> 'multiSelect' is distinct from 'true' then
    raise 'task %: % may select only one option', task_id, what using errcode = '22023';
  elsif selected = '[]' and coalesce(other, '') !~ '\S' then
    raise 'task %: % is empty', task_id, what using errcode = '22023';
  end if;
  return jsonb_build_object('selected', selected, 'other', other);
end
$$;
