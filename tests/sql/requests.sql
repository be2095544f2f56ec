select no_plan();

do $$ begin
  perform waiting('a', '{"on": "approval", "ids": ["r", "s", "t"], "detail": {"r": {"prompt": "Pay?"}}}');
end $$;
select is(asked('a'), 'r s t', 'a wait opens a request for each id');
select has(
  (select to_jsonb(r) from noeta.requests r where request_id = 'r'),
  '{"root_id": "a", "kind": "approval", "detail": {"prompt": "Pay?"}}', 'with its own detail'
);
select refuses($$noeta.answer('a', 'typo', 'allow')$$, 'NT006', 'an answer needs an open request');
select refuses($$noeta.answer('a', 'r', 'yes')$$, '22023', 'a decision is allow or deny');
select refuses($$noeta.answer('a', 'r')$$, '22023', 'an approval needs one');
select refuses($$noeta.answer('nobody', 'r', 'allow')$$, 'NT001', 'there must be a task');
select refuses(
  $$noeta.deliver('a', '{"type": "Answer", "request_id": "typo", "decision": "allow"}')$$, 'NT006',
  'deliver is no way round the request'
);
select refuses($$noeta.deliver('a', '{"type": "Answer", "request_id": "r"}')$$, '22023', 'nor round the check');
select is(noeta.answer('a', 'r', 'allow', true), '1', 'refused answers do not use up the key');
select is(noeta.answer('a', 'r', 'deny'), '1', 'the first answer wins');
select is(
  noeta.deliver('a', '{"type": "Answer", "request_id": "r", "decision": "deny"}', 'mine'), '1',
  'under whatever key the second comes'
);
select is(
  items('a'), '[{"type": "Answer", "request_id": "r", "decision": "allow", "always": true, "data": null}]',
  'and is the only one stored'
);
select is((select dedupe_key from noeta.inbox), 'answer:r', 'under the request''s key');
do $$ begin perform grab('a'); end $$;
select is(asked('a'), 's t', 'the others stay open while the task runs');
select refuses_patch(
  'a', '{"wait": {"on": "approval", "ids": ["r"]}}', '22023', 'an id cannot be asked again once its answer is taken'
);
do $$ begin perform noeta.answer('a', 's', 'deny'); end $$;
select is(wait('a', '{"on": "approval", "ids": ["s", "u"]}'), 'ready', 'while that is unread, it meets the wait');
select is(asked('a'), 'u', 'a later wait closes what it leaves out');
select refuses($$noeta.answer('a', 't', 'allow')$$, 'NT006', 'which cannot be answered');
do $$ begin perform grab('a'); end $$;
select refuses_patch('a', '{"wait": {"on": "approval", "ids": ["t"]}}', '22023', 'nor asked again');
select refuses_patch('a', '{"wait": {"on": "question", "ids": ["u"]}}', '22023', 'a request does not change its kind');
select refuses_patch(
  'a', '{"wait": {"on": "approval", "ids": ["v"], "detail": {"prompt": "Pay?"}}}', '22023',
  'detail is keyed by request id'
);
do $$ begin perform complete('a'); end $$;
select is(asked('a'), '', 'an end closes requests');
select is(noeta.answer('a', 'r', 'deny'), '1', 'the first answer still wins');

do $$ begin
  perform waiting('left', '{"on": "approval", "ids": ["r"]}');
  perform noeta.say('left', 'hi');
  perform grab('left');
  perform wait('left', '{"on": "input"}');
end $$;
select is(asked('left'), '', 'a wait of another sort leaves every request out');

-- Deadlines
do $$ begin perform waiting('late', '{"on": "approval", "ids": ["r"]}', '1 h'), skip_ahead('1 h'); end $$;
select is(asked('late'), '', 'a request closes at its deadline, with no worker''s help');
select refuses($$noeta.answer('late', 'r', 'allow')$$, 'NT006', 'a late answer is refused');
do $$ begin perform grab('late'); end $$;
select refuses_patch('late', '{"wait": {"on": "approval", "ids": ["r"]}}', '22023', 'and the id is spent');
do $$ begin
  perform waiting('two', jsonb_build_object('on', 'any', 'of', jsonb_build_array(
    jsonb_build_object('on', 'approval', 'ids', array['short'], 'until', soon('1 h')),
    jsonb_build_object('on', 'question', 'ids', array['long'], 'until', soon('2 h'))
  )));
  perform skip_ahead('1 h'), grab('two');
end $$;
select is(asked('two'), 'long', 'only its own deadline closes a request');
do $$ begin
  perform waiting('outer', '{"on": "any", "of": [{"on": "approval", "ids": ["r"]}], "detail": {"r": {"prompt": "Go?"}}}');
