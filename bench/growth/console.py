"""The console's reads, at a million tasks."""

import json
import time

import httpx2

from bench.growth.crowd import CROWD, gather_crowd
from bench.growth.rig import median_of
from tests.support import console as serving

READS = {
    "the first page": "ui/attention",
    "the list, with its count": "ui/tasks",
    "a filter that many match": "ui/tasks?state=waiting&kind=sleeper",
    "a label": "ui/tasks?search=customer%3Dcust-3",
    "stopped tasks": "ui/tasks?state=stopped",
    "a filter that none match": "ui/tasks?state=cancelled",
    "a search that none match": "ui/tasks?search=needle",
    "a label that none have": "ui/tasks?search=customer%3Dnobody",
    "failures, grouped": "ui/failures",
    "failures that none match": "ui/failures?step=nowhere",
    "schedules": "ui/schedules",
    "a search of schedules": "ui/schedules?search=needle",
    "a task's page": "ui/task?task_id={task_id}",
    "a task's family": "ui/task/family?task_id={task_id}",
    "a task's history": "ui/task/history?task_id={task_id}",
    "a task's log": "ui/task/log?task_id={task_id}",
}
# Viewers share these, so only the first to ask waits.
SHARED_READS = {"the charts": "ui/charts", "the filters' choices": "ui/choices", "tenants and cost": "ui/tenants"}

_START = """
select count(noeta.start('order', queue => 'orders', options => jsonb_build_object(
  'tenant', 'tenant-' || mod(n, 1000), 'labels', jsonb_build_object('customer', 'cust-' || n / 10)
))) from generate_series(1, %s) n
"""
_FAIL = """
select count(*) from noeta.claim('w', 'orders', 100, options => %s) c, noeta.append(c.task_id, c.epoch, %s, %s)
"""
_SCHEDULE = "select count(noeta.schedule('s' || n, 'noop', '@yearly')) from generate_series(1, %s) n"


def console(rig):
    task_id = gather_crowd(rig)[0]
    _add_failures_and_schedules(rig)
    headers = {"Authorization": f"Bearer {serving.TOKEN}"}
    with serving.console(rig.dsn) as url, httpx2.Client(base_url=url, headers=headers, trust_env=False) as http:

        def ms(path):
            time.sleep(0.5)  # Viewers share the first page's read, which rests in between.
            since = time.monotonic()
            http.get(path.format(task_id=task_id), timeout=60).raise_for_status()
            return (time.monotonic() - since) * 1000

        figures = {f"{name}, ms": median_of(lambda path=path: ms(path), 5) for name, path in READS.items()}
        return figures | {f"{name}, when not shared, ms": ms(path) for name, path in SHARED_READS.items()}


def _add_failures_and_schedules(rig):
    """Beside a million: 20,000 failed tasks of 1,000 tenants, with 200,000 model calls, and 100,000 schedules."""
    call = {"model": "m", "usage": {"input_tokens": 900, "output_tokens": 100}, "cost": 0.0025}
    error = {"type": "KeyError", "message": "'EUR'", "step": "charge", "traceback": "  File ...\n" * 200}
    calls, end = [{"type": "UsageRecorded", "data": call}] * 10, {"end": {"outcome": "failed", "error": error}}
    rig.value(_START, CROWD // 50)
    while rig.value(_FAIL, *map(json.dumps, [{"protocol": 2}, calls, end])):
        pass
    rig.value(_SCHEDULE, CROWD // 10)
    rig.db.execute("vacuum analyze")
