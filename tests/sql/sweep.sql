select no_plan();

do $$ begin
  perform running('lapsed');
  perform running('effect');
  perform begin_effect('effect');
  perform waiting('kept', '{"on": "input"}', keep => true);
  perform waiting('due', '{"on": "timer"}', '10 s');
  perform waiting('later', '{"on": "timer"}', '1 h');
  perform waiting('idle', '{"on": "input"}');
  perform running('live');
  perform poll('live', '1 h');
end $$;
select results_eq('select * from noeta.sweep()', 'values (0, 0)', 'there is nothing to sweep at first');
do $$ begin perform skip_ahead('30 s'); end $$;
select results_eq('select * from noeta.sweep(2)', 'values (1, 1)', 'a sweep is bounded, and counts what it did');
select results_eq('select * from noeta.sweep()', 'values (2, 0)', 'the next does the rest');
select set_eq(
  $$select task_id from noeta.tasks where status = 'ready' and holder is null$$,
  array['lapsed', 'effect', 'kept', 'due'], 'lapsed claims and due waits are ready, and no others'
);
select refuses_patch('lapsed', '{}', 'NT003', 'a swept claim is lost');
select has(grab('lapsed'), '{"seals": 1}', 'claim seals the same after it');
select is(grab('effect'), null, 'parks the same');
select has(grab('kept'), '{"kept_lost": true, "seals": 0}', 'sets kept_lost the same');
select is(each_of(grab('due') -> 'inputs', 'type'), 'TimerFired', 'and fires the same');
select throws_ok('select noeta.sweep(0)', '22023', null, 'a batch has a size');

select * from finish();
