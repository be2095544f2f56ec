"""What must hold after a run. Each check yields what it finds broken.

`noeta.check()` judges the logs. The rest compare them with what Postgres cannot know: the senders' receipts, the ledger
of side effects, and the processes' own logs.
"""

import itertools
import traceback
from collections import Counter, defaultdict

from tests.chaos.tales.erasing import traces

_RETRIES = """
select task_id, epoch from noeta.events
where type = 'InputTaken' and data -> 'items' @> '[{"resume": {"action": "retry"}}]'
"""
_SENT = "select seq, dedupe_key, item from noeta.inbox where task_id = %s and dedupe_key ~ '^sent ' order by seq"
_ALLOWED = "select task_id, item ->> 'request_id' from noeta.inbox where item ->> 'decision' = 'allow'"


class Checker:
    def __init__(self, db, stories, evidence, postgres_log, processes):
        self._db, self._evidence = db, evidence
        self._stories, self._tales, self._mishaps = stories.told, stories.tales, stories.mishaps
        self._postgres_log, self._processes = postgres_log, processes
        self._effects = evidence.all_effects()
        self._erased = {word for tale in self._tales for word in tale.erased}

    def findings(self):
        """Return (invariant, task id or None, detail) for all that is wrong."""
        checks = [
            self._kernel,
            self._receipts,
            self._results,
            self._going_back,
            self._relays,
            self._repeats,
            self._approvals,
            self._own_promises,
            self._tenants,
            self._endings,
            self._logs,
        ]
        return [finding for check in checks for finding in check()]

    def _kernel(self):
        yield from self._db.execute("select invariant, task_id, detail from noeta.check()")

    def _receipts(self):
        for story in self._stories:
            inbox = self._db.execute(_SENT, [story.task_id]).fetchall()
            # A sender that was cut short may not have heard of its last batch.
            if (inbox if story.over else inbox[: len(story.receipts)]) != story.receipts:
                yield "acknowledged", story.task_id, "its inbox differs from its sender's receipts"

    def _results(self):
        """User code saw each item once, and in order."""
        for story in self._stories:
            query = "select outcome, result from noeta.tasks where task_id = %s"
            outcome, result = self._db.execute(query, [story.task_id]).fetchone() or (None, None)
            sent = [item for _, _, item in story.receipts]
            if story.kind in ("order", "tally", "till", "refund") and outcome == "completed":
                if result != [item["data"] for item in sent]:
                    yield "seen_once", story.task_id, "its result is not what was sent to it"
                if story.kind == "till" and story.over and story.replies != [15]:
                    yield "seen_once", story.task_id, f"its call had the replies {story.replies}"
            elif story.kind == "clerk" and story.over:
                yield from self._conversation(story, [item["message"] for item in sent if item["type"] == "Say"])
            elif story.over and outcome == "cancelled" and not story.cancelled_early:
                yield "ends", story.task_id, "nobody cancelled it"

    def _conversation(self, story, said):
        entries = self._db.execute("select role, text, data from noeta.transcript(%s)", [story.task_id]).fetchall()
        heard = Counter(text for role, text, _ in entries if role == "user")
        if any(heard[text] > 1 or not (heard[text] or story.cancelled_early) for text in said):
            yield "seen_once", story.task_id, "a message is missing from its conversation, or there twice"
        calls = [call["call_id"] for role, _, data in entries if role == "assistant" for call in data["calls"]]
        if Counter(calls) != Counter(data["call_id"] for role, _, data in entries if role == "tool"):
            yield "seen_once", story.task_id, "its tool calls and results do not pair up"
        for role, text, data in entries:
            if data.get("outcome") == "failed" and not (role == "tool" and data["name"] == "Agent"):
                yield "ends", story.task_id, f"a {role} failed: {text}"

    def _result(self, task_id):
        query = "select result from noeta.tasks where task_id = %s and outcome = 'completed'"
        return (self._db.execute(query, [task_id]).fetchone() or [None])[0]

    def _going_back(self):
        """A retry finishes the work, and a fork has the same past without doing it again."""
        for story in self._stories:
            if story.kind == "refund" and story.over:
                fork = f"{story.task_id}-fork"
                for task_id in (story.task_id, fork):
                    if self._result(task_id) != list(range(story.input)):
                        yield "seen_once", task_id, "it went back, and its result is not what was sent"
                if self._evidence.keys(fork) - {"repay"}:
                    yield "no_silent_repeat", fork, "it ran an effect of its past again"

    def _relays(self):
        for story in self._stories:
            if story.kind == "relay" and story.over:
                numbers = list(range(story.input))
                if self._result(story.task_id) != [2 * n for n in numbers]:
                    yield "seen_once", story.task_id, "its map did not give each child's result in order"
                if self._result(f"{story.task_id}-sink") != numbers:
                    yield "exactly_once", story.task_id, "its detached task did not get each of its signals once"

    def _repeats(self):
        """An effect runs again only in a later claim, after a retry was ordered. A transaction never does."""
        runs, retries = defaultdict(list), defaultdict(list)
        for effect in self._effects:
            if effect["task_id"] not in self._erased:  # Its orders to retry have gone with it.
                runs[effect["task_id"], effect["key"]].append(effect["epoch"])
        for task_id, epoch in self._db.execute(_RETRIES):
            retries[task_id].append(epoch)
        for (task_id, key), epochs in runs.items():
            for earlier, later in itertools.pairwise(sorted(epochs)):
                if not any(earlier < ordered <= later for ordered in retries[task_id]):
                    yield "no_silent_repeat", task_id, f"the ledger has {key} twice, with no retry between"

        for task_id, bookings in self._db.execute("""
            select task_id, count(booked) from noeta.tasks left join booked using (task_id) where kind = 'order'
            group by task_id, outcome having count(booked) > 1 or (count(booked) = 0 and outcome = 'completed')
        """):
            yield "exactly_once", task_id, f"its transaction committed {bookings} times"

    def _approvals(self):
        allowed = set(self._db.execute(_ALLOWED).fetchall())
        tasks, calls = {task_id for task_id, _ in allowed}, {(task_id, id.split(".")[0]) for task_id, id in allowed}
        for effect in self._effects:
            task_id, key = effect["task_id"], effect["key"]
            if (key == "pay" and task_id not in tasks) or (key.startswith("call-") and (task_id, key) not in calls):
                yield "approved", task_id, f"{key} ran, and nobody allowed it"

    def _own_promises(self):
        for name, error in self._mishaps:
            yield "told", name, error
        for tale in self._tales:
            try:
                broken = list(tale.check(self._db, self._evidence)) if tale.over else [("ends", "it never ended")]
            except Exception:
                broken = [("told", traceback.format_exc())]
            for invariant, detail in tale.broken + broken:
                yield invariant, tale.name, detail
        for trace in traces(self._db, self._erased):
            yield "erased", None, trace

    def _tenants(self):
        """No connection kept a tenant for its next user. A tenant's name begins the ids of its roots."""
        for task_id, tenant in self._db.execute("""
            select task_id, tenant from noeta.tasks where not starts_with(root_id, tenant)
            union all select task_id, tenant from booked where tenant is not null
        """):
            yield "confined", task_id, f"it acted for {tenant}"

    def _endings(self):
        for task_id, status, error in self._db.execute("""
            select task_id, status, error from noeta.tasks
            where status <> 'ended' or (outcome = 'failed' and error ->> 'code' is distinct from 'needs_human')
        """):
            yield "ends", task_id, f"it failed: {error}" if error else f"it is still {status}"

    def _logs(self):
        with self._postgres_log.open(errors="replace") as log:
            for line in log:
                if "deadlock" in line and "avoided deadlock" not in line:
                    yield "no_deadlock", None, line.strip()
        for process in self._processes:
            if process.crashes:
                yield (
                    "workers_live",
                    None,
                    f"{process.name} exited by itself, or stopped badly, {process.crashes} times",
                )
