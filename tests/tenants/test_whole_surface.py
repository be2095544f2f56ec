"""Every view, function and route, as the catalog and the app list them, holds to a tenant.

A new function or route fails here until it has a case. A new view fails until `hidden` gives it a row.
"""

import asyncio
import hashlib
import json

import httpx2 as httpx
import psycopg
import pytest
from fastapi.routing import iter_route_contexts

from noeta_pg.console import create_app
from tests.support import connect

MISSING = "never-made"
SIGNAL = """jsonb_build_object('task_id', $1, 'item', '{"type": "External", "name": "go"}'::jsonb)"""

# The arguments of each function. With the id of another's task as $1, it must do just what it does for an unknown id.
BY_ID = {
    "answer": "$1, 'r', 'allow'",
    "append": """$1, 1, '[{"type": "Noted"}]'""",
    "attach": "$1, 'other', 'text/plain'",
    "attachment": "$1, encode(sha256('file'), 'hex')",
    "cancel": "$1",
    "deliver": """$1, '{"type": "External", "name": "go"}', 'key'""",
    "deliver_many": f"jsonb_build_array({SIGNAL})",
    "fork": "$1, 2, 'fork'",
    "fork_many": "array[$1], 'pay'",
    "label": """$1, '{"a": 1}'""",
    "offer": f"jsonb_build_array({SIGNAL})",
    "purge": "$1",
    "resume": "$1",
    "retry": "$1",
    "retry_many": "array[$1]",
    "rewind": "$1, 2",
    "say": "$1, 'hello', dedupe_key => 'key'",
    "signal": "$1, 'go'",
    "spent": "$1",
    "stop_turn": "$1, 1",
    "take": "$1, 1, 0",
    "transcript": "$1",
    "usage": "$1",
    "watch": "$1",
}
OTHER_FORMS = [
    ("say", "$1, '', jsonb_build_object('id', encode(sha256('file'), 'hex'), 'media_type', 'text/plain')"),
    ("say", "$1, 'hello', '[]', 'now', 'key', true, false"),
    ("transcript", """$1, 0, '{"pending": true}'"""),
]
# These may succeed, but must show and change nothing of another's.
UNSEEING = {
    "check": "",
    "current_tenant": "",
    "find": "",
    "pause_schedule": "'nightly'",
    "pause_throttle": "'k', null",
    "prune": "'0 s'",
    "purge_many": """'{"labels": {"all": "yes"}}'""",
    "run_schedule": "'nightly'",
    "schedule": "'nightly', 'k', '@hourly'",
    "throttle": "'k', 1",
    "unschedule": "'nightly'",
    "request_channel": "",
    "start": """'k', options => '{"unique_key": "asking"}'""",
    "start_many": """'[{"kind": "k", "options": {"unique_key": "asking"}}]'""",
}
# These reach all tenants at once, so a confined caller is refused.
REFUSED = {
    "append_many": "'[]'",
    "bind_tenant": "'pg_monitor', null",
    "claim": "'w'",
    "leave": "'code'",
    "next_due": "",
    "renew": "'{}', '{}'",
    "stream": "'[]'",
    "sweep": "",
    "tick": "",
    "worker_channel": "'w'",
}
# These touch no task.
NEUTRAL = {"grant_access", "revoke_access", "matches_wake", "next_run", "queue_channel", "schema_version"}

