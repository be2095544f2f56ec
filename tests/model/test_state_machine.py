"""Hypothesis makes the same calls of the kernel and of `model.py`, and compares all that they return and show.

Each call that could take a plain path is first made with it and without it.

NOETA_EFFORT=50 runs fifty times as many histories, and new ones each time.
"""

import contextlib
import copy
import os
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run
from psycopg.types.json import Jsonb

from tests.model.both_paths import PLAIN, TABLES, BothPaths
from tests.model.model import PER, RATE, Item, Model, Options, Refused, Wait

EFFORT = int(os.environ.get("NOETA_EFFORT", "1"))
CLOCK = Path(__file__).parents[1] / "sql" / "helpers" / "clock.sql"
START = datetime(2030, 1, 1, tzinfo=UTC)

SHOWN = """
select
  t.task_id, t.status, t.outcome, t.stopped, t.cancelled, t.lease_until, t.inbox_seq, t.inbox_read_seq, t.epoch,
  greatest(
    (select max(e.at) from noeta.events e where e.task_id = t.task_id),
    (select max(i.at) from noeta.inbox i where i.task_id = t.task_id)
  ) as stirred_at,
  t.seq, t.labels, t.parent_id, t.queue, t.tenant, t.active_at, t.timeout_at,
  (t.context ->> 'scheduled_for')::timestamptz as scheduled_for,
  exists (select from noeta._unique u where u.task_id = t.task_id) as has_key,
  array(select distinct l.active_at from noeta._label l where l.task_id = t.task_id) as listed_at,
  t.wait is not null as waits, case when t.status = 'waiting' then t.ready_at end as due,
  array(select r.request_id from noeta.requests r where r.task_id = t.task_id order by 1) as requests,
  array(select m.name from noeta.timers m where m.task_id = t.task_id order by 1) as timers,
  array(select a ->> 'id' from jsonb_array_elements(t.in_doubt) a order by 1) as in_doubt,
  (
    select count(*) from noeta.events e where e.task_id = t.task_id and e.type = 'TaskWoken' and e.seq > all(
      select r.seq from noeta.events r where r.task_id = t.task_id and r.type = 'TaskRestarted'
    )
  ) as wakes
from noeta.tasks t
"""
ANY = object()  # Any outcome but a refusal.
#: Ids that the model can foresee. A call that is rolled back uses none up.
NEW_ID = """
create or replace function noeta._new_id() returns text language sql volatile as $$
  select 'new-' || set_config('test.ids', (current_setting('test.ids')::int + 1)::text, false)
$$
"""
#: What some history must get done, or the rules for it prove nothing.
DEEDS = ("retry", "fork", "label", "trim", "restart", "close_inbox", "detached", "NT009", "NT010")
DEEDS += ("hidden", "across", "hand_over", "timed_out", "kept_out", "caught_up", "put_off", "paged", "purged_alive")
DEEDS += ("paused", "ordered", "purged_many", "spared", "pruned_idle", "stop_turn", "for_later", "rewind", "retry_turn")

IDS = ("a", "b", "c", "d", "e")
CHILD = ("task_id", "group", "detached", "must_be_new")
OUTCOMES = ("completed", "failed", "cancelled")
TENANTS = ("acme", "zeta")
SIGNALS = ("x", "y")
REQUESTS = ("approval-1", "approval-2", "question-1")


def moment(seconds):
    return None if seconds is None else START + timedelta(seconds=seconds)


def iso(seconds):
    return None if seconds is None else moment(seconds).isoformat()


def options_json(options):
    given = vars(options) | {"start_at": iso(options.start_at)}
    if (hold := given.pop("hold")) is not None:
        given["concurrency"] = {"key": "c", "limit": 1, "hold": hold}
    return {key: value for key, value in given.items() if value is not None}


def wait_json(wait):
    arms = [{"on": on, "ids": ids, **({"until": iso(wait.until)} if on == "timer" else {})} for on, ids in wait.arms]
    return {**(arms[0] if len(arms) == 1 else {"on": "any", "of": arms}), "until": iso(wait.until), "only": wait.only}


def item_json(item):
    return {
        "Say": {"type": "Say", "message": "m"},
        "External": {"type": "External", "name": item.key},
        "Cancel": {"type": "Cancel", "turn_only": not item.full},
    }[item.type]


