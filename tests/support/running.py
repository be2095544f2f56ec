"""A worker in the test's own loop, with a client that can wait for things."""

from contextlib import asynccontextmanager

from noeta_pg import AsyncClient, Worker
from tests.support.waiting import until_async


class Running(AsyncClient):
    worker: Worker

    async def result(self, task_id, timeout=20):
        return await super().result(task_id, timeout=timeout)

    async def requests(self, *args, **kwargs):
        """The open requests, once there is one."""
        return await until_async(lambda: AsyncClient.requests(self, *args, **kwargs))

    async def task_once(self, task_id, condition):
        async def check():
            task = await self.task(task_id)
            assert condition(task) or task.status != "ended", task
            return task if condition(task) else None

        return await until_async(check)

    async def waiting(self, task_id):
        return await self.task_once(task_id, lambda task: task.status == "waiting" and task.holder is None)

    async def stopped(self, task_id):
        return await self.task_once(task_id, lambda task: task.stopped)

    async def types(self, task_id):
        return [event.type for event in await self.events(task_id)]

    async def logged(self, task_id, type, count=1):
        """The data of the events of a type, once there are `count` of them."""

        async def check():
            found = [event.data for event in await self.events(task_id) if event.type == type]
            return len(found) >= count and found

        return await until_async(check)


@asynccontextmanager
async def running(app, dsn, **options):
    """Its poll is longer than any test waits, so whatever happens was notified or due. Leaving it gives no grace."""
    async with Worker(app, dsn, **{"poll": 60, "lease": 90, "grace": 0, **options}) as worker, Running(dsn) as run:
        run.worker = worker
        yield run