HELLO = {"id": "m", "role": "user", "content": "hello", "parts": [{"type": "text", "text": "hello"}]}
# The query or the body of each route. Where it or the path has {task_id}, the rule is that of BY_ID; else of UNSEEING.
ROUTES = {
    # A first message starts a task, so its case is in test_a_chat_cannot_be_started_under_anothers_id.
    "POST /api/chat/{kind}": [
        {"id": "{task_id}", "answers": {"r": {"approved": True}}},
    ],
    "POST /api/ag-ui/{kind}": [
        {"threadId": "{task_id}", "runId": "1"},
        {"threadId": "{task_id}", "runId": "1", "resume": [{"interruptId": "r", "status": "cancelled"}]},
    ],
    "GET /api/chat/{kind}/{task_id}": [{}],
    "GET /api/chat/{kind}/{task_id}/files/{id}": [{}],
    "GET /api/chat/{kind}/{task_id}/stream": [{}],
    "POST /api/chat/{kind}/{task_id}/stop": [{}],
    "GET /api/find": [{}, {"labels": '{"all": "yes"}'}, {"tenant": "secret"}],
    "GET /api/schedules": [{}],
    "POST /api/pause_schedule": [{"name": "nightly"}],
    "POST /api/run_schedule": [{"name": "nightly"}],
    "POST /api/schedule": [{"name": "nightly", "kind": "k", "cron": "@hourly"}],
    "POST /api/unschedule": [{"name": "nightly"}],
    "GET /api/requests": [{}, {"task_id": "{task_id}"}, {"tree": "{task_id}"}],
    "GET /api/tasks": [{}, {"search": "e"}, {"labels": '{"all": "yes"}'}, {"stopped": "true"}, {"tree": "{task_id}"}],
    "GET /api/tasks/{task_id}": [{}],
    "GET /api/tasks/{task_id}/attachment": [{"id": hashlib.sha256(b"file").hexdigest()}],
    "GET /api/tasks/{task_id}/events": [{}],
    "GET /api/tasks/{task_id}/events/stream": [{}],
    "GET /api/tasks/{task_id}/transcript": [{}, {"last": 1, "pending": "true"}],
    "GET /api/tasks/{task_id}/transcript/stream": [{}],
    "POST /api/tasks": [{"kind": "k", "options": {"unique_key": "asking"}}],
    "POST /api/tasks/{task_id}/answer": [{"request_id": "r", "decision": "allow"}],
    "POST /api/tasks/{task_id}/attach": [{"any": "bytes"}],
    "POST /api/tasks/{task_id}/call": [{"name": "go", "timeout": 0}],
    "POST /api/tasks/{task_id}/cancel": [{}],
    "POST /api/tasks/{task_id}/fork": [{"before_seq": 2}],
    "POST /api/tasks/{task_id}/label": [{"labels": {"a": 1}}],
    "POST /api/tasks/{task_id}/resume": [{}],
    "POST /api/tasks/{task_id}/retry": [{}],
    "POST /api/tasks/{task_id}/rewind": [{"before_seq": 2}],
    "POST /api/tasks/{task_id}/say": [{"message": "hello"}],
    "POST /api/tasks/{task_id}/signal": [{"name": "go"}],
    "POST /api/tasks/{task_id}/stop_turn": [{}, {"turn": 1}],
    "POST /api/fork_many": [{"before_step": "pay", "kind": "k"}, {"before_step": "pay", "task_ids": ["{task_id}"]}],
    "POST /api/retry_many": [{"kind": "k"}, {"task_ids": ["{task_id}"]}],
    "GET /ui/attention": [{}, {"tree": "{task_id}"}, {"tenant": "secret"}, {"search": "secret"}],
    "GET /ui/card": [{"task_id": "{task_id}", "request_id": "r"}],
    "GET /ui/charts": [{}],
    "GET /ui/conversation": [{"task_id": "{task_id}"}],
    "GET /ui/choices": [{}],
    "GET /ui/failures": [{}, {"tenant": "secret"}, {"search": "all=yes"}],
    "GET /ui/schedules": [{}, {"tenant": "secret"}, {"search": "night"}],
    "GET /ui/tasks": [{}, {"tenant": "secret"}, {"search": "ALL: Yes"}, {"tree": "{task_id}"}],
    "GET /ui/tenants": [{}, {"tenant": "secret"}],
    "POST /ui/retry_shown": [{"tasks": {"{task_id}": 3}}],
    "GET /ui/fate": [
        {"task_id": "{task_id}", "since": "2000-01-01T00:00:00Z", "seq": 0, "inbox_seq": 0, **request}
        for request in ({}, {"request_id": "r"})
    ],
    "GET /ui/session": [{}],
    "GET /ui/task": [{"task_id": "{task_id}"}],
    "GET /ui/task/family": [{"task_id": "{task_id}"}],
    "GET /ui/task/history": [{"task_id": "{task_id}"}],
    "GET /ui/task/inbox": [{"task_id": "{task_id}"}],
    "GET /ui/task/item": [{"task_id": "{task_id}", "seq": 1}],
    "GET /ui/task/log": [{"task_id": "{task_id}"}],
    "GET /ui/task/steps": [{"task_id": "{task_id}"}],
    "POST /api/tasks/{task_id}/purge": [{}],
    "POST /api/prune": [{"older_than": 0}],
    "POST /api/purge_many": [{"tenant": "secret"}, {"labels": {"all": "yes"}}],
}
# These reach all tenants at once, so a confined request is refused.
SHARED = {"POST /api/throttle": {"key": "k", "rate": 1}, "POST /api/pause_throttle": {"key": "k", "until": 60}}
# This never ends, and says only "read". It hears the channels of `request_channel` and `watch`, through the same store.
ENDLESS = {"GET /ui/changes"}
OPEN = {"GET /api/openapi.json"}


