-- Returns the values that one field of a cron expression, in lower case, allows.
create function noeta._cron_field(what text, field text, low int, high int, names text[] default '{}') returns int[]
language plpgsql immutable as $$
declare
  term text;
  parts text[];
  first int;
  last int;
  allowed int[] := array[]::int[];
begin
  foreach term in array string_to_array(field, ',') loop
    if what = 'day of month' and term in ('l', 'lw') then
      allowed := allowed || -length(term);
      continue;
    end if;

    parts := regexp_match(term, '^(?:[*]|([0-9]{1,4}|[a-z]+)(?:-([0-9]{1,4}|[a-z]+))?)(?:/([0-9]{1,4})|(l|#[1-5]))?$');
    first := case when term like '*%' then low else noeta._cron_value(parts[1], low, names) end;
    last := case
      when parts[2] is not null then noeta._cron_value(parts[2], low, names)
      when parts[1] is null or parts[3] is not null then high
      else first
    end;
    if what = 'day of week' and last = 0 and first > 0 then
      last := 7;
    end if;

    if parts is null or (first between low and high and last between low and high) is not true
      or (parts[4] is not null and (what <> 'day of week' or first <> last))
    then
      raise 'cron: the % must be from % to %, or a list, range or step of those, not "%"',
        what, low, high || case when names <> '{}' then ' or a name' else '' end, left(term, 40) using errcode = '22023';
    elsif first > last then
      raise 'cron: the % has a range that runs backwards, "%"', what, term
        using errcode = '22023', hint = format('Write %s-%s,%s-%s.', first, high, low, last);
    elsif parts[3]::int not between 1 and high - low + 1 then
      raise 'cron: the step of the % must be from 1 to %, not "%"', what, high - low + 1, term
        using errcode = '22023', hint = 'A step counts within its own field, so it cannot span the next.';
    end if;

    allowed := allowed || array(
      select case what when 'day of week' then n % 7 else n end
        + case parts[4] when 'l' then 60 else coalesce(substr(parts[4], 2)::int * 10, 0) end
      from generate_series(first, last, coalesce(parts[3]::int, 1)) n
    );
  end loop;
  return array(select distinct n from unnest(allowed) n order by n);
end
$$;

-- A number, or a name or its first three letters or more. Null for anything else.
create function noeta._cron_value(word text, low int, names text[]) returns int
language plpgsql immutable as $$
begin
  if word ~ '^[0-9]' then
    return word::int;
  end if;
  return (
    select low + n::int - 1 from unnest(names) with ordinality named (name, n)
    where length(word) >= 3 and starts_with(named.name, word)
  );
end
$$;
