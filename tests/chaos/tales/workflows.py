"""Tales of workflows: going back in bulk, a deploy, a batch of offers, and a workflow that holds a conversation."""

import itertools
import json

from noeta_pg import Attachment
from tests.chaos import ledger
from tests.chaos.tales.tale import Tale, persist


class Outage(Tale):
    """Tasks fail together, and are retried and then forked together."""

    verbs = ("retry_many", "fork_many")

    async def tell(self):
        self.ids = await self.start("refund", 3, 2)
        for task_id in self.ids:  # Both at once, since it may fail as soon as it has one.
            items = [{"type": "External", "name": "line", "data": n} for n in range(2)]
            batch = [{"task_id": task_id, "item": item, "dedupe_key": str(item["data"])} for item in items]
            await persist(self.client.deliver_many, batch)
        await self.all_ended()
        for task_id in self.ids:
            ledger.open_for(self.folder, task_id)

        async def retry(client, _):
            return [[each.task_id, each.error] for each in await client.retry_many(labels=self.labels, step="bank")]

        async def fork(client, _):
            return [each.new_task_id or each.error for each in await client.fork_many(self.ids, before_step="repay")]

        self.expect("acknowledged", "it retried", await self.once(retry), [[task_id, None] for task_id in self.ids])
        await self.all_ended()
        self.forks = await self.once(fork)
        self.did.update(self.verbs)

    def check(self, db, evidence):
        if (results := self.results(db)) != {task_id: [0, 1] for task_id in self.ids + self.forks}:
            yield "seen_once", f"its tasks and their forks returned {results}"
        if any(evidence.keys(fork) - {"repay"} for fork in self.forks):
            yield "no_silent_repeat", "a fork ran an effect of its past again"


class Deploy(Tale):
    """Tasks move between two releases, and nobody resumes one that the old release does not fit."""

    verbs = ("patched",)

    async def tell(self):
        self.ids = []
        while not self.did["patched"]:  # All workers may have the old release for a while.
            self.ids += (ids := await self.start("shipment", 4, prefix=f"{self.name}-{len(self.ids)}"))
            await self.all_ended()
            for task_id in ids:
                self.did["patched"] += len((await persist(self.client.task, task_id)).result or [])

    def check(self, db, evidence):
        steps = "select data ->> 'name' from noeta.events where task_id = %s and type = 'StepStarted'"
        for task_id, invoiced in self.results(db).items():
            expected = {f"charge {n}" for n in range(3)} | {f"invoice {n}" for n in invoiced or []}
            begun, ran = {name for (name,) in db.execute(steps, [task_id])}, evidence.keys(task_id)
            # Once it has been told True, only the new release fits it.
            if invoiced not in ([], [2], [1, 2], [0, 1, 2]) or begun != expected or ran - expected:
                yield "same_on_replay", f"{task_id} returned {invoiced}, began {begun} and ran {ran}"


class Offers(Tale):
    """Signals are offered together, and any that is passed over is sent alone."""

    verbs = ("offer",)
    ROUNDS = 6

    async def tell(self):
        self.ids = await self.start("sink", 4, self.ROUNDS)
        # A sink ends with its last signal, and a repeat must still get that one's receipt.
        for n in range(self.ROUNDS):
            item = {"type": "External", "name": "n", "data": n}
            batch = [{"task_id": task_id, "item": item, "dedupe_key": str(n)} for task_id in self.ids]
            made = dict(await self.sql("select n, seq from noeta.offer(%s::jsonb)", json.dumps(batch)))
            for place, delivery in enumerate(batch, 1):
                seq = made.get(place) or await persist(self.client.deliver, **delivery)
                self.expect("acknowledged", f"signal {n} had the seq", seq, n + 1)
            self.did["offer"] += 1
            await self.dawdle(0.2)

    def check(self, db, evidence):
        if (results := self.results(db)) != {task_id: list(range(self.ROUNDS)) for task_id in self.ids}:
            yield "seen_once", f"its tasks saw {results}"


class Scribe(Tale):
    """A workflow writes a conversation, and labels itself while its sender labels it too."""

    verbs = ("label", "publish", "ctx.conversation", "ctx.options", "ctx.cancel", "ctx.receive", "ctx.uuid and ctx.now")

    async def tell(self):
        self.rounds = self.dice.randint(2, 4)
        [self.task_id] = await self.start("scribe", input=self.rounds)
        for n in range(self.rounds):
            files = [Attachment(f"{self.name} {n}".encode(), "text/plain", f"{n}.txt")]
            await persist(self.client.say, self.task_id, f"page {n}", dedupe_key=str(n), attachments=files)
            await self.dawdle(0.3)
            await persist(self.client.label, self.task_id, {f"sender {n}": n})
            self.did.update(["label", "label", "publish", "ctx.conversation", "ctx.options"])
        await persist(self.client.signal, self.task_id, "file it", None, "end")
        self.did.update(self.verbs[-3:])

    def check(self, db, evidence):
        query = "select labels, published, result, noeta.spent(task_id) from noeta.tasks where task_id = %s"
        labels, published, result, spent = db.execute(query, [self.task_id]).fetchone()
        rounds = range(self.rounds)
        if labels != self.labels | {f"{who} {n}": n for who in ("sender", "own") for n in rounds}:
            yield "acknowledged", f"its labels are {labels}"
        if published != {f"page {n}": f"{n}.txt" for n in rounds}:
            yield "acknowledged", f"it published {published}"

        said = "select role, text from noeta.transcript(%s) where role <> 'notice'"
        turns = [[("user", f"page {n}"), ("assistant", f"copy of page {n}"), ("turn_end", None)] for n in rounds]
        if (found := db.execute(said, [self.task_id]).fetchall()) != [*itertools.chain(*turns), ("task_end", None)]:
            yield "seen_once", f"its transcript is {found}"
        calls = len(evidence.notes[self.task_id, "copy"])
        if not self.rounds <= spent["tokens"] <= calls:
            yield "counted", f"it spent {spent} in {calls} calls"

        stamps = [note["stamp"] for note in evidence.notes[self.task_id, "stamp"]]
        if not result or result["ending"] != ["file it", "cancelled"] or any(it != result["stamp"] for it in stamps):
            yield "same_on_replay", f"it returned {result}, and its step was given {stamps}"


TALES = (Outage, Deploy, Offers, Scribe)
