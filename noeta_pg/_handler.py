"""The interface between a worker and the code that it runs. Workflows and agents are written on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from noeta_pg.worker import Claim

State = TypeVar("State")


class Event(NamedTuple):
    """An entry of a task's log. `seq` is 0 until it has been appended."""

    type: str
    data: Any = None
    seq: int = 0


class Handler(ABC, Generic[State]):
    """Runs the tasks of one kind: folds a log into a state, and takes the step that the state calls for.

    One handler serves many tasks at once, so keep nothing about a task on it.
    """

    kind: str

    #: Set this to take snapshots, and change it whenever `fold` or the state's shape changes. A snapshot of another
    #: version is ignored, and the log is folded from its start.
    snapshot_version: int | str | None = None

    #: A wait stores a snapshot if at least this many events have been logged since the last one.
    snapshot_every: int = 100

    #: Whether a `turn_only` cancel interrupts the running step. A full cancel always does.
    has_turns: bool = True

    @property
    def needs(self) -> Sequence["Handler[Any]"]:
        """Handlers that `App.add` registers along with this one, such as those of its children."""
        return ()

    @abstractmethod
    def initial(self) -> State:
        """Return a new state, for a log with no events."""

    @abstractmethod
    def fold(self, state: State, event: Event) -> State:
        """Return the state after `event`. It may change `state` in place, and must depend on nothing else."""

    @abstractmethod
    async def step(self, state: State, claim: "Claim") -> None:
        """Do the next thing, and record it with `claim.append`.

        The worker calls this again and again, until an append waits, parks or ends. It interrupts it, with
        `asyncio.CancelledError`, for a `Cancel`, a lost claim or a shutdown. An exception fails the task.
        """

    def dump(self, state: State) -> Any:
        """Return the state as JSON data, for a snapshot; or None to take none this time."""
        return state

    def load(self, data: Any) -> State:
        """Return the state that `dump` made `data` from."""
        state: State = data
        return state
