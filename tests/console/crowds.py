"""Many tasks at once, for the lists."""

import json


def start(db, task_id, kind="k", queue="default", input=None, count=None, **options):
    """With a `count`, the ids end in 1, 2 and so on."""
    db.execute(
        "select noeta.start(%s, %s, %s || case when %s then n::text else '' end, %s, %s) from generate_series(1, %s) n",
        [kind, json.dumps(input), task_id, count is not None, queue, json.dumps(options), count or 1],
    )


def finish(db, *events, queue="default", **patch):
    """Claim every ready task of a queue, and append the same to each."""
    append = """select noeta.append(task_id, epoch, %s, %s) from noeta.claim('w', %s, options => '{"protocol": 2}')"""
    while db.execute(append, [json.dumps(events), json.dumps(patch or {"release": True}), queue]).rowcount:
        pass


def fail(db, error, **more):
    finish(db, end={"outcome": "failed", "error": error}, **more)


def spend(db, task_id, tenant, *calls):
    """A task that made these calls, each a model and a cost, of 100 tokens in and 10 out."""
    start(db, task_id, queue="spending", tenant=tenant)
    usage = {"requests": 1, "input_tokens": 100, "output_tokens": 10}
    events = [{"type": "UsageRecorded", "data": {"model": m, "usage": usage, "cost": cost}} for m, cost in calls]
    finish(db, *events, queue="spending", end={"outcome": "completed"})
