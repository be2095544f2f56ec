"""A real `noeta-pg console` process, and Chromium."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

TOKEN = "open-sesame"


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
