-- Returns the label that a person meant, whatever its case, padding or spaces around commas, or null if there is none.
create function noeta._read_answer_label(task_id text, what text, labels jsonb, typed text) returns text
language plpgsql stable as $$
declare
  comma constant text := '[[:space:]]*,[[:space:]]*';
  tidy text;
  folded text;
  closest text[];
begin
  if labels ? typed then
    return typed;
  end if;
  tidy := regexp_replace(noeta._trim(typed), comma, ',', 'g');
  -- Longer than any spelling of a label.
  if length(tidy) > 4 * length(labels::text) then
    return null;
  end if;
  folded := noeta._casefold(tidy);

  select array_agg(distinct label) into closest
  from jsonb_array_elements_text(labels) label, regexp_replace(noeta._trim(label), comma, ',', 'g') written
  where lower(written) = lower(tidy) or noeta._casefold(written) = folded
  group by written = tidy, lower(written) = lower(tidy)
  order by written = tidy desc, lower(written) = lower(tidy) desc
  limit 1;

  if cardinality(closest) > 1 then
    raise 'task %: % could mean any of %', task_id, what, to_jsonb(closest)
      using errcode = '22023', hint = 'Write the option exactly as it is shown.';
  end if;
  return closest[1];
end
$$;
