"""The lists and charts."""

import json
import re

from playwright.sync_api import expect

from tests.console.crowds import fail, finish, spend, start
from tests.support.console import MARKUP, PHONE, agree, approval, button, console
from tests.support.roles import as_role


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def field(page, name):
    return page.get_by_label(name, exact=True)


def test_tasks_are_found_counted_paged_and_charted_and_a_bad_address_keeps_the_page(visit, address, db):
    start(db, "broken", queue="last")
    fail(db, {"type": "KeyError"}, queue="last")
    start(db, "import", kind=MARKUP, tenant="acme", labels={"customer": "cust-553"})
    finish(db, publish={"done": 40}, wait={"on": "message"})
    db.execute("select noeta.start('report', null, 'report-' || n, 'q' || n % 15) from generate_series(1, 60) n")
    page = visit(address, "#/tasks?utm_source=mail")
    rows, count = page.locator("tbody tr"), page.locator(".tally").get_by_role("status")
    expect(count).to_have_text("62 tasks")
    expect(rows).to_have_count(50)

    page.get_by_text("14 more queues: 48 ready · 0 running · 1 waiting · 1 failed").click()
    expect(page.locator(".queue")).to_have_count(17)
    expect(page.get_by_role("img", name="62 started, 1 failed")).to_be_visible()
    expect(page.locator(".columns [data-state=failed]")).to_have_css("background-image", re.compile("185, 38, 47"))
    expect(page.locator(".columns [data-state=completed]")).to_have_count(0)

    link(page, "Older").click()
    expect(rows).to_have_count(12)
    field(page, "Search").fill("customer: \u201ccust-553\u201d")
    expect(count).to_have_text("1 task, with the label customer = cust-553.")
    expect(rows).to_have_text([re.compile("import.*waiting.*done 40.*acme")])
    field(page, "Kind").select_option("report")
    expect(count).to_contain_text("No task matches")
    field(page, "Search").clear()
    field(page, "Queue").select_option("q1")
    page.reload()
    expect(count).to_have_text("4 tasks")
    expect(field(page, "Tenant").get_by_role("option")).to_have_text(["Any", "acme"])

    page.goto(f"{address}#/tasks?state=brokn&since=teatime")
    expect(field(page, "Since")).to_have_accessible_description(re.compile("“teatime” is not a clear time"))
    expect(field(page, "State")).to_have_accessible_description(re.compile("There is no state “brokn”"))
    field(page, "State").select_option("failed")
    field(page, "Since").fill("2h")
    expect(rows).to_have_text([re.compile("broken")])


def test_a_group_of_failures_is_retried_exactly_as_shown_and_each_refusal_is_reported(visit, address, db):
    error = {"type": "KeyError", "step": "charge", "message": MARKUP, "traceback": "line 40, in charge"}
    start(db, "order-", count=103, input={"currency": "EUR"})
    fail(db, error)
    start(db, "parcel-", count=3)
    saga = [{"op": 0, "name": "ship", "error": error}, {"op": 1, "name": "refund", "result": None}]
    steps = [{"type": "StepFinished", "data": {"on": "step", **step}} for step in saga]
    finish(db, *steps, end={"outcome": "failed", "error": error | {"step": "ship"}, "fault": {"calls": 1, "ops": [0]}})
    page = visit(address, "#/failures?since=1h")
    group = page.get_by_role("region", name="KeyError in step charge")
    group.get_by_text("An example").click()
    expect(group).to_contain_text(re.compile('103 tasks.*"currency": "EUR".*line 40, in charge', re.DOTALL))

    button(group, "Retry all 103").click()
    expect(page.get_by_role("dialog", name="Retry 103 tasks?")).to_be_visible()
    db.execute("select noeta.retry('order-1'); select noeta.purge('order-2')")
    start(db, "late")
    fail(db, error)
    agree(page, "Retry 103 tasks")
    report = page.get_by_role("region", name="Retry", exact=True)
    expect(report).to_contain_text("Retried 101 of 103 tasks")
    expect(report).to_contain_text("order-1: it has been retried since it was shown")
    expect(report).to_contain_text("order-2: no such task")
    expect(group).to_contain_text("2 tasks")

    field(page, "Step").fill("ship")
    expect(group).to_have_count(0)
    link(page, "List the tasks").click()
    field(page, "Select the 3 below").check()
    field(page, "Select parcel-2").uncheck()
    button(page, "Retry 2 selected").click()
    agree(page, "Retry 2 tasks")
    expect(report).to_contain_text(re.compile('Retried 0 of 2 tasks.*parcel-1: .*it ran step "refund"'))
    button(report, "Retry 2 from a step…").press("Enter")
    field(page, "The step's name").fill(" ship ")
    agree(page, "Retry 2 tasks")
    expect(page.locator("tbody tr")).to_have_text([re.compile("parcel-2")])
    failed = db.execute("select task_id from noeta.tasks where outcome = 'failed'")
    assert {row["task_id"] for row in failed} == {"order-1", "late", "parcel-2"}
    assert db.execute("select from noeta.events where data ->> 'on_behalf_of' = 'Ada'").rowcount == 103

    start(db, "parent-", queue="parents", count=2)
    finish(db, queue="parents", children=[{"kind": "k", "queue": "children"}] * 2, wait={"on": "message", "only": True})
    fail(db, error | {"step": "pack"}, queue="children")
    db.execute("select noeta.say('parent-1', 'Give up.')")
    fail(db, {"type": "ChildFailed"}, queue="parents")
    page.goto(f"{address}#/failures?step=pack")
    expect(page.get_by_role("region", name="KeyError in step pack")).to_contain_text("4 child tasks")
    button(page, "Retry 1 failed root").press("Enter")
    agree(page, "Retry 1 task")
    expect(report).to_contain_text("Retried 1 of 1 task")
    assert db.execute("select from noeta.events where (task_id, type) = ('parent-1', 'TaskRetried')").rowcount