@pytest.fixture(params=["setting", "bound role"])
def acme(request, dsn):
    """A connection that is confined to acme."""
    with connect(dsn if request.param == "setting" else request.getfixturevalue("bound")) as conn:
        if request.param == "setting":
            conn.execute("set noeta.tenant = 'acme'")
        yield conn


def outcome(conn, query, task_id=None):
    """All that a caller learns from a query, but for the id that it gave."""
    try:
        seen = str(conn.execute(query.replace("$1", f"'{task_id}'::text")).fetchall())
    except psycopg.Error as error:
        seen = f"{error.sqlstate} {error}"
    return seen.replace(task_id, "ID") if task_id else seen


def names(db, query):
    return {row["name"] for row in db.execute(query) if not row["name"].startswith("_")}


def routes(app):
    listed = iter_route_contexts(app.routes)
    return {f"{method} {route.path}" for route in listed for method in route.methods - {"HEAD"}}


def test_every_function_and_route_has_a_case(db, dsn):
    functions = names(db, "select proname as name from pg_proc where pronamespace = 'noeta'::regnamespace")
    assert functions == {*BY_ID, *UNSEEING, *REFUSED, *NEUTRAL}
    assert routes(create_app(dsn, token=None, erasing=True)) == {*ROUTES, *SHARED, *ENDLESS, *OPEN}


def test_no_view_or_function_shows_or_changes_what_is_anothers(db, acme, hidden, secrets):
    views = "select relname as name from pg_class where relnamespace = 'noeta'::regnamespace and relkind in ('v', 'm')"
    for view in names(db, views):
        assert "secret" in outcome(db, f"table noeta.{view}"), view
        assert "acme" in (seen := outcome(acme, f"table noeta.{view}")), view
        assert "secret" not in seen, view

    def unconfined(query, task_id):
        with db.transaction(force_rollback=True):
            return outcome(db, query, task_id)

    for function, arguments in [*BY_ID.items(), *OTHER_FORMS]:
        query = f"select * from noeta.{function}({arguments})"
        unknown = outcome(acme, query, MISSING)
        assert any(unconfined(query, task_id) != unknown for task_id in hidden), f"{function}: the case tests nothing"
        assert {outcome(acme, query, task_id) for task_id in hidden} == {unknown}, function
    for function, arguments in UNSEEING.items():
        seen = outcome(acme, f"select * from noeta.{function}({arguments})")
        assert seen.startswith(("[", "42501 permission denied", "42501 throttles are shared")), function
        assert "secret" not in seen, function
    for function, arguments in REFUSED.items():
        assert outcome(acme, f"select * from noeta.{function}({arguments})").startswith("42501"), function


def test_a_tenant_learns_only_its_own_spending(db, acme, hidden):
    spent = "select noeta.spent(tenant => $1)"
    assert outcome(acme, spent, "secret") == outcome(acme, spent, MISSING) != outcome(db, spent, "secret")
    assert outcome(acme, spent, "acme") == outcome(db, spent, "acme") != outcome(acme, spent, MISSING)


def test_a_file_cannot_be_reached_by_its_id_from_another_task(db, acme, hidden):
    reference = db.execute("select noeta.attach('secret-asking', 'plans', 'text/plain') as it").fetchone()["it"]
    assert outcome(acme, f"select noeta.attachment('acme-asking', '{reference['id']}')").startswith("NT001")
    assert outcome(acme, f"select noeta.say('acme-asking', '', '{json.dumps(reference)}'::jsonb)").startswith("22023")


def test_a_taken_id_tells_nothing_else_of_its_task(acme, hidden, secrets):
    for call in ["start('k', null, $1)", "start('other', null, $1)", "fork('acme-asking', 2, $1)"]:
        [refusal] = {outcome(acme, f"select noeta.{call}", task_id) for task_id in hidden}
        assert refusal.startswith("22023")
        assert "secret" not in refusal


def test_a_tenants_channel_tells_of_its_own_requests_alone(db, acme, hidden):
    [mine, everyones] = (conn.execute("select noeta.request_channel() as c").fetchone()["c"] for conn in (acme, db))
    acme.execute(f"listen {mine}; listen noeta_requests")
    db.execute(f"listen {everyones}")
    asking = ["secret-asking", "secret-nobody-asking", "acme-asking"]
    for task_id in asking:
        db.execute("select noeta.answer(%s, 'r', 'allow')", [task_id])
    assert [heard.payload for heard in acme.notifies(timeout=10, stop_after=1)] == ["acme-asking"]
    assert [heard.payload for heard in db.notifies(timeout=10, stop_after=3)] == asking


