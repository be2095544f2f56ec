select no_plan();

do $$ begin perform waiting('t', '{"on": "approval", "ids": ["r"]}'); end $$;

select throws_ok(
  format(command, c.oid::regclass, a.attname), '55000', format('noeta.%s is a read-only view', c.relname),
  'even the owner cannot ' || format(command, c.oid::regclass, a.attname)
)
from pg_class c, pg_attribute a, unnest(array[
  'delete from %s', 'delete from %s where false', 'update %s set %2$I = %2$I', 'insert into %s (%I) values (null)'
]) command
where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'v' and a.attrelid = c.oid and a.attnum = 1;

select is(status('t'), 'waiting', 'and the task is as it was');

select * from finish();
