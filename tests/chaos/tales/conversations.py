"""Tales of agents. What the sender remembers of a conversation must be what its model says that it was sent."""

import asyncio
import hashlib
from collections import Counter

from noeta_pg import Attachment, NoSuchRequest
from tests.chaos.tales.tale import Tale, persist

#: The rigs of tests/frameworks, each of which is the kind of an agent.
RUNTIMES = ("builtin", "langgraph", "openai_agents", "pydantic_ai")
#: What a model call uses, how many calls the budget allows, and how many parallel calls a reply has.
TOKENS, ALLOWANCE, LOADS = 1100, 3, 3
#: The seconds that a rate limit puts between model calls.
SPACING = 0.5

_STOPPED = "[Request interrupted by user]"
_RETRIES = """
select count(*) from noeta.inbox where task_id = any(%s) and item @> '{"resume": {"action": "retry"}}'
"""
_CALLS = """
select coalesce(sum(input_tokens + output_tokens), 0) from noeta.model_calls where task_id = any(%s)
"""


class Talk(Tale):
    kind = None

    async def begin(self, history=None):
        self.own = self.client.for_tenant(self.name)
        self.task_id, self.tasks = self.name, [self.name]
        #: The messages that stand, each with its files; and for each that was ever sent, all that stood by then.
        self.said, self.context = [(entry["text"], []) for entry in history or [] if entry["role"] == "user"], {}
        await persist(self.own.start, self.kind, None, self.task_id, options={"labels": self.labels}, history=history)

    def message(self, word):
        return f"<{self.name} {len(self.context) + 1} {word}>"

    async def say(self, word, attachments=None, files=()):
        """Return the message and the name of its turn."""
        self.said.append((text := self.message(word), list(files)))
        self.context[text] = {"said": [it for it, _ in self.said], "files": [it for _, its in self.said for it in its]}
        return text, await persist(self.own.say, self.task_id, text, dedupe_key=text, attachments=attachments)

    async def turn(self, text, until="turn_end"):
        """Return the entries of a message's turn, once there is one with this role."""
        while True:
            *entries, live = await persist(self.own.transcript, self.task_id, pending=True)
            place = next((n for n, entry in enumerate(entries) if (entry.role, entry.text) == ("user", text)), None)
            for n in range(len(entries) if place is None else place, len(entries)):
                if entries[n].role == until:
                    return entries[place : n + 1]
            for request in live.data["requests"]:
                await self.answer(request)
            await asyncio.sleep(0.3)

    async def answered(self, text):
        """Return the entry of its answer."""
        entries = await self.turn(text)
        self.expect("ends", f"the turn of {text} was", entries[-1].data["outcome"], "answered")
        replies = [entry for entry in entries if entry.role == "assistant" and entry.text]
        self.expect("seen_once", f"the answers to {text} were", len(replies), 1)
        return replies[-1]

    async def end(self):
        """Return the entries of the whole conversation."""
        entries = await persist(self.own.transcript, self.task_id)
        found = [entry.text for entry in entries if entry.role == "user" and entry.text != _STOPPED]
        self.expect("seen_once", "its transcript had", found, [text for text, _ in self.said])
        await persist(self.own.cancel, self.task_id)
        return entries

    def check(self, db, evidence):
        for call in evidence.notes[self.name, "model"]:
            if (expected := self.context.get(call["said"][-1])) != {"said": call["said"], "files": call["files"]}:
                yield "remembered", f"its model was sent {call}, and not {expected}"

    def spent(self, db):
        return db.execute("select noeta.spent(tenant => %s)", [self.name]).fetchone()[0]["tokens"]


