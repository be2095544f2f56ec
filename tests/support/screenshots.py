"""Photograph the console: every page, light, dark and on a phone, into .cache/, and the README's picture."""

import shutil
import subprocess
import sys
from pathlib import Path

from noeta_pg import Client, schema
from noeta_pg.embedded._server import TemporaryServer
from tests.support.console import TOKEN, chromium, console
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
SHOTS = ROOT / ".cache" / "screenshots"
PAGES = {"waiting": "#/", "tasks": "#/tasks", "agent": "#/task?id=ticket-4127", "workflow": "#/task?id=payout-88"}
SCREENS = {"light": (1180, "light"), "dark": (1180, "dark"), "phone": (390, "light")}


def populate(client):
    client.result(client.start("reminder"))
    client.start_many([{"kind": "reminder", "input": n % 3} for n in range(40)])
    client.start_many([{"kind": "export", "queue": "reports"}] * 14)
    client.start(
        "support", "My kettle leaks. Order 4127.", "ticket-4127", options={"labels": {"title": "Leaking kettle"}}
    )
    until(lambda: client.requests())
    client.start("pickup", task_id="pickup-310")
    client.start("payout", task_id="payout-88")
    until(lambda: len(client.requests()) == 2 and client.tasks(stopped=True))


def main():
    with TemporaryServer() as server, Client(server.dsn) as client:
        schema.install(server.dsn)
        command = [sys.executable, "-m", "noeta_pg", "worker", "tests.support.shop", "--dsn", server.dsn]
        with console(server.dsn) as address, chromium() as browser:
            with subprocess.Popen(command, cwd=ROOT) as worker:
                try:
                    populate(client)
                finally:
                    worker.terminate()
            for screen, (width, scheme) in SCREENS.items():
                page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
                page.on("pageerror", print)
                page.on("console", lambda message: print(message.text))
                page.goto(f"{address}#token={TOKEN}")
                for name, place in PAGES.items():
                    page.goto(address + place)
                    page.wait_for_timeout(1000)
                    page.screenshot(path=SHOTS / f"{name}-{screen}.png", full_page=name != "tasks")
    shutil.copy(SHOTS / "agent-light.png", ROOT / "docs" / "console.png")
    print(f"Wrote docs/console.png, and the others to {SHOTS.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
