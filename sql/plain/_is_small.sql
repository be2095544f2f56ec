-- Whether JSON is surely within every limit. 4 kB of tiny numbers print as less than 8 MiB, and 2 kB have no
-- room for 256 levels. It is only stable, as pg_column_size is, since Postgres would not inline it otherwise.
create function noeta._is_small(value jsonb) returns boolean
language sql stable as $$
  select case
    when pg_column_size(value) > 4096 then false
    when value @? 'strict $.** ? (@.type() == "number" && @.abs() >= 1e20)' then false
    else pg_column_size(value) < 2048 or not value @? 'strict $.**{64}'
  end
$$;
