select no_plan();

create function tell(id text, required boolean) returns jsonb language sql as $$
  select jsonb_build_object('labels', '{"sent": true}'::jsonb, 'deliver', jsonb_build_array(
    jsonb_build_object('task_id', id, 'item', '{"type": "External", "name": "s"}'::jsonb, 'required', required)
  ))
$$;

do $$ begin
  perform running('t'), running('ended'), complete('ended'), running('shut'), spawn('shut', 'kid');
  perform noeta.signal('shut', 'last', dedupe_key => 'k'), put('shut', '{"close_inbox": true}');
end $$;
select is(each_of(pull('shut') -> 'inputs', 'name'), 'last', 'what came before the closing can be taken');
do $$ begin perform wait('shut', '{"on": "signal", "ids": ["s"], "only": true}'); end $$;
select throws_ok($$select noeta.signal('shut', 's')$$, 'NT002', 'task shut: it has closed its inbox', 'a signal is refused');
select refuses($$noeta.say('shut', 'm')$$, 'NT002', 'and a message');
select is(noeta.signal('shut', 's', missing_ok => true), null, 'or passed over');
select is(noeta.signal('shut', 'last', dedupe_key => 'k'), 1::bigint, 'a repeat has its first outcome');
do $$ begin perform complete('kid'), noeta.cancel('shut'); end $$;
select is(each_of(items('shut'), 'type'), 'External ChildEnded Cancel', 'ends and cancels still arrive');
select refuses_patch('t', '{"close_inbox": 1}', '22023', 'it is a boolean');

select refuses_patch('t', tell(id, true), code, 'a required delivery to ' || id)
from (values ('nobody', 'NT009'), ('ended', 'NT010'), ('shut', 'NT010')) c (id, code);
select has(task('t'), '{"labels": {}}', 'takes the whole append with it');
select lives_ok(format('select put(%L, %L)', 't', tell(id, false)), 'any other passes over ' || id)
from unnest('{nobody,ended,shut}'::text[]) id;
do $$ begin perform put('t', tell('t', true)); end $$;
select is(each_of(items('t'), 'name'), 's', 'one that can arrive does');

select is(noeta.label('t', '{"a": 1}'), '{"a": 1, "sent": true}', 'labels are merged');
select is(noeta.label('ended', '{"a": 2}'), '{"a": 2}', 'also after the end');
select has(task('ended'), '{"labels": {"a": 2}, "seq": 2}', 'and stored, with no event');
select refuses($$noeta.label('nobody', '{}')$$, 'NT001', 'an unknown task');
select refuses(format('noeta.label(%L, %L)', 't', labels), '22023', 'refuses ' || quote_nullable(labels))
from unnest(array['[]', 'null', null]) labels;

do $$ begin perform put('t', '{"publish": {"a": 1, "b": 1}}'), put('t', '{"publish": {"b": 2}}'); end $$;
select has(task('t'), '{"published": {"a": 1, "b": 2}}', 'what is published is merged');
select refuses_patch('t', '{"publish": []}', '22023', 'it is an object');
select refuses_patch('t', jsonb_build_object('publish', jsonb_build_object('c', repeat('x', 65520))), '54000', 'of 64 KiB in all');

do $$ begin
  perform put('t', '{"children": [
    {"task_id": "free", "kind": "k", "detached": true, "group": "g"}, {"task_id": "bound", "kind": "k", "must_be_new": true}
  ]}');
end $$;
select has(task('free'), '{"parent_id": null, "root_id": "free", "queue": "t", "group_id": null}', 'a detached task is a root');
select has(latest('free', 'TaskCreated'), '{"started_by": "t"}', 'that knows who started it');
select lives_ok($$select put('t', '{"children": [{"task_id": "bound", "kind": "k"}]}')$$, 'a child can be created twice');
select refuses_with(
  $$put('t', '{"children": [{"task_id": "bound", "kind": "k", "must_be_new": true}]}')$$, 'a task has that id already'
);
do $$ begin perform complete('t'); end $$;
select is(array[task('free') -> 'cancelled', task('bound') -> 'cancelled'], '{false,true}', 'only a detached task outlives it');

select is_empty('select * from noeta.check()', 'all is sound');
select * from finish();
