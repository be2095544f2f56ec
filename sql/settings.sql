-- Every public function that touches a table runs under these settings, and the private ones inherit them.
--
-- The kernel reaches each row through an index, and PL/pgSQL keeps a plan for the life of a connection. A plan made
-- while the tables were nearly empty would scan them, and go on scanning when they hold millions.
do $$
declare
  entry_point regprocedure;
begin
  for entry_point in
    select p.oid from pg_catalog.pg_proc p
    where p.pronamespace = 'noeta'::regnamespace and p.proname not like '\_%'
      and (p.provolatile = 'v' or p.proname in ('transcript', 'usage'))
  loop
    execute format(
      'alter function %s set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan'
      ' set enable_seqscan = off set enable_bitmapscan = off set jit = off',
      entry_point
    );
  end loop;
end
$$;
