select no_plan();

do $$ begin
  perform noeta.start('k', null, 'z', 'q');
  perform skip_ahead('1 s');
  perform noeta.start('other', null, 'y', 'q');
  perform skip_ahead('1 s');
  perform noeta.start('k', null, 'x', 'q');
  perform skip_ahead('1 s');
  perform noeta.start('k', null, 'v', 'q');
end $$;
select is(grab('elsewhere'), null, 'a claim looks only at its queue');
select results_eq(
  $$select task_id from noeta.claim('w', 'q', 2, kinds => '{k}')$$, array['z', 'x'],
  'and takes up to max_tasks of its kinds, oldest first'
);
select results_eq(
  $$select task_id from noeta.claim('w2', 'q', 9, '1 h')$$, array['y', 'v'], 'never one whose lease is live'
);
select has(
  task('y'), jsonb_build_object('status', 'running', 'holder', 'w2', 'lease_until', soon('1 h')),
  'the task has a holder and a lease'
);
select throws_ok($$select noeta.claim('w', 'q', 0)$$, '22023', null, 'max_tasks is 1 or more');
select throws_ok($$select noeta.claim('w', 'q', null)$$, '22023', null, 'and not null');
select throws_ok($$select noeta.claim('w', 'q', 1, '0')$$, '22023', null, 'a lease has a length');
select throws_ok($$select noeta.claim(null)$$, '22023', null, 'a worker has a name');

do $$ begin
  perform noeta.start('k', null, 'due', 'mixed', jsonb_build_object('start_at', soon('1 s')));
  perform skip_ahead('2 s');
  perform noeta.start('k', null, 'new', 'mixed');
end $$;
select is(grab('mixed') ->> 'task_id', 'due', 'a task that fell due goes before one that became ready later');

-- What a claim returns
do $$ begin perform ready('a'), noeta.say('a', 'one'); end $$;
create table first as select grab('a') as claim;
select has(
  claim, '{"task_id": "a", "kind": "k", "seq": 2, "snapshot": null, "more": false, "cancelled": false,
    "kept_lost": false, "seals": 0, "unattended": false}', 'a claim has all that is needed to act'
) from first;
select is(each_of(claim -> 'events', 'type'), 'TaskCreated InputTaken', 'the log, with what it has just taken') from first;
select is(
  latest('a', 'InputTaken'),
  jsonb_build_object('through', 1, 'items', claim -> 'inputs', 'at', '2030-01-01T00:00:05+00:00'), 'and the same as inputs'
)
from first;

-- take
select has(pull('a'), '{"seq": 2, "inputs": [], "events": [], "more": false}', 'take logs nothing when nothing came');
do $$ begin perform noeta.say('a', 'two'); end $$;
select is(each_of(pull('a') -> 'inputs', 'message'), 'two', 'take returns only what is new');
select is(each_of(pull('a', 2) #> '{events,0,data,items}', 'message'), 'two', 'after_seq recovers a lost reply');
select is(each_of(pull('a', 0) -> 'events', 'seq'), '1 2 3', 'or the whole log');
select refuses($$pull('a', 4)$$, '22023', 'but not what is not there');

-- inputs
select has(task('a'), '{"inbox_read_seq": 0}', 'taking does not move inbox_read_seq');
do $$ begin perform skip_ahead('29.999 s'); end $$;
select is(grab('a'), null, 'a lease holds to its end');
do $$ begin perform skip_ahead('1 ms'), noeta.say('a', 'three'); end $$;
select is(
  each_of(grab('a') -> 'inputs', 'message'), 'one two three', 'a crash leaves the same inputs for the next holder'
);
select is(each_of(latest('a', 'InputTaken') -> 'items', 'message'), 'three', 'while the log shows each taken once');
select ok(epoch('a') > (claim -> 'epoch')::bigint and epoch('a') < 2 ^ 53, 'epochs grow, and fit a double') from first;
do $$ begin perform put('a', '{"release": true}'); end $$;
select has(task('a'), '{"status": "ready", "holder": null, "inbox_read_seq": 0}', 'release consumes nothing');
select has(grab('a'), '{"seals": 1, "seq": 5}', 'and is no crash');
do $$ begin perform noeta.say('a', 'four'), wait('a', '{"on": "input"}'); end $$;
select has(task('a'), '{"inbox_read_seq": 3}', 'a wait consumes what was taken, and no more');
select is(each_of(grab('a') -> 'inputs', 'message'), 'four', 'so the next claim has only the rest');
do $$ begin perform complete('a'); end $$;
select has(task('a'), '{"inbox_read_seq": 4}', 'an end consumes too');
select is(crash('a'), null, 'an ended task is never claimed');

-- renew
do $$ begin perform running('r'), skip_ahead('20 s'); end $$;
select has(poll('r'), jsonb_build_object('held', true, 'lease_until', soon('30 s')), 'renew extends a lease');
select has(poll('r', '1 s'), jsonb_build_object('lease_until', soon('30 s')), 'and never shortens it');
do $$ begin perform skip_ahead('20 s'); end $$;
select is(grab('r'), null, 'a renewed claim is not taken');
select has(poll('r'), '{"unread": false, "cancel_pending": false, "due_at": null}', 'the poll is quiet');
do $$ begin perform noeta.say('r', 'hi'); end $$;
select has(poll('r'), '{"unread": true, "cancel_pending": false}', 'until something is delivered');
do $$ begin perform noeta.cancel('r', turn_only => true); end $$;
select has(poll('r'), '{"cancel_pending": true, "cancelled": false}', 'a Cancel of a turn is pending too');
do $$ begin perform pull('r'); end $$;
select has(poll('r'), '{"unread": false, "cancel_pending": false}', 'until it is taken');
select results_eq(
  $$select task_id, held from noeta.renew('{nobody,r,a,r}', array[1, epoch('r'), epoch('a'), epoch('r') - 1])$$,
  $$values ('nobody', false), ('r', true), ('a', false), ('r', false)$$, 'renew answers for each claim, in order'
);
do $$ begin perform skip_ahead('30 s'); end $$;
select has(poll('r'), '{"held": false, "lease_until": null}', 'a lapsed lease stays lost');
select throws_ok($$select noeta.renew('{r}', '{}')$$, '22023', null, 'each id needs an epoch');

-- next_due
select is(noeta.next_due('n'), null, 'nothing is due in an empty queue');
do $$ begin perform ready('n'); end $$;
select is(noeta.next_due('n'), '0', 'a ready task is due now');
select is(noeta.next_due('n', '{other}'), null, 'for those who can run it');
do $$ begin perform grab('n'); end $$;
select is(noeta.next_due('n'), '30 s', 'a running one when its lease lapses');
do $$ begin perform wait('n', '{"on": "message"}', '1 h'); end $$;
select is(noeta.next_due('n'), '1 h', 'a waiting one at its deadline');

select * from finish();
