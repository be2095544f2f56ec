-- These do nothing. The right to call one records that a role has that level, in the place where Postgres itself keeps
-- it true through a role's renaming or removal, a dump and a restore. No migration may drop them.
create function noeta._as_reader() returns void language sql as '';
create function noeta._as_sender() returns void language sql as '';
create function noeta._as_approver() returns void language sql as '';
create function noeta._as_worker() returns void language sql as '';
