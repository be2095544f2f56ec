create function noeta.retry_many(task_ids text[], from_step text default null, on_behalf_of text default null)
returns table (task_id text, error_code text, error text)
language plpgsql as $$
begin
  if cardinality(task_ids) > 1000 then
    raise '% tasks in one call, over the limit of 1000', cardinality(task_ids) using errcode = '54000';
  end if;
  perform noeta._await_cleanup(task_ids);
  perform noeta._lock_rows(task_ids, patient => true);

  foreach task_id in array coalesce(task_ids, '{}') loop
    error_code := null;
    error := null;
    begin
      perform noeta.retry(task_id, from_step, on_behalf_of);
    exception when sqlstate '22023' or sqlstate '54000' or sqlstate 'NT001' then
      get stacked diagnostics error_code = returned_sqlstate, error = message_text;
    end;
    return next;
  end loop;
end
$$;

comment on function noeta.retry_many is
'Calls `retry` for each of up to 1,000 tasks, and returns a row for each, in order. One that is refused has its
`error_code` and `error`, and does not hold the others back. To retry all that failed in `charge` in the last hour:

```sql
select * from noeta.retry_many(array(
  select task_id from noeta.tasks
  where outcome = ''failed'' and parent_id is null and error ->> ''step'' = ''charge''
    and ended_at > now() - interval ''1 hour''
));
```';
