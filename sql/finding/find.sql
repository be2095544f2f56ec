create function noeta.find(
  filters jsonb default '{}', after text default null, max_tasks bigint default 100, order_by text default 'active_at'
) returns table (task_id text, cursor text)
language plpgsql stable as $$
declare
  conditions text;
  after_at timestamptz := 'infinity'::timestamptz;
  after_id text := '';
  -- The tasks that match are few, and another index has them.
  is_narrow boolean;
  facet bigint;
  source text := 'noeta._task t';
  ids text[];
  cursors text[];
begin
  filters := noeta._object(
    '(any)', 'the filters', noeta._printable('(any)', coalesce(filters, '{}')),
    '{tenant,kind,queue,status,outcome,stopped,labels,parent_id,tree,step,search,since,active_since,active_before}'
  );
  conditions := noeta._conditions(filters);
  if max_tasks < 0 then
    raise 'max_tasks must be 0 or more, not %', max_tasks using errcode = '22023';
  elsif coalesce(order_by, '') not in ('active_at', 'created_at') then
    raise 'order_by must be active_at or created_at' using errcode = '22023';
  end if;

  if after is not null then
    begin
      after := convert_from(decode(after, 'hex'), 'UTF8');
      after_at := noeta._time('(any)', 'the cursor', to_jsonb(split_part(after, '_', 1)));
      after_id := substr(after, strpos(after, '_') + 1);
    exception when data_exception then
      raise 'the cursor must be one that an earlier page gave' using errcode = '22023';
    end;
  end if;

  is_narrow := filters ?| '{parent_id,tree}' or filters @> '{"stopped": true}';
  if not is_narrow then
    facet := noeta._rarest_facet(filters);
  end if;
  if facet is not null then
    source := noeta._listed_under(facet);
  end if;

  if order_by = 'active_at' then
    -- The same bounds again, where the label's index can use them.
    if facet is not null then
      after_at := least(after_at, noeta._time('(any)', 'active_before', filters -> 'active_before'));
      conditions := conditions || format(' and l.active_at >= %L', coalesce(
        noeta._iso(noeta._time('(any)', 'active_since', filters -> 'active_since')), '-infinity'
      ));
    end if;
    return query select * from noeta._page(
      source, case when facet is null then 'coalesce(t.active_at, t.ended_at, t.created_at)' else 'l.active_at' end,
      conditions, after_at, after_id, max_tasks
    );
    return;
  end if;

  -- No index has tasks by age, but the log has their first events. Most filters are met by recent tasks. One pass over
  -- all tasks finds the rest, and is many times quicker than going on by that index.
  if not (is_narrow or filters @> '{"status": "ready"}') and max_tasks <= 5000 then
    select array_agg(p.task_id), array_agg(p.cursor) into ids, cursors from noeta._page(
      $q$(
        select e.task_id, e.at from noeta._event e
        where e.type = 'TaskCreated' and e.at <= $1 and (e.at < $1 or e.task_id > $2)
        order by e.at desc, e.task_id limit 5000
      ) e, lateral (select * from noeta._task t where t.task_id = e.task_id offset 0) t$q$,
      'e.at', conditions, after_at, after_id, max_tasks
    ) p;
    if cardinality(ids) = max_tasks then
      return query select unnest(ids), unnest(cursors);
      return;
    end if;
  end if;
  return query select * from noeta._page(source, 't.created_at', conditions, after_at, after_id, max_tasks);
end
$$;

comment on function noeta.find is
'Returns the ids of up to `max_tasks` tasks that match every filter, the most recently active first. For the next page,
pass the last row''s `cursor` as `after`. No task is skipped or repeated unless it is active meanwhile, which moves it to
the front. A null `max_tasks` means all. With `order_by => ''created_at''` the newest come first, and none ever moves.

| Filter | Tasks that |
|---|---|
| `tenant`, `kind`, `queue`, `status`, `outcome`, `parent_id` | have this value |
| `labels` | have all the labels in this object |
| `active_since`, `active_before` | were last active at or after this time, or before it |
| `since` | ended or, if alive, were started at or after this time |
| `stopped` | need a person (`true`), or do not |
| `tree` | are this task or its descendants |
| `step` | failed in this step |
| `search` | have this text in their id, kind or labels, in either case |

Times are ISO 8601, with an offset. A filter that is unknown or null raises `22023`.';
