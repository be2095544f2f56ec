"""One module for each system, with the same workflows. Each takes a number as its input.

| Workflow  | What it does                                                                        |
|-----------|-------------------------------------------------------------------------------------|
| `noop`    | marks its number, and returns it                                                    |
| `sleeper` | waits for a signal, marks the number in it, and returns that                        |
| `stepper` | marks FIRST, runs FEW_STEPS steps, marks its number, and returns it                 |
| `soloist` | marks twice its number, runs LONE_STEPS steps, marks the next slot, and returns it  |
| `hanger`  | runs `hang` as a step                                                               |
| `veteran` | records STEPS steps, waits for and marks that many signals, and returns their count |

A module has `serve(url, options)`, which is the worker process, and a `Sender`.
"""

from typing import Any, Protocol


class Sender(Protocol):
    """`signal`, `signal_many` and `cancel` are needed only for the measures that the system takes part in."""

    WAITING: str
    """These three are queries for a count of tasks."""
    COMPLETED: str
    CANCELLED: str

    async def open(self, url: str, options: dict[str, Any]) -> None:
        """Install the schema, and connect."""

    async def start(self, workflow: str, numbers: range) -> list[Any]:
        """Start a task for each number, and return their ids."""

    async def signal(self, task: Any, number: int) -> None: ...

    async def signal_many(self, signals: list[tuple[Any, int]]) -> None: ...

    async def cancel(self, task: Any) -> None: ...

    def results(self, db: Any) -> list[int]:
        """Read what the completed tasks returned from the database."""
