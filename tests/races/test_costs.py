"""What a call costs, counted in buffers touched, which no load on the machine can change."""

import uuid
from collections import Counter

import pytest
from psycopg import sql
from psycopg.types.json import Jsonb

from noeta_pg import schema
from tests.races.kernel import APPROVAL, COMPLETED, EFFECT, GO, Kernel, statement
from tests.support import until

LATER = "2100-01-01T00:00:00Z"
KEY = {"key": "mine", "limit": 1}

# Copies of the tasks named seed*, with every row that they own. Going through the kernel would take many seconds.
# The padding makes any scan, of a table or of an index, cross hundreds of pages.
COPY = """
insert into noeta.{table}
select copy.* from noeta.{table} seed, generate_series(1, 1500) n, jsonb_populate_record(seed, jsonb_build_object(
  'task_id', seed.task_id || lpad(n::text, 200, '0'),
  'parent_id', to_jsonb(seed) ->> 'parent_id' || lpad(n::text, 200, '0')
)) copy
where seed.task_id like 'seed%'
"""

# The log, inbox and closed requests that 3,000 more turns would have left to task t.
HISTORY = """
insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
select task_id, seq + n, lpad('', 200), '{}', epoch, now(), 2 from noeta._task, generate_series(1, 3000) n;
insert into noeta._inbox (task_id, seq, dedupe_key, item, sender, wake, at, bytes)
select task_id, inbox_seq + n, lpad(n::text, 200), '{}', '{}', true, now(), 2
from noeta._task, generate_series(1, 3000) n;
insert into noeta._request (task_id, request_id, kind, opened_at, closed_seq)
select 't', lpad(n::text, 200), 'approval', now(), 1 from generate_series(1, 3000) n;
update noeta._task
set seq = seq + 3000, inbox_seq = inbox_seq + 3000, taken_seq = taken_seq + 3000, handed_seq = handed_seq + 3000
"""

TABLES = ["_task", "_event", "_inbox", "_request", "_timer", "_snapshot"]


class Meter(Kernel):
    """Adds up, by function, the buffers that each call touches."""

    def __init__(self, dsn):
        super().__init__(dsn)
        self.buffers = Counter()
        self.conn.execute("select setseed(0)")  # The kernel picks at random which child to wait for first.

    def call(self, function, *arguments, **named):
        with self.conn.transaction(force_rollback=True):
            explain = sql.SQL("explain (analyze, buffers, format json) ") + statement(function, *arguments, **named)
            plan = self.conn.execute(explain).fetchone()["QUERY PLAN"][0]["Plan"]
        self.buffers[function] += plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
        return super().call(function, *arguments, **named)

    def measure(self, work, *arguments):
        self.buffers = Counter()
        work(self, *arguments)
        return self.buffers.copy()


@pytest.fixture
def dsn(empty_dsn):
    """Unlike a race, a cost depends on what the tables have held before, so each test has new ones."""
    schema.install(empty_dsn)
    return empty_dsn


@pytest.fixture
def meter(dsn, db):
    # Autovacuum would change the statistics, and with them the plans, at a time of its own choosing.
    for table in TABLES:
        db.execute(f"alter table noeta.{table} set (autovacuum_enabled = off)")
    meter = Meter(dsn)
    yield meter
    meter.conn.close()


def analyse(kernel):
    kernel.conn.execute("vacuum analyze " + ", ".join(f"noeta.{table}" for table in TABLES))


def assert_no_scan(small, large):
    """An index that has grown from one level to three costs more to probe, but only by that much."""
    assert {name: (small[name], cost) for name, cost in large.items() if cost > 3 * small[name] + 20} == {}


