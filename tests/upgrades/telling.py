"""Send the rounds of stories.py, and read how their tasks ended. It is plain SQL, which works on every schema."""

import json

from tests.support import until
from tests.upgrades.stories import STORIES, Cancelled

_BUSY = """
select task_id from noeta.tasks t
where status in ('ready', 'running') and not (%(hanging)s and status = 'running' and exists (
    select from noeta.events e where (e.task_id, e.seq) = (t.task_id, t.seq) and e.data ->> 'name' = 'hang'
  ))
  or status = 'waiting' and ready_at < now() + interval '1 minute'
"""
_FINISHED = """
select data ->> 'name' as name from noeta.events
where task_id = %s and type = 'StepFinished' and data ? 'result' order by seq
"""


def send(db, task_id, kind, number):
    with db.transaction():
        if number == 0:
            db.execute("select noeta.start(%s, %s, %s)", [kind, json.dumps(STORIES[kind].input), task_id])
        for query in STORIES[kind].rounds[number]:
            db.execute(query, [task_id])


def until_at_rest(db, hanging=False):
    until(lambda: not db.execute(_BUSY, {"hanging": hanging}).rowcount, timeout=60)


def ending(db, task_id):
    """What `ends` should be, or else what became of the task."""
    columns = "status, outcome, result, error, notice, wait"
    task = db.execute(f"select {columns} from noeta.tasks where task_id = %s", [task_id]).fetchone()
    if task["outcome"] == "cancelled":
        return Cancelled([step["name"] for step in db.execute(_FINISHED, [task_id])])
    return task["result"] if task["outcome"] == "completed" else task
