"""`find` at a million tasks, and `purge` of a tree with 100,000 live children."""

import json
import time

from bench.growth.rig import median_of
from noeta_pg import Client

FILL = """
select count(noeta.start('k', options => jsonb_build_object(
  'tenant', 'tenant-' || mod(n, 100), 'labels', jsonb_build_object('plan', 'free', 'user', n / 100)
))) from generate_series(%s::int, %s::int) n
"""
SEARCHES = {
    "no filter": {},
    "a tenant": {"tenant": "tenant-7"},
    "a rare label": {"labels": {"user": 3}},
    "a label that all have": {"labels": {"plan": "free"}},
    "both labels": {"labels": {"plan": "free", "user": 3}},
    "a tenant and a label": {"tenant": "tenant-7", "labels": {"plan": "free"}},
}


def ms(call):
    since = time.monotonic()
    call()
    return (time.monotonic() - since) * 1000


def finding(rig, tasks=1_000_000, children=100_000):
    for first in range(0, tasks, 10_000):
        rig.value(FILL, first, first + 9999)
    rig.db.execute("vacuum analyze")

    with Client(rig.dsn) as client:
        figures = {
            f"find 50 by {name}, ms": median_of(lambda given=given: ms(lambda: client.find(**given, limit=50)), 9)
            for name, given in SEARCHES.items()
        }

    rig.value("select noeta.start('k', null, 'tree', 'tree')")
    epoch = rig.value("select epoch from noeta.claim('w', 'tree', 1, '1 hour')")
    patch = json.dumps({"children": [{"kind": "k"}] * 1000})
    for _ in range(children // 1000):
        rig.value("select status from noeta.append('tree', %s, '[]', %s)", epoch, patch)
    calls = []
    while rig.value("select count(*) from noeta.tasks where task_id = 'tree'"):
        calls.append(ms(lambda: rig.value("select done from noeta.purge('tree')")))
    return figures | {
        "purge: the first call, which ends the tree, ms": calls[0],
        "purge: the longest later call, ms": max(calls[1:], default=0),
        "purge: in all, s": sum(calls) / 1000,
    }
