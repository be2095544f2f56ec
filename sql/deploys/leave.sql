create function noeta.leave(code text) returns void
language plpgsql as $$
begin
  perform noeta._require_no_scope('leave');
  delete from noeta._worker w where w.code = leave.code;
end
$$;

comment on function noeta.leave is
'Says that the worker which claimed with this `code` is stopping, so that no task waits for it to try. Without this
call, it counts as gone 15 seconds after its last claim.';