def live_a_life(kernel, name):
    """Take a task and its children through every call, on the queue where the crowd waits."""
    kernel.start(name, "q")
    kernel.call("watch", name)
    claim = kernel.claim("q")
    kernel.append(claim, "step", begin=EFFECT, snapshot={"n": 1}, timers=[{"name": "n", "at": LATER}])
    kernel.renew(claim)
    kernel.append(claim, finish=["1"], wait=APPROVAL)
    kernel.answer(name, "allow")

    children = [{"task_id": f"{name}.{n}", "kind": "k", "group": "g"} for n in range(2)]
    kernel.append(kernel.claim("q"), children=children, wait={"on": "group", "ids": ["g"], "only": True})
    first, second = kernel.claims("q")
    kernel.complete_many([first])
    kernel.signal(name, dedupe_key="key")
    kernel.call("deliver_many", [{"task_id": second["task_id"], "item": {"type": "Say", "message": "hello"}}])
    kernel.take(second)

    kernel.cancel(name)
    kernel.append(kernel.claim("q"), end=COMPLETED)
    kernel.append(second, end=COMPLETED)
    assert kernel.claim("q") is None
    kernel.call("next_due", "q")
    kernel.call("sweep")


def gather_a_crowd(kernel):
    """Thousands of waiting tasks, among which every table and index of the kernel has its share."""
    kernel.start("seed", "q")
    kernel.signal("seed", dedupe_key="key")
    child = {"task_id": "seed child", "kind": "k", "group": "g"}
    kernel.append(kernel.claim("q"), children=[child], snapshot={"n": 1}, wait=APPROVAL)
    kernel.append(kernel.claim("q"), timers=[{"name": "n", "at": LATER}], wait={**GO, "until": LATER})
    for table in TABLES:
        kernel.conn.execute(COPY.format(table=table))


@pytest.mark.parametrize("analysed", ["never", "empty", "nearly empty", "full"])
def test_no_call_scans_the_tasks_that_wait(a, meter, analysed):
    if analysed == "empty":
        analyse(a)
    live_a_life(a, "first")
    if analysed == "nearly empty":
        analyse(a)
    for n in range(3):  # Each call runs twice: past the five runs after which Postgres may settle on a plan.
        alone = meter.measure(live_a_life, f"alone{n}")

    gather_a_crowd(a)
    if analysed == "full":
        analyse(a)
    live_a_life(meter, "warm")
    assert_no_scan(alone, meter.measure(live_a_life, "crowded"))


def claim_beside(kernel):
    kernel.start("free", "q")
    kernel.start("keyed", "q", concurrency={"key": "other", "limit": 1})
    assert len(kernel.claims("q")) == 2
    kernel.call("next_due", "q")
    kernel.conn.execute("delete from noeta._event where task_id in ('free', 'keyed')")
    kernel.conn.execute("delete from noeta._task where task_id in ('free', 'keyed')")


def test_a_full_keys_backlog_costs_other_tasks_nothing(a, meter):
    analyse(a)
    full = {"key": "full", "limit": 1}
    a.claim("q", a.start("holder", "q", concurrency=full))
    a.start("seed", "q", concurrency=full, priority=5)
    alone = meter.measure(claim_beside)
    a.conn.execute(COPY.format(table="_task"))
    meter.measure(claim_beside)
    assert_no_scan(alone, meter.measure(claim_beside))


def work_off(kernel, name):
    """Tasks make room: in a key that has nothing ready, and, by ending and by waiting, in one with a backlog.

    Then another lives its life, on a queue of its own.
    """
    kernel.append(kernel.running(f"lone {name}", concurrency={"key": "lone", "limit": 1}), end=COMPLETED)
    first, second = kernel.claims("backlog")
    kernel.complete_many([first])
    kernel.append(second, wait=GO)
    kernel.call("next_due", "backlog")
    live_a_life(kernel, name)


@pytest.mark.parametrize("analysed", ["never", "empty", "full"])
def test_no_call_scans_the_tasks_that_are_ready(a, meter, analysed):
    def measure(name):
        meter.conn.execute("discard plans")  # As for a worker that starts when the backlog is already there.
        work_off(meter, f"warm {name}")
        return meter.measure(work_off, name)

    if analysed == "empty":
        analyse(a)
    for n in range(8):
        a.start(f"seed{n}", "backlog", concurrency={"key": "k", "limit": 2})
    few = measure("few")

    a.conn.execute(COPY.format(table="_task") + " and seed.status = 'ready'")
    if analysed == "full":
        analyse(a)
    assert_no_scan(few, measure("many"))


def look_for_mine(kernel):
    for queue in ("ready", "asleep", "keyed"):
        kernel.call("claim", "w", queue, 16, kinds=["mine"])
        kernel.call("next_due", queue, ["mine"])
    kernel.append(kernel.running(f"lone {uuid.uuid4()}", concurrency=KEY), end=COMPLETED)


