create function noeta.deliver(
  task_id text, item jsonb, dedupe_key text default null, wake boolean default true, missing_ok boolean default false
) returns bigint
language plpgsql as $$
begin
  return noeta._send(task_id, item, dedupe_key, wake, missing_ok);
end
$$;

comment on function noeta.deliver is
'Puts an item into a task''s inbox, in the caller''s transaction, and returns its inbox seq. `say`, `signal`, `answer`,
`cancel` and `resume` are this function with the item built for you, and the same checks apply either way.

| Item `type` | Fields | From |
|---|---|---|
| `Say` | `message`, `when`, `resume`, `attachments`; with `resume`, `on_behalf_of` | anyone |
| `External` | `name`, `data` | anyone |
| `Answer` | `request_id`, `decision`, `always`, `data`, `on_behalf_of`; the kernel adds `answers` for a question | a person |
| `Cancel` | `reason`, `turn_only`, `on_behalf_of`, and a `turn` as for `stop_turn`; the kernel adds `again` to one that ends a clean-up | a person, a parent |
| `ChildEnded` | `child_id`, `group`, `status`, `result` or `error`, `usage` | the kernel only |
| `TimerFired` | `name` (null for a deadline), `text`, `fire_at` | the kernel only |

- A repeated `dedupe_key` changes nothing and returns the first seq, even after the task has ended. Keys that begin
  with `answer:`, `child:` or `timer:` are the kernel''s.
- With `wake => false` the item stays unread until something else wakes the task. An `Answer` or `Cancel` always wakes.
- Each of a `Say`''s `attachments` must be a file of the receiver, or of the task that sends it, which then shares it.
- An unknown task raises `NT001` and an ended one `NT002`; with `missing_ok` the result is null instead.
- The task''s row stays locked until the transaction ends, so keep that short. To send many items in one
  transaction, use `deliver_many`: Postgres slows down with each update of the same row before a commit.';