def lifespan(app):
    return app.router.lifespan_context(app)


def client_of(app):
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    return httpx.AsyncClient(transport=transport, base_url="http://console", trust_env=False)


async def ask(http, route, case, task_id=MISSING, **options):
    method, path = route.format(task_id=task_id, kind="k", id=hashlib.sha256(b"file").hexdigest()).split()
    given = {"params" if method == "GET" else "json": json.loads(json.dumps(case).replace("{task_id}", task_id))}
    async with asyncio.timeout(20):
        reply = await http.request(method, path, **given, **options)
    return reply.status_code, reply.text.replace(task_id, "ID")


@pytest.mark.parametrize("by", ["function", "bound role"])
async def test_no_route_shows_or_changes_what_is_anothers(request, dsn, hidden, secrets, by):
    if by == "function":
        app = create_app(dsn, token=None, erasing=True, tenant=lambda request: request.headers.get("tenant", "acme"))
    else:
        app = create_app(request.getfixturevalue("bound"), token=None, erasing=True)
    async with lifespan(app), client_of(app) as http:
        for route, case in SHARED.items():
            assert (await ask(http, route, case))[0] == 403, route
        for route, cases in ROUTES.items():
            for case in cases:
                if "{task_id}" in f"{route} {case}":
                    status, _ = unknown = await ask(http, route, case)
                    assert status in (200, 204, 404), (route, unknown)
                    for task_id in ("secret-asking", "secret-failed", "secret-nobody-stopped"):
                        assert await ask(http, route, case, task_id) == unknown, route
                    continue
                if route.startswith("GET"):  # So that any cache has another's reply in it.
                    await ask(http, route, case, headers={"tenant": "secret"})
                status, text = await ask(http, route, case)
                assert status == 200, (route, text)
                assert "secret" not in text, route


async def test_a_chat_cannot_be_started_under_anothers_id(dsn, hidden, secrets):
    app = create_app(dsn, token=None, tenant=lambda _: "acme")
    case = {"id": "{task_id}", "threadId": "{task_id}", "runId": "1", "messages": [HELLO]}
    async with lifespan(app), client_of(app) as http:
        chat, ag_ui = "POST /api/chat/{kind}", "POST /api/ag-ui/{kind}"
        for route, more in [(chat, {}), (chat, {"messageId": "m"}), (ag_ui, {})]:
            [(status, text)] = {await ask(http, route, case | more, task_id) for task_id in hidden}
            assert (status, "secret" in text) == (422, False)


def broken(request):
    raise KeyError("session")


async def blank(request):
    return " "


@pytest.mark.parametrize(("tenant", "status"), [(lambda _: None, 403), (lambda _: 7, 403), (blank, 403), (broken, 500)])
async def test_every_route_refuses_a_request_whose_tenant_is_not_known(tenant, status):
    app = create_app("host=/nonexistent", token=None, erasing=True, tenant=tenant)
    async with client_of(app) as http:
        for route in routes(app) - OPEN:
            assert (await ask(http, route, ROUTES.get(route, [{}])[0]))[0] == status, route


async def test_a_request_without_the_token_never_reaches_the_applications_function():
    async with client_of(create_app("host=/nonexistent", token="t", tenant=broken)) as http:
        assert (await http.get("/api/tasks")).status_code == 401


async def test_an_idempotency_key_counts_within_a_tenant(dsn, bound):
    async def start(app, tenant, **body):
        async with client_of(app) as http:
            headers = {"tenant": tenant, "Idempotency-Key": "1"}
            return await ask(http, "POST /api/tasks", {"kind": "k", **body}, headers=headers)

    app = create_app(dsn, token=None, tenant=lambda request: request.headers["tenant"])
    as_role, as_owner = create_app(bound, token=None), create_app(dsn, token=None)
    async with lifespan(app), lifespan(as_role), lifespan(as_owner):
        first, other = await start(app, "acme"), await start(app, "zenith")
        assert (first[0], other[0], first == other) == (200, 200, False)
        assert await start(app, "acme") == first
        assert await start(as_role, "") == first
        assert await start(as_owner, "", options={"tenant": "zenith"}) == other
        assert (await start(app, "acme", options={"tenant": "zenith"}))[0] == 403
