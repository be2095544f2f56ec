-- The bytes of a file, and how many tasks have it. Sharing and freeing both update "holders", so at any isolation level
-- one of two that race sees the other. Lock these rows after the tasks', in order of id.
create table noeta._bytes (
  bytes_id uuid primary key,
  holders bigint not null,
  data bytea not null
);

-- The files that a task has. "id" is the SHA-256 of the bytes, and "seq" is where its log stood when it got them.
create table noeta._file (
  seq bigint not null,
  bytes_id uuid not null,
  size int not null,
  task_id text collate "C" not null,
  id text collate "C" not null,
  primary key (task_id, id)
);
