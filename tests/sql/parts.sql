select no_plan();

-- Two of these do not fit in one part.
create function big() returns text language sql as $$ select repeat('x', 2200000) $$;

-- What a worker gets from a claim and as many takes as it needs. One that folds passes after_seq.
create function read_all(id text, folds boolean, out inputs text, out events text, out taken text) language plpgsql as $$
declare
  part jsonb := grab(id);
begin
  for parts in 1 .. 20 loop
    inputs := concat_ws(' ', inputs, nullif(each_of(part -> 'inputs', 'seq'), ''));
    events := concat_ws(' ', events, nullif(each_of(part -> 'events', 'seq'), ''));
    taken := concat_ws(' ', taken, nullif(each_of(jsonb_path_query_array(part, '$.events[*].data.items[*]'), 'seq'), ''));
    if part -> 'more' = 'false' then
      return;
    end if;
    part := pull(id, case when folds then (part -> 'seq')::bigint end);
  end loop;
  raise 'the parts never end';
end
$$;

create function flood(id text) returns void language sql as $$
  select waiting(id, '{"on": "signal", "ids": ["go"]}');
  select noeta.say(id, big()), noeta.say(id, big()), noeta.signal(id, 'go'), noeta.say(id, big());
$$;

-- A big log
do $$ begin
  perform running('log');
  perform put('log', '{"release": true}', (select jsonb_agg(jsonb_build_object('type', 'E', 'data', big())) from generate_series(1, 3)));
end $$;
select has(grab('log'), '{"seq": 2, "more": true}', 'a big log comes in parts');
select has(pull('log', 2), '{"seq": 3, "more": true}', 'with more set');
select has(pull('log', 3), '{"seq": 4, "more": false}', 'until the last');
do $$ begin
  perform put('log', '{"release": true}', jsonb_build_array(jsonb_build_object('type', 'E', 'data', repeat(big(), 3))));
end $$;
select is((read_all('log', true)).events, '1 2 3 4 5', 'an event bigger than a part still comes');

-- A big inbox
do $$ begin perform flood('a'); end $$;
select is(each_of(grab('a') -> 'inputs', 'seq'), '1', 'a big inbox comes in parts');
select is(latest('a', 'TaskWoken'), null, 'the wait is open while what meets it is unread');
select has(pull('a'), '{"more": true}', 'take fetches the next');
select alike(story('a'), '%InputTaken InputTaken TaskWoken', 'TaskWoken comes with the part that meets the wait');

-- After a crash part of the way through
do $$ begin perform skip_ahead('30 s'); end $$;
select is(array[events, taken], array['1 2 3 4 5 6 7', '1 2 3 4'], 'a worker that folds gets each event and item once')
from read_all('a', true);
do $$ begin perform skip_ahead('30 s'); end $$;
select is(inputs, '1 2 3 4', 'a simple worker gets all its inputs again') from read_all('a', false);
select is(
  story('a'),
  'TaskCreated Waiting InputTaken InputTaken TaskWoken StepAttemptAbandoned InputTaken StepAttemptAbandoned',
  'and the log shows them taken once'
);

-- A simple worker that never calls take
do $$ begin perform put('a', '{"release": true}'), grab('a'); end $$;
select refuses_patch(
  'a', '{"end": {"outcome": "completed", "if_drained": true}}', 'NT005',
  'inputs that this holder has not been handed are not drained'
);
select is(wait('a', '{"on": "message", "only": true}'), 'ready', 'they keep the task awake');
select is(each_of(grab('a') -> 'inputs', 'seq'), '2 3', 'and come with the next claim');
do $$ begin perform wait('a', '{"on": "message", "only": true}'); end $$;
select is(each_of(grab('a') -> 'inputs', 'seq'), '4', 'to the last');
select is(wait('a', '{"on": "message", "only": true}'), 'waiting', 'and then it sleeps');

do $$ begin perform flood('c'), noeta.cancel('c'), read_all('c', false), crash('c'); end $$;
select refuses($$begin_effect('c')$$, 'NT007', 'a holder that has not been handed the Cancel is not cleaning up');

select * from finish();
