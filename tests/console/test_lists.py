"""The lists and charts."""

import re

from playwright.sync_api import expect

from tests.support.console import hand_back


def test_tasks_are_searched_filtered_paged_and_charted(visit, address, db):
    hand_back(db, "stuck", park={"reason": "because"})
    db.execute("select noeta.start('report', task_id => 'report-' || n, queue => 'slow') from generate_series(1, 60) n")
    page = visit(address, "#/tasks")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    expect(page.locator(".charts")).to_contain_text(re.compile("60 ready.*61 started"))
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(11)
    page.get_by_label("Search").fill("REPORT-6")
    expect(rows).to_have_text([re.compile("report-60"), re.compile("report-6")])
    page.get_by_label("State").select_option("stopped")
    expect(page.get_by_text("No task matches")).to_be_visible()
    page.get_by_label("Search").clear()
    page.reload()
    expect(rows).to_have_text([re.compile("stuck")])
