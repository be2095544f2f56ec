-- Workers' entries go by the machine's clock, so these tests age them by hand.
select no_plan();

create function grab_as(code text, queue text) returns jsonb language sql as $$
  select to_jsonb(c) from noeta.claim(code, queue, kinds => '{k}', options => jsonb_build_object('code', code)) c
$$;
create function misfit(id text, code text) returns jsonb language sql as $$
  select put(id, jsonb_build_object('park', jsonb_build_object('reason', 'code_changed', 'code', code)));
  select task(id);
$$;
create function due_as(code text, queue text) returns interval language sql as $$
  select noeta.next_due(queue, '{k}', jsonb_build_object('code', code))
$$;
create function grow_old(span interval) returns void language sql as $$
  update noeta._worker set since = since - span, until = until - span
$$;

select throws_ok($$select noeta.claim('w', options => '{"code": 1}')$$, '22023', null, 'a code is a name');
select ok(due_as('new', 'a') <= '0', 'a worker that is not yet known should claim at once');
do $$ begin perform grab_as('new', 'a'), ready('a'), grab_as('old', 'a'); end $$;
select has(misfit('a', 'old'), '{"status": "waiting", "stopped": null, "holder": null}', 'a misfit is passed on');
select is_empty('select * from noeta.check()', 'which is sound');
select is(grab_as('old', 'a'), null, 'not to the code that has tried it');
select ok(due_as('old', 'a') > due_as('new', 'a'), 'the other is due first');
select has(grab_as('new', 'a'), '{"task_id": "a"}', 'and adopts it');
select has(misfit('a', 'new'), '{"stopped": "code_changed"}', 'it stops when all have tried');

select is(grab_as('third', 'a'), null, 'a new worker leaves a stopped task alone at first');
do $$ begin perform grow_old('6 s'); end $$;
select has(grab_as('third', 'a'), '{"task_id": "a"}', 'and then tries it');
select has(misfit('a', 'third'), '{"status": "waiting", "stopped": "code_changed"}', 'if it does not fit, it stays stopped');
select is(story('a'), 'TaskCreated core/notice Waiting', 'with nothing more in its log');
do $$ begin perform grab_as('fixed', 'a'), grow_old('3 s'), grab_as('fixed', 'a'), wait('a', '{"on": "input"}'); end $$;
select has(task('a'), '{"status": "waiting", "stopped": null}', 'if it does, it goes on by itself');

do $$ begin perform grab_as('gone', 'b'), ready('b'), grab_as('old', 'b'), misfit('b', 'old'), noeta.leave('gone'); end $$;
select is(grab_as('old', 'b'), null, 'a task waits for a worker that then leaves');
do $$ begin perform skip_ahead('5 s'), grab_as('old', 'b'); end $$;
select has(misfit('b', 'old'), '{"stopped": "code_changed"}', 'but only for a while');

do $$ begin perform grab_as('dead', 'c'), grow_old('16 s'), ready('c'), grab_as('old', 'c'); end $$;
select has(misfit('c', 'old'), '{"stopped": "code_changed"}', 'nor does it wait for one that has fallen silent');

do $$ begin perform grab_as('new', 'd'), ready('d'), grab_as('old', 'd'), noeta.say('d', 'hi'); end $$;
select has(misfit('d', 'old'), '{"status": "ready"}', 'unread input makes it ready');

do $$ begin
  perform grab_as('new', 'e'), ready('e', '{"concurrency": {"key": "c", "limit": 1}}'), grab_as('old', 'e'), misfit('e', 'old');
  perform noeta.start('k', null, 'rival', 'e', '{"concurrency": {"key": "c", "limit": 1}}'), grab_as('old', 'e');
end $$;
select is(grab_as('new', 'e'), null, 'adoption keeps to a concurrency limit');
do $$ begin perform complete('rival'); end $$;
select has(grab_as('new', 'e'), '{"task_id": "e"}', 'until there is room');

do $$ begin perform grow_old('2 h'), noeta.sweep(); end $$;
select is_empty('select * from noeta._worker', 'a sweep forgets workers that are long gone');
select is_empty('select * from noeta.check()', 'all is sound');
select * from finish();
