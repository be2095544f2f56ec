select no_plan();

create function pg_temp.found(filters jsonb, order_by text default 'active_at') returns text language sql as $$
  select coalesce(string_agg(task_id, ' '), '') from noeta.find(filters, order_by => order_by)
$$;
create function pg_temp.paged(filters jsonb, order_by text) returns text language sql as $$
  with recursive pages as (
    select * from noeta.find(filters, null, 1, order_by)
    union all
    select f.* from pages, noeta.find(filters, pages.cursor, 1, order_by) f
  )
  select string_agg(task_id, ' ') from pages
$$;

do $$ begin
  perform running('old', '{"tenant": "acme", "labels": {"user": "ann", "n": 1, "tags": ["x"]}}');
  perform spawn('old', 'old/child');
  perform give_up('old/child', '{"error": {"step": "pay"}}');
  perform skip_ahead('1 h');
  perform ready('tie_' || n, '{"labels": {"user": "ann"}}') from generate_series(1, 3) n;
  perform skip_ahead('1 h');
  perform running('it''s', '{"tenant": "zeta", "labels": {"user": "bob", "title": "100% Wool"}}');
  perform put('it''s', '{"park": {"reason": "unsure"}}');
  perform skip_ahead('1 h');
  perform noeta.say('old', 'hello');
end $$;

select is(pg_temp.found(filters::jsonb), ids, 'finds by ' || filters) from (values
  ('{}', 'old it''s tie_1 tie_2 tie_3 old/child'),
  ('{"tenant": "acme"}', 'old old/child'),
  ('{"labels": {"user": "ann"}}', 'old tie_1 tie_2 tie_3'),
  ('{"labels": {"user": "ann", "n": 1.0}}', 'old'),
  ('{"labels": {"tags": ["x"]}}', 'old'),
  ('{"labels": {"user": "ann"}, "tenant": "acme"}', 'old'),
  ('{"labels": {"user": "ann"}, "active_before": "2030-01-01T03:00Z"}', 'tie_1 tie_2 tie_3'),
  ('{"labels": {"user": "ann"}, "active_since": "2030-01-01T03:00Z"}', 'old'),
  ('{"active_since": "2030-01-01T02:00Z", "active_before": "2030-01-01T03:00Z"}', 'it''s'),
  ('{"since": "2030-01-01T02:00Z"}', 'it''s'),
  ('{"queue": "it''s", "kind": "k"}', 'it''s'),
  ('{"stopped": true}', 'it''s'),
  ('{"status": "ended", "outcome": "failed", "step": "pay", "parent_id": "old"}', 'old/child'),
  ('{"tree": "old"}', 'old old/child'),
  ('{"search": "% w"}', 'it''s'),
  ('{"search": "d_"}', '')
) cases (filters, ids);

select is(pg_temp.found('{}', 'created_at'), 'it''s tie_1 tie_2 tie_3 old old/child', 'or the newest come first');
select is(pg_temp.paged(filters, order_by), pg_temp.found(filters, order_by), 'pages have each task once, ties too')
from unnest('{active_at,created_at}'::text[]) order_by,
  unnest(array['{}', '{"labels": {"user": "ann"}}', '{"tenant": "acme"}', '{"status": "ready"}']::jsonb[]) filters;

do $$ begin
  perform noeta.label('tie_1', '{"user": "bob"}');
  perform skip_ahead('1 h');
  perform grab('tie_3');
  perform noeta.append_many(jsonb_build_array(jsonb_build_object(
    'task_id', 'tie_3', 'epoch', epoch('tie_3'), 'patch', '{"end": {"outcome": "completed"}}'::jsonb
  )));
end $$;
select is(pg_temp.found('{"labels": {"user": "ann"}}'), 'tie_3 old tie_2', 'a list follows labels and activity');

set local noeta.tenant = 'acme';
select is(pg_temp.found('{"labels": {"user": "ann"}}'), 'old', 'a scoped caller finds its own');
select is(pg_temp.found('{"tenant": "zeta"}') || pg_temp.found('{"tree": "it''s"}'), '', 'and no others');
reset noeta.tenant;

select throws_ok(format('select noeta.find(%s)', arguments), '22023', null, 'refuses ' || arguments)
from unnest(array[
  $$'[]'$$, $$'{"state": "ready"}'$$, $$'{"tenant": null}'$$, $$'{"kind": 1}'$$, $$'{"status": "done"}'$$,
  $$'{"outcome": "ok"}'$$, $$'{"since": "2030-01-01"}'$$, $$after => 'zz'$$, $$after => '00'$$, $$after => ''$$,
  'max_tasks => -1', $$order_by => 'kind'$$
]) arguments;

select * from finish();
