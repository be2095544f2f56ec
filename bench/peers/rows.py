"""The rows of the comparison, their targets, and what the runs come to."""

from dataclasses import dataclass

OURS = "noeta-pg"
MEASURES = ("backlog", "steps", "step", "effect", "wakes", "bulk", "latency", "cancel", "replay")
SNAPSHOT = "snapshot"  # A measure that is no part of the full comparison.


@dataclass(frozen=True)
class Row:
    title: str
    target: float | None = None
    """How many times better than the best durable peer noeta-pg is meant to be."""
    rate: bool = False
    """Whether more is better."""
    against: str | None = None
    """The peers' row that the target refers to, if not this one."""


ROWS = {
    "backlog": Row("No-op tasks/s from a backlog", 4, rate=True),
    "steps": Row("Steps/s, ten-step workflows", 5, rate=True),
    "step": Row("A step in a workflow alone, ms", 1),
    "effect": Row("The same for an effect, ms"),
    "wakes": Row("Wakes/s, one signal a call", 3, rate=True),
    "bulk": Row("Wakes/s, signals in bulk", 12, rate=True, against="wakes"),
    "p50": Row("Signal to user code, p50 ms", 2),
    "p99": Row("Signal to user code, p99 ms", 2),
    "cpu": Row("CPU ms a wake, all processes", 2.5),
    "cancel": Row("Cancel to step stopped, ms", 20),
    "replay": Row("Wake after 1,000 steps, ms", 1),
    "free_rate": Row("Tasks/s, no old snapshot"),
    "held_rate": Row("Tasks/s, under one"),
    "rate_kept": Row("Share of the rate kept, %"),
    "free_lone": Row("A lone task, ms, no old snapshot"),
    "held_lone": Row("A lone task, ms, under one"),
    "lone_growth": Row("Times as long"),
}


def values(results: dict, system: str, key: str) -> list[float]:
    return [run[system][key] for run in results["runs"] if key in run[system]]


def leads(results: dict, key: str) -> list[float]:
    """For each run, how many times better noeta-pg was than that run's best durable peer."""
    row, found = ROWS[key], []
    theirs = row.against or key
    rivals = [
        system
        for system, setup in results["systems"].items()
        if system != OURS and setup["durable"] and (key != "replay" or setup["replays"])
    ]
    for run in results["runs"]:
        figures = [run[system][theirs] for system in rivals if theirs in run[system]]
        if figures and key in run.get(OURS, {}):
            found.append(run[OURS][key] / max(figures) if row.rate else min(figures) / run[OURS][key])
    return found


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 2 else 2}f}"
