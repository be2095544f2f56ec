-- A channel's name has room for 63 bytes and an id for 512, so the id is hashed. A collision is only a spare hint.
create function noeta._channel(feed text, id text) returns text
language sql immutable as $$
  select 'noeta_' || feed || '_' || pg_catalog.to_hex(pg_catalog.hashtextextended(id collate "C", 0))
$$;
