create function noeta.append(task_id text, epoch bigint, events jsonb default '[]', patch jsonb default '{}')
returns table (
  seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz, records jsonb
)
language plpgsql as $$
declare
  task noeta._state := (noeta._append_all(
    jsonb_build_array(jsonb_build_object('task_id', task_id, 'epoch', epoch, 'events', events, 'patch', patch)),
    patient => true
  ))[1];
begin
  seq := task.seq;
  status := task.status;
  unread := task.inbox_seq > task.taken_seq;
  cancel_pending := coalesce(task.interrupt_seq > task.taken_seq, false);
  woken := task.woken;
  due_at := noeta._due_at(task);
  records := noeta._records(task);
  return next;
end
$$;

comment on function noeta.append is
'The holder''s only write: adds `events`, each `{"type", "data"}`, to the log and applies `patch`, all or nothing. It is
fenced: unless `epoch` is the task''s and its lease is live, it raises `NT003`. The kernel''s own types, which are
listed under `events`, are refused, except for `core/notice`.

| Patch key | Meaning |
|---|---|
| `after_seq` | the last seq that the holder knows; `NT004` if the log has moved. It settles a retry after a lost reply |
| `begin` | activities now in flight: `[{"id", "name", "effect", "cleanup", "in_doubt_until"}]`. A crash with an `effect` in flight parks the task |
| `finish` | ids of the activities that are over. Handing the task back finishes all |
| `children` | `[{"task_id", "kind", "input", "queue", "group", "unattended", "labels", "priority", "concurrency", "timeout", "detached", "must_be_new"}]`; `queue` defaults to the parent''s. No two may have one id. A `detached` one is a root. With `must_be_new`, an id that exists is refused even if it is this task''s child |
| `deliver` | `[{"task_id", "item", "dedupe_key", "wake", "required"}]`; a missing or ended receiver is passed over unless it is `required`: then they raise `NT009` and `NT010` |
| `timers` | `[{"name", "at", "text"}]`; the same name replaces, and `"at": null` clears. They fire only while the task waits on `input` |
| `withdraw` | ids of open requests to close now, rather than with the next wait |
| `labels` | an object to merge into the task''s labels. Lists show the label `title` |
| `publish` | an object to merge into the task''s `published`, which may come to 64 KiB |
| `close_inbox` | `true`: from now on messages and signals are refused, as if the task had ended. `take` then gets the last |
| `restart` | `{"input", "unread"}`: log `TaskRestarted`, from which every later holder reads. The claim goes on, without its timers, requests and snapshot. `unread` maps a signal''s name, or `""` for messages, to the first and last seq of those that were taken and not yet used, which stay in `noeta.inbox`. It can no longer wait on a child whose end it had taken |
| `protocol` | keep the task, from now on, from workers that `claim` with a lower one. They would misread its log |
| `snapshot` | the fold of the log through these `events`, but not the kernel''s records of this append |
| `wait` | `{"on", "ids", "until", "detail", "only", "cleanup"}`, or `{"on": "any", "of": [...]}`: log `Waiting` and hand the task back |
| `keep` | `true`, beside `wait`: keep the claim while waiting. What is in flight stays so, and is sealed if the claim is lost |
| `park` | `{"reason", "text", "in_doubt", "cleanup", "code"}`: stop the task for a person, as recovery does, with these activities in doubt. A cancelled task ends instead, unless it has `cleanup` to do. With the reason `code_changed`, and the `code` given to `claim`, it first goes to each live worker that has not tried it |
| `end` | `{"outcome", "result", "error", "usage", "if_drained", "unread", "fault"}`: `outcome` is `completed`, `failed` or `cancelled`. Tells the parent and cancels live children. With `if_drained`, `NT005` while a waking item is unread. `unread` has the seqs of items that were taken and never used. `fault` is for `retry`: `{"calls", "ops", "handled"}`, which are how many operations it had made when it went wrong, those of them that came to nothing, and the failed children that it had dealt with |
| `release` | `true`: give the claim up, consuming nothing. It counts as a crash only if an effect is in flight |

Any waking item makes a waiting task `ready`; with `"only": true`, just one that meets the wait (see `matches_wake`).
A wait on `approval` or `question` opens a request for each id, with `detail` keyed by id: `{"prompt", "tool",
"arguments"}`, or `{"questions": [{"id", "question", "options": [{"label", "description"}], "multiSelect"}]}`.

An activity with `in_doubt_until` stays in doubt if its interruption stops the task. Until it is settled, it cannot
begin again and the task cannot wait. With `"resume"`, only `resume` or a full cancel wakes the task, so a holder that
finds the activity unfinished in its log may begin it. With `"message"`, a person''s message or any cancel does too,
and the holder can then only `finish` it, with its outcome unknown.

After a full cancel, `NT007` refuses children, and effects while the `Cancel` is unread. Once it is taken the task may
begin effects to clean up, which need `"cleanup": true` if an approval is among its inputs. Its only wait is one on
`timer` with `"cleanup": true`. A second cancel, or 24 hours from the first, ends the clean-up: `NT007` then refuses
that wait, and activities whose `in_doubt_until` is `"resume"`.

`unread`, `cancel_pending`, `woken` and `due_at` are as for `renew`. While the claim goes on, `records` has the events
that the kernel logged after the holder''s own.';
