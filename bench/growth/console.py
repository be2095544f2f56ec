"""The console's reads, at a million tasks."""

import time

import httpx2

from bench.growth.crowd import gather_crowd
from bench.growth.rig import median_of
from tests.support import console as serving

READS = {
    "the first page": "ui/attention",
    "the list": "api/tasks?limit=50",
    "a filter that many match": "api/tasks?limit=50&status=waiting&kind=sleeper",
    "stopped tasks": "api/tasks?limit=50&stopped=true",
    "a filter that none match": "api/tasks?limit=50&outcome=failed",
    "a search that none match": "api/tasks?limit=50&search=needle",
    "a task's page": "ui/task?task_id={task_id}",
}


def console(rig):
    task_id = gather_crowd(rig)[0]
    headers = {"Authorization": f"Bearer {serving.TOKEN}"}
    with serving.console(rig.dsn) as url, httpx2.Client(base_url=url, headers=headers, trust_env=False) as http:

        def ms(path):
            time.sleep(0.5)  # Viewers share the first page's read, which rests in between.
            since = time.monotonic()
            http.get(path.format(task_id=task_id), timeout=60).raise_for_status()
            return (time.monotonic() - since) * 1000

        figures = {f"{name}, ms": median_of(lambda path=path: ms(path), 5) for name, path in READS.items()}
        return figures | {"the charts, when not shared with another viewer, ms": ms("ui/charts")}
