"""A file that goes with a message or a tool's result."""

import re
from dataclasses import dataclass, field

from noeta_pg.errors import InvalidArgument, LimitExceeded

#: The kernel's limit. It is checked here too, so that the bytes are refused before they are sent.
MAX_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Attachment:
    """A file of up to 64 MiB. Its bytes are stored once, outside the log, and go with their task."""

    data: bytes = field(repr=False)
    media_type: str
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise InvalidArgument(f"an attachment's data must be bytes, not {type(self.data).__name__}")
        if (size := memoryview(self.data).nbytes) > MAX_BYTES:
            raise LimitExceeded(f"an attachment of {size} bytes is over the limit of 64 MiB")
        if not (isinstance(self.media_type, str) and re.match(r"\s*[^\s/]+/[^\s/]", self.media_type)):
            raise InvalidArgument(f"an attachment's media_type must be like image/png, not {self.media_type!r}")
        if not isinstance(self.name, str | None):
            raise InvalidArgument(f"an attachment's name must be a string, not {type(self.name).__name__}")
        object.__setattr__(self, "data", bytes(self.data))
