"""What the lists read, without a browser."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from fastapi.testclient import TestClient

from noeta_pg.console import create_app
from noeta_pg.console._lists import _charts, _failures, _tasks, _tenants
from tests.console.crowds import fail, finish, spend, start
from tests.support.roles import as_role


@pytest.fixture
def read(dsn):
    """Reads as a role that may only read."""
    with TestClient(create_app(as_role(dsn, "lists_reader", "reader"), token=None)) as http:
        yield lambda path, **given: http.get(f"/ui/{path}", params=given).raise_for_status().json()


def ids(reply):
    return {task["task_id"] for task in reply["tasks"]}


def test_a_label_is_found_however_it_is_typed(db, read):
    start(db, "a", labels={"customer": "cust-553", "order": 287, "plan name": "Big Team", "vip": True})
    start(db, "b", kind="refund", labels={"customer": "cust-553", "order": "287"}, tenant="acme")
    start(db, "c", labels={"customer": "cust-5530", "company": "Acme Corp", "url": "https://x.test/?a=b"})
    start(db, "order:287")
    start(db, "id=50%", labels={"said": 'a "b": c'})
    meant = {
        "a b": [
            *["customer=cust-553", " customer = cust-553\n", "customer: cust-553", "customer:cust-553", "order=287"],
            *['customer="cust-553"', "\u201ccustomer\u201d: \u201ccust-553\u201d", "'customer=cust-553'"],
            *["Customer=CUST-553", '{"customer": "cust-553", "order": 287}', "\ufeffcustomer==cust-553,"],
        ],
        "a": ["customer=cust-553 vip=true", '"plan name"=Big Team order: 287', "vip=True, order=287"],
        "b": ["customer=cust-553 refund", "refund order=287", "kind=refund", "order=287 tenant: acme"],
        "c": ["company=Acme Corp", "company: 'acme corp'", "url=https://x.test/?a=b", "https://x.test", '"Acme Corp"'],
        "a b c": ["customer=cust-553 customer=cust-5530", "cust-553"],
        "a b order:287": ["order:287"],
        "id=50%": ["id=50%", r'{"said":"a \"b\": c"}'],
        "": ["customer=cust-55", "customer=cust-5530 vip=true", "customer=", "'; select 1 --", "a=\0"],
    }
    for expected, spellings in meant.items():
        for typed in spellings:
            assert ids(read("tasks", search=typed)) == set(expected.split()), typed
    assert read("tasks", search="order=287 custmer=1")["understood"]["unknown"] == ["custmer=1"]


def test_pages_and_counts_cover_each_way_that_a_label_is_stored_and_a_cut_count_says_so(db, read, monkeypatch):
    start(db, "number-", count=60, labels={"n": 1})
    start(db, "text-", count=45, labels={"n": "1"})
    pages = [read("tasks", search="n=1")]
    while pages[-1]["next"]:
        pages.append(read("tasks", search="n=1", cursor=pages[-1]["next"]))
    assert [(len(page["tasks"]), page["count"], page["more"]) for page in pages] == [
        (n, 105, False) for n in (50, 50, 5)
    ]
    assert len(set().union(*map(ids, pages))) == 105
    monkeypatch.setattr(_tasks, "_MOST_COUNTED", 104)
    assert [read("tasks")[key] for key in ("count", "more")] == [104, True]


def test_an_unknown_parameter_is_ignored_and_a_bad_value_is_named(db, read):
    start(db, "a")
    for path in ("tasks", "failures", "schedules", "tenants"):
        assert read(path, utm_source="mail", limit="x", zone="../x")["problems"] == {}
        assert list(read(path, tenant="x" * 600)["problems"]) == ["tenant"]
    for field, value in {"state": "broken", "since": "25:00", "search": "a=1 " * 9}.items():
        reply = read("tasks", **{field: value})
        assert (list(reply["problems"]), reply["tasks"]) == ([field], [])
    reply = read("tasks", cursor="zz", state=" READY ")
    assert (list(reply["problems"]), ids(reply)) == (["cursor"], {"a"})
    assert list(read("schedules", page="-1")["problems"]) == ["page"]
    assert list(read("tenants", period="soon")["problems"]) == ["period"]
    since = datetime.fromisoformat(read("failures", since="02:00", zone="Asia/Tokyo")["understood"]["since"])
    assert f"{since.astimezone(ZoneInfo('Asia/Tokyo')):%H:%M}" == "02:00"


def test_a_stopped_task_is_not_listed_as_waiting_as_its_parent_does_not_count_it_so(db, read):
    start(db, "asleep")
    finish(db, wait={"on": "message"})
    start(db, "halted")
    finish(db, park={"reason": "unsure", "text": "?"})
    assert [ids(read("tasks", state=state)) for state in ("waiting", "stopped")] == [{"asleep"}, {"halted"}]


def test_the_charts_count_every_queue_and_tell_endings_apart(db, read):
    db.execute("select noeta.start('k', queue => 'q' || n) from generate_series(1, %s) n", [_charts._MOST_QUEUES + 5])
    start(db, "large")
    fail(db, {"message": "".join(map(str, range(3000)))})
    start(db, "fine-", count=2)
    finish(db, end={"outcome": "completed"})
    charts = read("charts")
    assert [sum(row[key] for row in charts["queues"]) for key in ("queues", "ready", "failed")] == [206, 205, 1]
    assert [sum(minute[key] for minute in charts["minutes"]) for key in ("completed", "failed")] == [2, 1]


def test_failures_are_grouped_whatever_their_errors_and_a_cut_list_says_so(db, read, monkeypatch):
    for name, count, error in [
        ("old", 1, {"type": "KeyError", "step": "charge", "message": "'USD'"}),
        ("charge", 3, {"type": "KeyError", "step": "charge", "message": "'EUR'"}),
        ("ship", 2, {"type": "KeyError", "step": "ship", "message": "'zip'"}),
        ("plain", 1, "just words"),
    ]:
        start(db, name, count=count)
        fail(db, error)

    def groups(**given):
        return [
            (g["latest"]["step"], g["latest"]["message"], len(g["tasks"])) for g in read("failures", **given)["groups"]
        ]

    assert groups() == [("charge", "'EUR'", 4), ("ship", "'zip'", 2), (None, "just words", 1)]
    since = db.execute("select min(ended_at) as at from noeta.tasks where task_id like 'charge%'").fetchone()["at"]
    assert groups(step=" charge ", since=since.isoformat()) == [("charge", "'EUR'", 3)]
    for typed in ["EUR", " keyerror:  'eur' ", "\u201cEUR\u201d"]:
        assert (groups(error=typed), read("failures", error=typed)["count"]) == ([("charge", "'EUR'", 3)], 3)
    monkeypatch.setattr(_failures, "_MOST_READ", 3)
    assert [read("failures", error="EUR")[key] for key in ("count", "read", "more")] == [0, 3, True]
    assert (groups(), read("failures")["more"]) == ([("ship", "'zip'", 2), (None, "just words", 1)], True)


def test_a_retry_is_refused_to_a_read_only_console_and_a_lesser_role_and_is_signed_by_the_hosts_user(db, dsn):
    start(db, "a")
    fail(db, {"type": "KeyError"})
    for app, status in [
        (create_app(dsn, token=None, read_only=True), 403),
        (create_app(as_role(dsn, "lists_sender", "sender"), token=None), 403),
        (create_app(as_role(dsn, "lists_approver", "approver"), token=None, user=lambda _: "Ana"), 200),
    ]:
        with TestClient(app) as http:
            shown = http.get("/ui/failures").json()
            assert bool(shown["barred"]) == (status == 403)
            [group] = shown["groups"]
            body = {"tasks": dict(group["tasks"]), "on_behalf_of": "Someone else"}
            assert http.post("/ui/retry_shown", json=body).status_code == status
    logged = db.execute("select data ->> 'on_behalf_of' as name from noeta.events where type = 'TaskRetried'")
    assert logged.fetchall() == [{"name": "Ana"}]


def test_costs_keep_to_their_period_and_outlast_pruning_and_say_when_calls_are_left_out(db, read, monkeypatch):
    spend(db, "old", "acme", ("big", 5))
    last_month = datetime.now(UTC).replace(day=1) - timedelta(days=2)
    db.execute("update noeta._event set at = %s", [last_month])
    db.execute("update noeta._spent set day = %s", [last_month.date()])
    spend(db, "new", "acme", ("big", 0.1), ("big", 0.2), ("local", None))
    spend(db, "loose", None, ("big", 0.000000125))

    def costs(**given):
        reply = read("tenants", **given)
        return [[(row[by], row["cost"], row["unpriced"]) for row in reply[f"{by}s"]] for by in ("tenant", "model")]

    assert costs() == [[("acme", "0.3", 1), (None, "0.000000125", 0)], [("big", "0.300000125", 0), ("local", None, 1)]]
    assert costs(period="last-month", tenant="acme") == [[("acme", "5", 0)], [("big", "5", 0)]]
    monkeypatch.setattr(_tenants, "_MOST_CALLS", 1)
    cut = read("tenants")
    assert (bool(cut["cut_at"]), cut["total"]["calls"], cut["tenants"][0]["cost"]) == (True, 1, "0.3")
    db.execute("select noeta.prune('0 s')")
    assert costs(period="all", tenant="acme") == [[("acme", "5.3", 0)], []]