end $$;
select is(
  (select detail from noeta.requests where task_id = 'outer'), '{"prompt": "Go?"}',
  'an any may hold the detail for its waits'
);

-- Unattended
do $$ begin
  perform running('alone', '{"unattended": true}');
  perform put('alone', '{"children": [{"task_id": "kid", "kind": "k", "queue": "kid", "unattended": false}]}');
end $$;
select has(grab('kid'), '{"unattended": true}', 'descendants of an unattended task are unattended');
select refuses_patch('alone', '{"wait": {"on": "approval", "ids": ["r"]}}', 'NT008', 'it cannot open a request');
select refuses_patch(
  'kid', '{"wait": {"on": "any", "of": [{"on": "question", "ids": ["r"]}]}}', 'NT008', 'nor can they'
);

-- Questions
do $$ begin
  perform waiting('q', '{"on": "question", "ids": ["form", "one", "free", "bare"], "detail": {
    "form": {"questions": [
      {"id": "size", "question": "Size?", "options": [{"label": "S"}, {"label": "L"}]},
      {"id": "top", "question": "Toppings?", "options": [{"label": "Egg"}, {"label": "Ham"}], "multiSelect": true}
    ]},
    "one": {"questions": [{"id": "ok", "question": "Go on?", "options": [{"label": "Yes"}, {"label": "No"}]}]},
    "free": {"questions": [{"id": "why", "question": "Why?"}]}
  }}');
end $$;
select refuses(format($$noeta.answer('q', 'form', data => %L)$$, data), '22023', 'a form refuses ' || why)
from (values
  (null, 'no data'), ('"S"', 'a plain string'), ('{"size": "S", "top": "Egg"}', 'answers out of place'),
  ('{"answers": {"size": "S"}}', 'a missing answer'),
  ('{"answers": {"size": "S", "top": "Egg", "typo": "x"}}', 'an unknown question'),
  ('{"answers": {"size": {"selected": ["M"]}, "top": "Egg"}}', 'an unknown option'),
  ('{"answers": {"size": {"selected": "S"}, "top": "Egg"}}', 'a selection that is no list'),
  ('{"answers": {"size": {"selected": ["S", "L"]}, "top": "Egg"}}', 'two options for one'),
  ('{"answers": {"size": {"other": " "}, "top": "Egg"}}', 'a blank answer')
) mistake (data, why);
select refuses($$noeta.answer('q', 'one', 'allow', data => '"Yes"')$$, '22023', 'a question takes no decision');
do $$ begin
  perform noeta.answer('q', 'form', data => '{"answers": {"size": {"other": "XL"}, "top": {"selected": ["Egg", "Ham"]}}}');
  perform noeta.answer('q', 'one', data => '" yes "');
  perform noeta.answer('q', 'free', data => '"Because"');
  perform noeta.answer('q', 'bare', data => '"Fine"');
end $$;
select is(
  items('q') #> '{0,answers}',
  '{"size": {"selected": [], "other": "XL"}, "top": {"selected": ["Egg", "Ham"], "other": null}}',
  'a form takes options and free text'
);
select is(items('q') #> '{1,answers,ok,selected}', '["Yes"]', 'a plain string selects its option, as people type it');
select is(items('q') #>> '{2,answers,why,other}', 'Because', 'or is free text');
select is(items('q') #>> '{3,answers,bare,other}', 'Fine', 'a request with no detail is one open question');
do $$ begin perform grab('q'); end $$;
select refuses_patch(
  'q', format('{"wait": {"on": "question", "ids": ["n"], "detail": {"n": {"questions": %s}}}}', questions)::jsonb,
  '22023', 'questions cannot be ' || questions
)
from unnest(array[
  'null', '[]', '[{"id": "a"}]', '[{"question": "?"}]', '[{"id": "a", "question": "?", "options": ["x"]}]',
  '[{"id": "a", "question": "?"}, {"id": "a", "question": "?"}]'
]) questions;

do $$ begin
  perform waiting('extended', '{"on": "approval", "ids": ["r"]}', '10 s', keep => true);
  perform wait('extended', '{"on": "approval", "ids": ["r"]}', '1 h', keep => true);
  perform put('extended', '{"withdraw": ["another"]}');
end $$;
select results_eq(
  $$select request_id::text collate "default", until from noeta.requests where task_id = 'extended'$$,
  $$values ('r', soon('1 h'))$$, 'a later wait moves a request''s deadline, and withdrawing another leaves it open'
);
do $$ begin
  perform noeta.answer('extended', 'r', 'allow', on_behalf_of => 'customer 7');
end $$;
select has(items('extended') -> 0, '{"on_behalf_of": "customer 7"}', 'an answer says for whom it was given');

select * from finish();
