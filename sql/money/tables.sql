-- Running totals of what models have used, by UTC day. "scope" is root or tenant, and "key" is that one's id. A
-- total is the sum of its rows, of which there are as many as have been written at one time: see _add_spent.
create table noeta._spent (
  part uuid not null,
  day date not null,
  scope text collate "C" not null,
  key text collate "C" not null,
  tokens numeric not null,
  cost numeric not null,
  primary key (scope, key, day, part)
) with (fillfactor = 70);
