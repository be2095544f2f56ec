-- Each claim walks the dead index entries of the tasks before it, until a vacuum. By default that would come only once
-- a fifth of the rows were dead, however many of them merely wait, and might then leave the indexes alone.
alter table noeta._task set (
  autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 0,
  vacuum_index_cleanup = on
);

-- Rows come and go in these.
alter table noeta._request set (autovacuum_vacuum_scale_factor = 0.02);
alter table noeta._timer set (autovacuum_vacuum_scale_factor = 0.02);
alter table noeta._snapshot set (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
alter table noeta._chunk set (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- These only grow, until they are pruned. Small, regular vacuums freeze them, so that no huge one has to.
alter table noeta._event set (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);
alter table noeta._inbox set (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);
