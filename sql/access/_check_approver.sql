-- An Answer or a resume needs the same right by whatever function it is sent.
create function noeta._check_approver(task_id text, sender jsonb) returns void
language plpgsql stable as $$
begin
  if not has_function_privilege(
    (sender ->> 'role')::name, 'noeta.answer(text, text, text, boolean, jsonb, text)', 'execute'
  ) then
    raise 'task %: role % may not answer or resume it', task_id, sender ->> 'role'
      using errcode = '42501', hint = 'The owner can call noeta.grant_access(role, ''approver'').';
  end if;
end
$$;
