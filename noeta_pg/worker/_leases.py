"""Keeps a worker's leases, and asks after its tasks' inboxes."""

import asyncio
import time

import psycopg

from noeta_pg.worker._host import Host
from noeta_pg.worker._lease import Lease
from noeta_pg.worker._timing import backoff, wait_for


class Leases:
    def __init__(self, host: Host) -> None:
        self.claims: dict[str, Lease] = {}
        #: Seconds between renewals. Shorter while the listener is down, since a renewal is also the poll.
        self.period = host.lease / 3
        self._host = host
        self._hinted: set[str] = set()
        self._early: set[str] = set()
        self._everything = False
        self._wake = asyncio.Event()

    def hint(self, task_id: str) -> None:
        """A task has had a delivery."""
        if task_id in self.claims:
            self._hinted.add(task_id)
            self._wake.set()
        else:
            self._early.add(task_id)  # The news can overtake the reply to the claim.

    def poll_all(self) -> None:
        self._everything = True
        self._wake.set()

    def add(self, claims: list[Lease]) -> None:
        early, self._early = self._early, set()
        for claim in claims:
            if earlier := self.claims.get(claim.task_id):
                if earlier.handing_back:  # Its reply is on the way, and the task is ours again already.
                    early.add(claim.task_id)
                else:
                    earlier.lose("the task was claimed again")
            self.claims[claim.task_id] = claim
            if claim.task_id in early:
                self.hint(claim.task_id)

    def remove(self, claim: Lease) -> None:
        if self.claims.get(claim.task_id) is claim:
            del self.claims[claim.task_id]

    async def renew_for_ever(self) -> None:
        renewed_at = time.monotonic()
        pauses = backoff(0.05, min(1, self.period))
        while True:
            await wait_for(self._wake, renewed_at + self.period - time.monotonic())
            self._wake.clear()
            hinted, self._hinted = self._hinted, set()
            if self._everything or time.monotonic() >= renewed_at + self.period:
                self._everything = False
                renewed_at = time.monotonic()
                hinted |= {name for name, claim in self.claims.items() if not claim.can_skip_renewal()}

            try:
                await self._renew([claim for name in hinted if (claim := self.claims.get(name)) and claim.held])
                pauses = backoff(0.05, min(1, self.period))
            except psycopg.Error:
                await asyncio.sleep(next(pauses))
                self.poll_all()

    async def expire_for_ever(self) -> None:
        """Stop work whose lease has run out by our own clock. Apart from renewing, which may be what hangs."""
        while True:
            now = time.monotonic()
            soonest = now + self._host.lease
            for claim in list(self.claims.values()):
                if claim.expires_at <= now:
                    claim.lose("its lease could not be renewed in time")
                else:
                    soonest = min(soonest, claim.expires_at)
            await asyncio.sleep(min(soonest - now, self._host.lease / 3))

    async def _renew(self, claims: list[Lease]) -> None:
        if not claims:
            return
        lease = self._host.lease
        takes = [claim.news.asking() for claim in claims]
        rows, asked_at = await self._host.kernel.renew([c.task_id for c in claims], [c.epoch for c in claims], lease)

        for claim, takes_before, row in zip(claims, takes, rows, strict=True):
            if row["held"]:
                claim.renewed(row, asked_at)
                if not claim.news.renewed(row, takes_before):
                    asyncio.get_running_loop().call_later(0.005, self.hint, claim.task_id)
            elif not claim.handing_back:
                claim.lose("the lease has lapsed, or the task was rewound or purged")
