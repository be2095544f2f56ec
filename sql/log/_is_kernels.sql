-- Whether only the kernel may log events of this type.
create function noeta._is_kernels(type text) returns boolean
language sql immutable as $$
  select type in (
    'TaskCreated', 'InputTaken', 'Waiting', 'TaskWoken', 'StepAttemptAbandoned', 'TaskEnded', 'core/sent', 'core/timer',
    'TaskRestarted', 'TaskRetried', 'TaskForked', 'TaskRewound'
  )
$$;
