-- settings.sql puts this on every view. Postgres would pass a write to a simple view on to its table, past every rule.
create function noeta._refuse_write() returns trigger
language plpgsql as $$
begin
  raise 'noeta.% is a read-only view', tg_table_name using errcode = '55000',
    hint = 'Change a task with the functions of schema noeta, such as noeta.cancel. noeta.prune deletes ended tasks.';
end
$$;
