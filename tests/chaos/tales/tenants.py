"""Tales of tenants. Their clients share connections with each other, and with the tales that have no tenant."""

from psycopg.conninfo import make_conninfo

from noeta_pg import AsyncClient, NoSuchTask
from tests.chaos.tales.erasing import restless_tree
from tests.chaos.tales.tale import Tale, persist


class Tenants(Tale):
    """Two tenants use the same key and labels. One reaches for the other's task, and is then erased."""

    verbs = ("for_tenant", "purge_many")

    async def tell(self):
        await self.beside(self.client.for_tenant(f"{self.name}-stays"))

    async def beside(self, stays):
        self.tenants = staying, leaving = f"{self.name}-stays", f"{self.name}-leaves"
        leaves = self.client.for_tenant(leaving)
        [self.theirs] = await self.start("lodger", client=stays, prefix=staying, unique_key=self.name)
        [own] = await self.start("lodger", input=self.theirs, client=leaves, prefix=leaving, unique_key=self.name)

        for verb, *arguments in [(leaves.task,), (leaves.signal, "leave", "pushed"), (leaves.cancel,), (leaves.purge,)]:
            await self.is_refused(verb, self.theirs, *arguments)
        await self.is_refused(stays.label, own, {"story": "taken"})
        for client, tenant in [(stays, staying), (leaves, leaving)]:
            self.expect("confined", "it found", {task.tenant for task in (await persist(client.find)).tasks}, {tenant})

        await persist(leaves.signal, own, "leave", "asked", "leave")
        self.expect("confined", "its task returned", await persist(leaves.result, own), ["asked", "refused"])
        await persist(leaves.schedule, self.name, "beat", "0 0 1 1 *")
        await restless_tree(self, leaves, f"{leaving}-tree")
        doomed = [task.task_id for task in (await persist(leaves.find)).tasks]
        await persist(self.client.purge_many, tenant=leaving)
        self.erased += [leaving, *doomed]

        await persist(stays.signal, self.theirs, "leave", "asked", "leave")
        self.did.update(["for_tenant", *self.verbs[1:]])

    async def is_refused(self, verb, *arguments):
        try:
            await persist(verb, *arguments)
        except NoSuchTask:
            return
        self.broken.append(("confined", f"{verb.__name__} reached another tenant's task"))

    def check(self, db, evidence):
        if (left := self.results(db)) != {self.theirs: ["asked", None]}:
            yield "confined", f"the tenant that stayed has {left}"
        for tenant in self.tenants:
            if (seen := {note["tenant"] for note in evidence.notes[f"{tenant}-1", "lodger"]}) != {tenant}:
                yield "confined", f"the task of {tenant}, its child and its transaction acted for {seen}"


class Bound(Tenants):
    """The tenant that stays has a role of its own, which is bound to it."""

    verbs = ("for_tenant", "purge_many", "bind_tenant")

    async def tell(self):
        role = f"{self.name}-stays"

        async def bind(_, conn):
            await conn.execute(f'create role "{role}" login in role customer')
            await conn.execute("select noeta.bind_tenant(%s, %s)", [role, role])

        await self.once(bind)
        async with AsyncClient(make_conninfo(self.line.dsn, user=role)) as client:
            await self.beside(client)


def allow_bindings(db):
    """The first binding alters the views, which is not done under load."""
    db.execute("create role customer; create role first_customer")
    db.execute("select noeta.grant_access('customer', 'sender'), noeta.bind_tenant('first_customer', 'first')")


TALES = (Tenants, Bound)
