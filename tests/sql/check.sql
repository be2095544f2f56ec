select no_plan();

-- The invariants that are broken after a corruption, which is then undone.
create function after(corruption text, root text default null) returns text language plpgsql as $$
declare
  broken text;
begin
  execute corruption;
  select string_agg(distinct c.task_id || ' ' || c.invariant, ', ') into broken from noeta.check(root) c;
  raise sqlstate 'UNDO1';
exception when sqlstate 'UNDO1' then
  return broken;
end
$$;

-- An item that reaches the inbox, and wakes nothing.
create function slip_in(id text, item jsonb, wake boolean default true, sender jsonb default '{}') returns void
language sql as $$
  update noeta._task set inbox_seq = inbox_seq + 1 where task_id = id;
  insert into noeta._inbox (task_id, seq, at, bytes, wake, sender, item)
  select id, inbox_seq, soon('1 s'), 0, wake, sender, item from noeta._task where task_id = id;
$$;

create function log_step(id text, type text, data jsonb) returns jsonb language sql as $$
  select put(id, '{}', jsonb_build_array(jsonb_build_object('type', type, 'data', '{"op": 0}' || data)))
$$;

select is_empty('select * from noeta.check()', 'an empty kernel is sound');

do $$ begin
  -- An effect is lost, retried on an operator's word, fails, and is retried again.
  perform running('retried'), log_step('retried', 'StepStarted', '{"effect": true}'), begin_effect('retried');
  perform crash('retried'), noeta.resume('retried'), grab('retried');
  perform log_step('retried', 'StepStarted', '{"effect": true}');
  perform log_step('retried', 'StepFinished', '{"retry_at": "soon"}');
  perform log_step('retried', 'StepStarted', '{"effect": true}'), log_step('retried', 'StepFinished', '{"result": 1}');
  perform complete('retried');
  perform running('redriven'), log_step('redriven', 'StepStarted', '{"effect": false}'), crash('redriven');
  perform log_step('redriven', 'StepStarted', '{"effect": false}'), complete('redriven');
  perform waiting('timed', '{"on": "approval", "ids": ["r"]}', '10 s'), crash('timed'), complete('timed');

  perform waiting('woken', '{"on": "signal", "ids": ["s"]}'), noeta.say('woken', 'other'), grab('woken');
  perform wait('woken', '{"on": "signal", "ids": ["s"]}'), noeta.signal('woken', 's'), grab('woken');
  perform waiting('idle', '{"on": "input"}'), noeta.say('idle', 'quiet', wake => false);
  perform waiting('picky', '{"on": "signal", "ids": ["s"], "only": true}', '1 h'), noeta.say('picky', 'other');
  perform waiting('kept', '{"on": "input"}', keep => true), noeta.say('kept', 'unread');
  perform running('alarm'), set_timer('alarm', 't', '1 h'), wait('alarm', '{"on": "input"}');
  perform running('deaf'), set_timer('deaf', 't', '1 h'), wait('deaf', '{"on": "message"}');
  perform ready('later', jsonb_build_object('start_at', soon('1 h'))), noeta.say('later', 'early');
  perform running('stopped'), noeta.say('stopped', 'before'), put('stopped', '{"park": {"reason": "r"}}');

  perform running('parent'), spawn('parent', 'done', 'g'), spawn('parent', 'busy', 'g'), complete('done');
  perform grab('parent'), pull('parent'), wait('parent', '{"on": "group", "ids": ["g"]}');
  perform running('joined'), spawn('joined', 'only'), wait('joined', '{"on": "children", "ids": ["only"]}');
  perform complete('only'), grab('joined');
  perform running('gone'), spawn('gone', 'orphan'), complete('gone');
  perform running('cancelled'), spawn('cancelled', 'heir'), noeta.cancel('cancelled');
end $$;
select is_empty('select * from noeta.check()', 'so are waits, stops, retries, timers and trees of each sort');

