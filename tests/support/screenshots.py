"""Photograph the console: every page, light, dark and on a phone, into .cache/, and the README's picture."""

import shutil
import subprocess
import sys
from pathlib import Path

from noeta_pg import Attachment, Client, schema
from noeta_pg.embedded._server import TemporaryServer
from tests.support.console import TOKEN, chromium, console
from tests.support.shop import app
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
SHOTS = ROOT / ".cache" / "screenshots"
PAGES = {
    "waiting": "#/",
    "tasks": "#/tasks",
    "failures": "#/failures",
    "schedules": "#/schedules",
    "tenants": "#/tenants",
    "stopped": "#/task?id=payout-88",
    "failed": "#/task?id=invoice-0",
    "agent": "#/task?id=ticket-4127",
}
SCREENS = {"light": (1180, "light"), "dark": (1180, "dark"), "phone": (390, "light")}


def convert(currency):
    return {"USD": 1}[currency]


@app.workflow
async def invoice(ctx, order):
    return await ctx.step("convert", convert, order["currency"])


def populate(client):
    client.result(client.start("reminder"))
    client.start_many([{"kind": "reminder", "input": n % 3} for n in range(40)])
    client.start_many([{"kind": "export", "queue": "reports"}] * 14)
    for n in range(3):
        client.start("invoice", {"currency": "EUR", "total": 40}, f"invoice-{n}", options={"tenant": "globex"})
    client.schedule("nightly-export", "export", "0 3 * * *", queue="reports")
    client.start("support", task_id="ticket-4127", options={"labels": {"title": "Leaking kettle"}, "tenant": "acme"})
    receipt = Attachment(b"Order 4127: one kettle. " * 100, "text/plain", "receipt.txt")
    client.say("ticket-4127", "My kettle leaks. Order 4127.", attachments=[receipt])
    until(lambda: client.requests(), timeout=60)
    client.start("pickup", task_id="pickup-310")
    client.start("payout", task_id="payout-88")
    until(lambda: len(client.requests()) == 2 and client.tasks(stopped=True))


def photograph(browser, address, screen, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
    page.on("pageerror", print)
    page.on("console", lambda message: print(message.text))
    page.goto(f"{address}#token={TOKEN}")
    page.get_by_role("heading", level=1).wait_for()
    page.evaluate("localStorage.setItem('noeta name /', 'Ada')")
    for name, place in PAGES.items():
        page.goto(address + place)
        page.get_by_role("heading", level=1).wait_for()
        page.wait_for_timeout(1000)  # For the charts, which come after the list.
        page.screenshot(path=SHOTS / f"{name}-{screen}.png", full_page=name != "tasks")
    page.close()


def main():
    with TemporaryServer() as server, Client(server.dsn) as client:
        schema.install(server.dsn)
        command = [sys.executable, "-m", "noeta_pg", "worker", "tests.support.screenshots", "--dsn", server.dsn]
        with (
            console(server.dsn) as address,
            chromium() as browser,
            subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as worker,
        ):
            try:
                populate(client)
                for screen, looks in SCREENS.items():
                    photograph(browser, address, screen, *looks)
            finally:
                worker.terminate()
    shutil.copy(SHOTS / "agent-light.png", ROOT / "docs" / "console.png")
    print(f"Wrote docs/console.png, and the others to {SHOTS.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
