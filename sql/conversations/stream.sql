create function noeta.stream(chunks jsonb) returns setof boolean
language plpgsql as $$
declare
  chunk jsonb;
  piece noeta._chunk;
  task noeta._state;
  now timestamptz := noeta._now();
begin
  perform noeta._require_no_scope('stream');
  chunks := noeta._printable(null, noeta._batch('chunks', chunks));
  for i in 0 .. jsonb_array_length(chunks) - 1 loop
    piece.task_id := noeta._id(null, 'task_id', chunks -> i -> 'task_id');
    chunk := noeta._object(piece.task_id, 'a chunk', chunks -> i, '{task_id,epoch,activity,n,text,thinking,done}');
    piece.epoch := noeta._count(piece.task_id, 'epoch', chunk -> 'epoch');
    piece.activity := noeta._id(piece.task_id, 'activity', chunk -> 'activity');

    if noeta._field(piece.task_id, chunk, 'done', 'boolean') = 'true' then
      delete from noeta._chunk c
      where c.task_id = piece.task_id and c.epoch = piece.epoch and c.activity = piece.activity;
      return next true;
      continue;
    end if;

    piece.n := noeta._count(piece.task_id, 'n', chunk -> 'n');
    piece.text := noeta._payload(
      piece.task_id, 'a chunk', noeta._field(piece.task_id, chunk, 'text', 'string', true)
    ) #>> '{}';
    piece.thinking := noeta._field(piece.task_id, chunk, 'thinking', 'boolean')::boolean;
    -- Only a deletion waits for this lock, so no delivery holds text up. A chunk that slips in as its claim ends is
    -- never read: see _is_live.
    select t.* into task from noeta._state t where t.task_id = piece.task_id for key share skip locked;
    if not noeta._is_live(task, piece.epoch, piece.activity) then
      return next false;
      continue;
    end if;
    insert into noeta._chunk select piece.* on conflict do nothing;
    if task.watched_until > now then
      perform noeta._tell('task', task.task_id, task.task_id);
    end if;
    return next true;
  end loop;
end
$$;

comment on function noeta.stream is
'Adds to the live text of activities in flight, which `transcript` shows and the log never has. `chunks` is a JSON array
of `{"task_id", "epoch", "activity", "n", "text"}`, where `n` counts an activity''s chunks from 1, so that sending one
twice is harmless. Returns a row for each, in order: false if that claim or activity is over. Watchers are notified.
A chunk with `"thinking": true` is counted with the others, and shows only as the `thinking` of a `pending` transcript.

The text vanishes with the append that finishes its activity, or with the claim. `{"task_id", "epoch", "activity",
"done": true}` then frees its storage, which `sweep` otherwise does.';
