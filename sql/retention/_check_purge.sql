create function noeta._check_purge(max_rows int) returns void
language plpgsql stable as $$
begin
  if (max_rows >= 1) is not true then
    raise 'max_rows must be 1 or more, not %', max_rows using errcode = '22023';
  elsif current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
    raise 'a purge needs the isolation level read committed' using errcode = '22023',
      hint = 'An older snapshot would miss what was written since, and leave it behind.';
  end if;
end
$$;
