"""Kernels with a safeguard cut out, which the checker must catch."""

MUTANTS = {
    "fence": """
        create or replace function noeta._fence(task_id text, task noeta._state, epoch bigint) returns noeta._state
        language plpgsql as $$
        begin
          if task.status = 'ended' then
            raise 'task %: it has ended', task_id using errcode = 'NT002';
          end if;
          return task;
        end
        $$""",
    "unread-check": """
        create or replace function noeta._try_unread(task noeta._state, wait jsonb) returns noeta._state
        language sql as 'select task'""",
}
