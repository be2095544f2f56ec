-- A key's recent turns, in two lines. One has the times that callers were told to come back at. The other has those at
-- which they were let pass, since a caller may come back late, and many at once.
--
-- Rows are only added and deleted, so no row is hot, and the newest is found at once whatever old snapshot is open.
create table noeta._turn (
  n bigint not null,
  -- The oldest turn that can still hold a later one back.
  tail bigint not null,
  -- When the next may come, and when this one stops counting.
  next_at timestamptz not null,
  until timestamptz not null,
  is_pass boolean not null,
  key text collate "C" not null,
  -- The line's cost so far, without this turn and with it.
  spent_before numeric not null,
  spent numeric not null,
  primary key (key, is_pass, n)
);

create index _turn_until on noeta._turn (until);

create table noeta._pause (
  key text collate "C" primary key,
  until timestamptz not null
);
