-- The object has exactly these values under these keys, whatever else it has.
create function has(got jsonb, want jsonb, promise text) returns text language sql as $$
  select is((select jsonb_object_agg(k, got -> k) from jsonb_object_keys(want) k where got ? k), want, promise)
$$;

-- The call raises this SQLSTATE, with a message that names a task.
create function refuses(call text, code text, promise text) returns text language plpgsql as $$
begin
  execute 'select ' || call;
  return fail(promise) || e'\n' || diag('nothing was raised by ' || call);
exception when others then
  if sqlstate = code and sqlerrm like 'task %: %' then
    return pass(promise);
  end if;
  return fail(promise) || e'\n' || diag(format('wanted %s, got %s: %s', code, sqlstate, left(sqlerrm, 300)));
end
$$;

create function refuses_patch(id text, patch jsonb, code text, promise text) returns text language sql as $$
  select refuses(format('put(%L, %L)', id, patch), code, promise)
$$;

-- The call raises 22023, with a message that matches this.
create function refuses_with(call text, message text) returns text language sql as $$
  select throws_matching('select ' || call, '^task \S+: .*' || message, 'refuses: ' || message)
  || e'\n' || refuses(call, '22023', 'as a bad argument')
$$;
