"""The world outside Postgres: a file with a line for each side effect that has happened."""

import json
import time
from pathlib import Path

NAME = "ledger"


def record(task_id, key, epoch):
    """Workers run in the ledger's folder. A short append is atomic."""
    with Path(NAME).open("a") as ledger:
        ledger.write(json.dumps({"task_id": task_id, "key": key, "epoch": epoch, "clock": time.time()}) + "\n")


def open_for(folder, task_id):
    """End the outage that a task's step fails on."""
    (folder / f"open for {task_id}").touch()


def is_open(task_id):
    return Path(f"open for {task_id}").exists()


def read(folder):
    path = folder / NAME
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
