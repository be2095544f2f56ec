"""The logger that a workflow function has as `ctx.log`."""

import logging
from collections.abc import Callable
from typing import Any


class TaskLogger(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, task_id: str, is_live: Callable[[], bool]) -> None:
        super().__init__(logging.getLogger("noeta_pg.task"))
        self._task_id = task_id
        self._is_live = is_live

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        return self._is_live() and super().isEnabledFor(level)

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self.isEnabledFor(level):
            name = f"task {self._task_id!r}: "
            kwargs["extra"] = {"task_id": self._task_id, **(kwargs.get("extra") or {})}
            kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
            self.logger.log(level, f"{name.replace('%', '%%') if args else name}{msg}", *args, **kwargs)
