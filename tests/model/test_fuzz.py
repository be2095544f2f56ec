"""Valid calls of every public function, damaged at random. Each succeeds or raises a documented SQLSTATE.

Whatever is accepted must leave every task readable, claimable and sound. NOETA_EFFORT=50 runs fifty times as many.
"""

import copy
import hashlib
import json
import os
import random
import re
from collections import Counter
from pathlib import Path

import psycopg
import pytest

from tests.model.both_paths import PLAIN, BothPaths

EFFORT = int(os.environ.get("NOETA_EFFORT", "1"))
TESTS = Path(__file__).parents[1]
DOCUMENTED = set(re.findall(r"^\| `(\w{5})` \|", (TESTS.parent / "docs" / "guarantees.md").read_text(), re.MULTILINE))
DOCUMENTED |= set(re.findall(r"`(NT\d{3})`", (TESTS.parent / "docs" / "sql-reference.md").read_text()))


class Raw(str):
    """JSON text that Python's own values cannot give."""


def dumps(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{dumps(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    return str(value) if isinstance(value, Raw) else json.dumps(value)


SOON = "2030-01-01T00:00:10Z"
QUESTIONS = [
    {"id": "size", "question": "Size?", "options": [{"label": "S", "description": "d"}, {"label": "M"}]},
    {"id": "why", "question": "Why?", "multiSelect": True},
]
ASKING = {
    "on": "any",
    "until": "2030-01-01T01:00:00Z",
    "of": [
        {"on": "approval", "ids": ["ok"], "detail": {"ok": {"prompt": "Go?", "tool": "t", "arguments": {}}}},
        {"on": "question", "ids": ["q", "open"], "detail": {"q": {"questions": QUESTIONS}}},
    ],
}
SCENE = """
select waiting('asking', %(asking)s);
select running('stopped'), put('stopped', '{"park": {"reason": "r", "in_doubt": [{"id": "1", "name": "pay"}]}}');
select running('held'), spawn('held', 'child', 'g'), begin_effect('held'), noeta.say('held', 'hello');
select waiting('kept', '{"on": "input"}', '10 s', keep => true);
select running('ended'), complete('ended');
select running('plain'), running('busy'), begin_effect('busy'), waiting('listening', '{"on": "signal", "ids": ["s"]}');
select ready('fresh'), noeta.say('fresh', 'early'), noeta.watch('fresh'), noeta.watch('plain');
select running('failed'), step('failed', 0, 'pay'), set_timer('failed', 't', '1 h'), spawn_as('failed', 1, 'lost');
select step('lost', 0, 'ship', '{"error": {}}'), give_up('lost'), pull('failed'), give_up('failed');
select running('looping'), noeta.say('looping', 'old'), pull('looping'), put('looping', '{"restart": {"input": 1}}');
select running('shut'), put('shut', '{"close_inbox": true, "wait": {"on": "signal", "ids": ["s"], "only": true}}');
select noeta.schedule('held', 'k', '*/5 * * * *', queue => 'held');
select running('misfit'), put('misfit', '{"park": {"reason": "code_changed", "code": "old"}}');
select noeta.start('k', null, id, 'single', '{"unique_key": "single"}') from unnest('{single,next}'::text[]) id;
select noeta.claim('w', 'single'), noeta.signal('single', 's'), noeta.throttle('api', 2);
select chat('chat', 'one'), hear('chat', 'two'), set_timer('chat', 't', '1 h'), end_turn('chat', 'failed');
select noeta.say('chat', 'three', noeta.attach('chat', 'file', 'a/b')), noeta.attach('held', 'file', 'a/b');
select noeta.claim('w', 'held', kinds => '{k}', options => '{"code": "new"}');
"""
NEWEST = '{"protocol": 2}'
# Whatever a log holds, going back over it works or is refused. Any other error comes through these.
GO_BACK = """
select error from noeta.retry_many(array(select task_id from noeta.tasks where outcome <> 'completed'))
union all
select error from noeta.fork_many('{held,busy,looping}', 'pay')
"""
REWIND = """
do $$
declare
  entry record;
begin
  for entry in
    select t.task_id, max(e.seq) as seq from noeta.tasks t, noeta.transcript(t.task_id) e
    where e.role in ('user', 'assistant') and t.status <> 'ended' group by t.task_id
  loop
    begin
      perform noeta.fork(entry.task_id, entry.seq), noeta.rewind(entry.task_id, entry.seq);
    exception when invalid_parameter_value then
    end;
  end loop;
end
$$
"""
READ = """
select noeta.usage(task_id), noeta.spent(root_id), t.*
from noeta.tasks, noeta.transcript(task_id, 0, '{"pending": true}') t
"""

TEXTS = [
    *("", " ", "'; --", "%s", "\\", "é" * 256, "x" * 513, "x" * 9000, "😀", "\x1b[2J", "null", "0", "-1", "a\nb"),
    *("answer:ok", "child:child", "timer:t:1", "asking", "stopped", "held", "child", "kept", "ended", "public"),
    *("failed", "lost", "looping", "shut", "misfit", "listening", "pay", "ship", "code_changed", "TaskRetried"),
    *("single", "chat", "user", "assistant", "tool", "TaskRewound", "ModelFailed", "a/b"),
]
TIMES = [
    *("0001-01-01T00:00:00Z", "0001-01-01T00:00:00+15", "9999-12-31T23:59:59.999999999-15:59", "2030-02-30T00:00Z"),
    *("2029-12-31T24:00:00Z", "2029-12-31T23:59:60Z", "2030-01-01 00:00 +99", "2030-01-01t00:00z", "infinity", "now"),
    *("2030-01-01T00:00:00", "２０３０-01-01T00:00Z", "2030-01-01T00:00:00+01:0203", "2030-01-01T00:00:00.0000004Z"),
]
NUMBERS = [0, 1, -1, 1.5, 32768, 2**31, 2**63, *map(Raw, ["1.0", "1e2", "-0", "1e999", "1e5000", "1e-5000"])]
SHAPES = [None, True, False, [], {}, [None], [[]], [{}], {"": None}, *(Raw("[" * n + "]" * n) for n in (253, 256, 900))]
BY_TYPE = {
    "integer": [0, -1, 1, 2, 2**31 - 1, -(2**31)],
    "bigint": [0, -1, 1, 3, 2**63 - 1, -(2**63)],
    "numeric": [0, -1, 0.5, 3, "1e-6", "1e-7", "1e15", "1e16", "1e5000", "NaN", "Infinity"],
    "boolean": [True, False],
    "bytea": ["", "file", "\\x00ff"],
    "timestamp with time zone": [
        "infinity",
        "-infinity",
        "0001-01-02Z",
        "9999-12-29Z",
        "294276-01-01Z",
        "4000-01-01Z BC",
    ],
    "interval": [
        *("0", "-1 s", "1 us", "100 years", "101 years", "178000000 years", "-178000000 years", "1 mon -29 days"),
        *("1000000 years -359999999 days", "80000000 days -1919999999 hours"),
    ],
    "text[]": ["{}", "{NULL}", "{held,held}", "{{held},{kept}}", "[5:6]={held,kept}", '{"",k}'],
    "bigint[]": ["{}", "{NULL}", "{1,NULL}", "{{1},{2}}", "[5:6]={1,2}"],
}


def valid_calls(epochs):
    options = {"unattended": False, "labels": {"title": "x"}, "priority": 1}
    options |= {"concurrency": {"key": "c", "limit": 1, "hold": True}, "timeout": 5}
    of_roots = {"unique_key": "u", "tenant": "a", "context": {"n": 1}}
    answers = {"answers": {"size": {"selected": ["S"]}, "why": {"other": "so", "selected": []}}}
    items = [
        ("kept", {"type": "Say", "message": "m", "when": "now"}),
        ("stopped", {"type": "Say", "message": "m", "resume": {"action": "result", "data": 1}}),
        ("held", {"type": "External", "name": "s", "data": {"n": 1}}),
        ("held", {"type": "Cancel", "reason": "r", "turn_only": False}),
        ("asking", {"type": "Answer", "request_id": "ok", "decision": "allow", "always": True, "on_behalf_of": "u"}),
        ("asking", {"type": "Answer", "request_id": "q", "data": answers}),
    ]
    usage = {"requests": 1, "input_tokens": 2}
    call = {"type": "call", "call_id": "c", "name": "n", "arguments": "{}", "provider": {}}
    file = {"id": hashlib.sha256(b"file").hexdigest(), "media_type": "a/b", "name": "n", "size": 4}
    history = [
        {"role": "user", "content": "t"},
        {"role": "assistant", "text": "t", "calls": [{"call_id": "c", "name": "n", "arguments": {}}]},
        {"seq": 3, "role": "tool", "text": "t", "data": {"call_id": "c", "outcome": "ok"}},
        {"role": "turn_end"},
    ]
    talk = [
        {"type": "MessageAdded", "data": {"inbox_seq": 1, "queued_from": 1}},
        {"type": "MessageAdded", "data": {"text": "t", "origin": "person", "attachments": [file]}},
        {"type": "ModelReplied", "data": {"parts": [{"type": "thinking", "text": "t"}], "model": "m", "cost": 0.5}},
        {"type": "ModelFailed", "data": {"retry_at": SOON, "usage": usage, "error": {"traceback": "t"}}},
        {"type": "ModelDelayed", "data": {"until": SOON}},
    ]
    sent = {"task_id": "kept", "item": {"type": "Say", "message": "", "attachments": [file]}}
    events = [
        {"type": "MessageAdded", "data": {"inbox_seq": 0}},
        {"type": "MessageAdded", "data": {"inbox_seq": 1, "text": "t"}},
        {"type": "ModelReplied", "data": {"parts": [{"type": "text", "text": "t"}, call], "usage": usage}},
        {"type": "ToolFinished", "data": {"call_id": "c", "content": "t"}},
        {"type": "TurnEnded", "data": {"error": {"message": "m"}}},
        {"type": "Compacted", "data": {"summary": "s", "through": 1}},
        {"type": "core/notice", "data": {"origin": "system", "text": "t"}},
        {"type": "StepStarted", "data": {"op": 1, "effect": False}},
        {"type": "StepFinished", "data": {"op": 1, "on": "step", "name": "pay", "error": {"traceback": "t"}}},
        {"type": "ChildSpawned", "data": {"op": 2, "on": "spawn", "name": "k", "child_id": "child", "detached": True}},
        {"type": "InboxClosed", "data": {"op": 3}},
    ]
    on_children = [{"on": "children", "ids": ["child"]}, {"on": "group", "ids": ["g"]}, {"on": "timer", "until": SOON}]
    patches = [
        {"begin": [{"id": "2", "name": "n", "effect": True, "cleanup": False}], "finish": ["1"], "after_seq": 1},
        {"children": [{"task_id": "new", "kind": "k", "input": 1, "queue": "q", "group": "g", **options}]},
        {"deliver": [{"task_id": id, "item": item, "wake": True} for id, item in items[::2]]},
        {"timers": [{"name": "t", "at": SOON, "text": "x"}, {"name": "u", "at": None}], "wait": {"on": "input"}},
        {"withdraw": ["ok"], "labels": {"a": 1}, "snapshot": {"s": 1}, "release": True},
        {"wait": ASKING, "keep": True},
        {"wait": {"on": "any", "of": on_children, "only": True}},
        {"wait": {"on": "signal", "ids": ["s"], "until": SOON, "detail": {}, "only": False}},
        {"park": {"reason": "r", "text": "t", "in_doubt": [{"id": "1", "in_doubt_until": "message"}], "cleanup": True}},
        {"protocol": 2, "wait": {"on": "timer", "until": SOON, "cleanup": True}},
        {"restart": {"input": [1], "unread": {"s": [1, 2], "": [1, 1]}}, "publish": {"done": 1}, "release": True},
        {"close_inbox": True, "publish": {"done": {"of": 2}}},
        {"children": [{"task_id": "new", "kind": "k", "detached": True, "must_be_new": True}]},
        {"deliver": [{"task_id": "listening", "item": items[2][1], "required": True}]},
        {"park": {"reason": "code_changed", "text": "t", "code": "old"}},
        {"end": {"outcome": "failed", "fault": {"calls": 2, "ops": [1], "handled": ["child"]}}},
        {"end": {"outcome": "completed", "unread": [1]}},
        {"end": {"outcome": "failed", "result": 1, "error": {"message": "m"}, "usage": usage, "if_drained": False}},
    ]
    held = {"task_id": "held", "epoch": epochs["held"]}
    chunks = [{**held, "activity": "1", "n": 1, "text": "t"}, {**held, "activity": "2", "done": True}]
    chunks.append({**chunks[0], "n": 2, "thinking": True})
    child_ends = {"task_id": "child", "epoch": epochs["child"], "patch": patches[-1]}
    begun = {"id": "1", "name": "n", "effect": True, "cleanup": False, "in_doubt_until": "resume"}
    plain = [
        ("plain", {"begin": [begun], "protocol": 2}),
        ("busy", {"finish": ["1"]}),
        ("busy", {"wait": {"on": "signal", "ids": ["s"], "only": True}, "keep": False}),
        ("plain", {"end": {"outcome": "completed", "result": [1]}}),
    ]
    plain = [
        {"task_id": id, "epoch": epochs[id], "events": events[:1], "patch": {"after_seq": 1, **patch}}
        for id, patch in plain
    ]
    awaited = {"task_id": "listening", "item": items[2][1], "dedupe_key": "k", "wake": True, "missing_ok": False}
    return [
        *(("append_many", [append], False) for append in plain * 3),
        ("append_many", [plain[0], child_ends, plain[1]], False),
        *[("deliver_many", [awaited, {"task_id": "kept", "item": items[0][1]}])] * 4,
        ("signal", "listening", "s", {"n": 1}, "key", True, False),
        ("offer", [awaited]),
        ("claim", "w", "fresh", 5, "30 s", "{k}", {"max_bytes": 0, "max_seals": 2, "durable": False}),
        ("start", "k", {"n": 1}, "new", "q", {**options, "start_at": SOON}),
        ("start", "k", 1, "new", "q", {**options, **of_roots}),
        ("start", "k", 1, "new", "single", {"unique_key": "single", "timeout": 5}),
        ("start_many", [{"kind": "k", "task_id": id, "options": of_roots} for id in ("new", "newer")]),
        ("append", "single", epochs["single"], [], {"end": {"outcome": "failed", "unread": [1]}}),
        ("tick", "held"),
        *(("throttle", "api", 2, "1 s", 1, waited) for waited in (False, True)),
        ("pause_throttle", "api", SOON),
        ("bind_tenant", "pg_monitor", "a"),
        ("start_many", [{"kind": "k", "input": 1, "task_id": "new", "queue": "q", "options": options}, {"kind": "k"}]),
        ("say", "stopped", "m", "now", "key", True, False),
        ("signal", "kept", "s", [1], "key", True, False),
        ("answer", "asking", "ok", "deny", False, "why", "u"),
        ("answer", "asking", "q", None, False, answers, None),
        ("answer", "asking", "open", None, False, "text", None),
        ("cancel", "held", "r", False, "once", "Ada"),
        ("resume", "stopped", "result", {"n": 1}, "once", "pay", 1000, "Ada"),
        *(("deliver", id, item, None, True, False) for id, item in items),
        ("deliver_many", [{"task_id": id, "item": item, "dedupe_key": "k", "missing_ok": True} for id, item in items]),
        ("claim", "w", "q", 5, "30 s", "{k}", {"protocol": 2}),
        ("take", "held", epochs["held"], 0),
        ("renew", "{held,kept}", f"{{{epochs['held']},{epochs['kept']}}}", "30 s"),
        *(("append", "held", epochs["held"], [], patch) for patch in patches),
        *(("append", "held", epochs["held"], events, patch) for patch in ({}, patches[3], patches[-1])),
        *(("append_many", [{**held, "events": events[:1], "patch": p}, child_ends], False) for p in patches[1::2]),
        ("append", "looping", epochs["looping"], events, {"end": {"outcome": "failed", "fault": {"calls": 4}}}),
        ("append", "busy", epochs["busy"], events, {"end": {"outcome": "failed", "error": {"traceback": "t"}}}),
        *(("retry", "failed", step, "u") for step in (None, "pay", "ship", "1")),
        ("retry_many", "{failed}", "pay", "u"),
        ("fork", "failed", 4, "copy", "u"),
        ("fork", "looping", 4, None, None),
        ("fork_many", "{failed}", "pay", "u"),
        ("label", "held", {"title": "x", "n": 1}),
        ("signal", "shut", "s", 1, None, True, True),
        ("claim", "w", "misfit", 5, "30 s", "{k}", {"protocol": 2, "code": "new"}),
        ("next_due", "misfit", "{k}", {"code": "new"}),
        ("leave", "new"),
        (
            "schedule",
            "held",
            "k",
            "0 * * * *",
            "Asia/Tokyo",
            [1],
            "held",
            {**options, "start_at": SOON, "paused": False},
        ),
        ("schedule", "new", "k", "* * * * *", "UTC", 1, "held", {"overlap": "allow", "catch_up": 2, "unique_key": "u"}),
        ("schedule", "new", "k", "@hourly", None, None, "held", {"tenant": "a", "context": {"n": 1}, "timeout": 5}),
        ("pause_schedule", "held", True, None, "u"),
        ("run_schedule", "held", None, "u"),
        ("unschedule", "held", None),
        ("next_run", "0 0 L * 5#2", "America/Havana", SOON),
        ("stream", chunks),
        ("matches_wake", ASKING, items[4][1]),
        ("matches_wake", {"on": "timer", "until": SOON}, {"type": "TimerFired", "fire_at": SOON}),
        ("watch", "held", "5 min"),
        ("transcript", "held", 0),
        ("transcript", "chat", 0, {"before_seq": 9, "last": 2, "pending": True}),
        ("transcript", "chat", 4, {"limit": 2}),
        ("attach", "asking", "other", "a/b", "n"),
        ("attachment", "chat", file["id"]),
        ("say", "chat", "", file, "now"),
        ("say", "chat", "m", [file], "now", "key", True, False),
        ("append", "held", epochs["held"], talk, {"deliver": [sent]}),
        ("answer", "asking", "ok", "allow", False, {"arguments": {"n": 1}}, None),
        ("stop_turn", "chat", 3, "Ada"),
        ("deliver", "chat", {"type": "Cancel", "turn_only": True, "turn": 1}, None, True, False),
        ("rewind", "chat", 3, "u"),
        ("retry", "chat", None, "u"),
        ("fork", "chat", 4, "copy", "u"),
        ("start", "k", "t", "new", "q", {"history": history}),
        ("spent", "held", None, SOON),
        ("spent", None, "a", None),
        ("usage", "held"),
        ("check", "held"),
        ("next_due", "held", "{k}", {"protocol": 2}),
        ("sweep", 10),
        ("prune", "0", 10, {}, False),
        ("prune", "0", 10, {"kind": "k", "queue": "ended", "labels": {}, "outcome": "completed"}, True),
        ("find", {"labels": {"a": 1, "b": "c"}, "tenant": "t", "active_since": SOON}, None, 5, "active_at"),
        ("find", {"tree": "held", "stopped": False, "search": "%", "since": SOON}, None, 5, "created_at"),
        (
            "find",
            {"status": "ended", "step": "pay", "active_before": SOON},
            f"{SOON}_a".encode().hex(),
            1,
            "created_at",
        ),
        *(("purge", id, rows) for id, rows in [("held", 2), ("asking", 100), ("failed", 1)]),
        ("purge_many", {"tenant": "t", "labels": {"a": 1}}, 10),
        ("queue_channel", "q"),
        ("worker_channel", "w"),
        ("grant_access", "pg_monitor", "reader"),
        ("revoke_access", "pg_monitor"),
    ]


def places(value):
    """Each (container, key) within a value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


class Fuzzer:
    def __init__(self, db, seed):
        self.db, self.paths = db, BothPaths(db)
        self.dice = random.Random(seed)
        self.calls = valid_calls({row["task_id"]: row["epoch"] for row in db.execute("select * from noeta.tasks")})
        self.pieces = [(key, container[key]) for call in self.calls for container, key in places(list(call[1:]))]
        # Overloads differ in how many arguments they take.
        self.types = {
            (row["proname"], len(row["types"])): row["types"]
            for row in db.execute(
                "select proname, proargtypes::regtype[]::text[] as types from pg_proc"
                " where pronamespace = 'noeta'::regnamespace and proname !~ '^_' and pronargs > 0"
            )
        }

    def value(self, old):
        dice = self.dice
        if isinstance(old, str) and old.startswith("2030") and dice.random() < 0.7:
            return dice.choice(TIMES)
        alike = [piece for _, piece in self.pieces if type(piece) is type(old)]
        return copy.deepcopy(dice.choice(dice.choice([TEXTS, NUMBERS, SHAPES, alike or SHAPES, [[old], {"a": old}]])))

    def damage(self, types, arguments):
        dice = self.dice
        container, key = dice.choice(list(places(arguments)))
        how = dice.random()
        if container is arguments and types[key] != "jsonb":
            container[key] = dice.choice([None, *BY_TYPE.get(types[key], TEXTS)])
        elif container is arguments or how < 0.6:
            container[key] = self.value(container[key])
        elif how < 0.75:
            del container[key]
        elif isinstance(container, list):
            container.append(copy.deepcopy(container[key]))
        else:  # A key that belongs here, in another valid call, or somewhere else.
            name, piece = dice.choice([(name, piece) for name, piece in self.pieces if isinstance(name, str)])
            container[name] = copy.deepcopy(piece)

    def call(self, name, arguments):
        """Return the SQLSTATEs that it gave."""
        types = self.types[name, len(arguments)]
        sent = [dumps(a) if t == "jsonb" and a is not None else a for t, a in zip(types, arguments, strict=True)]
        query = f"select * from noeta.{name}({', '.join(f'%s::text::{type}' for type in types)})"
        self.made.append((name, [a[:2000] if isinstance(a, str) else a for a in sent]))
        sent = [a if a is None else str(a) for a in sent]
        if "children" not in str(sent) and "single" not in str(sent):  # They, and a successor, get ids at random.
            self.paths.compare(query, sent)
        try:
            with self.db.transaction():
                rows = self.db.execute(query, sent).fetchall()
        except psycopg.Error as error:
            return {error.sqlstate or repr(error)}
        return {row.get("error_code") for row in rows} or {None}

    def round(self):
        """Make a few calls from the same scene. Return the outcome of each."""
        self.made, outcomes = [], []
        with self.db.transaction(force_rollback=True):
            self.db.execute(f"set local time zone {self.dice.choice([-12, 14])}")
            for _ in range(8):
                name, *arguments = json.loads(json.dumps(self.dice.choice(self.calls)))
                for _ in range(self.dice.choice([0, 1, 1, 1, 1, 2, 3])):
                    self.damage(self.types[name, len(arguments)], arguments)
                codes = self.call(name, arguments)
                assert codes <= {None, *DOCUMENTED}
                outcomes += codes
            self.all_still_works()
        return outcomes

    def all_still_works(self):
        for first in (True, False):
            for view in ("tasks", "events", "inbox", "requests", "timers", "queues", "schedules", "model_calls"):
                self.db.execute(f"select * from noeta.{view}").fetchall()
            self.db.execute(READ).fetchall()
            # A damaged append may repeat a step's record, which is its writer's fault and not the kernel's.
            assert (
                self.db.execute("select * from noeta.check() where detail !~ 'begins the effect of'").fetchall() == []
            )
            self.db.execute("select skip_ahead('2 h')")
            if first:
                self.db.execute(GO_BACK)
            if first and self.dice.random() < 0.25:
                self.db.execute(REWIND)
            self.db.execute("select c.* from noeta.queues, noeta.claim('w', queue, 100, options => %s) c", [NEWEST])
        assert self.db.execute("select error from noeta.schedules where error is not null").fetchall() == []


@pytest.fixture
def fuzzer(db):
    for helper in ("clock", "tasks", "turns"):
        db.execute((TESTS / "sql" / "helpers" / f"{helper}.sql").read_text())
    psycopg.ClientCursor(db).execute(SCENE, {"asking": json.dumps(ASKING)})
    return Fuzzer(db, seed=0 if EFFORT == 1 else None)


def test_the_fuzzer_starts_from_a_valid_call_of_every_function(fuzzer):
    assert {(name, len(arguments)) for name, *arguments in fuzzer.calls} == set(fuzzer.types)
    fuzzer.made = []
    for name, *arguments in fuzzer.calls:
        with fuzzer.db.transaction(force_rollback=True):
            assert fuzzer.call(name, arguments) == {None}, fuzzer.made[-1]


@pytest.mark.timeout(240 * EFFORT)
def test_a_damaged_call_is_refused_as_documented_or_leaves_all_in_order(fuzzer):
    outcomes = Counter()
    for number in range(1, 200 * EFFORT + 1):
        if number % 100 == 0:  # Or each round would wade through the rows of those before.
            fuzzer.db.execute("vacuum noeta._task, noeta._event, noeta._inbox, noeta._request")
        try:
            outcomes.update(fuzzer.round())
        except Exception as error:
            error.add_note("\n".join(map(repr, fuzzer.made)))
            raise
    print(outcomes)
    assert all(fuzzer.paths.used[name] >= 5 for name in PLAIN), fuzzer.paths.used
    assert min(outcomes[None], outcomes["22023"]) > outcomes.total() / 5, "the damage is too light or too heavy"
