-- The roles that see one tenant, whatever they set.
create table noeta._binding (
  role regrole primary key,
  tenant text collate "C" not null
);
