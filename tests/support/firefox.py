"""Firefox, driven by Mozilla's Marionette. Playwright drives only a build of its own."""

import gc
import os
import shutil
from contextlib import contextmanager
from unittest.mock import patch

from marionette_driver import errors
from marionette_driver.marionette import Marionette

from tests.support import until

# With no names to look up, it can do nothing in the background.
_OFFLINE = {"network.dns.disabled": True, "network.trr.mode": 5, "network.proxy.type": 0}
_VISIBLE = """
const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find((each) => each.checkVisibility() && each.innerText.includes(text));
"""
_FAULTS = """
return Services.console.getMessageArray()
  .filter((each) => each instanceof Ci.nsIScriptError && !each.flags && each.sourceName.startsWith(arguments[0]))
  .map(String);
"""


class Tab:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector, text=""):
        """Wait for a visible element that has a text."""
        return until(lambda: self.driver.execute_script(_VISIBLE, [selector, text]))

    def click(self, selector, text=""):
        def clicked():
            try:
                self.find(f"{selector}:not([aria-disabled=true] *)", text).click()
            except (errors.StaleElementException, errors.ElementClickInterceptedException):
                return False
            return True

        until(clicked)

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def faults(self, address):
        """The errors of a server's scripts, and what its policy blocked."""
        with self.driver.using_context("chrome"):
            return self.driver.execute_script(_FAULTS, [address])


@contextmanager
def firefox(folder):
    """The one that FIREFOX names, or else the one on the PATH. Its profile and its log go in `folder`."""
    program = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "Install Firefox, or set FIREFOX to its path."
    files = {"workspace": str(folder), "gecko_log": str(folder / "firefox.log")}
    with patch.dict(os.environ, HOME=str(folder), MOZ_DISABLE_NONLOCAL_CONNECTIONS="1"):
        driver = Marionette(bin=program, app="fxdesktop", port=0, headless=True, prefs=_OFFLINE, **files)
    try:
        driver.start_session()
        driver.set_window_rect(width=1200, height=900)
        yield Tab(driver)
    finally:
        driver.cleanup()
        # Its profiles tidy up when they are collected, which fails once Python has begun to exit.
        driver.instance = None
        gc.collect()
