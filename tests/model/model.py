"""The kernel as its reference describes it, in memory. Times are whole seconds, and each task has a queue of its own.

The kernel notes whether a wait is met as each item arrives. This works it out afresh from the inbox whenever asked.
"""

import copy
from dataclasses import dataclass, field, replace

LEASE = 30
#: The one throttle's limit.
RATE, PER = 2, 20


class Refused(Exception):
    """Its argument is the SQLSTATE."""


@dataclass(frozen=True)
class Item:
    type: str
    key: str | None = None  # A signal's or timer's name, or a request's or child's id.
    wake: bool = True
    from_task: bool = False
    full: bool = False  # Of a Cancel.
    decision: str | None = None
    resume: bool = False
    settles: str | None = None  # The activity that a resume names.
    sets_free: bool = True  # No activity was left that awaits a resume, nor any in doubt if this is one.
    dedupe_key: str | None = None
    handed_over: bool = False
    for_later: bool = False  # Of a Cancel: it names a turn that is queued behind another.


@dataclass(frozen=True)
class Options:
    unattended: bool = False
    start_at: int | None = None
    tenant: str | None = None
    unique_key: str | None = None
    timeout: int | None = None
    hold: bool | None = None  # None if it is not under the one concurrency limit, which is 1.


@dataclass
class Schedule:
    """For every minute."""

    options: Options
    overlap: str
    catch_up: int
    next_at: int
    look_at: int
    owed: list[int] = field(default_factory=list)
    last: str | None = None
    paused: bool = False


@dataclass(frozen=True)
class Wait:
    arms: tuple[tuple[str, tuple[str, ...]], ...]
    until: int | None = None
    only: bool = False


@dataclass
class Request:
    until: int | None
    closed_at: int | None = None  # The inbox seq, or 0 if it was withdrawn.


@dataclass
class Task:
    id: str
    parent: str | None = None
    group: str | None = None
    unattended: bool = False
    start_at: int | None = None
    status: str = "ready"
    outcome: str | None = None
    stopped: str | None = None
    claims: int = 0
    lease: int | None = None
    kept: bool = False
    kept_lost: bool = False
    interrupted: bool = False
    seals: int = 0
    in_flight: dict[str, bool] = field(default_factory=dict)
    doubt_until: dict[str, str | None] = field(default_factory=dict)  # Of each activity that was ever begun.
    in_doubt: dict[str, str] = field(default_factory=dict)
    cleaned_up: bool = False  # A second cancel has come.
    inbox: list[Item] = field(default_factory=list)
    taken: int = 0
    read: int = 0
    wait: Wait | None = None
    stopped_at: int | None = None  # While the wait is a stop: how long the inbox was then.
    wakes: int = 0
    timers: dict[str, int] = field(default_factory=dict)
    requests: dict[str, Request] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    closed: bool = False
    ended_at: int | None = None
    void: int = 0  # How long the inbox was at its last retry.
    consumed: int = 0  # How much it had taken when it last waited or restarted.
    restarts: list[tuple[int, int]] = field(default_factory=list)  # When, and how much it had taken.
    trimmed: int = 0  # How many of those have no log before them.
    tenant: str | None = None
    created_at: int = 0
    active_at: int = 0
    timeout: int | None = None
    timeout_at: int | None = None
    hold: bool | None = None
    keeps_place: bool = False
    unique_key: str | None = None
    has_key: bool = False
    joined: tuple[int, Options] | None = None  # Its inbox's length at the first start it was given; the last's options.
    scheduled_for: int | None = None
    # What it remembers of its conversation: a message's inbox seq, a turn's outcome, "rewound" or "retried".
    entries: list[int | str] = field(default_factory=list)
    heard: int = 0  # No message up to this inbox seq is still queued.
    born_at_entry: int = 0  # How many entries its parent had.
    stirred_at: int = 0  # When its log or inbox last grew. The model is told, since it has no log.

    @property
    def takes_place(self):
        return self.keeps_place or (self.hold is not None and self.lease is not None)

    @property
    def cancelled_at(self):
        return next((seq for seq, item in enumerate(self.inbox, 1) if item.full and seq > self.void), None)

    @property
    def unread(self):
        return list(enumerate(self.inbox, 1))[self.taken :]

    @property
    def idle(self):
        return self.wait is not None and any(on == "input" for on, _ in self.wait.arms)

    @property
    def due(self):
        times = [self.start_at, self.wait and self.wait.until, *(self.timers.values() if self.idle else ())]
        return min((time for time in times if time is not None), default=None)

    @property
    def awaits_resume(self):
        return "resume" in self.in_doubt.values()

    @property
    def queued(self):
        return [seq for seq, item in enumerate(self.inbox, 1) if seq > self.heard and item.type == "Say"]

    def open_turn(self, entries=None):
        """The names of the turn that is open after these entries, which is empty if there is none."""
        names, last = [], []
        for entry in self.entries if entries is None else entries:
            if entry == "retried":
                names = last
            elif isinstance(entry, str):
                names, last = [], [] if entry == "answered" else names or last
            else:
                names = [*names, entry]
        return names

    def report_of(self, child):
        """The seq of the item that tells of a child's end, unless that is void."""
        return next((seq for seq, item in enumerate(self.inbox, 1) if item.dedupe_key == f"child:{child.id}"), None)

    def heard_before_restart(self, child):
        return bool(self.restarts) and 0 < (self.report_of(child) or 0) <= self.restarts[-1][1]

    def forget_keys(self, seqs):
        self.inbox = [replace(item, dedupe_key=None) if n in seqs else item for n, item in enumerate(self.inbox, 1)]

    def meets(self, seq, item):
        if self.wait is None:
            return False
        if self.stopped_at is not None and not item.full and (self.awaits_resume or not item.sets_free):
            return False
        if item.type == "Cancel" or (item.type == "TimerFired" and item.key is None):
            return True
        if self.stopped_at is not None:
            return item.type == "Say" and item.wake and not item.from_task and seq > self.stopped_at
        return any(
            {
                "input": item.wake,
                "message": item.type == "Say",
                "signal": item.type == "External" and item.key in ids,
                "approval": item.type == "Answer" and item.key in ids,
                "question": item.type == "Answer" and item.key in ids,
            }.get(on)
            for on, ids in self.wait.arms
        )

    def close_requests(self, closed_at, but=()):
        for name, request in self.requests.items():
            if request.closed_at is None and name not in but:
                request.closed_at = closed_at

    def drop_claim(self):
        self.lease, self.kept, self.kept_lost = None, False, self.kept_lost or self.kept


