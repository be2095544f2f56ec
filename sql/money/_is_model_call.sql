-- Whether events of this type say what a model call used.
create function noeta._is_model_call(type text) returns boolean
language sql immutable as $$
  select type in ('ModelReplied', 'ModelFailed', 'UsageRecorded')
$$;
