create function noeta.start_many(tasks jsonb) returns setof text
language plpgsql as $$
declare
  task jsonb;
  id text;
begin
  tasks := noeta._printable(null, noeta._batch('tasks', tasks));
  for i in 0 .. jsonb_array_length(tasks) - 1 loop
    id := noeta._id(null, 'task_id', tasks -> i -> 'task_id', false);
    task := noeta._object(coalesce(id, '(new)'), 'a task', tasks -> i, '{kind,input,task_id,queue,options}');
    return next noeta.start(
      noeta._id(id, 'kind', task -> 'kind'), task -> 'input', id,
      noeta._id(id, 'queue', task -> 'queue', false), task -> 'options'
    );
  end loop;
end
$$;

comment on function noeta.start_many is
'Starts many tasks, all or none: a JSON array of `{"kind", "input", "task_id", "queue", "options"}`, each as for
`start`. Returns their ids, in order.';
