"""A database in which all that is not acme's has the word "secret" in it."""

import json

import pytest

from tests.support.roles import as_role

# Another tenant, and tasks that have none.
OWNERS = {"secret": "secret", "secret-nobody": None, "acme": "acme"}


def _states(word):
    """What a worker appends to a task of each state."""
    step = {"op": 0, "on": "step", "name": "pay"}
    started = {"type": "StepStarted", "data": {**step, "effect": True}}
    failed = {"type": "StepFinished", "data": {**step, "error": {"message": word}}}
    said = {"type": "MessageAdded", "data": {"text": word}}
    spent = {"type": "UsageRecorded", "data": {"usage": {word: 1, "input_tokens": 1}, "cost": 1}}
    timers = [{"name": word, "at": "2100-01-01T00:00:00Z"}]
    return {
        "asking": ([said], {"wait": {"on": "approval", "ids": ["r"], "detail": {"r": {"prompt": word}}}}),
        "listening": ([spent], {"wait": {"on": "signal", "ids": ["go"]}, "timers": timers}),
        "running": ([], {"begin": [{"id": "a", "name": word}]}),
        "stopped": ([], {"park": {"reason": "effect_in_flight", "text": word}}),
        "restarted": ([said], {"restart": {"input": word}}),
        "failed": ([started, failed], {"end": {"outcome": "failed", "error": {"message": word, "step": "pay"}}}),
    }


@pytest.fixture
def hidden(db):
    """Fill the database, and return the ids that acme must not reach. Add here whatever a new view shows."""
    ids = []
    for word, tenant in OWNERS.items():
        with db.transaction():
            db.execute("select set_config('noeta.tenant', %s, true)", [tenant or ""])
            db.execute("select noeta.schedule('nightly', 'k', '0 0 29 2 *', input => to_jsonb(%s::text))", [word])
            for state in _states(word):
                ids.append(task_id := f"{word}-{state}")
                options = json.dumps({"labels": {"all": "yes"}, "unique_key": state})
                db.execute("select noeta.start('k', to_jsonb(%s::text), %s, %s, %s)", [word, task_id, task_id, options])
                db.execute("select noeta.say(%s, %s, dedupe_key => 'key')", [task_id, word])
                db.execute("select noeta.attach(%s, 'file', 'text/plain')", [task_id])
        for state, (events, patch) in _states(word).items():
            db.execute(
                "select noeta.append(task_id, epoch, %s, %s)"
                " from noeta.claim('w', %s, lease => '1 hour', options => '{\"protocol\": 2}')",
                [json.dumps(events), json.dumps(patch), f"{word}-{state}"],
            )
    return [task_id for task_id in ids if "secret" in task_id]


@pytest.fixture
def secrets(db, hidden):
    """Reads every row, of every table, that is not acme's. They are the same after the test as before it."""
    tables = db.execute(
        "select oid::regclass::text as name from pg_class"
        " where relnamespace = 'noeta'::regnamespace and relkind = 'r' and relname <> '_binding'"
    ).fetchall()
    query = " union all ".join(f"select t::text as row from {t['name']} t where t::text ~ 'secret'" for t in tables)
    before = db.execute(f"{query} order by 1").fetchall()
    yield
    assert db.execute(f"{query} order by 1").fetchall() == before


@pytest.fixture
def bound(dsn, db):
    """The DSN of a role that has every level, and is bound to acme."""
    role = as_role(dsn, "acme_app", "approver", "worker", "eraser")
    db.execute("select noeta.bind_tenant('acme_app', 'acme')")
    return role
