-- Adds what a holder's checked events have used to the totals of its tree and its tenant.
-- It takes a row that nobody has locked, or makes one. So tasks that share a total never wait for each other.
create function noeta._add_spent(task noeta._state, events jsonb) returns void
language plpgsql as $$
declare
  today date := (noeta._now() at time zone 'UTC')::date;
  used record;
  total record;
  place tid;
begin
  select
    coalesce(sum(noeta._amount(e #> '{data,usage,input_tokens}')::bigint), 0)
    + coalesce(sum(noeta._amount(e #> '{data,usage,output_tokens}')::bigint), 0) as tokens,
    coalesce(sum(noeta._amount(e #> '{data,cost}')), 0) as cost
  into used from jsonb_array_elements(events) e where noeta._is_model_call(e ->> 'type');

  for total in
    select v.* from (values ('root', task.root_id), ('tenant', task.tenant)) v (scope, key)
    where v.key is not null and used.tokens + used.cost > 0
  loop
    select s.ctid into place from noeta._spent s
    where s.scope = total.scope and s.key = total.key and s.day = today limit 1 for no key update skip locked;
    if found then
      update noeta._spent s set tokens = s.tokens + used.tokens, cost = s.cost + used.cost where s.ctid = place;
    else
      insert into noeta._spent (scope, key, day, part, tokens, cost)
      values (total.scope, total.key, today, gen_random_uuid(), used.tokens, used.cost);
    end if;
  end loop;
end
$$;
