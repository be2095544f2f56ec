"""A reason to hold on to a claim while its task waits."""

from collections.abc import Callable


class KeptClaim:
    """While any of these is held, the task keeps its worker through every wait."""

    def __init__(self, forget: Callable[["KeptClaim"], None], on_lost: Callable[[], object] | None) -> None:
        self._forget = forget
        self._on_lost = on_lost
        #: False once it has been let go, or the claim is over.
        self.held = True

    def let_go(self) -> None:
        """Stop keeping the claim for this reason. Harmless twice, and from any thread."""
        if self.held:
            self.held = False
            self._forget(self)

    def _lose(self) -> None:
        was_held = self.held
        self.let_go()
        if was_held and self._on_lost:
            self._on_lost()
