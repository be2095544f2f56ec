"""The console's own token, kept from one start to the next, so that a restart signs nobody out."""

import hashlib
import json
import os
import re
import secrets
import tempfile
from pathlib import Path


def new() -> str:
    return secrets.token_urlsafe(24)


def kept(*console: object) -> tuple[str, Path]:
    """Return the token of the console that these values describe, and its file, which only this user can read.

    Each console has its own, or the token of one that is read-only, or confined to a tenant, would open another.
    """
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    folder = (home if home.is_absolute() else Path.home() / ".local" / "state") / "noeta-pg"
    path = folder / f"console-{hashlib.sha256(json.dumps(console).encode()).hexdigest()[:16]}.token"
    if token := _read(path):
        return token, path
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    token = new()
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
        file.write(token)
    Path(file.name).replace(path)
    return token, path


def _read(path: Path) -> str | None:
    """One that another user could have written or read is no secret."""
    try:
        with path.open(encoding="ascii", errors="replace") as file:
            status, token = os.fstat(file.fileno()), file.read(100).strip()
    except OSError:
        return None
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return token if is_private and re.fullmatch(r"[\w-]{32}", token, re.ASCII) else None
