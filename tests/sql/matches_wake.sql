select no_plan();

create table item (name text, item jsonb);
insert into item values
  ('say', '{"type": "Say", "message": "x", "name": "x", "request_id": "x"}'),
  ('answer', '{"type": "Answer", "request_id": "x", "name": "x"}'),
  ('other_answer', '{"type": "Answer", "request_id": "y", "data": "x"}'),
  ('signal', '{"type": "External", "name": "x", "request_id": "x", "child_id": "x", "group": "x"}'),
  ('other_signal', '{"type": "External", "name": "y", "data": {"name": "x"}}'),
  ('child', '{"type": "ChildEnded", "child_id": "x", "group": null}'),
  ('member', '{"type": "ChildEnded", "child_id": "y", "group": "x"}'),
  ('early', '{"type": "TimerFired", "name": "x", "fire_at": "2030-01-01T12:59:59+01:00"}'),
  ('on_time', '{"type": "TimerFired", "name": null, "fire_at": "2030-01-01T07:00:00-05:00"}'),
  ('late', '{"type": "TimerFired", "name": null, "fire_at": "2031-01-01T00:00:00Z"}'),
  ('cancel', '{"type": "Cancel", "turn_only": true}');

select is(
  (select string_agg(name, ' ' order by name collate "C") from item where noeta.matches_wake(wait::jsonb, item)),
  met_by, wait || ' is met by just ' || met_by
)
from (values
  ('{"on": "input"}', 'answer cancel child early late member on_time other_answer other_signal say signal'),
  ('{"on": "message"}', 'cancel say'),
  ('{"on": "approval", "ids": ["w", "x"]}', 'answer cancel'),
  ('{"on": "question", "ids": ["x"]}', 'answer cancel'),
  ('{"on": "signal", "ids": ["x"], "until": null}', 'cancel signal'),
  ('{"on": "children", "ids": ["x"]}', 'cancel child'),
  ('{"on": "group", "ids": ["x"]}', 'cancel member'),
  ('{"on": "timer", "until": "2030-01-01T12:00:00Z"}', 'cancel late on_time'),
  ('{"on": "message", "until": "2030-01-01T12:00:00Z"}', 'cancel late on_time say'),
  ('{"on": "any", "of": [{"on": "signal", "ids": ["x"]}, {"on": "approval", "ids": ["y"]}]}', 'cancel other_answer signal'),
  ('{"on": "any", "of": [{"on": "message", "until": "2030-06-01T00:00:00Z"}]}', 'cancel late say'),
  ('{"on": "any", "of": [{"on": "message"}], "until": "2030-06-01T00:00:00Z"}', 'cancel late say')
) truth (wait, met_by);

select is_empty(
  $$select from item where noeta.matches_wake('{"on": "group", "ids": ["x"]}', item) is null$$, 'it is never null'
);
select is(noeta.matches_wake('{"on": "input"}', null), false, 'no item meets no wait');

select * from finish();
