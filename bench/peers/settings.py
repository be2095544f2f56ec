"""How each system is set up, and how much work it is given. The command prints all of this."""

from dataclasses import dataclass, field
from typing import Any

POSTGRES = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}

BULK = 500  # signals a call
STEPS = 1000  # recorded before a long workflow is woken
SAMPLES = {"latency": 200, "cancel": 23, "replay": 5}  # 23 is prime, so cancels fall in step with no peer's checks.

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
    in_flight: int = 1
    """Calls that the sender makes at once, when it sends one signal a call."""
    note: str = ""
    durable: bool = True
    replays: bool = True


SETUPS = {
    "noeta-pg": Setup(
        "noeta-pg",
        "noeta-pg",
        {"backlog": 10_000, "wakes": 2000, "bulk": 5000, **SAMPLES},
        {"concurrency": 200},
        in_flight=8,
        note="`noeta-pg worker`, otherwise with its defaults, and AsyncClient.",
    ),
    "pgtask": Setup(
        "pgtask",
        "pgtask",
        {"backlog": 2000, "wakes": 500, **SAMPLES},
        {"concurrency": 200, "max_query_connections": 10, "retention_enabled": False},
        in_flight=8,
        note=f"For cancels only, lease_duration={3 * CANCEL_CHECK}, which it renews every {CANCEL_CHECK} s.",
    ),
    "absurd": Setup(
        "Absurd",
        "absurd-sdk",
        {"backlog": 2000, "wakes": 800, **SAMPLES},
        {"clients": 2, "concurrency": 100, "poll_interval": 0.005},
        in_flight=1,
        note="A client has one connection, so the worker runs several. It has no notifications, and polls even when"
        f" idle. For cancels only, the step calls heartbeat() every {CANCEL_CHECK} s.",
    ),
    "dbos": Setup(
        "DBOS",
        "dbos",
        {"backlog": 800, "wakes": 200, "bulk": 200, **SAMPLES},
        {"polling_interval_sec": 0.25, "sys_db_pool_size": 20, "max_executor_threads": 4},
        note="Async workflows, with no limit on concurrency: waiting ones stay in memory, and are not replayed."
        " For cancels, the step is preemptible, which checks each second and has no setting.",
        replays=False,
    ),
    "pgqueuer": Setup(
        "PgQueuer",
        "pgqueuer",
        {"backlog": 10_000},
        {"batch_size": 200},
        note="asyncpg, and uvloop as in its own command. A plain queue: it has no steps, waits or results.",
        durable=False,
    ),
}
