-- Keeps a time within the years 1 to 9999 in every time zone. A client could read no list that had one outside them.
create function noeta._readable(at timestamptz) returns timestamptz
language sql immutable as $$
  select case
    when at < '0001-01-02 00:00Z' then '0001-01-02 00:00Z'
    when at > '9999-12-31 00:00Z' then '9999-12-31 00:00Z'
    else at
  end
$$;