def patch_json(*, begin=None, finish=None, child=None, timer=None, withdraw=None, deliver=None, **how):
    return {
        "begin": begin and [dict(zip(("id", "effect", "cleanup", "in_doubt_until"), begin, strict=True))],
        "finish": finish and [finish],
        "children": child and [{"kind": "k", "queue": child[0], **dict(zip(CHILD, child, strict=True))}],
        "timers": timer and [{"name": timer[0], "at": iso(timer[1])}],
        "withdraw": withdraw and [withdraw],
        "deliver": deliver
        and [{"task_id": deliver[0], "item": item_json(deliver[1]), "wake": deliver[1].wake, "required": deliver[2]}],
        "close_inbox": how.get("close_inbox"),
        "restart": how.get("restart") and {"input": 1},
        "wait": how.get("wait") and wait_json(how["wait"]),
        "keep": how.get("keep"),
        "park": how.get("park") and {"reason": "asked"},
        "end": how.get("end") and {"outcome": how["end"], "if_drained": how["if_drained"]},
        "release": how.get("release"),
    }


def summary(item):
    key = item.get("name") or item.get("request_id") or item.get("child_id")
    return item["seq"], item["type"], key, item.get("wake", True), "handed_to" in (item["sender"] or {})


class Kernel(RuleBasedStateMachine):
    def __init__(self, db, paths, done):
        super().__init__()
        self.db, self.paths, self.done = db, paths, done
        self.model = Model()
        self.epochs = {}
        #: For each task, a copy of its model as it was when its log ended at each seq.
        self.pasts = {}
        self.forks = 0
        tables = ", ".join(f"noeta.{table}" for table in (*TABLES, "_turn", "_pause"))
        db.execute(f"truncate {tables}; reset test.now; set test.ids = 0")

    def both(self, in_model, query, *arguments):
        """Make one call of each, and compare. A refusal must change nothing."""
        before = copy.deepcopy(self.model)
        call = query, [getattr(argument, "obj", argument) for argument in arguments]
        note(f"at {self.model.now}: {call}")
        try:
            expected = in_model(self.model)
        except Refused as refusal:
            expected, self.model = refusal.args[0], before
        self.paths.compare(f"select * from noeta.{query}", arguments)
        try:
            got = self.db.execute(f"select * from noeta.{query}", arguments).fetchone()
        except psycopg.Error as error:
            got = error.sqlstate
        if isinstance(got, dict) and got.get("error_code"):
            got = got["error_code"]
        if isinstance(got, dict) and "inputs" in got:
            got["inputs"] = [summary(item) for item in got["inputs"]]
        if isinstance(got, dict) and expected is ANY:
            got = ANY
        elif isinstance(got, dict) and isinstance(expected, dict):
            got = {key: got[key] for key in expected}
        elif isinstance(got, dict) and len(got) == 1:
            [got] = got.values()
        assert got == expected, call
        if self.model is before:
            self.done[got] += 1
        return self.model is not before

    def chance(self, odds):
        return self.dice.random() < odds

    def those(self, condition):
        return [task.id for task in self.model.tasks.values() if condition(task)]

    def pick(self, condition, others=None):
        """Mostly a task that the call suits, and now and then any."""
        suited = self.those(condition)
        return self.dice.choice(suited if suited and self.chance(0.9) else others or list(self.model.tasks))

    def holder(self):
        id = self.pick(self.model.holds)
        stale = len(self.epochs[id]) > 1 and self.chance(0.06)
        return id, stale, self.epochs[id][-2 if stale else -1]

    def is_held(self):
        return bool(self.those(self.model.holds))

    @initialize(seed=st.integers(0, 2**32))
    def begin(self, seed):
        # Hypothesis picks the calls, and dice their arguments: its own choices are so plain that few got far.
        self.dice = random.Random(seed)
        self.start()
        self.agree()
        self.work()

    @rule()
    def start(self):
        self.start_one(self.dice.choice(IDS[:3]), self.options())

    def options(self, **fixed):
        possible = {
            "unattended": (0.15, True),
            "start_at": (0.15, self.model.now + 20),
            "tenant": (0.3, self.dice.choice(TENANTS)),
            "unique_key": (0.2, "u"),
            "timeout": (0.1, self.dice.choice([20, 100])),
            "hold": (0.1, self.chance(0.7)),
        }
        return Options(**{key: value for key, (odds, value) in possible.items() if self.chance(odds)} | fixed)

    def start_one(self, id, options):
        query = "start('k', null, %s, %s, %s)"
        self.both(lambda m: m.start(id, options), query, id, id, Jsonb(options_json(options)))

    def start_another(self, **fixed):
        """Return the id of a new task, or of the one that has its key."""
        id = next(id for n in range(100) if (id := f"extra-{n}") not in self.model.tasks)
        options = self.options(**fixed)
        self.start_one(id, options)
        self.agree()
        return id if id in self.model.tasks else self.model.key_holder(options.tenant, options.unique_key).id

    def use_limits(self):
        """As a rule this would crowd out the work, and so would the tasks that it adds: it purges most of them."""
        before = set(self.model.tasks)
        uses = [self.confine, self.cross, self.debounce, self.time_out, self.contend, self.run_schedule, self.throttle]
        self.dice.choice([*uses, self.time_out, self.run_schedule, self.converse, self.converse, self.retire])()
        self.agree()
        self.find()
        for id in self.those(lambda task: task.id not in before and self.chance(0.9)):
            self.purge(id)
        if self.model.tasks and self.chance(0.1):
            self.purge(self.pick(self.model.children))
        if not self.model.tasks:
            self.start()

    @contextlib.contextmanager
    def scope(self, tenant):
        self.model.scope = tenant
        self.db.execute("select set_config('noeta.tenant', %s, false)", [tenant])
        try:
            yield
        finally:
            self.model.scope = None
            self.db.execute("reset noeta.tenant")

    def confine(self):
        with self.scope(
            self.dice.choice([task.tenant for task in self.model.tasks.values() if task.tenant] or TENANTS)
        ):
            seen = [row["task_id"] for row in self.db.execute("select task_id from noeta.tasks order by 1")]
            assert seen == sorted(filter(self.model.visible, self.model.tasks))
            for hidden in self.those(lambda task: task.id not in seen)[:1]:
                self.done["hidden"] += not self.both(lambda m, id=hidden: m.cancel(id, True), "cancel(%s)", hidden)
                self.purge(hidden)
            for call in self.dice.sample([self.start, self.send, self.cancel, self.label, self.retry, self.find], 3):
                call()

    def cross(self):
        other = self.pick(lambda task: not task.outcome)
        self.claim_one(id := self.start_another(tenant=self.dice.choice(TENANTS), start_at=None))
        self.agree()
        self.done["across"] += self.model.tasks[id].tenant != self.model.tasks[other].tenant
        item = Item("Cancel", full=True, from_task=True) if self.chance(0.5) else Item("Say", from_task=True)
        for patch in ({"deliver": (other, item, self.chance(0.6))}, {"child": (other, None, self.chance(0.7), False)}):
            self.apply(id, False, self.epochs[id][-1], patch)

    def debounce(self):
        keyed = {"unique_key": "u", "tenant": self.dice.choice([None, *TENANTS]), "start_at": None}
        self.claim_one(id := self.start_another(**keyed))
        self.agree()
        for _ in range(3):
            if self.chance(0.6):
                self.start_another(**keyed)
            self.both(lambda m: m.send(id, Item("External", "x")), "signal(%s, 'x')", id)
        for _ in range(2):  # The task, and then its successor.
            made = self.model.ids_made
            self.finish(id)
            if self.model.ids_made == made:
                break
            self.done["hand_over"] += 1
            if self.chance(0.4):
                self.both(lambda m: m.cancel(f"new-{m.ids_made}", True), "cancel(%s)", f"new-{made + 1}")
                self.both(lambda m, id=id: m.retry(id) or ANY, "retry(%s)", id)
                self.claim_one(id)
                break
            self.claim_one(id := f"new-{made + 1}")
            self.agree()

    def finish(self, id):
        self.apply(id, False, self.epochs[id][-1], {"end": self.dice.choice(OUTCOMES), "if_drained": False})
        self.agree()

    def time_out(self):
        id = self.start_another(timeout=20)
        for _ in range(2):
            self.move_clock(self.dice.choice([10, 20]))
            self.done["timed_out"] += 0 < (self.model.tasks[id].timeout_at or 0) <= self.model.now
            if self.chance(0.4):
                self.both(lambda m: m.tick(id), "tick(%s)", id)
            elif self.chance(0.5):
                self.sweep()
            else:
                self.claim_one(id)
            self.agree()

    def contend(self):
        first, second = (self.start_another(hold=self.chance(0.85), start_at=None, unique_key=None) for _ in range(2))
        self.claim_one(first)
        self.agree()
        self.apply(first, False, self.epochs[first][-1], {"wait": Wait((("input", ()),)), "keep": self.chance(0.2)})
        self.agree()
        self.claim_one(second)
        self.done["kept_out"] += not self.model.tasks[second].claims and not self.model.tasks[first].lease
        self.claim_one(first)
        self.agree()
        self.finish(first)
        self.claim_one(second)

    def run_schedule(self):
        options = self.options(start_at=None, unique_key=None, timeout=None)
        how = {"overlap": self.dice.choice(["skip", "allow", "allow"]), "catch_up": self.dice.choice([1, 2, 2, 2])}
        query = "schedule('s', 'k', '* * * * *', queue => 'clock', options => %s)"
        self.both(lambda m: moment(m.schedule(options, **how)), query, Jsonb(options_json(options) | how))
        for _ in range(3):
            self.move_clock(self.dice.choice([10, 60, 130, 130]))
            if self.chance(0.7 if self.model.plan.paused else 0.2):
                pause, query = not self.model.plan.paused or self.chance(0.2), "pause_schedule('s', %s, %s)"
                self.both(lambda m, pause=pause: moment(m.pause_schedule(pause)), query, pause, options.tenant)
                self.done["paused"] += pause
            if self.chance(0.3):
                self.done["ordered"] += self.both(Model.run_schedule, "run_schedule('s', %s)", options.tenant)
                self.agree()
            made = self.model.ids_made
            self.both(Model.fire, "tick('clock')")
            self.done["caught_up"] += self.model.ids_made - made > 1
            self.agree()
            if self.model.plan.last and self.chance(0.5):
                self.claim_one(self.model.plan.last)
                self.agree()
                self.finish(self.model.plan.last)
        self.db.execute("select noeta.unschedule('s', %s)", [options.tenant])

    def retire(self):
        """Of three tasks, two end and one rests. Then some are pruned, or purged, by their tenant or labels."""
        for patch in ({"end": "completed"}, {"end": "failed"}, {"wait": Wait((("input", ()),))}):
            self.claim_one(id := self.start_another(start_at=None, unique_key=None, timeout=None, hold=None))
            self.agree()
            self.apply(id, False, self.epochs[id][-1], patch | {"if_drained": False} if "end" in patch else patch)
            self.label(id)
            self.agree()
        self.move_clock(self.dice.choice([10, 20]))
        if self.chance(0.7):
            self.purge_many()
        self.prune(choosy=1, idle=0.5)
        self.agree()
        if self.chance(0.6):
            self.prune(choosy=0, idle=1)

    def converse(self):
        """A conversation, which is purged afterwards: the other rules know nothing of turns."""
        id = self.start_another(start_at=None, unique_key=None, timeout=None, hold=None, unattended=False)
        seqs = {}  # Of each message that has joined: by its seq in the inbox, its seq in the log.
        for n in range(14):
            task = self.model.tasks[id]
            if len(task.queued) < 2:
                wake = self.chance(0.8)
                self.both(lambda m, wake=wake: m.send(id, Item("Say", wake=wake)), "say(%s, 'm', wake => %s)", id, wake)
            if self.chance(0.7):
                self.speak(id, seqs, n)
            task, act = self.model.tasks[id], self.dice.choice(["stop", "stop", "rewind", "retry", "retry", "crash"])
            if act == "stop":
                turn = self.dice.choice([*task.open_turn(), *task.queued, self.dice.randint(1, len(task.inbox) + 1)])
                self.done["stop_turn"] += self.both(lambda m, t=turn: m.stop_turn(id, t), "stop_turn(%s, %s)", id, turn)
                self.done["for_later"] += self.model.tasks[id].inbox[-1].for_later
            elif act == "rewind" and seqs:
                message, seq = self.dice.choice(list(seqs.items())[-3:])
                self.done["rewind"] += self.both(
                    lambda m, at=message: m.rewind(id, at) or ANY, "rewind(%s, %s)", id, seq
                )
            elif act == "retry":
                self.done["retry_turn"] += self.both(lambda m: m.retry(id) or ANY, "retry(%s)", id)
            elif act == "crash":
                self.move_clock(30)
            self.agree()
        self.purge(id)

    def speak(self, id, seqs, n):
        """The holder lets the next message join, or ends the turn. With that it may spawn, begin an effect or wait."""
        self.claim_one(id)
        self.agree()
        if self.chance(0.8):
            self.both(lambda m: m.take(id, False), "take(%s, %s)", id, self.epochs[id][-1])
        task = self.model.tasks[id]
        joining = [seq for seq in task.queued if seq <= task.taken][:1]
        if task.open_turn() and (not joining or self.chance(0.7)):
            entry = self.dice.choice(["answered", "failed", "interrupted"])
            event = {"type": "TurnEnded", "data": {"outcome": entry}}
        elif joining:
            event = {"type": "MessageAdded", "data": {"inbox_seq": (entry := joining[0])}}
        else:
            return
        wait = Wait((self.dice.choice([("input", ()), ("approval", (f"approval-{n}",))]),))
        child, begin = (f"{id}-{n}", None, False, False), (str(n), True, False, "message")
        patch = self.dice.choice([{}, {"wait": wait}, {"wait": wait}, {"child": child}, {"begin": begin}])
        spawned = [{"type": "ChildSpawned", "data": {"child_id": child[0]}}] * ("child" in patch)
        arguments = id, self.epochs[id][-1], Jsonb([event, *spawned]), Jsonb(patch_json(**patch))
        made = self.both(lambda m: m.append(id, False, entry=entry, **patch), "append(%s, %s, %s, %s)", *arguments)
        if made and event["type"] == "MessageAdded":
            query = "select max(seq) from noeta.events where task_id = %s and type = 'MessageAdded'"
            seqs[entry] = self.db.execute(query, [id]).fetchone()["max"]
        self.agree()

    def throttle(self):
        for _ in range(5):
            if self.chance(0.2):
                until = self.dice.choice([None, self.model.now + 10, self.model.now + 40])
                self.both(lambda m, at=until: m.pause_throttle(at) or ANY, "pause_throttle('t', %s)", moment(until))
            cost, waited = self.dice.choice([1, 1, 2]), self.chance(0.4)
            query = "select noeta.throttle('t', %s, %s, %s, %s) as at"
            turn = self.db.execute(query, [RATE, timedelta(seconds=PER), cost, waited]).fetchone()["at"]
            assert turn == moment(self.model.throttle(cost, waited))
            self.done["put_off"] += turn > moment(self.model.now)
            if self.chance(0.4):
                self.move_clock(10)

    def find(self):
        like = self.model.tasks[self.pick(lambda task: task.labels)]
        filters = {"tenant": like.tenant, "status": like.status, "labels": like.labels, "active_since": like.active_at}
        filters = {key: value for key, value in filters.items() if value and self.chance(0.4)}
        given = Jsonb({key: iso(value) if key == "active_since" else value for key, value in filters.items()})
        order_by, found, after = self.dice.choice(["active_at", "created_at"]), [], None
        while page := self.db.execute("select * from noeta.find(%s, %s, 2, %s)", [given, after, order_by]).fetchall():
            found, after = found + [row["task_id"] for row in page], page[-1]["cursor"]
        assert found == self.model.find(order_by, **filters), (filters, order_by)
        self.done["paged"] += len(found) > 2

    def filters(self, *names):
        like = self.model.tasks[self.pick(lambda task: not task.parent and (task.labels or task.tenant))]
        return {name: value for name in names if (value := getattr(like, name)) and self.chance(0.75)}

    def purge(self, id):
        self.erase(lambda m: m.purge(id), "purge(%s, %s)", id)

    def purge_many(self):
        filters, count = self.filters("tenant", "labels"), len(self.model.tasks)
        self.erase(lambda m: m.purge_many(filters), "purge_many(%s, %s)", Jsonb(filters))
        self.done["purged_many"] += 0 < len(self.model.tasks) < count
        if not self.model.tasks:
            self.start()
            self.agree()

    def erase(self, in_model, query, what):
        note(f"at {self.model.now}: {query} of {getattr(what, 'obj', what)}")
        before, rows, deleted = dict(self.model.tasks), self.dice.choice([3, 1000]), 0
        try:
            expected = in_model(self.model)
        except Refused as refusal:
            expected = refusal.args[0]
        try:
            while not (batch := self.db.execute(f"select * from noeta.{query}", [what, rows]).fetchone())["done"]:
                deleted += batch["deleted"]
            deleted += batch["deleted"]
        except psycopg.Error as error:
            deleted = error.sqlstate
        assert deleted == expected
        if gone := list(set(before) - set(self.model.tasks)):
            left = " union all ".join(f"select task_id from noeta.{table}" for table in TABLES)
            assert self.db.execute(f"select * from ({left}) t where task_id = any(%s)", [gone]).fetchall() == []
        for each in gone:
            self.done["purged_alive"] += before[each].lease is not None
            del self.epochs[each], self.pasts[each]

    @rule()
    def send(self):
        id = self.pick(lambda task: not task.outcome, IDS)
        key, wake, missing_ok = self.dice.choice([None, None, "1", "2"]), self.chance(0.65), self.chance(0.3)
        name = self.dice.choice([None, *SIGNALS])
        item = Item("External" if name else "Say", name, wake, dedupe_key=key)
        query = f"{'signal' if name else 'say'}(%s, %s, dedupe_key => %s, wake => %s, missing_ok => %s)"
        self.both(lambda m: m.send(id, item, missing_ok), query, id, name or "m", key, wake, missing_ok)

    @precondition(lambda self: self.those(lambda task: task.requests))
    @rule()
    def answer(self):
        id = self.pick(lambda task: task.requests)
        name = self.dice.choice(list(self.model.tasks[id].requests) or REQUESTS)
        as_question = name.startswith("question") != (self.chance(0.1))
        decision = None if as_question else self.dice.choice(["allow", "allow", "deny"])
        item = Item("Answer", name, decision=decision, dedupe_key=f"answer:{name}")
        self.both(lambda m: m.send(id, item), """answer(%s, %s, %s, data => '"yes"')""", id, name, decision)

    @precondition(lambda self: self.those(lambda task: task.claims and not task.outcome))
    @rule()
    def cancel(self):
        id = self.pick(lambda task: not task.outcome and self.model.children(task), IDS)
        full = self.chance(0.5)
        self.both(lambda m: m.cancel(id, full), "cancel(%s, turn_only => %s)", id, not full)

    @precondition(lambda self: self.those(lambda task: task.stopped_at is not None))
    @rule()
    def resume(self):
        id = self.pick(lambda task: task.stopped_at is not None)
        activity = self.dice.choice([None, *self.model.tasks[id].in_doubt, "1"])
        item = Item("Say", resume=True, settles=activity)
        self.both(lambda m: m.send(id, item), "resume(%s, activity => %s)", id, activity)

    def label(self, id=None):
        id, labels = id or self.dice.choice(IDS), {self.dice.choice("kl"): self.dice.randrange(3)}
        self.done["label"] += self.both(lambda m: m.label(id, labels) or ANY, "label(%s, %s)", id, Jsonb(labels))

    @rule()
    def go_back(self):
        """One rule for all of these, or they would crowd out the work that they need."""
        self.work()
        self.agree()
        possible = [self.retry, self.prune, self.fail_and_retry, self.fail_and_retry, *[self.fork] * (self.forks < 2)]
        if self.is_held():
            possible += [self.restart_and_prune, self.close_and_send]
        self.dice.choice(possible)()
        self.agree()
        self.work()

    def close_and_send(self):
        id, stale, epoch = self.holder()
        self.apply(id, stale, epoch, {"close_inbox": True})
        self.agree()
        for to in (id, "nobody"):
            self.apply(*self.holder(), {"deliver": (to, Item("Say", from_task=True), self.chance(0.7))})

    def retry(self):
        id = self.pick(lambda task: task.outcome in ("failed", "cancelled") and not task.parent, IDS)
        if id in self.model.tasks and not all(task.outcome for task in self.model.tree(self.model.tasks[id])):
            self.move_clock(10)  # Or the call would wait for them.
        self.done["retry"] += self.both(lambda m: m.retry(id) or ANY, "retry(%s)", id)

    def fail_and_retry(self):
        """A whole tree ends, in any order, and goes back."""
        tree = self.model.tree(self.model.tasks[self.pick(lambda task: not task.parent and not task.outcome)])
        for id in self.dice.sample([task.id for task in tree], len(tree)):
            self.claim_one(id)
            self.agree()
            self.apply(id, False, self.epochs[id][-1], {"end": self.dice.choice(OUTCOMES), "if_drained": False})
            self.agree()
        self.retry()

    def restart_and_prune(self):
        self.apply(*self.holder(), {"restart": True})
        self.agree()
        self.work()
        self.agree()
        self.prune()

    def fork(self):
        id, new_id = self.pick(lambda task: task.claims), f"fork-{self.forks}"
        seq, past = self.dice.choice([each for each in self.pasts[id].items() if each[0] > 1] or [(0, None)])
        if past and self.both(lambda m: m.fork(id, past, new_id), "fork(%s, %s, %s)", id, seq + 1, new_id):
            self.forks += 1
            self.done["fork"] += 1
            # It has the original's epoch.
            self.epochs[new_id] = self.epochs[id][-1:]

    def prune(self, choosy=0.3, idle=0.2):
        age = self.dice.choice([0, 0, 20])
        trimmed = {task.id: task.trimmed for task in self.model.tasks.values()}
        filters, idle = self.filters("tenant", "labels", "outcome") if self.chance(choosy) else {}, self.chance(idle)
        note(f"at {self.model.now}: prune {age}, {filters}, idle: {idle}")
        alive, query = self.those(lambda task: not task.outcome), "select noeta.prune(%s, 1000, %s, %s)"
        count = self.db.execute(query, [timedelta(seconds=age), Jsonb(filters), idle]).fetchone()["prune"]
        assert bool(count) == self.model.prune(age, filters, idle)
        self.done["pruned_idle"] += bool(alive - self.model.tasks.keys())
        self.done["spared"] += bool(filters) and copy.deepcopy(self.model).prune(age, {}, idle)
        self.done["trim"] += len(self.those(lambda task: task.trimmed > trimmed[task.id] and not task.outcome))
        for id in set(trimmed) - set(self.model.tasks):
            del self.epochs[id], self.pasts[id]
        if not self.model.tasks:
            self.start()

    @rule()
    def claim(self):
        self.claim_one(self.pick(lambda task: not task.outcome and not self.model.holds(task)))

    def claim_one(self, id):
        self.both(lambda m: m.claim(id), """claim('w', %s, options => '{"protocol": 2}')""", id)

    @rule()
    def work(self):
        """Several calls in a row, as a worker makes them."""
        self.claim()
        self.agree()
        for _ in range(self.dice.randint(1, 3)):
            if self.is_held():
                self.dice.choice([self.append, self.append, self.append_plainly, self.send, self.take])()
                self.agree()
        if self.chance(0.15):
            self.label()
        if self.chance(0.2):
            self.use_limits()
            self.agree()

    @rule()
    def crash(self):
        for _ in range(self.dice.randint(1, 3)):
            self.move_clock(30)
            self.claim()
            self.agree()

    @precondition(is_held)
    @rule()
    def take(self):
        id, stale, epoch = self.holder()
        self.both(lambda m: m.take(id, stale), "take(%s, %s)", id, epoch)

    @precondition(lambda self: self.those(lambda task: task.lease))
    @rule()
    def renew(self):
        (id, stale, epoch), lease = self.holder(), self.dice.choice([5, 60])
        query = "renew(array[%s], array[%s::bigint], %s)"
        self.both(lambda m: m.renew(id, stale, lease), query, id, epoch, timedelta(seconds=lease))

    @precondition(lambda self: self.those(lambda task: task.lease))
    @rule()
    def append(self):
        id, stale, epoch = self.holder()
        patch = self.changes()
        patch |= self.hand_back(self.model.tasks[id], patch.get("child"))
        self.apply(id, stale, epoch, patch)

    def apply(self, id, stale, epoch, patch):
        query = """append(%s, %s, '[{"type": "E"}]', %s)"""
        if self.both(lambda m: m.append(id, stale, **patch), query, id, epoch, Jsonb(patch_json(**patch))):
            self.done.update([*patch, *(["detached"] if "child" in patch and patch["child"][2] else [])])

    @precondition(lambda self: self.those(lambda task: task.lease))
    @rule()
    def append_plainly(self):
        """An append of a shape that the plain path takes, to a task in any state."""
        id, stale, epoch = self.holder()
        name, effect, signal = self.dice.choice("12"), self.chance(0.5), self.dice.choice(SIGNALS)
        begun = {"id": name, "name": name, "effect": effect, "cleanup": False, "in_doubt_until": "resume"}
        wait = {"on": "signal", "ids": [signal], "only": True}
        waiting = {"wait": Wait((("signal", (signal,)),), only=True)}, {"wait": wait}
        meant, patch = self.dice.choice(
            [
                ({}, {}),
                ({"begin": (name, effect, False, "resume")}, {"begin": [begun]}),
                ({"finish": name}, {"finish": [name]}),
                ({"end": "completed"}, {"end": {"outcome": "completed", "result": 1}}),
                *[waiting] * 3,
            ]
        )
        seq = self.db.execute("select seq from noeta.tasks where task_id = %s", [id]).fetchone()["seq"]
        append = {"task_id": id, "epoch": epoch, "events": [{"type": "E"}], "patch": {"after_seq": seq, **patch}}
        self.both(lambda m: m.append(id, stale, **meant), "append_many(%s)", Jsonb([append]))
        if "wait" in patch and self.chance(0.7):
            self.both(lambda m: m.send(id, Item("External", signal)), "signal(%s, %s)", id, signal)

    def changes(self):
        sent = [
            Item("Say", wake=self.chance(0.7), from_task=True),
            Item("External", self.dice.choice(SIGNALS), from_task=True),
            Item("Cancel", full=self.chance(0.5), from_task=True),
        ]
        timer, until = self.dice.choice("tu"), self.dice.choice([None, "resume", "message"])
        deaf = self.those(lambda task: task.outcome or task.closed)
        possible = {
            "begin": (0.3, (self.dice.choice("12"), self.chance(0.5), self.chance(0.5), until)),
            "finish": (0.1, self.dice.choice("12")),
            "child": (
                0.35,
                (self.dice.choice(IDS[2:]), self.dice.choice([None, "g", "g"]), self.chance(0.15), self.chance(0.1)),
            ),
            # No two timers are due at the same time: "t" is on an odd second, and all else on even ones.
            "timer": (
                0.2,
                (timer, self.dice.choice([None, *(self.model.now + n + (timer == "t") for n in (0, 10, 40))])),
            ),
            "withdraw": (0.05, self.dice.choice(REQUESTS)),
            "deliver": (0.2, (self.dice.choice([*IDS, *deaf * 3]), self.dice.choice(sent), self.chance(0.4))),
            "close_inbox": (0.05, True),
            "restart": (0.1, True),
        }
        changes = {key: value for key, (odds, value) in possible.items() if self.chance(odds)}
        if "begin" in changes and changes["begin"][0] == changes.get("finish"):
            del changes["finish"]
        return changes

    def hand_back(self, task, new_child):
        how = self.dice.choices(["stay", "wait", "park", "end", "release"], [4, 10, 1, 6 if task.parent else 1, 1])[0]
        if how == "end":
            return {"end": self.dice.choice(OUTCOMES), "if_drained": self.chance(0.5)}
        if how != "wait":
            return {} if how == "stay" else {how: True}
        if task.wait and self.chance(0.3):
            return {"wait": task.wait, "keep": self.chance(0.3)}

        children = [child.id for child in self.model.children(task)] + ([new_child[0]] if new_child else [])
        request = self.dice.choice(REQUESTS)
        arms = [("input", ()), ("message", ()), ("signal", (self.dice.choice(SIGNALS),)), ("timer", ())]
        arms += [(request.split("-")[0], (request,))] * 2
        if children or self.chance(0.1):
            arms += [("children", tuple(children[-2:] or ["a"])), ("group", ("g",))] * 2
        chosen = tuple(dict.fromkeys(self.dice.sample(arms, self.dice.choice([1, 1, 2, 3]))))
        timed = ("timer", ()) in chosen or self.chance(0.3)
        until = self.model.now + self.dice.choice([0, 10, 10, 40]) if timed else None
        return {"wait": Wait(chosen, until, only=self.chance(0.5)), "keep": self.chance(0.3)}

    @rule(seconds=st.sampled_from([10, 20]))
    def move_clock(self, seconds):
        self.model.now += seconds
        self.db.execute("select skip_ahead(%s)", [timedelta(seconds=seconds)])

    @precondition(lambda self: self.model.now)
    @rule()
    def sweep(self):
        self.both(Model.sweep, "sweep()")

    @invariant()
    def agree(self):
        shown = {row.pop("task_id"): row for row in self.db.execute(SHOWN)}
        for id, row in shown.items():
            if row.pop("queue") != id:  # A fork, a successor or a run. The model wants each in a queue of its own.
                self.db.execute("update noeta._task set queue = task_id where task_id = %s", [id])
            epochs, epoch = self.epochs.setdefault(id, [0]), row.pop("epoch")
            if epoch > epochs[-1]:
                epochs.append(epoch)
            stirred_at = (row.pop("stirred_at") - START).total_seconds()
            if id in self.model.tasks:
                self.model.tasks[id].stirred_at = stirred_at
            row["claims"] = len(epochs) - 1
            if (seq := row.pop("seq")) not in self.pasts.setdefault(id, {}):
                self.pasts[id][seq] = copy.deepcopy(self.model.tasks.get(id))
        expected = {
            task.id: {
                "status": task.status,
                "outcome": task.outcome,
                "stopped": task.stopped,
                "cancelled": task.cancelled_at is not None,
                "lease_until": moment(task.lease),
                "inbox_seq": len(task.inbox),
                "inbox_read_seq": task.read,
                "claims": task.claims,
                "waits": task.wait is not None,
                "due": moment(task.due) if task.status == "waiting" else None,
                "requests": self.model.open_requests(task),
                "timers": [] if task.outcome else sorted(task.timers),
                "labels": task.labels,
                "parent_id": task.parent,
                "in_doubt": sorted(task.in_doubt),
                "wakes": task.wakes,
                "tenant": task.tenant,
                "active_at": moment(task.active_at),
                "listed_at": [moment(task.active_at)] * bool(task.labels),
                "timeout_at": moment(task.timeout_at),
                "scheduled_for": moment(task.scheduled_for),
                "has_key": task.has_key,
            }
            for task in self.model.tasks.values()
        }
        assert shown.keys() == expected.keys()
        for id, row in shown.items():
            assert row == expected[id], id
        assert self.db.execute("select * from noeta.check()").fetchall() == []


@pytest.mark.timeout(480 * EFFORT)
def test_the_kernel_does_what_its_model_does(db):
    db.execute(CLOCK.read_text())
    db.execute(NEW_ID)
    chosen = settings(
        max_examples=30 * EFFORT,
        stateful_step_count=50,
        derandomize=EFFORT == 1,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # Seeds do not shrink.
        suppress_health_check=list(HealthCheck),
    )
    paths, done = BothPaths(db), Counter()
    run(lambda: Kernel(db, paths, done), settings=chosen)
    # Hypothesis also draws on the constants in the source, so any edit can change which rare deeds get done.
    for number in range(20):
        if not all(done[deed] for deed in DEEDS):
            run(seed(number)(lambda: Kernel(db, paths, done)), settings=settings(chosen, max_examples=4))
    assert [deed for deed in DEEDS if not done[deed]] == []
    assert all(paths.used[name] >= 5 for name in PLAIN), paths.used
