"""Hypothesis makes the same calls of the kernel and of `model.py`, and compares all that they return and show.

Each call that could take a plain path is first made with it and without it.

NOETA_EFFORT=50 runs fifty times as many histories, and new ones each time.
"""

import copy
import os
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run
from psycopg.types.json import Jsonb

from tests.model.both_paths import PLAIN, BothPaths
from tests.model.model import Item, Model, Refused, Wait

EFFORT = int(os.environ.get("NOETA_EFFORT", "1"))
CLOCK = Path(__file__).parents[1] / "sql" / "helpers" / "clock.sql"
START = datetime(2030, 1, 1, tzinfo=UTC)

SHOWN = """
select
  t.task_id, t.status, t.outcome, t.stopped, t.cancelled, t.lease_until, t.inbox_seq, t.inbox_read_seq, t.epoch,
  t.seq, t.labels, t.parent_id,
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
TABLES = ("_task", "_event", "_inbox", "_request", "_timer", "_restarted")
#: What some history must get done, or the rules for it prove nothing.
DEEDS = ("retry", "fork", "label", "trim", "restart", "close_inbox", "detached", "NT009", "NT010")

IDS = ("a", "b", "c", "d", "e")
CHILD = ("task_id", "group", "detached", "must_be_new")
OUTCOMES = ("completed", "failed", "cancelled")
SIGNALS = ("x", "y")
REQUESTS = ("approval-1", "approval-2", "question-1")


def moment(seconds):
    return None if seconds is None else START + timedelta(seconds=seconds)


def iso(seconds):
    return None if seconds is None else moment(seconds).isoformat()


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
    return item["seq"], item["type"], key, item.get("wake", True)


class Kernel(RuleBasedStateMachine):
    def __init__(self, db, paths, done):
        super().__init__()
        self.db, self.paths, self.done = db, paths, done
        self.model = Model()
        self.epochs = {}
        #: For each task, a copy of its model as it was when its log ended at each seq.
        self.pasts = {}
        self.forks = 0
        db.execute("; ".join(f"truncate noeta.{table}" for table in TABLES) + "; reset test.now")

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
        id, unattended = self.dice.choice(IDS[:3]), self.chance(0.15)
        start_at = self.model.now + 20 if self.chance(0.15) else None
        options = Jsonb({"unattended": unattended, "start_at": iso(start_at)})
        self.both(lambda m: m.start(id, unattended, start_at) or id, "start('k', null, %s, %s, %s)", id, id, options)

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

    def label(self):
        id, labels = self.dice.choice(IDS), {self.dice.choice("kl"): self.dice.randrange(3)}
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
            # It has the original's queue and epoch, and the model wants each task in a queue of its own.
            self.db.execute("update noeta._task set queue = task_id where task_id = %s", [new_id])
            self.epochs[new_id] = self.epochs[id][-1:]

    def prune(self):
        age = self.dice.choice([0, 0, 20])
        trimmed = {task.id: task.trimmed for task in self.model.tasks.values()}
        note(f"at {self.model.now}: prune {age}")
        count = self.db.execute("select noeta.prune(%s)", [timedelta(seconds=age)]).fetchone()["prune"]
        assert bool(count) == self.model.prune(age)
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
            epochs, epoch = self.epochs.setdefault(id, [0]), row.pop("epoch")
            if epoch > epochs[-1]:
                epochs.append(epoch)
            row["claims"] = len(epochs) - 1
            if (seq := row.pop("seq")) not in self.pasts.setdefault(id, {}):
                self.pasts[id][seq] = copy.deepcopy(self.model.tasks.get(id))
        assert shown == {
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
            }
            for task in self.model.tasks.values()
        }
        assert self.db.execute("select * from noeta.check()").fetchall() == []


@pytest.mark.timeout(240 * EFFORT)
def test_the_kernel_does_what_its_model_does(db):
    db.execute(CLOCK.read_text())
    chosen = settings(
        max_examples=50 * EFFORT,
        stateful_step_count=50,
        derandomize=EFFORT == 1,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # Seeds do not shrink.
        suppress_health_check=list(HealthCheck),
    )
    paths, done = BothPaths(db), Counter()
    run(lambda: Kernel(db, paths, done), settings=chosen)
    assert all(done[deed] for deed in DEEDS), done
    assert all(paths.used[name] >= 5 for name in PLAIN), paths.used
