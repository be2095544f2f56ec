-- A cron expression, as the values that each field allows.
create type noeta._cron as (
  minutes int[],
  hours int[],
  days int[],       -- -1 is the month's last day, and -2 its last from Monday to Friday.
  months int[],
  weekdays int[],   -- 0 is Sunday. Plus 10 times n for the nth in the month, or plus 60 for the last.
  either boolean,   -- A day need only match one of days and weekdays.
  fixed boolean     -- It names times of day, each of which comes once whatever the clocks do.
);

-- One row a schedule. "tenant" is '' for none. A run is created, and struck off here, in one transaction under this
-- row's lock, which is why it starts exactly once.
create table noeta._timetable (
  tenant text collate "C" not null,
  name text collate "C" not null,
  kind text collate "C" not null,
  cron text not null,
  timezone text not null,
  input jsonb,
  queue text collate "C" not null,
  options jsonb not null,
  paused boolean not null,
  changed_by jsonb not null,

  next_at timestamptz,         -- The first time that has not been looked at.
  owed timestamptz[] not null, -- Earlier times whose runs have yet to start, oldest first.
  due_at timestamptz,          -- When a claim next has something to do here.
  last_at timestamptz,
  last_task_id text collate "C",
  error text,
  primary key (tenant, name)
);

create index _timetable_due on noeta._timetable (queue, due_at) where due_at is not null;
