-- Grows by about one for each page's worth of the queues' two indexes that this session reads, dead entries included.
create function noeta._walked() returns bigint
language sql volatile as $$
  select
    pg_stat_get_xact_blocks_fetched('noeta._task_next'::regclass)
    + pg_stat_get_xact_blocks_fetched('noeta._task_clock'::regclass)
    + (
      pg_stat_get_xact_tuples_returned('noeta._task_next'::regclass)
      + pg_stat_get_xact_tuples_returned('noeta._task_clock'::regclass)
    ) / 8
$$;
