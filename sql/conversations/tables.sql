-- The parts of a log that rewinds have forgotten. They do not overlap, and each is followed by its TaskRewound.
create table noeta._forgotten (
  first_seq bigint not null,
  last_seq bigint not null,
  task_id text collate "C" not null,
  primary key (task_id, last_seq)
);
