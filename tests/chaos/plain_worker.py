"""A careless worker, in bare SQL. It never renews, never looks at its clock and sends no `after_seq`.

The Python worker stops itself when its lease runs out, which would hide a broken fence. This one has only the fence.
"""

import json
import random
import sys
import threading

import psycopg

from tests.chaos import ledger

CLAIM = "select task_id, epoch, inputs, cancelled from noeta.claim(%s, 'default', 1, %s::interval, '{plain}')"
APPEND = "select noeta.append(%s, %s, %s::jsonb, %s::jsonb)"


def pause(seconds):
    threading.Event().wait(seconds)  # time.sleep fails under libfaketime.


def work(conn, task_id, epoch, inputs, cancelled):
    def append(event, **patch):
        conn.execute(APPEND, [task_id, epoch, json.dumps([{"type": event}]), json.dumps(patch)])

    if cancelled:
        return append("Stopped", end={"outcome": "cancelled"})
    pause(random.uniform(0.1, 0.5))

    # Whoever resumed it with a result has vouched for all that came before.
    vouched = max((item["seq"] for item in inputs if item.get("resume", {}).get("action") == "result"), default=0)
    append("Begun", begin=[{"id": "print", "effect": True, "in_doubt_until": "resume"}])
    for item in inputs:
        if item["type"] == "External" and item["seq"] > vouched:
            ledger.record(task_id, f"item {item['seq']}", epoch)
    closing = any(item.get("name") == "close" for item in inputs)
    return append("Done", **{"end": {"outcome": "completed"}} if closing else {"wait": {"on": "input"}})


def serve(dsn, name, lease):
    while True:
        try:
            with psycopg.connect(dsn, autocommit=True, connect_timeout=5) as conn:
                while True:
                    claimed = conn.execute(CLAIM, [name, lease]).fetchone()
                    work(conn, *claimed) if claimed else pause(0.1)
        except psycopg.Error:
            pause(0.1)


if __name__ == "__main__":
    for _ in range(2):
        threading.Thread(target=serve, args=sys.argv[1:]).start()
    print("it serves plain", flush=True)
