-- The task that has a unique key, for as long as it is open to deliveries. Only one who has locked that task changes
-- the row. "tenant" is '' for none.
create table noeta._unique (
  tenant text collate "C" not null,
  kind text collate "C" not null,
  key text collate "C" not null,
  task_id text collate "C" not null,
  -- If a start has been given this task: the inbox seq when the first was, and what the last asked for.
  joined_seq bigint,
  spec jsonb,
  primary key (tenant, kind, key)
);
