-- The owner cannot create a role, so this borrows one of Postgres's own. tests/python/test_access.py logs in as others.
select no_plan();

create function pg_temp.may() returns text language sql as $$
  select coalesce(string_agg(proname, ' ' order by proname), '') from pg_proc
  where pronamespace = 'noeta'::regnamespace and proname in ('watch', 'start', 'answer', 'claim', 'prune')
    and has_function_privilege('pg_monitor', oid, 'execute')
$$;
create function pg_temp.with_only(access text) returns text language sql as $$
  select noeta.revoke_access('pg_monitor');
  select noeta.grant_access('pg_monitor', access);
  select pg_temp.may();
$$;

select is(pg_temp.may(), '', 'a role begins with nothing');
select is(pg_temp.with_only('reader'), 'watch', 'a reader reads');
select is(pg_temp.with_only('eraser'), 'prune watch', 'an eraser also deletes, and sends nothing');
select is(pg_temp.with_only('sender'), 'start watch', 'a sender also sends');
select is(pg_temp.with_only('approver'), 'answer start watch', 'an approver also answers');
select lives_ok($$select noeta._check_approver('t', '{"role": "pg_monitor"}')$$, 'by any route');
select is(pg_temp.with_only('worker'), 'claim start watch', 'a worker claims, and does not answer');
select refuses($$noeta._check_approver('t', '{"role": "pg_monitor"}')$$, '42501', 'by any route');
select results_eq(
  $$select access, array(
      select proname::text collate "default" from pg_proc
      where pronamespace = 'noeta'::regnamespace and proname ~ '^(retry|fork|label|leave)'
        and has_function_privilege('pg_monitor', oid, 'execute') and granted is not null
      order by proname
    ) from unnest('{reader,sender,approver,worker}'::text[]) access, pg_temp.with_only(access) granted$$,
  $$values ('reader', '{}'::text[]), ('sender', '{label}'), ('approver', '{fork,fork_many,label,retry,retry_many}'),
    ('worker', '{label,leave}')$$,
  'only an approver sends a task back, and only a worker leaves'
);
select ok(has_table_privilege('pg_monitor', 'noeta.tasks', 'select'), 'views can be read');
select ok(not has_table_privilege('pg_monitor', 'noeta._task', 'select'), 'and tables cannot');

do $$ begin perform noeta.grant_access('pg_monitor', 'approver'); end $$;
select is(pg_temp.may(), 'answer claim start watch', 'levels add up');

revoke all on function noeta.claim, noeta.answer from pg_monitor;
insert into noeta._migration (version, name, breaking) values (9999, 'remakes_both', false);
select is(pg_temp.may(), 'start watch', 'what a migration remakes has no grants');
set constraints all immediate;
select is(pg_temp.may(), 'answer claim start watch', 'until it commits');

do $$ begin perform noeta.revoke_access('pg_monitor'); end $$;
select is(pg_temp.may(), '', 'revoking takes every level');
select ok(not has_schema_privilege('pg_monitor', 'noeta', 'usage'), 'and the schema');

select throws_ok('select noeta.' || call, '22023', null, 'refuses ' || call)
from unnest(array[
  $$grant_access('pg_monitor', 'owner')$$, $$grant_access('pg_monitor', null)$$, $$grant_access(null, 'reader')$$,
  $$grant_access('public', 'reader')$$, $$grant_access('pg_monitor, public', 'reader')$$,
  $$grant_access(current_user, 'reader')$$, $$revoke_access(current_user)$$, $$revoke_access('no such role')$$
]) call;

select * from finish();
