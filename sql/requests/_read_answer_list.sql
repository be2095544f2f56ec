-- Returns the labels in a list such as "eu, us", or null if any of it is no label. A label may itself have commas.
create function noeta._read_answer_list(task_id text, what text, labels jsonb, typed text) returns jsonb
language plpgsql stable as $$
declare
  separator constant text := e'[,;\n]';
  widest int := (select max(cardinality(regexp_split_to_array(l, separator))) from jsonb_array_elements_text(labels) l);
  parts text[];
  -- Element n has up to two ways to read the first n parts.
  readings jsonb[] := '[0:0]={"[[]]"}'::jsonb[];
  label text;
begin
  if widest is null or length(typed) > 4 * length(labels::text) + 1000 then
    return null;
  end if;
  -- Each part keeps the separator that ends it.
  parts := array(select (regexp_matches(typed || ',', e'[^,;\n]*[,;\n]', 'g'))[1]);

  for upto in 1 .. cardinality(parts) loop
    if noeta._trim(left(parts[upto], -1)) = '' then
      readings[upto] := readings[upto - 1];
      continue;
    end if;
    for since in greatest(upto - widest, 0) .. upto - 1 loop
      continue when readings[since] is null;
      label := noeta._read_answer_label(task_id, what, labels, left(array_to_string(parts[since + 1:upto], ''), -1));
      continue when label is null;
      readings[upto] := (
        select jsonb_agg(reading) from (
          select jsonb_array_elements(readings[upto])
          union
          select case when earlier ? label then earlier else earlier || to_jsonb(label) end
          from jsonb_array_elements(readings[since]) earlier
          limit 2
        ) ways (reading)
      );
    end loop;
  end loop;

  if jsonb_array_length(readings[cardinality(parts)]) > 1 then
    raise 'task %: % could mean % or %, since an option has a comma in it',
      task_id, what, readings[cardinality(parts)] -> 0, readings[cardinality(parts)] -> 1
      using errcode = '22023', hint = 'Send the options as a list: {"answers": {"<id>": {"selected": [...]}}}.';
  end if;
  return nullif(readings[cardinality(parts)] -> 0, '[]');
end
$$;
