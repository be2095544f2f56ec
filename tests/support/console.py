"""A real `noeta-pg console` process, and Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

TOKEN = "open-sesame"
PHONE = {"width": 360, "height": 700}
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@contextmanager
def console(dsn, *flags, **options):
    """Yield the address that it prints."""
    with console_process(dsn, *flags, **options) as (_, address):
        yield address


@contextmanager
def console_process(dsn, *flags, token=TOKEN, port=0):
    command = [sys.executable, "-m", "noeta_pg", "console", f"--port={port}", "--dsn", dsn, *flags]
    environment = {**os.environ, "NOETA_CONSOLE_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def chromium():
    """The one that CHROMIUM names, or else the one on the PATH."""
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-sync", "--disable-component-update"]
        with playwright.chromium.launch(executable_path=program, args=flags) as browser:
            yield browser


def hand_back(db, task_id, *events, labels=None, **patch):
    db.execute(
        "select noeta.start(%s, task_id => %s, options => %s)", [task_id, task_id, json.dumps({"labels": labels})]
    )
    db.execute(
        "select noeta.append(task_id, epoch, %s, %s) from noeta.claim('w')", [json.dumps(events), json.dumps(patch)]
    )


def approval(**detail):
    return {"on": "approval", "ids": ["r"], "detail": {"r": detail}}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def agree(page, label):
    button(page.get_by_role("dialog"), label).press("Enter")
