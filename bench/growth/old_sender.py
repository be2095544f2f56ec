"""The sender of `upgrade`, which runs on 0.1.0. It works until its input is closed, and then prints what it saw."""

import json
import select
import sys
import time

import psycopg

from noeta_pg import Client, NoetaError

PAUSE_SECONDS = 0.01
# From all over the table, so that some are met before a batch of the upgrade has reached them, and some after.
_SOME = "select task_id from noeta.tasks where status = 'waiting' order by random() limit 100000"


def main(dsn):
    with psycopg.connect(dsn) as db:
        waiting = [task_id for (task_id,) in db.execute(_SOME)]
    seen = {"calls": 0, "failed": 0, "longest": 0, "woken": []}

    def timed(call, *arguments):
        since = time.monotonic()
        try:
            return call(*arguments)
        except (NoetaError, psycopg.Error) as error:
            print(f"{call.__name__}: {error}", file=sys.stderr)
            seen["failed"] += 1
        finally:
            seen["calls"] += 1
            seen["longest"] = max(seen["longest"], time.monotonic() - since)

    with Client(dsn) as client:
        print("sending", flush=True)
        while not select.select([sys.stdin], [], [], PAUSE_SECONDS)[0]:
            task_id = waiting.pop()
            if timed(client.signal, task_id, "go", time.monotonic()):
                seen["woken"].append(task_id)
            timed(client.task, task_id)
            if started := timed(client.start, "sleeper"):
                waiting.insert(0, started)
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
