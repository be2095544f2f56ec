-- Checks the options of claim and next_due.
create function noeta._claim_options(
  options jsonb, out speaks smallint, out max_bytes bigint, out max_seals bigint, out durable boolean, out code text
)
language plpgsql immutable as $$
begin
  options := noeta._object('(none)', 'options', coalesce(options, '{}'), '{protocol,max_bytes,max_seals,durable,code}');
  if options ? 'code' then
    code := noeta._id(null, 'code', options -> 'code', false);
  end if;
  speaks := noeta._protocol('(none)', options);
  if options -> 'max_bytes' <> 'null' then
    max_bytes := noeta._count('(none)', 'max_bytes', options -> 'max_bytes');
  end if;
  if options -> 'max_seals' <> 'null' then
    max_seals := noeta._count('(none)', 'max_seals', options -> 'max_seals');
  end if;
  durable := noeta._field('(none)', options, 'durable', 'boolean') is distinct from 'false';
end
$$;
