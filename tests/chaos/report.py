"""Prints what a run went through."""

import time
from collections import Counter

import click

from tests.chaos import ledger
from tests.chaos.faults import FAULTS

_COUNTS = {
    "tasks": "select count(*) from noeta.tasks",
    "of which were cancelled": "select count(*) from noeta.tasks where outcome = 'cancelled'",
    "events": "select count(*) from noeta.events",
    "wakes": "select count(*) from noeta.events where type = 'TaskWoken'",
    "retries": "select count(*) from noeta.events where type = 'TaskRetried'",
    "forks": "select count(*) from noeta.events where type = 'TaskForked'",
    "restarts": "select count(*) from noeta.events where type = 'TaskRestarted'",
    "inboxes closed": "select count(*) from noeta.events where type = 'InboxClosed'",
    "calls replied to": "select count(*) from noeta.events where type = 'Replied'",
    "requests answered": "select count(*) from noeta.inbox where item ->> 'type' = 'Answer'",
    "timers fired": "select count(*) from noeta.inbox where item ->> 'type' = 'TimerFired'",
    "background jobs": """select count(*) from noeta.events where type = 'ToolStarted' and data ->> 'name' = 'Bash'""",
    "attempts sealed": "select count(*) from noeta.events where type = 'StepAttemptAbandoned'",
    "of which needed a person": """select count(*) from noeta.events where data @> '{"action": "park"}'""",
}


_SURVIVED = "select from noeta.events where task_id = %s and seq = %s and at = %s"


def report(db, folder, faults, deliveries):
    effects, struck = ledger.read(folder), faults.struck
    lost = sum(not db.execute(_SURVIVED, event).rowcount for event in faults.witnessed)
    sections = {
        f"{struck.total():,} faults": {FAULTS[name][1]: struck[name] for name in FAULTS if struck[name]},
        f"{deliveries:,} deliveries": {
            **{label: db.execute(query).fetchone()[0] for label, query in _COUNTS.items()},
            "events that were committed, and then lost in a crash": lost,
            "side effects": len(effects),
            "of which were repeats": len(effects) - len({(effect["task_id"], effect["key"]) for effect in effects}),
            # An epoch is the database's time in microseconds.
            "of which saw a wrong clock": sum(abs(each["clock"] - each["epoch"] / 1e6) > 60 for each in effects),
        },
    }
    for title, counts in sections.items():
        click.secho(f"\n{title}", bold=True)
        for label, count in counts.items():
            click.echo(f"{count:>10,}  {label}")


def verdict(findings):
    if not findings:
        click.secho("\nEvery promise held.", fg="green", bold=True)
    for invariant, count in Counter(invariant for invariant, _, _ in findings).items():
        click.secho(f"\nBROKEN: {invariant} ({count:,})", fg="red", bold=True)
        for _, task_id, detail in [finding for finding in findings if finding[0] == invariant][:3]:
            click.echo(f"  {task_id}: {detail}" if task_id else f"  {detail}")


def progress(since, struck, deliveries):
    click.echo(f"{time.monotonic() - since:5.0f} s {struck.total():6,} faults {deliveries:9,} deliveries", err=True)