class Model:
    def __init__(self):
        self.now = 0
        self.tasks = {}
        self.scope = None
        self.ids_made = 0
        self.plan = None
        self.turns, self.passes, self.paused_until = [], [], 0

    # What can be seen

    def visible(self, id):
        task = self.tasks.get(id)
        return task if task and self.scope in (None, task.tenant) else None

    def find(self, order_by, tenant=None, status=None, labels=None, active_since=0):
        found = [
            task
            for task in self.tasks.values()
            if self.visible(task.id) and tenant in (None, task.tenant) and status in (None, task.status)
            if (labels or {}).items() <= task.labels.items() and task.active_at >= active_since
        ]
        return [task.id for task in sorted(found, key=lambda task: (-getattr(task, order_by), task.id))]

    def open_requests(self, task):
        requests = task.requests.items()
        return sorted(name for name, r in requests if r.closed_at is None and (r.until is None or r.until > self.now))

    def holds(self, task):
        return task.lease is not None and task.lease > self.now

    def is_kept_out(self, task):
        return task.hold is not None and not task.keeps_place and any(each.takes_place for each in self.tasks.values())

    def children(self, task):
        return [child for child in self.tasks.values() if child.parent == task.id]

    def children_are_over(self, task):
        return task.wait is not None and any(
            all(child.outcome for child in self.children(task) if (child.group if on == "group" else child.id) in ids)
            for on, ids in task.wait.arms
            if on in ("children", "group")
        )

    def is_met(self, task):
        return self.children_are_over(task) or any(task.meets(*entry) for entry in task.unread)

    def is_woken(self, task):
        only = task.start_at is not None or (task.wait is not None and task.wait.only)
        return self.children_are_over(task) or any(
            item.full or (item.wake and (task.meets(seq, item) or not only)) for seq, item in task.unread
        )

    # Applications

    def start(self, id, options):
        options = replace(options, tenant=options.tenant or self.scope)
        if self.scope not in (None, options.tenant):
            raise Refused("42501")
        holder = self.key_holder(options.tenant, options.unique_key)
        if holder and (id == holder.id or id not in self.tasks):
            holder.joined = (holder.joined[0] if holder.joined else len(holder.inbox), options)
            return holder.id
        if id in self.tasks:
            if options.tenant not in (None, self.tasks[id].tenant):
                raise Refused("22023")
            return id
        task = self._create(id, **vars(options), has_key=options.unique_key is not None)
        if task.start_at is not None and task.start_at > self.now:
            task.status = "waiting"
        else:
            task.start_at = None
        self._arm(task)
        return id

    def purge(self, id):
        task = self.visible(id)
        if task is None or task.parent:
            raise Refused("22023" if task else "NT001")
        for each in (tree := self.tree(task)):
            del self.tasks[each.id]
        return len(tree)

    def purge_many(self, filters):
        if not filters:
            raise Refused("22023")
        return sum(self.purge(task.id) for task in self._roots(filters))

    def schedule(self, options, overlap, catch_up):
        first = self.now // 60 * 60 + 60
        self.plan = Schedule(options, overlap, catch_up, first, first)
        return first

    def fire(self):
        """Start the schedule's runs that are due, and count them."""
        plan, before = self.plan, self.ids_made
        if plan.paused or plan.look_at > self.now:
            return 0
        due = range(plan.next_at, self.now + 1, 60)
        if not (self._blocker() and plan.next_at > self.now - 60):
            plan.owed = [*plan.owed, *due][-plan.catch_up :]
        plan.next_at += 60 * len(due)
        while plan.owed and not self._blocker():
            self._run(plan.owed.pop(0))
        plan.look_at = plan.next_at
        if plan.owed:
            plan.look_at = min(plan.next_at, self.now + min(max((self.now - self._blocker().created_at) / 10, 1), 60))
        return self.ids_made - before

    def pause_schedule(self, paused):
        plan = self.plan
        if plan.paused != paused:
            plan.paused, plan.owed = paused, []
            plan.next_at = plan.look_at = self.now // 60 * 60 + 60
        return None if paused else plan.next_at

    def run_schedule(self):
        if not self._blocker():
            self._run(self.now)
            self.plan.look_at = self.now if self.plan.owed else self.plan.look_at
        return self.plan.last

    def throttle(self, cost, waited):
        if not waited and (turn := self._reserve(self.turns, cost)) > self.now:
            return turn
        if (passing := self._next_turn(self.passes, cost)) == self.now:
            return self._reserve(self.passes, cost)
        return max(passing, self._reserve(self.turns, cost)) if waited else passing

    def pause_throttle(self, until):
        self.paused_until = 0 if until is None else max(until, self.paused_until)

    def send(self, id, item, missing_ok=False):
        task = self.visible(id)
        keys = [earlier.dedupe_key for earlier in task.inbox] if task else []
        if item.dedupe_key and item.dedupe_key in keys:
            return keys.index(item.dedupe_key) + 1
        if task is None or task.outcome or (task.closed and item.type in ("Say", "External") and not item.resume):
            if missing_ok:
                return None
            if item.from_task:
                raise Refused("NT010" if task else "NT009")
            raise Refused("NT002" if task else "NT001")
        if item.resume and not task.stopped:
            raise Refused("22023")
        if item.resume:
            if item.settles and item.settles not in task.in_doubt:
                raise Refused("22023")
            task.in_doubt = {id: until for id, until in task.in_doubt.items() if item.settles not in (None, id)}
        if item.full and not item.from_task and task.cancelled_at and task.cancelled_at <= task.taken:
            task.cleaned_up = True
        item = replace(item, sets_free=not (task.awaits_resume or (item.resume and task.in_doubt)))
        if item.type == "Answer":
            if item.key not in self.open_requests(task):
                raise Refused("NT006")
            if (item.decision is None) != item.key.startswith("question"):
                raise Refused("22023")
            task.requests[item.key].closed_at = len(task.inbox) + 1

        task.inbox.append(item)
        if item.type == "Say":
            task.active_at = self.now
        if item.full:
            task.timeout_at, task.has_key = None, False
            task.close_requests(len(task.inbox))
            self._cancel_children(task)
        if self.is_woken(task):
            self._settle(task)
        return len(task.inbox)

    def cancel(self, id, full):
        return self.send(id, Item("Cancel", full=full), missing_ok=bool(self.visible(id)))

    def stop_turn(self, id, turn):
        task = self.tasks[id]
        if task.outcome:
            return None
        if turn in task.open_turn():
            return self.cancel(id, False)
        if turn in task.queued:
            is_behind = task.open_turn() or any(task.inbox[seq - 1].wake for seq in task.queued if seq < turn)
            return self.send(id, Item("Cancel", for_later=bool(is_behind)))
        if turn > len(task.inbox) or task.inbox[turn - 1].type != "Say":
            raise Refused("22023")
        return None

    def rewind(self, id, message):
        """Forget the message with this inbox seq, and all that came after."""
        task = self.tasks[id]
        if task.outcome or task.cancelled_at or message not in task.entries:
            raise Refused("NT002" if task.outcome else "22023")
        place = task.entries.index(message)
        for child in self.children(task):
            if child.born_at_entry > place and not child.cancelled_at:
                self.send(child.id, Item("Cancel", full=True, from_task=True), missing_ok=True)
        task.entries[place:], task.heard, task.read = ["rewound"], len(task.inbox), task.taken
        task.in_flight, task.in_doubt, task.interrupted, task.seals = {}, {}, False, 0
        task.close_requests(len(task.inbox))
        self._recall(task)

    def label(self, id, labels):
        if not self.visible(id):
            raise Refused("NT001")
        self.tasks[id].labels |= labels

    def retry(self, id):
        task = self.visible(id)
        if task and task.entries and not (task.outcome or task.cancelled_at):
            return self._retry_turn(task)
        if task is None or task.parent or task.outcome not in ("failed", "cancelled"):
            raise Refused("22023" if task else "NT001")
        return self._retry(task)

    def fork(self, id, past, new_id):
        """`past` is a copy of the task, as it was when its log ended at the point."""
        source = self.tasks[id]
        if len(past.restarts) < source.trimmed or (past.cancelled_at and past.cancelled_at <= past.taken):
            raise Refused("22023")
        inherited = {name: getattr(source, name) for name in ("unattended", "tenant", "timeout", "hold")}
        self._arm(fork := self._create(new_id, labels=dict(source.labels), **inherited))
        fork.inbox, fork.taken, fork.void = source.inbox[: past.taken], past.taken, past.void
        fork.scheduled_for = source.scheduled_for
        fork.read = fork.consumed = past.consumed
        fork.timers, fork.wakes = dict(past.timers), past.wakes
        fork.restarts, fork.trimmed = copy.copy(past.restarts), len(past.restarts)
        return new_id

    def prune(self, age, filters, idle):
        """Return whether there was anything to do."""
        cutoff = self.now - age
        done = [self._delete(task, cutoff, idle and self._is_idle(task, cutoff)) for task in self._roots(filters)]
        for task in [task for root in self._roots(filters) for task in self.tree(root)]:
            if (old := sum(at <= cutoff for at, _ in task.restarts)) > task.trimmed:
                task.trimmed, read = old, set(range(1, task.restarts[old - 1][1] + 1))
                heard = [child for child in self.children(task) if task.report_of(child) in read]
                task.forget_keys(read - {task.report_of(child) for child in heard if not self._delete(child, cutoff)})
                done.append(True)
        return any(done)

    def tree(self, task):
        return [task, *(below for child in self.children(task) for below in self.tree(child))]

    # Workers

    def sweep(self):
        found = []
        for id in sorted(self.tasks):
            self.tick(id)
            found.append(self._promote(self.tasks[id]))
        return {"lapsed": found.count("lapsed"), "due": found.count("due")}

    def tick(self, id):
        if not self._is_due(self.tasks[id].timeout_at):
            return 0
        self.send(id, Item("Cancel", full=True, from_task=True))
        return 1

    def claim(self, id):
        task = self.tasks[id]
        self.tick(id)
        self._promote(task)
        if task.status != "ready" or self.is_kept_out(task):
            return None
        task.keeps_place = bool(task.hold)
        task.status, task.lease, task.start_at = "running", self.now + LEASE, None
        task.claims += 1
        if task.interrupted:
            effect = any(task.in_flight.values())
            lost = [id for id, is_effect in task.in_flight.items() if is_effect or not effect]
            task.interrupted, task.in_flight = False, {}
            task.seals += 1
            if effect or task.seals == 3:
                task.in_doubt |= {id: task.doubt_until[id] for id in lost if task.doubt_until[id]}
                self._park(task, "effect_in_flight" if effect else "crash_loop", cleanup=task.awaits_resume)
                self._after_end(task)
                return None
        self._take(task)
        return {
            "inputs": self._inputs(task, task.read),
            "cancelled": task.cancelled_at is not None,
            "kept_lost": task.kept_lost,
            "seals": task.seals,
        }

    def take(self, id, stale):
        task = self._fenced(id, stale)
        before = task.taken, task.wakes
        self._take(task)
        if (task.taken, task.wakes) != before:
            task.status = "running"
        return {"inputs": self._inputs(task, before[0]), "status": task.status}

    def renew(self, id, stale, lease):
        task = self.tasks[id]
        if stale or not self.holds(task):
            return {"held": False}
        task.lease = max(task.lease, self.now + lease)
        return {"held": True, **self._news(task)}

    def append(self, id, stale, *, begin=None, finish=None, child=None, timer=None, withdraw=None, deliver=None, **how):
        task = self._fenced(id, stale)
        if begin:
            self._begin(task, *begin)
        if finish:
            task.in_flight.pop(finish, None)
            task.in_doubt.pop(finish, None)
            task.seals = task.seals if begin else 0
        if begin or finish:
            task.status = "running"
        if entry := how.pop("entry", None):
            task.entries.append(entry)
            task.heard = task.heard if isinstance(entry, str) else entry
        if child:
            self._spawn(task, *child)
        if timer:
            task.timers = {name: at for name, at in {**task.timers, timer[0]: timer[1]}.items() if at is not None}
        if withdraw:
            task.close_requests(0, but=set(task.requests) - {withdraw})
        task.closed |= how.pop("close_inbox", False)
        task.has_key &= not task.closed
        if how.pop("restart", False):
            self._restart(task)
        self._hand_back(task, **how)
        if deliver:
            to, item, required = deliver
            reachable = to in self.tasks and self.tasks[to].tenant == task.tenant
            self.send(to if reachable else None, item, missing_ok=not required)
        self._after_end(task)
        return {"status": task.status, **(self._news(task) if task.lease else {})}

    # The rules

    def _new_id(self):
        self.ids_made += 1
        return f"new-{self.ids_made}"

    def _create(self, id, **fields):
        return self.tasks.setdefault(id, Task(id, created_at=self.now, active_at=self.now, **fields))

    def _roots(self, filters):
        wanted = {name: value for name, value in filters.items() if name != "labels"}
        return [
            task
            for task in self.tasks.values()
            if not task.parent and all(getattr(task, name) == value for name, value in wanted.items())
            if filters.get("labels", {}).items() <= task.labels.items()
        ]

    def _run(self, time):
        self.plan.last = self.start(self._new_id(), self.plan.options)
        self.tasks[self.plan.last].scheduled_for, self.tasks[self.plan.last].labels = time, {"schedule": "s"}

    def _arm(self, task):
        task.timeout_at = task.timeout and (task.start_at or self.now) + task.timeout

    def key_holder(self, tenant, key):
        holders = (task for task in self.tasks.values() if task.has_key)
        return next((task for task in holders if (task.tenant, task.unique_key) == (tenant, key)), None)

    def _hand_over(self, task):
        joined = task.has_key and task.joined
        task.has_key, task.joined = False, None
        late = [
            (seq, item)
            for seq, item in task.unread
            if joined and seq > joined[0] and item.type in ("Say", "External") and not item.resume
        ]
        if late:
            successor = self.start(self._new_id(), joined[1])
            self.tasks[successor].joined = 1, joined[1]
            for seq, item in late:
                self.send(successor, item)
                task.inbox[seq - 1] = replace(item, handed_over=True)

    def _blocker(self):
        last = self.tasks.get(self.plan.last)
        return last if last and not last.outcome and self.plan.overlap == "skip" else None

    def _next_turn(self, line, cost):
        turn = max(self.now, self.paused_until, *(at + PER * spent // RATE for at, spent in line))
        while cost + sum(spent for at, spent in line if at > turn - PER) > RATE:
            turn += 1
        return turn

    def _reserve(self, line, cost):
        line.append((self._next_turn(line, cost), cost))
        return line[-1][0]

    def _fenced(self, id, stale):
        task = self.tasks[id]
        if stale or not self.holds(task):
            raise Refused("NT002" if task.outcome and not stale else "NT003")
        return task

    def _news(self, task):
        return {
            "unread": bool(task.unread),
            "woken": self.is_woken(task),
            "cancel_pending": any(item.type == "Cancel" and not item.for_later for _, item in task.unread),
        }

    def _inputs(self, task, after):
        items = list(enumerate(task.inbox, 1))[after:]
        return [(seq, item.type, item.key, item.wake, item.handed_over) for seq, item in items]

    def _settle(self, task):
        woken = self.is_woken(task)
        if woken:
            task.stopped = None
        if task.status == "waiting" and task.lease is None and (woken or self._is_due(task.due)):
            task.status = "ready"

    def _is_due(self, time):
        return time is not None and time <= self.now

    def _promote(self, task):
        if self._is_due(task.lease):
            task.interrupted = task.status == "running" or bool(task.in_flight)
            task.status = "ready"
            task.drop_claim()
            return "lapsed"
        if task.status == "waiting" and task.lease is None and self._is_due(task.due):
            task.status = "ready"
            return "due"
        return None

    def _take(self, task):
        if task.idle:
            for name in sorted(filter(lambda name: self._is_due(task.timers[name]), task.timers), key=task.timers.get):
                del task.timers[name]
                task.inbox.append(Item("TimerFired", name))
        if task.wait and self._is_due(task.wait.until) and not self.is_met(task):
            task.inbox.append(Item("TimerFired"))
            task.close_requests(len(task.inbox))
        if self.is_met(task):
            task.wait = task.stopped_at = None
            task.wakes += 1
        task.taken = len(task.inbox)

    def _begin(self, task, activity, effect, cleanup, until):
        if activity in task.in_doubt:
            raise Refused("22023")
        if until == "resume" and task.cleaned_up:
            raise Refused("NT007")
        if effect and task.cancelled_at:
            approved = any(item.decision == "allow" for item in task.inbox[task.read :])
            if task.cancelled_at > task.taken or (approved and not cleanup):
                raise Refused("NT007")
        task.in_flight[activity], task.doubt_until[activity] = effect, until

    def _spawn(self, task, id, group, detached, must_be_new):
        if task.cancelled_at:
            raise Refused("NT007")
        if must_be_new and id in self.tasks:
            raise Refused("22023")
        if not detached and id not in self.tasks and task.report_of(Task(id)):
            raise Refused("22023")
        family = {} if detached else {"parent": task.id, "group": group, "unattended": task.unattended}
        family |= {"tenant": task.tenant, "scheduled_for": task.scheduled_for, "born_at_entry": len(task.entries)}
        child = self._create(id, **family)
        if child.tenant != task.tenant or not (detached or child.parent == task.id):
            raise Refused("22023")

    def _restart(self, task):
        if task.cancelled_at:
            raise Refused("NT007")
        if task.closed or task.in_doubt:
            raise Refused("22023")
        task.timers, task.requests, task.in_flight, task.wait, task.stopped_at = {}, {}, {}, None, None
        task.status, task.seals, task.wakes, task.read, task.consumed = "running", 0, 0, task.taken, task.taken
        task.active_at = self.now
        task.restarts.append((self.now, task.taken))

    def _retry(self, task):
        children = sorted(self.children(task), key=lambda child: child.id)
        if not all(child.outcome for child in children):
            raise Refused("22023")
        for child in children:
            if child.outcome != "completed" and not task.heard_before_restart(child):
                self._retry(child)
                task.forget_keys({task.report_of(child)})
        task.taken = task.void = len(task.inbox)
        task.status, task.outcome, task.ended_at, task.read = "ready", None, None, task.consumed
        task.closed = task.cleaned_up = task.interrupted = False
        task.stopped = task.stopped_at = None
        task.in_doubt, task.in_flight, task.seals = {}, {}, 0
        if self.key_holder(task.tenant, task.unique_key):
            raise Refused("22023")
        task.active_at, task.start_at, task.has_key = self.now, None, task.unique_key is not None
        self._arm(task)
        for child in sorted((child for child in children if child.outcome), key=lambda child: child.ended_at):
            self._report(child)

    def _retry_turn(self, task):
        if task.open_turn() or task.in_doubt or not task.open_turn([*task.entries, "retried"]):
            raise Refused("22023")
        task.interrupted |= any(task.in_flight.values())
        task.in_flight = task.in_flight if task.interrupted else {}
        if task.unread:
            self._take(task)
        task.entries.append("retried")
        self._recall(task)

    def _recall(self, task):
        task.status, task.active_at, task.wait, task.stopped, task.stopped_at = "ready", self.now, None, None, None
        task.drop_claim()

    def _is_idle(self, task, cutoff):
        """Only a message could make anything happen in it, and nothing has since the cutoff."""
        if task.status != "waiting" or task.lease or task.stopped or task.due is not None or task.timers:
            return False
        asks = any(request.closed_at is None for request in task.requests.values())
        return (task.idle or task.wait.arms == (("message", ()),)) and not asks and task.stirred_at <= cutoff

    def _delete(self, top, cutoff, is_idle=False):
        tree = self.tree(top)
        if not all(task.outcome and task.ended_at <= cutoff for task in tree[is_idle:]):
            return False
        for task in tree:
            del self.tasks[task.id]
        return True

    def _hand_back(self, task, wait=None, keep=False, park=False, end=None, if_drained=False, release=False):
        if end:
            if if_drained and any(item.wake for _, item in task.unread):
                raise Refused("NT005")
            task.read = task.taken
            self._end(task, end)
        elif park:
            self._park(task, "asked")
        elif wait:
            self._wait(task, wait, keep)
        elif release:
            if task.status == "running" or task.in_flight:
                task.status, task.interrupted = "ready", any(task.in_flight.values())
                task.in_flight = task.in_flight if task.interrupted else {}
            task.drop_claim()
        self._settle(task)

    def _wait(self, task, wait, keep):
        if task.cancelled_at and task.cancelled_at <= task.taken:
            raise Refused("NT007")
        if task.in_doubt:
            raise Refused("22023")
        asked = [name for on, ids in wait.arms if on in ("approval", "question") for name in ids]
        for name in asked:
            if task.unattended:
                raise Refused("NT008")
            if name not in task.requests:
                task.requests[name] = Request(wait.until, task.cancelled_at)
            elif (closed_at := task.requests[name].closed_at) is not None and closed_at <= task.taken:
                raise Refused("22023")
            task.requests[name].until = wait.until
        task.close_requests(0, but=asked)
        awaitable = {child.id for child in self.children(task) if not task.heard_before_restart(child)}
        if {id for on, ids in wait.arms if on == "children" for id in ids} - awaitable:
            raise Refused("22023")

        task.status, task.wait, task.read, task.kept, task.kept_lost = "waiting", wait, task.taken, keep, False
        task.consumed = task.taken
        if not keep:
            task.lease, task.in_flight, task.active_at = None, {}, self.now
        if not task.in_flight:
            task.seals = 0

    def _park(self, task, reason, cleanup=False):
        if task.unattended or (task.cancelled_at and (task.cleaned_up or not cleanup)):
            self._end(task, "cancelled" if task.cancelled_at else "failed")
            return
        task.requests = {name: request for name, request in task.requests.items() if request.closed_at is not None}
        task.status, task.stopped, task.in_flight, task.seals = "waiting", reason, {}, 0
        task.wait, task.stopped_at = Wait((("message", ()),), only=True), len(task.inbox)
        task.active_at = self.now
        task.drop_claim()
        self._settle(task)

    def _end(self, task, outcome):
        """Its timers are out of sight from here, but a retry or a fork has them again."""
        task.status, task.outcome, task.ended_at, task.wait, task.requests = "ended", outcome, self.now, None, {}
        task.active_at, task.timeout_at, task.keeps_place = self.now, None, False
        task.drop_claim()
        self._hand_over(task)

    def _report(self, task):
        self.send(task.parent, Item("ChildEnded", task.id, dedupe_key=f"child:{task.id}"), missing_ok=True)

    def _after_end(self, task):
        if task.outcome:
            self._report(task)
            self._cancel_children(task)

    def _cancel_children(self, task):
        for child in self.children(task):
            if not child.cancelled_at:
                self.send(child.id, Item("Cancel", full=True, from_task=True), missing_ok=True)
