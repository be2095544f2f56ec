"""Tales of deleting. At the end of the run, no row of any table may have an id that they erased."""

from noeta_pg import NoSuchTask
from tests.chaos.tales.tale import Tale, persist

_WORDS = bytes(byte if chr(byte).isalnum() or chr(byte) in "-_" else 32 for byte in range(256))


async def restless_tree(tale, client, prefix=None):
    """Start a tree that works until it is purged, and return its ids once it has grown, the root's first."""
    [root] = await tale.start("churn", input=2, client=client, prefix=prefix, context={"owner": tale.name})
    tree = await tale.until(client.tasks, tree=root, meets=lambda tasks: len(tasks) == 3)
    await tale.dawdle(0.5)
    return [task.task_id for task in sorted(tree, key=lambda task: task.depth)]


class Purge(Tale):
    """A tree that never rests is purged a few rows at a time."""

    verbs = ("purge",)

    async def tell(self):
        tree = await restless_tree(self, self.client)
        while await self.sql("select noeta.purge(task_id, 20) from noeta.tasks where task_id = %s", tree[0]):
            await self.dawdle(0.1)
        self.erased += tree
        self.did.update(self.verbs)


class Prune(Tale):
    """Each filter spares a task that all the others would let go, and a task loses its past and goes on."""

    verbs = ("prune with filters", "prune of idle tasks", "prune of a restarted task's past", "call")

    async def tell(self):
        old = {**self.labels, "old": True}
        [doomed] = await self.start("double", input=1, prefix=f"{self.name}-doomed", labels=old)
        [unlabelled] = await self.start("double", input=1, prefix=f"{self.name}-unlabelled")
        [other_kind] = await self.start("nap", prefix=f"{self.name}-nap", labels=old)
        later = {"labels": old, "start_at": "2999-01-01T00:00:00Z"}
        [cancelled] = await self.start("double", input=1, prefix=f"{self.name}-cancelled", **later)
        await persist(self.client.cancel, cancelled)
        await self.all_ended()

        [idle] = await self.start("lookout", input=0, prefix=f"{self.name}-idle", labels=old)
        [till] = await self.start("till", input=[], prefix=f"{self.name}-till", labels=old)
        await self.coins(till, range(7))
        await self.prune_until(lambda: self.is_gone(doomed), labels=old, kind="double", outcome="completed")
        await self.prune_until(lambda: self.is_gone(idle), labels=old, kind="lookout", idle=True)
        await self.prune_until(lambda: self.is_trimmed(till), labels=old, kind="till", idle=True)
        self.erased += [doomed, idle]

        await self.coins(till, range(7, 15))
        self.expect("seen_once", "its call had", await persist(self.client.call, till, "count", dedupe_key="call"), 15)
        self.spared = {unlabelled: 2, other_kind: None, cancelled: None, till: list(range(15))}
        self.did.update(self.verbs)

    async def coins(self, till, numbers):
        for n in numbers:
            await persist(self.client.signal, till, "coin", n, f"coin {n}")

    async def prune_until(self, done, **filters):
        while not await persist(done):
            await persist(self.client.prune, 0, **filters)
            await self.dawdle(0.5)

    async def is_gone(self, task_id):
        try:
            await self.client.task(task_id)
        except NoSuchTask:
            return True
        return False

    async def is_trimmed(self, task_id):
        return [event.type for event in await self.client.events(task_id, limit=2)][1:] == ["TaskRestarted"]

    def check(self, db, evidence):
        if (left := self.results(db)) != self.spared:
            yield "spared", f"it left {left}, and not {self.spared}"


TALES = (Purge, Prune)


def traces(db, erased):
    """Yield each row that has one of these ids as a word. It reads every table once, however many ids there are."""
    wanted = {word.encode() for word in erased}
    assert all(word.translate(_WORDS) == word for word in wanted)
    for (table,) in db.execute("select tablename from pg_tables where schemaname = 'noeta'").fetchall():
        with db.cursor().copy(f"copy noeta.{table} to stdout (format csv)") as rows:
            for row in map(bytes, rows):
                if not wanted.isdisjoint(row.translate(_WORDS).split()):
                    yield f"{table} still has {row[:200]}"
