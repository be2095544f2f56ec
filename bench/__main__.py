"""Measure throughput from a backlog, and the time from a signal to user code."""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import click
import psycopg

from noeta_pg import Client, schema
from noeta_pg.embedded import TemporaryServer

CONCURRENCY = 200


@contextmanager
def worker(dsn):
    command = [sys.executable, "-m", "noeta_pg", "worker", "bench.workflows", f"--concurrency={CONCURRENCY}"]
    with subprocess.Popen([*command, "--dsn", dsn], stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_until_idle(db):
    while db.execute("select noeta.next_due() is not null").fetchone()[0]:
        time.sleep(0.05)


def backlog(dsn, db, tasks):
    """Tasks a second, from the first task's end to the last's."""
    db.execute("select noeta.start('noop') from generate_series(1, %s)", [tasks])
    with worker(dsn):
        wait_until_idle(db)
    done, span = db.execute(
        "select count(*), max(ended_at) - min(ended_at) from noeta.tasks where outcome = 'completed'"
    ).fetchone()
    assert done == tasks
    return {"no-op tasks/s from a backlog": tasks / span.total_seconds()}


def latency(dsn, db, tasks):
    """One signal at a time, to an idle worker."""
    with worker(dsn), Client(dsn) as client:
        ids = [client.start("sleeper") for _ in range(tasks)]
        wait_until_idle(db)
        for task_id in ids:
            client.signal(task_id, "go", time.monotonic())
            time.sleep(0.02)
        cuts = statistics.quantiles([client.result(task_id) * 1000 for task_id in ids], n=100)
    return {"signal to user code, p50 ms": cuts[49], "signal to user code, p99 ms": cuts[98]}


@click.command()
@click.option("--runs", default=3, show_default=True)
def main(runs):
    figures = {}
    with TemporaryServer({"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}) as server:
        for _ in range(runs):
            for benchmark, tasks in ((backlog, 20_000), (latency, 300)):
                with psycopg.connect(server.dsn, autocommit=True) as db:
                    version = db.info.parameter_status("server_version")
                    schema.install(db)
                    for name, value in benchmark(server.dsn, db, tasks).items():
                        figures.setdefault(name, []).append(value)
                    db.execute("drop schema noeta cascade")

    print(f"Postgres {version}, durable commits; the median of {runs} runs, and their range")
    for name, values in figures.items():
        print(f"{name:32} {statistics.median(values):8.1f}  ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
