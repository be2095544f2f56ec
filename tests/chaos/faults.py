"""What goes wrong. Each fault returns whether it struck, and only those that did are counted."""

import asyncio
import contextlib
import re
import signal
import time
from collections import Counter

import psycopg

from tests.chaos.hosts import LEASE

#: Each fault's share of the draws, and its name in the report.
FAULTS = {
    "kill": (12, "workers killed with SIGKILL"),
    "freeze": (14, "workers frozen past their lease"),
    "backend": (22, "backends killed"),
    "crash": (1, "immediate stops of Postgres"),
    "amnesia": (1, "immediate stops of Postgres while its log was slow to reach the disk"),
    "reply": (26, "replies to a commit lost"),
    "listener": (8, "listeners left half open"),
    "partition": (8, "hosts partitioned"),
    "clock": (8, "clocks set wrong"),
    "deploy": (1, "rolling deploys and roll-backs, by SIGTERM"),
}

_TERMINATE = """
select count(pg_terminate_backend(pid)) from (
  select pid from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()
  order by state = 'idle', state_change desc limit %s
) busiest
"""
# What a claim that did not wait for the disk has just logged. The last line lets it use an index.
_RECENT = """
select t.task_id, e.seq, e.at
from noeta._task t, lateral (select * from noeta.events where task_id = t.task_id and seq = t.seq offset 0) e
where t.status = 'running' and t.holder like 'workflows-%' and e.type = 'TaskWoken' and e.at > now() - interval '50 ms'
  and coalesce(t.lease_until, t.ready_at) is not null
"""
# Each flush first sleeps, with the lock that all writing of the log needs. Commits that do not wait pile up behind it.
_SLOW_FLUSHES = ["alter system set commit_delay = 100000", "alter system set commit_siblings = 0"]


class Faults:
    def __init__(self, random, names, server, network, hosts, senders_wires):
        self.struck = Counter()
        #: (task id, seq, time) of events that were seen to be committed just before a crash.
        self.witnessed = set()
        self._random, self._names = random, names
        self._server, self._network, self._hosts, self._senders_wires = server, network, hosts, senders_wires
        self._crashing = self._deploying = False
        self.release = "new"

    async def strike_until(self, enough, rate):
        """Faults overlap, and each sort strikes at least once. All have healed by the time this returns."""
        async with asyncio.TaskGroup() as group:
            due = time.monotonic()
            while names := [name for name in self._names if not (enough() and self.struck[name])]:
                # A busy machine must not slow the rate, but nor may a stall end in a burst.
                due = max(due, time.monotonic() - 1) + self._random.expovariate(rate)
                await asyncio.sleep(due - time.monotonic())
                [name] = self._random.choices(names, [FAULTS[name][0] for name in names])
                # Drawn here, so that the seed alone decides the sequence.
                host, dice = self._random.choice(self._hosts), type(self._random)(self._random.random())
                group.create_task(self._strike(name, host, dice))

    async def _strike(self, name, host, dice):
        if await getattr(self, f"_{name}")(host, dice):
            self.struck[name] += 1

    async def _kill(self, host, dice):
        process = dice.choice(host.processes)
        if not process.serves or process.frozen:
            return False
        process.end(signal.SIGKILL)
        return True

    async def _freeze(self, host, dice):
        process = dice.choice(host.processes)
        if not process.serves or process.frozen:
            return False
        process.frozen = True
        process.signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE * dice.uniform(1.2, 2))
        process.signal(signal.SIGCONT)
        process.frozen = False
        return True

    async def _backend(self, host, dice):
        try:
            async with await psycopg.AsyncConnection.connect(self._server.dsn, autocommit=True) as conn:
                return (await (await conn.execute(_TERMINATE, [dice.randint(1, 4)])).fetchone())[0]
        except psycopg.OperationalError:
            return False

    async def _crash(self, host, dice):
        if self._crashing:
            return False
        self._crashing = True
        await asyncio.to_thread(self._server.stop, "immediate")
        await asyncio.sleep(dice.uniform(0, LEASE))
        await asyncio.to_thread(self._server.start)
        self._crashing = False
        return True

    async def _amnesia(self, host, dice):
        """A crash that loses commits. In a plain one, some later commit has nearly always flushed them."""
        if self._crashing:
            return False
        self._crashing = True
        with contextlib.suppress(psycopg.OperationalError):  # Another fault may kill this backend.
            async with await psycopg.AsyncConnection.connect(self._server.dsn, autocommit=True) as conn:
                for statement in [*_SLOW_FLUSHES, "select pg_reload_conf()"]:
                    await conn.execute(statement)
                await asyncio.sleep(dice.uniform(0.2, 0.4))
                deadline = time.monotonic() + 2 * LEASE
                while not (seen := await (await conn.execute(_RECENT)).fetchall()) and time.monotonic() < deadline:
                    await asyncio.sleep(0.005)
                self.witnessed.update(seen)
        await asyncio.to_thread(self._server.stop, "immediate")
        (self._server.folder / "data/postgresql.auto.conf").write_text("")
        await asyncio.to_thread(self._server.start)
        self._crashing = False
        return True

    async def _reply(self, host, dice):
        if dice.random() < 0.4:
            return await dice.choice(self._senders_wires).lose_a_reply()
        # Idle claims are the commonest call, and the least interesting to lose.
        return await host.wire.lose_a_reply(
            re.compile(dice.choice([b"COMMIT", b"append", b"append", rb"noeta\.(claim|take)"]))
        )

    async def _listener(self, host, dice):
        return host.wire.silence_listeners()

    async def _partition(self, host, dice):
        if host.cut_off:
            return False
        host.cut_off = True
        with self._network.partition(host.number, one_way=dice.random() < 0.5):
            await asyncio.sleep(LEASE * dice.uniform(0.3, 2))
        host.cut_off = False
        return True

    async def _clock(self, host, dice):
        host.skew(dice.choice([-1, 1]) * dice.choice([5, 90, 3600, 86400]))
        return True

    async def _deploy(self, host, dice):
        if self._deploying:
            return False
        self._deploying, self.release = True, "new" if self.release == "old" else "old"
        for each in dice.sample(self._hosts, len(self._hosts)):
            await each.deploy(self.release)
            await asyncio.sleep(dice.uniform(0, 1))
        self._deploying = False
        return True
