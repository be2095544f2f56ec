-- Lists the tasks that have a label, by their last activity. A facet is a hash of a label's key and value: see _facets.
create table noeta._label (
  facet bigint not null,
  active_at timestamptz not null,
  task_id text collate "C" not null,
  primary key (task_id, facet)
);

create index _label_active on noeta._label (facet, active_at);
