"""An agent that writes down what it does, and hangs in a worker's own process, where a test will kill it."""

import os
from pathlib import Path

from noeta_pg import App
from tests.frameworks import rig as rigs
from tests.frameworks.rig import Call, Model, Spec, Tool
from tests.frameworks.stage import forever, results


def build(rig, ledger: Path, hangs: bool):
    """A message names a task and where it hangs. Each task first pays once without hanging."""

    def note(line):
        with ledger.open("a") as file:
            file.write(f"{line}\n")

    async def pay(what: str):
        note(f"pay {what}")
        if hangs and what == "effect":
            await forever().wait()
        return "paid"

    async def look(what: str):
        note(f"look {what}")
        if hangs:
            await forever().wait()
        return "found"

    def script(seen):
        task, done = seen[0].text, len(results(seen))
        note(f"model {task} {done}")
        if done == 0:
            return Call("pay", {"what": f"before {task}"})
        if done == 1 and task != "reply":
            return Call("pay" if task == "effect" else "look", {"what": task})
        return ["All ", *([forever()] if hangs else []), "done."]

    return rig.build(Spec("agent", Model(script), [Tool(pay), Tool(look, retry_safe=True)]))


if "KILLABLE_RIG" in os.environ:
    app = App()
    app.add(build(rigs.load(os.environ["KILLABLE_RIG"]), Path("ledger"), hangs=True))
