-- Each view shows only the caller's tenant. A test fails for one that does not.

create view noeta.tasks as
select
  t.task_id, t.kind, t.queue, t.status, t.outcome,
  case when t.status = 'ended' then
    (select nullif(e.data -> 'result', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = t.seq)
  end as result,
  case when t.status = 'ended' then
    (select nullif(e.data -> 'error', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = t.seq)
  end as error,
  (select e.data from noeta._event e where e.task_id = t.task_id and e.seq = t.wait_seq) as wait,
  t.stopped,
  case when t.stopped is not null then
    (select e.data ->> 'text' from noeta._event e where e.task_id = t.task_id and e.seq = t.wait_seq - 1)
  end as notice,
  t.unattended, t.parent_id, t.root_id, t.holder, t.epoch,
  case when t.holder is not null then
    greatest(
      t.lease_until, (select r.lease_until from noeta._renewal r where r.task_id = t.task_id and r.epoch = t.epoch)
    )
  end as lease_until,
  case when t.status <> 'running' then t.ready_at end as ready_at,
  t.seq, t.inbox_seq, t.inbox_read_seq, t.labels,
  (
    select nullif(e.data -> 'input', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = t.log_from
  ) as input,
  t.group_id, t.depth::int as depth, t.cancel_seq is not null as cancelled, t.created_at, t.ended_at,
  t.priority::int as priority, t.concurrency_key, t.in_doubt,
  case when t.status = 'ended' then
    (select e.data -> 'unread' from noeta._event e where e.task_id = t.task_id and e.seq = t.seq)
  end as unread,
  coalesce((select p.data from noeta._published p where p.task_id = t.task_id), '{}') as published,
  t.tenant, t.context, t.unique_key, t.timeout_at, coalesce(t.active_at, t.ended_at, t.created_at) as active_at
from noeta._task t
where case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end;

comment on view noeta.tasks is
'Every task. `status` is `ready`, `running`, `waiting` or `ended`, and `outcome` is `completed`, `failed` or
`cancelled`. `wait` is the wait that no `TaskWoken` has closed yet. `stopped` and `notice` say why a task needs a
person, and `in_doubt` lists the interrupted activities that `resume` has yet to settle. `ready_at` is when it became
ready or, while it waits, when it falls due. If it ended with messages or signals that it never read, `unread` has their
`count`, and the `seq`, `type` and `name` of the first 100 as `items`.
`input` is that of its last restart, if it has had one, and `published` is the progress that it shows. `active_at` is when it was
created or last had a message, waited, restarted or ended. A root task''s `root_id` is its own id.';

create view noeta.events as
select e.task_id, e.seq, e.type, e.data, e.epoch, e.at
from noeta._event e
where case when (select noeta.current_tenant()) is null then true else
  (select t.tenant from noeta._task t where t.task_id = e.task_id) = (select noeta.current_tenant())
end;

comment on view noeta.events is
'Every task''s log, numbered from 1 with no gaps, unless what came before a restart has been pruned. The kernel writes
these types:

| `type` | `data` |
|---|---|
| `TaskCreated` | `kind`, `input`, `queue`, the options given, and a child''s `parent_id` or a detached task''s `started_by` |
| `InputTaken` | `items`; `through`, the inbox seq of the last; `at`, the time |
| `Waiting` | the wait |
| `TaskWoken` | `wait_seq`, the `Waiting` that it closes, and `inbox_seq`, where that was met |
| `StepAttemptAbandoned` | `baseline_seq`, `in_flight`, `action` (`redrive` or `park`), `reason` (`claim_lost`, `effect_in_flight` or `crash_loop`) |
| `core/notice` | `origin` (`system`), `reason`, `text` |
| `core/sent` | nothing. It marks an append that had `after_seq`, and children or deliveries, but no events |
| `core/timer` | `name`, `at`, `text` |
| `TaskEnded` | `outcome`, `result` or `error`, `usage`; `unread`, if any was; `handed_over`, with the task that a unique key passed `to` and the `seqs` of the items that went with it; `fault`. It is the last event, unless the task is retried |
| `TaskRestarted` | `input`, `unread`, `concurrency` (the key), `tenant`, `context`; `through`, the inbox seq of the last item taken |
| `TaskRetried` | `from_step`, `sender`, `on_behalf_of`. Every earlier full `Cancel` is void, with the items that were `handed_over`, the ends of these `children`, and the records of the operations in `again` and from `from_op` on |
| `TaskForked` | `from`, `before_seq`, `sender`, `on_behalf_of` |
| `TaskRewound` | `before_seq`, `sender`, `on_behalf_of`. Holders are no longer given the events from `before_seq` up to this one. Messages, answers and stops up to the inbox seq `through` are void. `children`, `timers` and `usage` are the task''s as they now stand |';

create view noeta.inbox as
select
  i.task_id, i.seq, i.item, i.dedupe_key, i.wake,
  i.seq <= (select t.taken_seq from noeta._task t where t.task_id = i.task_id) as taken,
  i.sender, i.at
from noeta._inbox i
where case when (select noeta.current_tenant()) is null then true else
  (select t.tenant from noeta._task t where t.task_id = i.task_id) = (select noeta.current_tenant())
end;

comment on view noeta.inbox is
'Every task''s inbox, numbered as its log is. An item is `taken` once it is in the log. `sender` has the database
`role` that sent it and, if a task did, that `task_id`. It has `handed_to` if the item went on to another task with a
`unique_key`.';

create view noeta.requests as
select r.task_id, t.root_id, r.request_id, r.kind, r.detail, r.until, r.opened_at
from noeta._request r
inner join noeta._task t on r.task_id = t.task_id
where r.closed_seq is null and coalesce(r.until, 'infinity') > noeta._now()
  and case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end;

comment on view noeta.requests is
'The open requests: `kind` is `approval` or `question`. One stays open until it is answered, its `until` passes, a later
wait leaves it out, or its task stops, is cancelled or ends.';

create view noeta.timers as
select m.task_id, m.name, m.fire_at, m.text
from noeta._timer m
where case when (select noeta.current_tenant()) is null then true else
  (select t.tenant from noeta._task t where t.task_id = m.task_id) = (select noeta.current_tenant())
end;

comment on view noeta.timers is 'The named timers that have not fired yet.';

create view noeta.queues as
select
  t.queue,
  count(*) filter (where t.status = 'ready') as ready,
  count(*) filter (where t.status = 'running') as running,
  count(*) filter (where t.status = 'waiting') as waiting,
  count(*) filter (where t.stopped is not null) as stopped,
  count(*) filter (where t.outcome = 'completed') as completed,
  count(*) filter (where t.outcome = 'failed') as failed,
  count(*) filter (where t.outcome = 'cancelled') as cancelled,
  count(distinct t.holder) as holders,
  min(t.ready_at) filter (where t.status = 'ready') as oldest_ready_at,
  min(t.ready_at) filter (where t.status = 'waiting') as next_due_at
from noeta._task t
where case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end
group by t.queue;

comment on view noeta.queues is
'Each queue''s tasks by state, how many workers hold one, since when the oldest has been ready, and when the next wait
falls due. `stopped` tasks are among the `waiting`. It reads every task''s row, so poll it by the minute.';
