-- Sends a hint at commit, unless noeta.notify is off. Postgres folds a transaction's equal notifications into one.
create function noeta._notify(channel text, payload text) returns void
language plpgsql as $$
begin
  if lower(coalesce(current_setting('noeta.notify', true), '')) not in ('off', 'false', 'no', '0') then
    perform pg_notify(channel, payload);
  end if;
end
$$;
