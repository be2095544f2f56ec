-- The children that failed or were cancelled, and whose results a task will want if it goes on from "from_op". Those
-- that it had dealt with, cancelled, or heard of before it restarted are not among them.
create function noeta._needed_children(task noeta._state, from_op numeric, handled jsonb) returns text[]
language plpgsql stable as $$
begin
  return array(
    select t.task_id from noeta._task t
    where t.parent_id = task.task_id and t.outcome <> 'completed'
      and (noeta._first_seq(task.task_id, 'child:' || t.task_id) <= noeta._taken_before(task.task_id, task.log_from))
        is not true
    except select jsonb_array_elements_text(handled)
    except select r.data ->> 'to' from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
    where r.op < from_op and r.data ->> 'on' = 'cancel'
    except (
      select e.data ->> 'child_id' from noeta._event e
      where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'ChildSpawned' and e.data ? 'op'
      except select r.data ->> 'child_id' from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
      where r.op < from_op
    )
    order by 1
  );
end
$$;
