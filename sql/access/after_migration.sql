-- At the commit, and no sooner: what is granted while an extension's script runs counts as part of the extension, and
-- pg_dump would leave it out.
create constraint trigger _renew_access after insert on noeta._migration
deferrable initially deferred for each row execute function noeta._renew_access();
