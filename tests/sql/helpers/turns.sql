-- An agent in a few words.

create function log(id text, type text, data jsonb, patch jsonb default '{}') returns jsonb language sql as $$
  select put(id, patch, jsonb_build_array(jsonb_build_object('type', type, 'data', data)))
$$;

create function shown(id text, after_seq bigint default 0, options jsonb default '{}') returns text language sql as $$
  select coalesce(string_agg(concat_ws(':', t.role, t.text), ' '), '') from noeta.transcript(id, after_seq, options) t
$$;

create function pending(id text) returns jsonb language sql as $$
  select t.data from noeta.transcript(id, 0, '{"last": 0, "pending": true}') t
$$;

-- The seq of the entry with this text.
create function seq_of(id text, text text) returns bigint language sql as $$
  select t.seq from noeta.transcript(id) t where t.text = seq_of.text
$$;

create function protocol(id text) returns int language sql as $$
  select t.protocol from noeta._task t where t.task_id = id
$$;

-- Sends a message, and begins its turn.
create function hear(id text, message text) returns bigint language plpgsql as $$
declare
  seq bigint := noeta.say(id, message);
begin
  perform case when status(id) = 'ready' then regrab(id) else pull(id) end;
  perform log(id, 'MessageAdded', jsonb_build_object('inbox_seq', seq));
  return seq;
end
$$;

create function reply(id text, text text, more jsonb default '{}') returns jsonb language sql as $$
  select log(id, 'ModelReplied', more || jsonb_build_object(
    'parts', jsonb_build_array(jsonb_build_object('type', 'text', 'text', text))
  ))
$$;

create function end_turn(id text, outcome text default 'answered') returns jsonb language sql as $$
  select log(id, 'TurnEnded', jsonb_build_object('outcome', outcome), '{"wait": {"on": "input"}}')
$$;

-- Has a whole turn for each message, which is answered in capitals. The task is started if need be.
create function chat(id text, variadic messages text[]) returns void language plpgsql as $$
declare
  message text;
begin
  perform ready(id);
  foreach message in array messages loop
    perform hear(id, message), reply(id, upper(message)), end_turn(id);
  end loop;
end
$$;