def test_other_kinds_and_other_queues_cost_a_worker_nothing(a, meter):
    a.start("seed ready", "ready")
    a.start("seed asleep", "asleep", start_at=LATER)
    a.start("seed keyed", "keyed", concurrency={"key": "theirs", "limit": 1})
    meter.measure(look_for_mine)
    few = meter.measure(look_for_mine)
    a.conn.execute(COPY.format(table="_task"))
    a.conn.execute("select noeta.start('k', queue => n::text) from generate_series(1, 300) n")
    assert_no_scan(few, meter.measure(look_for_mine))


def pass_through(kernel, count, priority):
    options = Jsonb({"priority": priority})
    kernel.conn.execute("select noeta.start('k', null, null, 'q', %s) from generate_series(1, %s)", [options, count])
    while claims := kernel.call("claim", "w", "q", 500, "1 min", ["k"]):
        kernel.complete_many(claims)


def lone_task(kernel, priority):
    kernel.start(task_id := str(uuid.uuid4()), "q", priority=priority)
    [claim] = kernel.call("claim", "w", "q", 16, "1 min", ["k"])
    assert claim["task_id"] == task_id
    kernel.append(claim, end=COMPLETED)
    kernel.call("next_due", "q", ["k"])


@pytest.mark.parametrize("priority", [0, 5])
def test_an_old_snapshot_costs_a_claim_nothing_and_hides_no_late_commit(a, b, db, meter, priority):
    def floor():
        lone_task(a, priority)
        return db.execute("select * from noeta._floor").fetchone()

    meter.measure(lone_task, priority)
    young = meter.measure(lone_task, priority)
    with b.snapshot(), db.transaction():
        db.execute("select noeta.start('k', null, 'late', 'q', %s)", [Jsonb({"priority": priority})])
        pass_through(a, 4000, priority)
        # Most claims do not move the floor, and the tasks that have just gone are soon below it.
        until(lambda: meter.measure(lone_task, priority)["claim"] < young["claim"] * 2 + 20)
        assert floor()
    [late] = until(lambda: a.call("claim", "w", "q", 16, "1 min", ["k"]))
    assert late["task_id"] == "late"
    db.execute("vacuum noeta._task")
    until(lambda: not floor())


def take_a_turn(kernel, claim, request_id):
    kernel.append(claim, "step", snapshot={"n": 1}, wait={"on": "approval", "ids": [request_id]})
    kernel.call("answer", "t", request_id, "allow")
    kernel.signal("t", dedupe_key=request_id)
    claim.update(kernel.claim("t"))


@pytest.mark.parametrize("analysed", [False, True], ids=["never", "empty"])
def test_a_turn_costs_no_more_for_a_long_history(a, meter, analysed):
    if analysed:
        analyse(a)
    claim = a.running("t")
    for n in range(3):
        young = meter.measure(take_a_turn, claim, f"young{n}")

    a.conn.execute(HISTORY)
    a.append(claim, snapshot={"n": 1})
    take_a_turn(meter, claim, "warm")
    assert_no_scan(young, meter.measure(take_a_turn, claim, "old"))


def fan_out(kernel, on, size):
    name = f"parent of {size}"
    ids = [f"{name}: {n}" for n in range(size)]
    kernel.append(
        kernel.running(name),
        children=[{"task_id": task_id, "kind": "k", "group": "g"} for task_id in ids],
        wait={"on": on, "ids": ids if on == "children" else ["g"], "only": True},
    )
    while claims := kernel.claims(name, 20):
        if claims[0]["task_id"] == name:
            assert len(claims[0]["inputs"]) == size
            return
        kernel.complete_many(claims)
    pytest.fail("the parent never woke")


def finish_one_by_one(kernel, size):
    claim = kernel.running(f"wide {size}")
    kernel.append(claim, begin=[{"id": str(n), "name": str(uuid.uuid4()) * 8, "effect": True} for n in range(size)])
    for n in range(0, size, 10):
        kernel.call("append", claim["task_id"], claim["epoch"], patch={"finish": [str(n)]})