class Chat(Talk):
    """It begins with a history, and does each of the things that a person can do to a conversation, in any order."""

    VERBS = ("start with a history", "attach", "stop_turn", "rewind", "retry of a turn", "fork of a conversation")

    async def tell(self):
        await self.begin([{"role": "user", "text": f"<{self.name} 0 old>"}, {"role": "assistant", "text": "Long ago."}])
        #: The answers that were read, and the amounts that were allowed.
        self.takes, self.allowed = [], set()
        acts = [self.attach, self.stop, self.edit, self.regenerate, self.fork, self.refund]
        for act in self.dice.sample(acts, len(acts)):
            await act()
        await self.ask("hello")
        await self.end()
        self.did.update(self.verbs)

    async def ask(self, word, **files):
        text, _ = await self.say(word, **files)
        return await self.read(text)

    async def read(self, text):
        self.takes.append((text, (reply := await self.answered(text)).text))
        return reply

    async def attach(self):
        file = Attachment(self.dice.randbytes(2000), "image/png", "scan.png")
        reference = await persist(self.own.attach, self.task_id, file)
        await self.ask("look", attachments=[reference], files=[hashlib.sha256(file.data).hexdigest()])
        stored = await persist(self.own.attachment, self.task_id, reference["id"])
        self.expect("acknowledged", "its file came back the same", stored == file.data, True)

    async def stop(self):
        """The model would never finish. A second click must not stop the message that is queued behind."""
        slow, turn = await self.say("slow")
        queued, _ = await self.say("hello")
        for _ in range(2):
            await self.dawdle(0.4)
            await persist(self.own.stop_turn, self.task_id, turn)
        self.expect("ends", "the stopped turn was", (await self.turn(slow))[-1].data["outcome"], "interrupted")
        await self.read(queued)

    async def edit(self):
        """It rewinds at any point of a turn, which may have a call that waits for approval or is running."""
        text, _ = await self.say(self.dice.choice(["slow", "hello", "refund"]))
        [message] = await self.turn(text, until="user")
        await self.dawdle(0.3)
        await self.once(lambda client, _: client.rewind(self.task_id, message.seq))
        self.said.pop()

    async def regenerate(self):
        old = await self.ask("hello")
        await self.once(lambda client, _: client.rewind(self.task_id, old.seq))
        await self.dawdle(0.1)
        await self.once(lambda client, _: client.retry(self.task_id))
        new = await self.read(self.said[-1][0])
        self.expect("remembered", "its answer was written again", new.text != old.text, True)

    async def fork(self):
        """It goes on in a fork from before its last message, which the original keeps."""
        text, _ = await self.say("hello")
        [message] = await self.turn(text, until="user")
        fork = await persist(self.own.fork, self.task_id, message.seq, f"{self.name}-fork")
        await self.read(text)
        await self.end()
        self.task_id = fork
        self.tasks.append(fork)
        self.said.pop()

    async def refund(self):
        await self.ask("refund")
        [result] = [entry for entry in await self.turn(self.said[-1][0]) if entry.role == "tool"]
        self.paid = result.text.endswith("refunded")  # Or else the attendant vouched for it.

    async def answer(self, request):
        """Two people edit the amount at once, and both are told of the same winner."""
        asked = request["detail"]["arguments"]

        def edit(by):
            data = {"arguments": asked | {"amount": asked["amount"] + by}}
            return persist(self.own.answer, request["task_id"], request["request_id"], "allow", data=data)

        answers = await asyncio.gather(edit(1), edit(2), return_exceptions=True)
        for answer in answers:
            if isinstance(answer, Exception) and not isinstance(answer, NoSuchRequest):
                raise answer
        amounts = {answer.data["arguments"]["amount"] for answer in answers if not isinstance(answer, Exception)}
        self.expect("approved", "the editors were told of different winners", len(amounts) > 1, False)
        self.allowed |= amounts

    def check(self, db, evidence):
        yield from super().check(db, evidence)
        calls = evidence.notes[self.name, "model"]
        if strays := set(self.takes) - {(call["said"][-1], f"Take {call['take']}") for call in calls}:
            yield "seen_once", f"its model never gave the answers {strays}"

        refunds = Counter((note["amount"], note["tenant"]) for note in evidence.notes[self.name, "refund"])
        [retries] = db.execute(_RETRIES, [self.tasks]).fetchone()
        if refunds.keys() - {(amount, self.name) for amount in self.allowed} or (self.paid and not refunds):
            yield "approved", f"{self.allowed} was allowed, and its tool ran with {refunds}"
        if refunds.total() - len(refunds) > retries:
            yield "no_silent_repeat", f"its tool ran with {refunds}, after {retries} orders to retry"

        spent, [logged] = self.spent(db), db.execute(_CALLS, [self.tasks]).fetchone()
        if spent != logged or not len(self.takes) * TOKENS <= spent <= len(calls) * TOKENS:
            yield (
                "counted",
                f"it spent {spent} and logged {logged}, for {len(self.takes)} answers in {len(calls)} calls",
            )


def _chat(runtime):
    verbs = tuple(f"{verb} ({runtime})" for verb in (*Chat.VERBS, "answer with an edit"))
    return type(runtime, (Chat,), {"kind": runtime, "verbs": verbs})


class Budget(Talk):
    """Its tenant can pay for three calls, whatever crashes come between them."""

    kind, verbs = "miser", ("Budget and spent", "RateLimit")

    async def tell(self):
        await self.begin()
        texts = [(await self.say("hello"))[0] for _ in range(ALLOWANCE + 2)]
        await self.turn(texts[-1])
        errors = [(entry.data["error"] or {}).get("code") for entry in await self.end() if entry.role == "turn_end"]
        self.expect("within_limit", "its turns' errors were", errors, [None] * ALLOWANCE + ["budget_exceeded"] * 2)
        self.did.update(self.verbs)

    def check(self, db, evidence):
        yield from super().check(db, evidence)
        asked = {call["said"][-1] for call in evidence.notes[self.name, "model"]}
        if len(asked) != ALLOWANCE or self.spent(db) != ALLOWANCE * TOKENS:
            yield "within_limit", f"it spent {self.spent(db)}, and its model was asked {asked}"
        calls = [at for (at,) in db.execute("select at from noeta.model_calls where task_id = %s", [self.task_id])]
        [began] = db.execute("select created_at from noeta.tasks where task_id = %s", [self.task_id]).fetchone()
        if any((at - began).total_seconds() < n * SPACING - 0.1 for n, at in enumerate(sorted(calls))):
            yield "within_limit", f"from {began}, its model answered at {calls}"


class Parallel(Talk):
    """Several effects are in flight at once, and the attendant settles each that a crash leaves in doubt."""

    kind, verbs = "porter", ("parallel tools",)

    async def tell(self):
        await self.begin()
        text, _ = await self.say("carry")
        await self.answered(text)
        self.carried = [entry.text for entry in await self.end() if entry.role == "tool"]
        self.did.update(self.verbs)

    def check(self, db, evidence):
        yield from super().check(db, evidence)
        ran = {key.replace("load", "carried") for key in evidence.keys(self.task_id)}
        real = [text for text in self.carried if text.startswith("carried")]
        if len(self.carried) != LOADS or len(real) != len(set(real) & ran):
            yield "seen_once", f"its calls returned {self.carried}, and {ran} ran"


TALES = (*map(_chat, RUNTIMES), Budget, Parallel)
