-- An imported history has epoch 0, which no holder has. The view calls no private function, since its reader could not.
create view noeta.model_calls as
select
  e.task_id, t.root_id, t.tenant, e.seq,
  case when jsonb_typeof(e.data -> 'model') = 'string' then e.data ->> 'model' end as model,
  coalesce(used.requests, 0)::bigint as requests,
  coalesce(used.input_tokens, 0)::bigint as input_tokens,
  coalesce(used.output_tokens, 0)::bigint as output_tokens,
  coalesce(used.cache_read_tokens, 0)::bigint as cache_read_tokens,
  coalesce(used.cache_write_tokens, 0)::bigint as cache_write_tokens,
  used.cost, e.at
from noeta._event e
inner join noeta._task t on e.task_id = t.task_id
cross join lateral (
  select
    max(field.amount) filter (where field.key = 'requests') as requests,
    max(field.amount) filter (where field.key = 'input_tokens') as input_tokens,
    max(field.amount) filter (where field.key = 'output_tokens') as output_tokens,
    max(field.amount) filter (where field.key = 'cache_read_tokens') as cache_read_tokens,
    max(field.amount) filter (where field.key = 'cache_write_tokens') as cache_write_tokens,
    max(field.amount) filter (where field.key = 'cost') as cost
  from (
    select given.key, trim_scale(round(given.value::numeric, 15)) as amount
    from jsonb_each(
      case when jsonb_typeof(e.data -> 'usage') = 'object' then e.data -> 'usage' else '{}' end
      || jsonb_build_object('cost', e.data -> 'cost')
    ) given
    where jsonb_typeof(given.value) = 'number' and given.value >= '0' and given.value < '1e15'
  ) field
) used
where e.type in ('ModelReplied', 'ModelFailed', 'UsageRecorded') and e.epoch > 0 and e.seq > coalesce(t.forked_seq, 0)
  and e.data ?| '{usage,cost}'
  and case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end;

comment on view noeta.model_calls is
'Every model call: a row for each `ModelReplied`, `ModelFailed` and `UsageRecorded` event with `usage` or `cost`.
`cost` is in US dollars, and is null if the event has none. Calls that were rewound still count. Those that a fork
copied, and the replies in an imported history, do not.
The view reads the logs, so use `spent` for a total that you need often.';
