"""Short runs of `make chaos`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(400)


def chaos(arguments):
    command = [sys.executable, "-m", "tests.chaos", *arguments.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


def test_every_promise_holds_under_every_fault():
    done = chaos("--seed 2 --faults 70 --deliveries 1000 --senders 16")
    assert done.returncode == 0
    assert "immediate stops of Postgres" in done.stdout
    assert "hosts partitioned" in done.stdout
    assert re.search(r"[1-9]\d*  rewind \(langgraph\)", done.stdout)
    assert "a task that has lost two workers" in done.stdout


def test_every_promise_holds_through_crashes_that_lose_commits():
    done = chaos("--only amnesia --faults 8 --deliveries 0 --tale none")
    assert done.returncode == 0
    assert re.search(r"[1-9]\d*  events that were committed, and then lost", done.stdout)


def test_the_checker_catches_a_kernel_with_no_fence():
    assert "BROKEN: epoch_order" in chaos("--mutant fence --only freeze --faults 30 --deliveries 0").stdout


def test_the_checker_catches_a_kernel_that_sleeps_on_unread_input():
    assert "BROKEN: no_lost_wake" in chaos("--mutant unread-check --faults 0 --deliveries 3000").stdout