def cancel_a_family(kernel, size):
    name = f"parent of {size}"
    kernel.append(kernel.running(name), children=[{"kind": "k"}] * size, wait=GO)
    kernel.cancel(name)


@pytest.mark.parametrize(
    "work",
    [(fan_out, "children"), (fan_out, "group"), (cancel_a_family,), (finish_one_by_one,)],
    ids=["children", "group", "cancel", "activities"],
)
def test_the_work_for_each_child_is_flat(a, meter, work):
    analyse(a)
    meter.measure(*work, 99)  # Caches the plans, and gives the indexes a second level.
    few, many = (meter.measure(*work, size).total() / size for size in (100, 800))
    assert many < 1.6 * few


# Every fifth turn has a subagent that asks a person, and every hundredth an answer that is written twice.
TURNS = """
do $$
declare
  newest constant jsonb := '{"protocol": 2}';
  reply constant jsonb := '{"type": "ModelReplied", "data": {"usage": {"input_tokens": 1}, "cost": 1}}';
  ending constant jsonb := jsonb_build_array(reply, '{"type": "TurnEnded"}'::jsonb);
  said bigint;
  claim record;
  child record;
  replied bigint;
begin
  for i in 1 .. %s loop
    said := noeta.say('t', repeat('hello ', 30));
    select * into claim from noeta.claim('w', 't', options => newest);
    select seq into replied from noeta.append('t', claim.epoch, jsonb_build_array(
      jsonb_build_object('type', 'MessageAdded', 'data', jsonb_build_object('inbox_seq', said)), reply
    ));
    if mod(i, 100) = 5 then
      perform noeta.rewind('t', replied), noeta.retry('t');
      select * into claim from noeta.claim('w', 't', options => newest);
    end if;
    if mod(i, 5) = 1 then
      perform noeta.append('t', claim.epoch, '[]', '{"children": [{"kind": "k", "queue": "c"}]}');
      select * into child from noeta.claim('w', 'c');
      perform noeta.append(child.task_id, child.epoch, '[]', '{"wait": {"on": "approval", "ids": ["r"]}}');
      perform noeta.answer(child.task_id, 'r', 'allow');
      perform noeta.append(task_id, epoch, '[]', '{"end": {"outcome": "completed"}}') from noeta.claim('w', 'c');
    end if;
    perform noeta.append('t', claim.epoch, ending, '{"snapshot": {}, "wait": {"on": "input"}}');
    commit;
  end loop;
end
$$
"""


def read_a_conversation(kernel):
    costs = {}
    middle = kernel.task("t")["seq"] // 2
    for name, call in {
        "the last page": ("transcript", "t", 0, {"last": 20}),
        "a page in the middle": ("transcript", "t", middle, {"limit": 10}),
        "what is pending": ("transcript", "t", 0, {"last": 0, "pending": True}),
        "the tree's total": ("spent", "t"),
        "the tenant's total": ("spent", None, "acme"),
        "the stop of an old turn": ("stop_turn", "t", 1),
    }.items():
        kernel.call(*call)
        costs[name] = kernel.measure(Meter.call, *call).total()
    return costs


def test_reading_at_turn_1000_costs_what_it_did_at_turn_10(a, meter):
    a.start("t", tenant="acme")
    a.conn.execute("set synchronous_commit = off")
    a.conn.execute(TURNS % 10)
    analyse(a)
    early = read_a_conversation(meter)
    a.conn.execute(TURNS % 990)
    a.conn.execute("vacuum noeta._task, noeta._request")  # Without new statistics, so the plans are the early ones.
    late = read_a_conversation(meter)
    assert_no_scan(early, late)


def test_a_page_does_not_read_what_was_rewound(a, meter):
    def cost_after(forgotten):
        claim = a.running(task_id := f"t{forgotten}")
        said = {"type": "MessageAdded", "data": {"text": "hello " * 30}}
        a.call("append", task_id, claim["epoch"], [said] * (1 + forgotten))
        a.call("rewind", task_id, 3)
        pages = [("transcript", task_id, 0, {"pending": True, size: 5}) for size in ("last", "limit")]
        meter.call(*pages[0])
        return meter.measure(lambda meter: [meter.call(*page) for page in pages])

    assert_no_scan(cost_after(1), cost_after(10_000))
