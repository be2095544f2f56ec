"""One claim's use of a slot."""

import asyncio

from noeta_pg.worker._slots import Slots


class Seat:
    """A claim starts with a slot. It has none while its task waits, nor while it waits for a locked row."""

    __slots__ = ("_asking", "_has_slot", "_slots", "aside")

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._has_slot = True
        self._asking: asyncio.Task[None] | None = None
        #: It has no slot, and needs one before its handler goes on.
        self.aside = False

    def leave(self) -> None:
        """Give the slot up, and want none."""
        self.aside = False
        if self._has_slot:
            self._has_slot = False
            self._slots.give(1)

    def stand_aside(self) -> None:
        """Give the slot up until `come_back`."""
        if self._has_slot:
            self.leave()
            self.aside = True

    def want(self) -> None:
        self.aside = not self._has_slot

    async def come_back(self) -> None:
        # A step's branches share one request, which outlives any of them that is cancelled.
        self._asking = self._asking or asyncio.create_task(self._ask())
        await asyncio.shield(self._asking)

    async def _ask(self) -> None:
        await self._slots.take_one()
        self._asking, self._has_slot = None, True
        if self.aside:
            self.aside = False
        else:
            self.leave()
