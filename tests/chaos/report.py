"""Counts what a run went through, and prints it."""

import time
from collections import Counter

import click

from tests.chaos.faults import FAULTS

_WORK = {
    "noeta.tasks": {"tasks": "true", "of which were cancelled": "outcome = 'cancelled'"},
    "noeta.inbox": {
        "requests answered": "item ->> 'type' = 'Answer'",
        "timers fired": "item ->> 'type' = 'TimerFired'",
    },
    "noeta.events": {
        "events": "true",
        "wakes": "type = 'TaskWoken'",
        "background jobs": "type = 'ToolStarted' and data ->> 'name' = 'Bash'",
        "attempts sealed": "type = 'StepAttemptAbandoned'",
        "of which needed a person": """data @> '{"action": "park"}'""",
        "stops for want of code that fits": "type = 'core/notice' and data ->> 'reason' = 'code_changed'",
    },
}
#: The verbs that the senders' own stories use. The tales count theirs.
_VERBS = {
    "retry of a workflow": "type = 'TaskRetried' and task_id like 'refund-%'",
    "fork of a workflow": "type = 'TaskForked' and task_id like 'refund-%'",
    "ctx.restart": "type = 'TaskRestarted'",
    "ctx.close_inbox": "type = 'InboxClosed'",
    "ctx.next_call": "type = 'Replied'",
    "ctx.send, ctx.map and a detached spawn": "type = 'TaskEnded' and task_id like 'relay-%-sink'",
}
_SURVIVED = "select from noeta.events where task_id = %s and seq = %s and at = %s"


def tally(db, evidence, faults, stories, processes):
    """Return the sections of the report, each with its counts. Those of several runs can be added up."""
    effects, verbs = evidence.all_effects(), _counts(db, "noeta.events", _VERBS)
    for tale in stories.tales:
        for verb in tale.verbs:
            verbs[verb] = verbs.get(verb, 0) + (tale.did[verb] if tale.over else 0)
    if faults.struck["deploy"]:
        verbs["leave"] = sum(process.clean_stops for process in processes)
    work = {
        "deliveries": stories.deliveries,
        "stories and tales": stories.finished,
        **{label: n for view, counts in _WORK.items() for label, n in _counts(db, view, counts).items()},
        "events that were committed, and then lost in a crash": sum(
            not db.execute(_SURVIVED, event).rowcount for event in faults.witnessed
        ),
        "side effects": len(effects),
        "of which were repeats": len(effects) - len({(effect["task_id"], effect["key"]) for effect in effects}),
        # An epoch is the database's time in microseconds.
        "of which saw a wrong clock": sum(abs(each["clock"] - each["epoch"] / 1e6) > 60 for each in effects),
    }
    struck = {title: faults.struck[name] for name, (_, title) in FAULTS.items() if faults.struck[name]}
    return {"Faults": struck, "Work": work, "Verbs": verbs}


def _counts(db, view, conditions):
    columns = ", ".join(f"count(*) filter (where {condition})" for condition in conditions.values())
    return dict(zip(conditions, db.execute(f"select {columns} from {view}").fetchone(), strict=True))


def idle_verbs(sections):
    return [("exercised", None, f"{verb} never ran") for verb, count in sections["Verbs"].items() if not count]


def report(tallies):
    for title in tallies[0] if tallies else ():
        counts = Counter()
        for sections in tallies:
            counts.update(sections[title])
        click.secho(f"\n{counts.total():,} faults" if title == "Faults" else f"\n{title}", bold=True)
        for label, count in counts.items():
            click.echo(f"{count:>10,}  {label}")


def verdict(findings):
    if not findings:
        click.secho("\nEvery promise held.", fg="green", bold=True)
    for invariant, count in Counter(invariant for invariant, _, _ in findings).items():
        click.secho(f"\nBROKEN: {invariant} ({count:,})" + ", of which the first 5" * (count > 5), fg="red", bold=True)
        for _, task_id, detail in [finding for finding in findings if finding[0] == invariant][:5]:
            click.echo(f"  {task_id}: {detail}" if task_id else f"  {detail}")


def progress(seed, since, struck, stories, shown):
    """What the senders have seen to be wrong is shown at once, so that a long run need not be waited for."""
    counts = f"{struck.total():6,} faults {stories.deliveries:9,} deliveries {stories.finished:6,} stories and tales"
    click.echo(f"seed {seed}: {time.monotonic() - since:5.0f} s {counts}", err=True)
    broken = {*stories.mishaps, *((tale.name, detail) for tale in stories.tales for _, detail in tale.broken)}
    for name, detail in sorted(broken - shown):
        click.secho(f"seed {seed}: {name}: {detail}", fg="red", err=True)
    shown |= broken
