"""How each system is set up, and how much work it is given. The command prints all of this."""

import os
from dataclasses import dataclass, field
from typing import Any

POSTGRES = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}

BULK = 500  # signals a call
STEPS = 1000  # recorded before a long workflow is woken
FEW_STEPS = 10  # in each workflow of a backlog
LONE_STEPS = 100  # in a workflow that runs alone
PASSING = int(os.environ.get("SNAPSHOT_TASKS", 15_000))  # under an old snapshot, the same for every system
# 23 is prime, so cancels fall in step with no peer's checks.
SAMPLES = {"latency": 200, "cancel": 23, "replay": 3, "step": 7, "snapshot": PASSING}

# These peers learn of a cancel only by asking, so their delay is about half of this period. A shorter one costs a
# write for each running task each time, and with pgtask a lease that a brief stall would lose.
CANCEL_CHECK = 0.25


@dataclass
class Setup:
    title: str
    package: str
    tasks: dict[str, int]
    """For each measure that the system takes part in. Rates are given enough work for a second or two."""
    options: dict[str, Any] = field(default_factory=dict)
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Options that differ for one measure. A peer gets its best for each; noeta-pg keeps the same for all."""
    in_flight: int = 1
    """Calls that the sender makes at once, when it sends one signal a call."""
    note: str = ""
    durable: bool = True
    replays: bool = True


SETUPS = {
    "noeta-pg": Setup(
        "noeta-pg",
        "noeta-pg",
        {"backlog": 10_000, "wakes": 2000, "bulk": 5000, "steps": 2000, "effect": 7, **SAMPLES},
        {"concurrency": 600},
        in_flight=32,
        note="`noeta-pg worker`, otherwise with its defaults, and AsyncClient. Its steps are retry_safe, as the"
        " peers' are, except in the row for an effect.",
    ),
    "pgtask": Setup(
        "pgtask",
        "pgtask",
        {"backlog": 4000, "wakes": 500, "steps": 500, **SAMPLES},
        {"concurrency": 1000, "max_query_connections": 10, "retention_enabled": False},
        tuned={"cancel": {"lease_duration": 3 * CANCEL_CHECK}},
        in_flight=32,
        note="It learns of a cancel when it renews a lease, three times in its span.",
    ),
    "absurd": Setup(
        "Absurd",
        "absurd-sdk",
        {"backlog": 1500, "wakes": 500, "steps": 300, **SAMPLES},
        {"clients": 1, "concurrency": 100, "poll_interval": 0.005},
        tuned={
            "backlog": {"clients": 8},
            "steps": {"clients": 8},
            "latency": {"poll_interval": 0.001},
            "replay": {"poll_interval": 0.001},
        },
        note="Async clients, of one connection each. It has no notifications, so its latency is bought with hundreds"
        f" of queries a second when idle. To learn of a cancel, the step calls heartbeat() every {CANCEL_CHECK} s.",
    ),
    "dbos": Setup(
        "DBOS",
        "dbos",
        {"backlog": 700, "wakes": 200, "bulk": 200, "steps": 150, **SAMPLES},
        {"sys_db_pool_size": 20, "max_executor_threads": 8, "polling_interval_sec": 0.25},
        tuned={"snapshot": {"polling_interval_sec": 0.01}},
        note="Async workflows, on a polled queue with no limit. Waiting ones stay in"
        " memory, and are not replayed. A preemptible step looks for a cancel each second, which has no setting.",
        replays=False,
    ),
    "pgqueuer": Setup(
        "PgQueuer",
        "pgqueuer",
        {"backlog": 15_000, "snapshot": PASSING},
        {"batch_size": 500},
        note="asyncpg, and uvloop as in its own command. A plain queue: it has no steps, waits or results.",
        durable=False,
    ),
}
