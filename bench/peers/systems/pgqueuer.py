"""PgQueuer: the mark of a plain queue."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from bench.peers.marks import mark


async def noop(job):
    mark(int(job.payload))


def serve(url, options):
    async def main():
        manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(url))))
        manager.entrypoint("noop")(noop)
        await manager.run(**options)

    uvloop.run(main())


class Sender:
    COMPLETED = "select count(*) from pgqueuer_log where status = 'successful'"

    async def open(self, url, options):
        self.queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
        await self.queries.install()
        self.numbers = {}

    async def start(self, workflow, numbers):
        payloads = [str(number).encode() for number in numbers]
        jobs = await self.queries.enqueue([workflow] * len(numbers), payloads, [0] * len(numbers))
        self.numbers.update(zip(jobs, numbers, strict=True))
        return jobs

    def results(self, db):
        """It keeps no results, so a job's record of success stands for one."""
        return [
            self.numbers[job] for (job,) in db.execute("select job_id from pgqueuer_log where status = 'successful'")
        ]