select is(after(corruption), broken, promise) from (values
  ($$delete from noeta._event where task_id = 'idle' and seq = 1$$, 'idle numbering', 'a gap in a log is found'),
  ($$delete from noeta._inbox where task_id = 'idle'$$, 'idle numbering', 'and a lost item'),
  (
    $$update noeta._inbox set item = item || '{"message": "x"}' where task_id = 'woken' and seq = 1$$,
    'woken taken_once', 'an item that changed on its way into the log'
  ),
  (
    $$update noeta._event set data = jsonb_set(data, '{items}', (data -> 'items') || (data -> 'items'))
    where task_id = 'woken' and type = 'InputTaken'$$, 'woken taken_once', 'an item taken twice'
  ),
  ($$update noeta._task set taken_seq = 1 where task_id = 'idle'$$, 'idle taken_once', 'an item skipped'),
  (
    $$update noeta._event set epoch = 1 where task_id = 'woken' and type = 'TaskWoken'$$,
    'woken epoch_order', 'an event from an old epoch'
  ),
  (
    $$update noeta._event set data = data || '{"action": "redrive"}' where type = 'StepAttemptAbandoned'$$,
    'retried no_silent_repeat', 'a lost effect that stopped nothing'
  ),
  (
    $$update noeta._event set data = data || '{"effect": true}' where task_id = 'redriven' and type = 'StepStarted'$$,
    'redriven no_silent_repeat', 'an effect begun again with no word from an operator'
  ),
  (
    $$update noeta._event set data = data - 'retry_at' where type = 'StepFinished'$$,
    'retried no_silent_repeat', 'or after its result'
  ),
  (
    $$update noeta._event set type = 'E' where task_id = 'woken' and type = 'TaskWoken'$$,
    'woken one_wake', 'a met wait with no TaskWoken'
  ),
  (
    $$update noeta._event set type = 'E' where task_id = 'timed' and type = 'TaskWoken'$$,
    'timed one_wake', 'even if its deadline met it'
  ),
  (
    $$update noeta._event set type = 'TaskWoken', data = '{"wait_seq": 2}' where task_id = 'timed' and type = 'TaskEnded'$$,
    'timed one_wake', 'a second TaskWoken'
  ),
  (
    $$update noeta._event set data = '{"on": "signal", "ids": ["t"]}' where task_id = 'woken' and type = 'Waiting'$$,
    'woken one_wake', 'a TaskWoken for a wait that nothing met'
  ),
  (
    $$update noeta._event set data = '{"on": "children", "ids": ["only", "more"]}'
    where task_id = 'joined' and type = 'Waiting'$$, 'joined one_wake', 'or before all its children had reported'
  ),
  (
    $$update noeta._event set type = 'E' where task_id = 'joined' and type = 'TaskWoken'$$,
    'joined one_wake', 'or none after they had'
  ),
  ($$select slip_in('idle', '{"type": "Say"}')$$, 'idle no_lost_wake', 'a task asleep on a waking item'),
  (
    $$select slip_in('picky', '{"type": "External", "name": "s"}')$$, 'picky no_lost_wake',
    'or on the only one that it wants'
  ),
  ($$select slip_in('stopped', '{"type": "Say"}')$$, 'stopped no_lost_wake', 'a stopped task deaf to a person'),
  ($$select slip_in('stopped', '{"type": "Say"}', sender => '{"task_id": "t"}')$$, null, 'but not to a task'),
  ($$select slip_in('stopped', '{"type": "Cancel"}')$$, 'stopped no_lost_wake', 'or deaf to a cancel'),
  (
    $$select slip_in('later', '{"type": "Cancel", "turn_only": false}')$$, 'later no_lost_wake',
    'a cancelled task that still waits to start'
  ),
  ($$update noeta._task set ready_at = null where task_id = 'later'$$, 'later no_lost_wake', 'or one that never will'),
  ($$update noeta._task set ready_at = null where task_id = 'picky'$$, 'picky no_lost_wake', 'a forgotten deadline'),
  ($$update noeta._task set ready_at = null where task_id = 'alarm'$$, 'alarm no_lost_wake', 'a forgotten timer'),
  (
    $$update noeta._task set status = 'ended', outcome = 'failed' where task_id = 'busy'$$,
    'busy end_reported, parent no_lost_wake', 'a child that ended in silence, and its parent asleep'
  ),
  (
    $$update noeta._inbox set item = '{"type": "Say"}' where task_id = 'orphan'$$, 'orphan cancel_cascades',
    'an ended task''s child that was not cancelled'
  ),
  (
    $$update noeta._inbox set item = '{"type": "Say"}' where task_id = 'heir'$$, 'heir cancel_cascades',
    'or a cancelled task''s'
  )
) cases (corruption, broken, promise);

select is(
  after($$delete from noeta._inbox where task_id in ('idle', 'heir')$$, 'cancelled'),
  'heir cancel_cascades, heir numbering', 'with a root, it reads that tree alone'
);

do $$ begin
  perform running('back'), spawn('back', 'back/kid'), step('back', 0, 'pay'), noeta.cancel('back'), pull('back');
  perform give_up('back/kid'), give_up('back'), noeta.retry('back'), regrab('back'), noeta.say('back', 'hi'), pull('back');
  perform running('loop'), noeta.say('loop', 'old'), pull('loop'), step('loop', 0, 'pay');
  perform put('loop', '{"restart": {}}'), noeta.say('loop', 'new'), pull('loop'), step('loop', 0, 'pay');
  perform noeta.fork('loop', 9, 'copy'), regrab('loop'), noeta.prune('0');
end $$;
select is(after('select', id), null, id || ' is sound after going back or restarting')
from unnest('{back,loop,copy}'::text[]) id;
select is(after(replace(corruption, '$id', quote_literal(id)), id), id || ' ' || broken, format('%s: %s', id, broken))
from unnest('{back,loop,copy}'::text[]) id, (values
  ('update noeta._task set inbox_seq = inbox_seq + 1 where task_id = $id', 'numbering'),
  ('update noeta._task set seq = seq + 1 where task_id = $id', 'numbering'),
  ($$update noeta._inbox set item = item || '{"message": "?"}' where task_id = $id$$, 'taken_once'),
  ($$select step($id, 0, 'pay')$$, 'no_silent_repeat'),
  ($$select wait($id, '{"on": "message"}'), slip_in($id, '{"type": "Say", "message": "m"}')$$, 'no_lost_wake')
) c (corruption, broken);
select is(
  after($$update noeta._task set cancel_seq = 1 where task_id = 'back'$$, 'back'), 'back/kid cancel_cascades',
  'a Cancel that a retry made void does not count as the next one'
);

select * from finish();
