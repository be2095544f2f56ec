-- The parts of a log that rewinds have forgotten. A task's do not overlap, and the TaskRewound of each follows it directly.
create table noeta._forgotten (
  first_seq bigint not null,
  last_seq bigint not null,
  task_id text collate "C" not null,
  primary key (task_id, last_seq)
);
