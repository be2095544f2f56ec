"""Hold one conversation, kill its worker at the approval and another in mid-reply, and check what came of it.

Then hold another through `noeta-pg chat`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from noeta_pg import Client, schema
from noeta_pg.embedded._server import TemporaryServer
from tools.real_model import chat, llama

TASK = "refund"
PATIENCE_SECONDS = 180


class Run:
    def __init__(self, stack: ExitStack) -> None:
        url = stack.enter_context(llama.serving())
        dsn = stack.enter_context(TemporaryServer()).dsn
        schema.install(dsn)
        self.client = stack.enter_context(Client(dsn))
        self.ledger = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "ledger"
        self.ledger.touch()
        self._stack = stack
        self.env = {**os.environ, "NOETA_DSN": dsn, "MODEL_URL": url, "LEDGER": str(self.ledger)}

    def start_worker(self) -> int:
        command = [sys.executable, "-m", "noeta_pg", "worker", str(llama.HERE / "shop.py"), "--lease", "5"]
        self._worker = self._stack.enter_context(subprocess.Popen(command, env=self.env))
        self._stack.callback(self._worker.kill)
        return self._worker.pid

    def kill_worker(self, moment: str) -> None:
        self._worker.kill()
        self._worker.wait()
        print(f"kill -9 {self._worker.pid}, {moment}")

    def entries(self, role: str) -> list[Any]:
        return [entry for entry in self.client.transcript(TASK) if entry.role == role]

    def wait_for(self, what: str, look: Callable[[], list[Any]]) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            over = self.entries("turn_end") or self._worker.poll() is not None or time.monotonic() > deadline
            if found := look():
                return found[0]
            if over:
                sys.exit(f"FAILED: {what} never came")
            time.sleep(0.005)

    def print_transcript(self) -> None:
        print("\nThe transcript:")
        entries: list[Any] = self.client.transcript(TASK)
        for entry in entries:
            calls = [f"{call['name']}({call['arguments']})" for call in entry.data.get("calls") or ()]
            print(f"  {entry.role:<10}", *filter(None, [entry.text, *calls, entry.data.get("outcome")]), sep="  ")
        print(f"Usage: {self.client.usage(TASK)}")


def converse(run: Run) -> dict[str, bool]:
    run.start_worker()
    request = run.wait_for("a request for approval", lambda: run.client.requests(TASK))
    run.kill_worker(f"while the task asks {request.detail}")
    before_approval = run.ledger.read_text()
    run.client.answer(TASK, request.request_id, "allow")

    second = run.start_worker()
    live = run.wait_for("live text", lambda: run.entries("live"))
    run.kill_worker(f"when the reply had got as far as {live.text!r}")

    run.start_worker()
    end = run.wait_for("the end of the turn", lambda: run.entries("turn_end"))
    replies = [entry.text for entry in run.entries("assistant") if entry.text]
    attempts = [event for event in run.client.events(TASK) if event.type == "ModelCalled"]
    return {
        "nothing was refunded before the approval": not before_approval,
        "order 47 was refunded once, by the second worker": run.ledger.read_text() == f"order 47 by pid {second}\n",
        "only the model call that the kill cut off was made again": len(attempts) == 3,
        "there is one reply, which names the order": len(replies) == 1 and "47" in replies[0],
        "the turn was answered": end.data["outcome"] == "answered",
        "tokens were counted": run.client.usage(TASK)["output_tokens"] > 0,
    }


def main() -> None:
    llama.fetch()
    with ExitStack() as stack:
        run = Run(stack)
        run.client.start("shop", "Refund order 47.", TASK)
        try:
            checks = converse(run)
        finally:
            run.print_transcript()
        run.kill_worker("to leave the next conversation to chat's own")
        checks |= chat.sit(run.client, run.env, run.ledger)
    print()
    for promise, kept in checks.items():
        print("ok    " if kept else "FAILED", promise)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