def test_schedules_are_searched_paused_and_run_and_tenants_show_their_costs_and_lead_to_their_work(visit, address, db):
    db.execute("select noeta.schedule('sync-' || n, 'k', '@yearly') from generate_series(1, 60) n")
    for tenant in ("acme", "globex"):
        options = json.dumps({"tenant": tenant})
        db.execute("select noeta.schedule('nightly', 'k', '0 2 29 2 *', 'Asia/Tokyo', options => %s)", [options])
    spend(db, "chat", "acme", ("big", 1234567.5), ("big", 0.000000000001), ("local", None))
    start(db, "asking", tenant="acme")
    finish(db, wait=approval(prompt="Refund?"))
    page = visit(address, "#/schedules", viewport=PHONE)
    rows = page.locator("tbody tr")
    link(page, "Next").click()
    expect(rows).to_have_count(12)
    field(page, "Search").fill(" NIGHTLY  globex ")
    expect(rows).to_have_text([re.compile(r"globex.*0 2 29 2 \*.*Asia/Tokyo.*Feb 29, 2:00.*none yet")])

    page.goto(f"{address}#/tenants?period=all")
    amount = "$1,234,567.500000000001"
    expect(page.get_by_role("row", name="big")).to_contain_text(amount)
    expect(page.get_by_role("row", name="local")).to_contain_text("Unknown1 call of unknown price")
    expect(page.get_by_role("row", name="acme")).to_contain_text(f"{amount}and 1 call of unknown price")
    expect(link(page, "Tasks of acme: 2")).to_have_attribute("href", "#/tasks?tenant=acme")
    expect(link(page, "Waiting requests of acme: 1")).to_have_attribute("href", "#/?tenant=acme")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    link(page, "Schedules of acme: 1").click()

    button(rows, "Pause").press("Enter")
    agree(page, "Pause")
    expect(rows).to_have_text([re.compile("acme.*paused.*by Ada")])
    for outcome in ("A run has started.", "Not started: the last run has not ended."):
        button(rows, "Run now").press("Enter")
        agree(page, "Run now")
        expect(rows).to_contain_text(re.compile(f"ready.*{outcome}"))
    assert db.execute("select tenant from noeta.schedules where paused").fetchall() == [{"tenant": "acme"}]
    fail(db, {"type": "KeyError"})
    button(rows, "Resume").press("Enter")
    expect(button(rows, "Pause")).to_be_visible()
    rows.get_by_role("link", name="failed").click()
    expect(page).to_have_url(re.compile(r"#/task\?id="))


def test_a_role_that_may_not_write_is_offered_no_retry_and_no_pause_and_is_told_why(visit, dsn, db):
    start(db, "order")
    fail(db, {"type": "KeyError"})
    db.execute("select noeta.schedule('nightly', 'k', '@yearly')")
    with console(as_role(dsn, "lists_reader", "reader")) as address:
        page = visit(address, "#/failures")
        link(page, "List the tasks").click()
        for name, access in {"Failed tasks": "approver", "Schedules": "sender"}.items():
            expect(page.get_by_role("table", name=name)).to_be_visible()
            expect(page.locator("main").locator("button, [type=checkbox]")).to_have_count(0)
            expect(page.locator("main")).to_contain_text(f"lacks {access} access")
            link(page, "Schedules").click()
