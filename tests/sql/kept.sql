select no_plan();

do $$ begin perform waiting('a', '{"on": "message"}', keep => true); end $$;
select has(
  task('a'), jsonb_build_object('status', 'waiting', 'holder', 'w', 'lease_until', soon('30 s')),
  'a kept claim waits with its holder and lease'
);
do $$ begin perform put('a', '{"begin": [], "finish": null}'), pull('a'); end $$;
select is(status('a'), 'waiting', 'doing nothing does not end the wait');
do $$ begin perform noeta.say('a', 'hi'); end $$;
select is(grab('a'), null, 'a delivery does not make it claimable');
select has(poll('a'), '{"held": true, "unread": true, "woken": true}', 'it goes to the holder');
select has(pull('a'), '{"status": "running"}', 'who takes it, and runs');
select is(story('a'), 'TaskCreated Waiting InputTaken TaskWoken', 'with the usual records');
do $$ begin perform noeta.say('a', 'early'); end $$;
select has(
  put('a', '{"wait": {"on": "message"}, "keep": true}'), '{"status": "waiting", "woken": true}',
  'a kept wait reports an item that came before it'
);

do $$ begin perform pull('a'), set_timer('a', 't', '10 s'), wait('a', '{"on": "input"}', keep => true); end $$;
select has(poll('a'), jsonb_build_object('due_at', soon('10 s')), 'the poll has the due time');
do $$ begin perform skip_ahead('10 s'), noeta.sweep(); end $$;
select is(grab('a'), null, 'a due timer does not make it claimable');
select is(each_of(pull('a') -> 'inputs', 'name'), 't', 'take fires it');

do $$ begin perform waiting('lost', '{"on": "message"}', keep => true); end $$;
select has(crash('lost'), '{"kept_lost": true, "seals": 0}', 'when its lease lapses it is claimable at once');
select is(story('lost'), 'TaskCreated Waiting', 'with no seal');
do $$ begin perform wait('lost', '{"on": "message"}'), noeta.say('lost', 'hi'); end $$;
select has(grab('lost'), '{"kept_lost": false}', 'kept_lost lasts until the next wait');

do $$ begin perform waiting('freed', '{"on": "message"}', keep => true), put('freed', '{"release": true}'); end $$;
select has(task('freed'), '{"status": "waiting", "holder": null}', 'released, a kept wait goes on waiting');
do $$ begin perform noeta.say('freed', 'hi'); end $$;
select has(grab('freed'), '{"kept_lost": true, "seals": 0}', 'and its next holder learns of the loss');
do $$ begin perform wait('freed', '{"on": "message"}', keep => true), noeta.say('freed', 'hi'); end $$;
select has(put('freed', '{"release": true}'), '{"status": "ready"}', 'release loses no wake');

do $$ begin perform waiting('over', '{"on": "message"}', keep => true), wait('over', '{"on": "message"}'); end $$;
select has(
  task('over'), '{"status": "waiting", "holder": null, "seq": 2}',
  'the same wait without keep just gives up the claim'
);
do $$ begin perform noeta.say('over', 'hi'); end $$;
select has(grab('over'), '{"kept_lost": false}', 'and nothing was lost');

-- Activities in flight
do $$ begin
  perform running('busy');
  perform begin_effect('busy');
  perform wait('busy', '{"on": "message"}', keep => true);
  perform crash('busy');
end $$;
select has(task('busy'), '{"stopped": "effect_in_flight"}', 'an effect in flight through a kept wait is not forgotten');
do $$ begin
  perform running('safe');
  perform put('safe', '{"begin": [{"id": "1"}], "wait": {"on": "message"}, "keep": true}');
end $$;
select has(crash('safe'), '{"kept_lost": true, "seals": 1}', 'a safe activity is sealed and driven again');
do $$ begin perform put('safe', '{"begin": [{"id": "1"}], "wait": {"on": "message"}, "keep": true}'); end $$;
select has(crash('safe'), '{"seals": 2}', 'and counts towards a crash loop');
do $$ begin perform running('calm'), begin_effect('calm'), wait('calm', '{"on": "message"}', keep => true); end $$;
select has(
  put('calm', '{"finish": ["1"]}'), '{"status": "running"}', 'a kept task that finishes something is at work again'
);
do $$ begin perform wait('calm', '{"on": "message"}', keep => true); end $$;
select has(crash('calm'), '{"kept_lost": true, "seals": 0}', 'and then has nothing to seal');

select * from finish();
