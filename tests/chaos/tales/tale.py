"""What all tales have in common."""

import asyncio
import contextlib
import json
from collections import Counter

import psycopg

from noeta_pg import AsyncClient

_LIVE = """
select from unnest(array(select task_id from noeta.find(jsonb_build_object('labels', %s::jsonb), null, null))) root
where (select status <> 'ended' from noeta.tasks where task_id = root)
"""
_ROOTS = """
select t.task_id, t.result from noeta.find(jsonb_build_object('labels', %s::jsonb), null, null) f,
  lateral (select * from noeta.tasks where task_id = f.task_id offset 0) t
where t.parent_id is null
"""


async def persist(call, *arguments, **keywords):
    """Repeat a call until the database answers. It must be safe to repeat."""
    while True:
        try:
            return await call(*arguments, **keywords)
        except psycopg.OperationalError:
            await asyncio.sleep(0.1)


class Line:
    """A sender's way to the database: a client, and connections for SQL. A new one would cost more than its query."""

    def __init__(self, dsn):
        self.dsn, self.client, self._idle = dsn, AsyncClient(dsn), []

    async def close(self):
        await self.client.close()
        for conn in self._idle:
            await conn.close()

    async def sql(self, query, *arguments):
        async def attempt():
            async with self._connection() as conn:
                return await (await conn.execute(query, arguments)).fetchall()

        return await persist(attempt)

    async def once(self, key, call):
        """Have `call(client, conn)` commit exactly once, though it is not safe to repeat. Return its result."""

        async def attempt():
            async with self._connection() as conn:
                await conn.execute("begin")
                if (await conn.execute("insert into sent values (%s) on conflict do nothing", [key])).rowcount:
                    result = json.dumps(await call(AsyncClient(conn), conn), default=str)
                    await conn.execute("update sent set result = %s where key = %s", [result, key])
                [result] = await (await conn.execute("select result from sent where key = %s", [key])).fetchone()
                await conn.execute("COMMIT")
                return result

        return await persist(attempt)

    @contextlib.asynccontextmanager
    async def _connection(self):
        while self._idle and self._idle[-1].closed:
            self._idle.pop()
        conn = self._idle.pop() if self._idle else await psycopg.AsyncConnection.connect(self.dsn, autocommit=True)
        try:
            yield conn
        except BaseException:
            await conn.close()
            raise
        self._idle.append(conn)


class Tale:
    #: What it is there to exercise. A run fails if none of its tellings did one of these.
    verbs = ()

    @classmethod
    def title(cls):
        return cls.__name__.lower()

    def __init__(self, number, line, dice, folder):
        self.name, self.over = f"{self.title()}-{number}", False
        self.line, self.client, self.sql, self.dice, self.folder = line, line.client, line.sql, dice, folder
        self.labels = {"story": self.name}
        #: How often it used each verb, what it saw to be wrong as it went, and the ids of which no trace may be left.
        self.did, self.broken, self.erased = Counter(), [], []
        self._calls = 0

    async def run(self):
        await self.tell()
        await self.all_ended()
        self.over = True

    def check(self, db, evidence):
        """Yield (invariant, detail) for each broken promise, once the run is over."""
        return ()

    def expect(self, invariant, what, found, expected):
        if found != expected:
            self.broken.append((invariant, f"{what}: {found}, and not {expected}"))

    async def start(self, kind, count=1, input=None, *, client=None, prefix=None, **options):
        ids, options = [f"{prefix or self.name}-{n + 1}" for n in range(count)], {"labels": self.labels, **options}
        tasks = [{"kind": kind, "input": input, "task_id": task_id, "options": options} for task_id in ids]
        await persist((client or self.client).start_many, tasks)
        return ids

    async def once(self, call):
        self._calls += 1
        return await self.line.once(f"{self.name} {self._calls}", call)

    async def until(self, ask, *arguments, meets=bool, **keywords):
        while not meets(answer := await persist(ask, *arguments, **keywords)):
            await asyncio.sleep(0.25)
        return answer

    async def dawdle(self, most):
        await asyncio.sleep(self.dice.uniform(0, most))

    async def all_ended(self):
        await self.until(self.sql, _LIVE, json.dumps(self.labels), meets=lambda live: not live)

    async def roots(self):
        return {task_id for task_id, _ in await self.sql(_ROOTS, json.dumps(self.labels))}

    def results(self, db):
        return dict(db.execute(_ROOTS, [json.dumps(self.labels)]).fetchall())
