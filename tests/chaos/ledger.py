"""The world outside Postgres: a file with a line for each side effect, and one for what else the tasks saw."""

import json
import time
from collections import defaultdict
from pathlib import Path

EFFECTS, NOTES = "ledger", "notes"


def record(task_id, key, epoch):
    _append(EFFECTS, {"task_id": task_id, "key": key, "epoch": epoch, "clock": time.time()})


def note(tale, what, **facts):
    _append(NOTES, {"tale": tale, "what": what, **facts})


def _append(name, line):
    """Workers run in the ledger's folder. A short append is atomic."""
    with Path(name).open("a") as ledger:
        ledger.write(json.dumps(line) + "\n")


def open_for(folder, task_id):
    """End the outage that a task's step fails on."""
    (folder / f"open for {task_id}").touch()


def is_open(task_id):
    return Path(f"open for {task_id}").exists()


class Evidence:
    """Both files, once the workers are dead."""

    def __init__(self, folder):
        #: By task id, and by the name of a tale and what it is about.
        self.effects, self.notes = defaultdict(list), defaultdict(list)
        for effect in _read(folder / EFFECTS):
            self.effects[effect["task_id"]].append(effect)
        for line in _read(folder / NOTES):
            self.notes[line.pop("tale"), line.pop("what")].append(line)

    def all_effects(self):
        return [effect for effects in self.effects.values() for effect in effects]

    def keys(self, task_id):
        return {effect["key"] for effect in self.effects[task_id]}


def _read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
