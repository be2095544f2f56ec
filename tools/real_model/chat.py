"""Sit at `noeta-pg chat`, in a terminal, through a tool call, its approval and a stop."""

import signal
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import pexpect  # type: ignore[import-untyped]

from noeta_pg import Client
from tools.real_model import llama

TASK = "chat"
PATIENCE_SECONDS = 180


def sit(client: Client, env: Mapping[str, str], ledger: Path) -> dict[str, bool]:
    def shows(text: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not terminal.expect_exact([pexpect.TIMEOUT, text], timeout=0.05):
            if time.monotonic() > deadline:
                sys.exit(f"FAILED: chat never showed {text!r}")
            terminal.kill(signal.SIGWINCH)  # Only changed cells are drawn, so ask for whole lines.

    def refund(order: int) -> None:
        terminal.send(f"Refund order {order}.\r")
        shows("Allow?")
        terminal.send("y\r")

    arguments = ["-m", "noeta_pg", "chat", str(llama.HERE / "shop.py"), "--id", TASK]
    settings = {**env, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with pexpect.spawn(sys.executable, arguments, env=settings, encoding="utf-8") as terminal:
        shows("Ctrl-D leaves")
        refund(58)
        shows("back to you")
        refund(61)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not any(entry.role == "live" for entry in client.transcript(TASK)) and time.monotonic() < deadline:
            time.sleep(0.005)
        terminal.sendintr()
        shows("[Request interrupted by user]")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)

    entries = client.transcript(TASK)
    endings = [entry.data["outcome"] for entry in entries if entry.role == "turn_end"]
    kept = [entry.text for entry in entries if entry.role == "assistant"][-1]
    refunds = [line.split()[1] for line in ledger.read_text().splitlines()]
    return {
        "in chat, each approved order was refunded once": refunds[-2:] == ["58", "61"],
        "its first turn was answered, and its second stopped": endings == ["answered", "interrupted"],
        f"the stopped reply kept what had streamed: {kept!r}": bool(kept) and "back to you" not in str(kept),
    }
