-- The name of a channel that carries tasks' ids. Only a role that may call the functions that give it can know it.
create function noeta._secret_channel(feed text, id text) returns text
language plpgsql stable as $$
begin
  return (
    select 'noeta_' || feed || '_'
      || left(encode(sha256(convert_to(min(s.secret) || feed || ':' || id, 'UTF8')), 'hex'), 32)
    from noeta._secret s
  );
end
$$;
